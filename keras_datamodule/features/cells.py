"""Takes a column's cells apart, whether they are scalars, vectors or lists, and lays them out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.engine import recycled
from keras_datamodule.engine.arrays import Ragged, clear_rows, offsets_of, spans, take_rows
from keras_datamodule.engine.store.columns import Column
from keras_datamodule.errors import quote
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.types.cells import WRITTEN_VECTOR, is_written_vector

Shape = tuple[int | None, ...]  # Only the first axis can be None: a list of any length.

_LONG_RUN_BYTES = 16 << 10  # Below this mean size, one `take` beats a slice for each run.


@dataclass(frozen=True)
class Cells:
    """A column as flat values, and how many each row has.

    [[1, 2], null, [3]] has the values [1, 2, 3] and the lengths [2, 0, 1].
    """

    values: pl.Series
    lengths: np.ndarray

    @classmethod
    def of(cls, column: pl.Series) -> Self:
        """Flattens a column, however deeply it nests."""
        if not isinstance(column.dtype, pl.List | pl.Array):
            if not column.has_nulls():
                return cls(column, np.ones(len(column), np.int64))
            return cls(column.drop_nulls(), column.is_not_null().to_numpy().astype(np.int64))
        if isinstance(column.dtype, pl.Array) and not column.has_nulls():
            lengths = np.full(len(column), column.dtype.size)
        else:
            counts = column.arr.len() if isinstance(column.dtype, pl.Array) else column.list.len()
            lengths = counts.fill_null(0).to_numpy().astype(np.int64)
        values = column.explode(empty_as_null=False, keep_nulls=False)
        if not isinstance(values.dtype, pl.List | pl.Array):
            return cls(values, lengths)
        inner = cls.of(values)
        return cls(inner.values, np.diff(offsets_of(inner.lengths)[offsets_of(lengths)]))

    def rows_with(self, marked: np.ndarray) -> np.ndarray:
        """Which rows hold a marked value, given a bool for each value."""
        if not marked.any():
            return np.zeros(len(self.lengths), bool)
        return np.diff(offsets_of(marked)[offsets_of(self.lengths)]) > 0

    def arrange(self, values: np.ndarray, shape: Shape, absent: Any) -> Column:
        """Lays encoded `self.values` out as rows of `shape`. Empty rows get `absent`."""
        if is_ragged(shape):
            item = fixed_axes(shape)
            return Ragged.from_lengths(values.reshape(-1, *item), self.lengths // math.prod(item))
        given = values.reshape(-1, *fixed_axes(shape))
        if len(given) == len(self.lengths):
            return given
        arranged = np.full((len(self.lengths), *fixed_axes(shape)), absent, values.dtype)
        arranged[self.lengths > 0] = given
        return arranged


def is_ragged(shape: Shape) -> bool:
    """Whether rows of this shape differ in length."""
    return shape[:1] == (None,)


def fixed_axes(shape: Shape) -> tuple[int, ...]:
    """The shape of a row, or of one item of a ragged row."""
    return tuple(size for size in shape if size is not None)


def shape_of(dtype: Any) -> Shape:
    """The shape of a Polars column's cells."""
    if isinstance(dtype, pl.Array):
        inner = shape_of(dtype.inner)
        return (None, *fixed_axes(inner)) if is_ragged(inner) else (dtype.size, *inner)
    if isinstance(dtype, pl.List):
        return (None, *fixed_axes(shape_of(dtype.inner)))
    return ()


def leaf_of(dtype: Any) -> Any:
    """The type of a Polars column's innermost values."""
    return leaf_of(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else dtype


def check_shape(shape: Any, max_length: int | None) -> Shape:
    """Accepts a size or sizes, of which the first may be None or -1."""
    sizes = list(shape) if isinstance(shape, Sequence) else [shape]
    ragged = bool(sizes) and sizes[0] in (None, -1)
    if not all(isinstance(size, int | np.integer) and size > 0 for size in sizes[ragged:]):
        what = "sizes such as (), (128,) or, for a list of any length, (None,)"
        raise ValueError(checks.expected("shape", what, shape))
    if checks.optional_integer("max_length", max_length) and not ragged:
        raise ValueError(checks.expected("shape", "(None, ...) when `max_length` is given", shape))
    return (*[None] * ragged, *map(int, sizes[ragged:]))


def screen_shape(name: str, shape: Shape, chunk: Chunk, ledger: Ledger) -> Chunk:
    """Rejects the rows that have values, but not as many as `shape` holds."""
    size = math.prod(fixed_axes(shape))
    dtype = chunk.frame[name].dtype
    if (size == 1 and not shape_of(dtype)) or shape == (None,):
        return chunk
    lengths = Cells.of(chunk.frame[name]).lengths
    wrong = lengths % size > 0 if is_ragged(shape) else (lengths > 0) & (lengths != size)
    if not wrong.any():
        return chunk
    problem = (
        f"the length is {lengths[wrong.argmax()]}, which doesn't fit the shape {shape}. Fix it, "
        "or give the feature's spec the right `shape`: (None,) is a list of any length."
    )
    if is_written_vector(chunk.frame[name][int(wrong.argmax())]):
        problem = "{value} " + WRITTEN_VECTOR
    return chunk.reject(wrong, name, problem, ledger)


def reject_values(
    name: str, cells: Cells, bad: np.ndarray, problem: str, chunk: Chunk, ledger: Ledger
) -> Chunk:
    """Rejects the rows that hold a bad value. The message starts with the first of them."""
    if not bad.any():
        return chunk
    value = quote(cells.values[int(bad.argmax())])
    return chunk.reject(cells.rows_with(bad), name, f"{value} {problem}", ledger)


def finish_rows(
    name: str, rows: Column, missing: np.ndarray, max_length: int | None, ledger: Ledger
) -> Column:
    """Cuts lists to `max_length`, and counts what was cut and what was filled in.

    `missing` has a bool for each value in the source. A row with no values was filled in whole.
    """
    if isinstance(rows, Ragged) and max_length is not None:
        ledger.count(f"lists cut to max_length in {quote(name)}", (rows.lengths > max_length).sum())
        lengths = np.minimum(rows.lengths, max_length)
        rows = Ragged.from_lengths(rows.values[spans(rows.offsets[:-1], lengths)], lengths)
    absent = 0 if isinstance(rows, Ragged) else rows.size - missing.size
    ledger.count(f"missing values filled in {quote(name)}", int(missing.sum()) + absent)
    return rows


def take(column: Column, rows: np.ndarray, width: int | None = None) -> np.ndarray:
    """Copies rows of a stored column, a ragged one padded to `width`. Row -1 is all zeros."""
    padding = rows < 0
    if isinstance(column, Ragged):
        taken = column.pad(np.maximum(rows, 0), width or 1)[0]
    elif (borders := _long_runs(rows, padding, column[:1].nbytes)) is not None:
        return _copy_runs(column, rows[borders[:-1]], np.diff(borders))
    else:
        taken = take_rows(column, rows)
    if padding.any():
        clear_rows(taken, padding)
    return taken


def _long_runs(rows: np.ndarray, padding: np.ndarray, row_bytes: int) -> np.ndarray | None:
    """Where the runs of consecutive rows, or of padding, start and end. None if they are short.

    Rows [7, 8, 9, -1, -1, 2, 3] -> [0, 3, 5, 7]. A query's documents usually make one run.
    """
    most = len(rows) * row_bytes // _LONG_RUN_BYTES
    if not most or rows.ndim > 1:
        return None
    breaks = (rows[1:] - rows[:-1] != 1) ^ (padding[1:] & padding[:-1])
    breaks |= padding[1:] != padding[:-1]  # Padding (-1) and then row 0 is not a run.
    if np.count_nonzero(breaks) >= most:
        return None
    return np.concatenate([[0], np.flatnonzero(breaks) + 1, [len(rows)]])


def _copy_runs(column: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Joins runs of rows, writing each byte once. A run that starts at -1 is zeros."""
    column, item = np.asarray(column), column.shape[1:]  # A memory map is slow to slice.
    zeros = np.zeros((lengths[starts < 0].max(initial=0), *item), column.dtype)
    runs = [
        zeros[:length] if start < 0 else column[start : start + length]
        for start, length in zip(starts.tolist(), lengths.tolist(), strict=True)
    ]
    return np.concatenate(runs, out=recycled.empty((int(lengths.sum()), *item), column.dtype))
