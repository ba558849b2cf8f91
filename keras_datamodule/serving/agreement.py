"""Compares what an export gives with the frame of `kdm.predict`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.errors import quote
from keras_datamodule.features.categorical import keys_of
from keras_datamodule.features.cells import Cells

# Of a column's largest number. Kernels add in another order, and an Example holds only float32.
_TOLERANCE = 1e-3
_COARSE_TOLERANCE = 5e-2  # For a model that computes in 16 bits.


def difference(outputs: Mapping[str, Any], frame: pl.DataFrame, is_coarse: bool) -> str | None:
    """Says where the outputs first differ from the frame's columns of the same names."""
    for name, output in outputs.items():
        if name not in frame.columns or len(output) != frame.height:
            return f"kdm.predict has no column {quote(name)} of {len(output)} rows"
        found, column = np.asarray(output), frame[name]
        if isinstance(column.dtype, pl.List):  # The export pads lists with missing values.
            found = found[found != b""] if found.dtype.hasobject else found[~np.isnan(found)]
        if column.dtype.is_nested():
            column = Cells.of(column).values
        ours, theirs = _comparable(found.ravel(), column)
        if ours.shape != theirs.shape:
            return f"{quote(name)} has {len(ours)} values, and that of kdm.predict {len(theirs)}"
        if found.dtype.kind == "f":
            share = _COARSE_TOLERANCE if is_coarse else _TOLERANCE
            margin = share * np.abs(theirs[np.isfinite(theirs)]).max(initial=1e-3)
            same = np.isclose(ours, theirs, rtol=0, atol=margin, equal_nan=True)
        else:
            same = ours == theirs
        for at in np.flatnonzero(~same)[:1]:
            return f"{quote(name)} has {ours[at]} at index {at}, and kdm.predict {theirs[at]}"
    return None


def _comparable(found: np.ndarray, column: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    if found.dtype.kind == "f":
        return found.astype(np.float64), column.cast(pl.Float64).to_numpy()
    if not found.dtype.hasobject:
        return found, column.cast(pl.Int64).fill_null(-1).to_numpy()
    texts = pl.Series(found.tolist(), dtype=pl.Binary).cast(pl.String)
    if column.dtype.is_temporal():
        zone = "UTC" if getattr(column.dtype, "time_zone", None) else None
        times = texts.str.to_datetime(time_zone=zone)
        return times.dt.epoch("us").to_numpy(), column.dt.epoch("us").to_numpy()
    return texts.to_numpy(), keys_of(column).fill_null("").to_numpy()
