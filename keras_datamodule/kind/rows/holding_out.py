"""Holds rows out by their class, their group or their time."""

import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.plan.split import SPLITS, TRAIN, HoldOut
from keras_datamodule.engine.store import pooling
from keras_datamodule.errors import quote
from keras_datamodule.features.categorical import keys_of
from keras_datamodule.features.cells import Cells
from keras_datamodule.features.labels import Classes, Target
from keras_datamodule.features.spec import Spec
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.dates.times import TimeFormat
from keras_datamodule.readers.reading import TableOptions
from keras_datamodule.readers.spool import Spool

_BANDS = 10  # A numeric label with more than `_LEVELS` values is stratified by its deciles.
_LEVELS = 100
_FAR_OFF = 1.5  # A split that is so many times too large or too small gets a warning.


def split_rows(
    sizes: HoldOut,
    rows: int,
    *,
    classes: pl.Series | None = None,
    stratify: bool | None = None,
    groups: pl.DataFrame | None = None,
    times: np.ndarray | None = None,
) -> np.ndarray:
    """Returns each row's split, and warns where groups or times make a split other than asked.

    Args:
        classes: Each row's class. By default every class gets its share, unless there are groups.
        groups: The columns whose equal values keep rows together.
        times: Each row's time. The latest rows are held out; a group goes by its latest row.
    """

    def divide(pieces: list[Any]) -> list[np.ndarray]:
        counts, *keys = zip(*pieces, strict=True)
        splits = _split(sizes, sum(counts), stratify, *map(_joined, keys))
        return pooling.cut_like(splits, counts)

    return pooling.shared_out(lambda: (rows, classes, groups, times), divide)


def _joined(pieces: Sequence[Any]) -> Any:
    """The arrays, series or frames of all the pieces, as one."""
    if len(pieces) == 1 or pieces[0] is None:
        return pieces[0]
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    frame = pl.concat(map(pl.DataFrame, pieces), how="vertical_relaxed")
    return frame.to_series() if isinstance(pieces[0], pl.Series) else frame


def _split(
    sizes: HoldOut,
    rows: int,
    stratify: bool | None,
    classes: pl.Series | None,
    groups: pl.DataFrame | None,
    times: np.ndarray | None,
) -> np.ndarray:
    numbers = None if classes is None else _numbered(classes)
    if groups is None and times is None:
        is_plain = numbers is None or stratify is False
        return sizes.at_random(rows) if is_plain else sizes.stratified(numbers)  # type: ignore[arg-type]
    members = np.arange(rows) if groups is None else _in_order_of_appearance(groups)
    if times is None:
        splits = sizes.by_group(members, numbers if stratify else None)
    else:
        latest = np.full(members.max() + 1, times.min())
        np.maximum.at(latest, members, times)
        splits = sizes.by_time(latest[members])
    _warn_of_surprises(sizes, splits, classes, "a group" if times is None else "one time")
    return splits


def classes_of(
    chunks: Spool, labels: Mapping[str, Spec], stratify: bool | None
) -> pl.Series | None:
    """Each row's class under the first label that has classes. Numbers need `stratify=True`."""
    for name, spec in labels.items():
        if isinstance(spec, Classes) and not spec.several:
            return keys_of(Cells.of(chunks.column(name)).values)
        if stratify and isinstance(spec, Target) and not spec.shape:
            values = chunks.column(name).fill_null(0)
            return values if spec.dtype.startswith("int") else _banded(values)
    if stratify:
        names = ", ".join(map(quote, labels))
        raise ValueError(
            f"`stratify=True` needs a label of one value for each row, unlike {names}."
        )
    return None


def _banded(own: pl.Series) -> pl.Series:
    """Each value's decile in the whole source, or the value itself if there are few distinct."""

    def band(pieces: list[pl.Series]) -> list[pl.Series]:
        values = _joined(pieces)
        if values.n_unique() > _LEVELS:
            values = values.rank("min").cast(pl.Int64) * _BANDS // (len(values) + 1)
        ends = np.cumsum(list(map(len, pieces)))
        return [values[end - len(one) : end] for one, end in zip(pieces, ends, strict=True)]

    return pooling.shared_out(lambda: own, band)


def screen_keys(groups: Sequence[str], time: Sequence[str], chunk: Chunk, ledger: Ledger) -> Chunk:
    """Rejects the rows that have no group or no time."""
    for name in (*groups, *time):
        what = "time" if name in time else "group"
        problem = f'the {what} is missing. Fill it in, or pass on_error="skip".'
        chunk = chunk.reject(chunk.frame[name].is_null(), name, problem, ledger)
    return chunk


def times_of(chunks: Spool, column: str, options: TableOptions) -> np.ndarray:
    """A column of dates, times or plain numbers, as integers in the same order."""

    def read(whole: Spool) -> np.ndarray:
        format = TimeFormat.detect(whole, [column], options)
        found = (format.read(chunk, [column], Ledger())[1] for chunk in whole.select([column]))
        return np.concatenate([times.instants for times in found])

    def read_together(pieces: list[list[Chunk]]) -> list[np.ndarray]:
        # One piece may have nothing but days such as 01/02, which another's 13/02 explains.
        with tempfile.TemporaryDirectory() as scratch:
            times = read(Spool((chunk for own in pieces for chunk in own), Path(scratch)))
        return pooling.cut_like(times, (sum(map(len, own)) for own in pieces))

    if pooling.current() is None:
        return read(chunks)
    return pooling.shared_out(lambda: list(chunks.select([column])), read_together)


def _numbered(values: pl.Series) -> np.ndarray:
    """["b", "a", "b"] -> [2, 1, 2]. A missing value gets 0."""
    return values.rank("dense").fill_null(0).to_numpy().astype(np.int64)


def _in_order_of_appearance(keys: pl.DataFrame) -> np.ndarray:
    """["b", "a", "b"] -> [0, 1, 0], so that "10" and 10 are split alike, though they sort apart."""
    groups = _numbered(keys.to_struct()) - 1
    firsts = np.unique(groups, return_index=True)[1]
    return np.argsort(np.argsort(firsts))[groups]


def _warn_of_surprises(
    sizes: HoldOut, splits: np.ndarray, classes: pl.Series | None, kept_whole: str
) -> None:
    surprises = []
    for code, wanted in enumerate(() if sizes.fold else sizes.counts(len(splits)), start=1):
        held = int((splits == code).sum())
        if wanted and abs(held - wanted) > 2 and not 1 / _FAR_OFF < held / wanted < _FAR_OFF:
            share = f"{held:,} rows ({held / len(splits):.0%})"
            surprises.append(f"{SPLITS[code]} has {share}, where {wanted:,} were asked for")
    if classes is not None:
        lacking = classes.filter(~classes.is_in(classes.filter(splits == TRAIN).implode())).unique()
        if len(lacking):
            names = ", ".join(map(quote, lacking.sort()[:5]))
            surprises.append(f"train lacks {len(lacking):,} of the classes: {names}")
    if surprises:
        warnings.warn(
            f"The rows of {kept_whole} stay together, so {', and '.join(surprises)}. Try a finer "
            "column or another `split_seed`, or give `eval` a source of its own.",
            stacklevel=2,
        )
