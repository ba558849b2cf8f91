"""The quick way to the times of a request. Detecting their format would take ten times as long."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from keras_datamodule.readers.dates.times import TimeFormat, Times

_PLAIN_ISO = re.compile(r"[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[0-9]{2}(:[0-9]{2})?)?")
_DATE_LENGTH = 10
_MOST_STEPS = 1 << 61
_FEW_ROWS = 10_000  # Beyond these, Polars is the quicker.


def plain_times(cells: pl.Series, known: TimeFormat) -> tuple[TimeFormat, Times] | None:
    """What `TimeFormat.detect` and `read` give for whole numbers or ISO times with no zone.

    None for any other times, and for a column with a fault, which the reader then names.
    """
    if known.zone or known.aware or known.pattern or cells.has_nulls() or len(cells) > _FEW_ROWS:
        return None
    if cells.dtype == pl.Int64 and known.numbers == "number" and not known.decimals:
        steps = cells.to_numpy(writable=True)
        is_in_range = -_MOST_STEPS < steps.min() <= steps.max() < _MOST_STEPS
        return (known, Times(steps)) if is_in_range else None
    if known.numbers or cells.dtype not in (pl.String, pl.Date, pl.Datetime("us")):
        return None
    texts = list(map(str, cells.to_list()))
    if not all(map(_PLAIN_ISO.fullmatch, texts)):
        return None
    try:
        instants = np.array(texts, "M8[us]").view(np.int64)
    except ValueError:  # Such as the 30th of February.
        return None
    has_clock = max(map(len, texts)) > _DATE_LENGTH
    is_in_us = cells.dtype == pl.Datetime or (has_clock and known.unit == "date")
    return replace(known, unit="us") if is_in_us else known, Times(instants)
