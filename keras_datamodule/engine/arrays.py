"""The containers that travel through the engine: batches, ragged and sparse arrays."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt
from numpy.lib.stride_tricks import sliding_window_view

from keras_datamodule.engine import aligned

_WIDEST_LISTED_MASK = 128


class Batch(NamedTuple):
    """What `transforms` and `augment` take and return. An absent part is None.

    Example:
        >>> def double(batch):
        ...     return batch._replace(x=batch.x * 2)
    """

    x: Any
    y: Any = None
    sample_weight: Any = None


@dataclass(frozen=True)
class SparseArray:
    """The NumPy form of a `tf.SparseTensor`, with indices in row-major order."""

    indices: np.ndarray  # [entries, rank] int64
    values: np.ndarray  # [entries]
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Ragged:
    """Rows that differ in their first axis: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    Example:
        >>> clips = kdm.Ragged.from_rows([[1, 2, 3], [4]])
        >>> [row.tolist() for row in clips]
        [[1, 2, 3], [4]]
    """

    values: np.ndarray  # [total, ...]
    offsets: np.ndarray  # [rows + 1] int64

    @classmethod
    def from_rows(cls, rows: Iterable[npt.ArrayLike]) -> Self:
        """Joins arrays or lists that agree in every axis but the first."""
        arrays = [np.asanyarray(row) for row in rows]
        if any(isinstance(a, np.ma.MaskedArray) and a.mask.any() for a in arrays):
            raise ValueError("Some values are masked. Fill them in, as with `.filled(0)`.")
        arrays = list(map(np.asarray, arrays))
        filled = [array for array in arrays if array.shape != (0,)]  # `[]` has no type or shape.
        if len({array.shape[1:] for array in filled}) > 1 or not all(a.ndim for a in arrays):
            shapes = list(dict.fromkeys(array.shape for array in arrays))[:5]
            raise ValueError(
                f"Expected rows that differ in their first axis alone. Received shapes {shapes}. "
                "For a single row, pass [row]; images of unequal size go in as encoded bytes."
            )
        values = np.concatenate(filled or arrays or [np.zeros(0, np.float32)])
        return cls.from_lengths(values, np.array([len(array) for array in arrays], np.int64))

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray) -> Self:
        """Cuts `values` into consecutive rows of the given lengths."""
        return cls(values, offsets_of(lengths))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int | slice) -> Any:
        if isinstance(row, slice):
            return self.take(np.arange(len(self))[row])
        row = range(len(self))[row]
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.values[start:stop] for start, stop in itertools.pairwise(self.offsets))

    @property
    def lengths(self) -> np.ndarray:
        """The length of every row."""
        return np.diff(self.offsets)

    def take(self, rows: np.ndarray) -> "Ragged":
        """Copies the given rows, in that order."""
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        return Ragged.from_lengths(self.values.take(spans(starts, lengths), axis=0), lengths)

    def pad(self, rows: np.ndarray, width: int, fill: Any = 0) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows as `[rows, width, ...]`, cut or filled, and the mask of real places."""
        starts = self.offsets[rows]
        return pad_runs(self.values, starts, self.offsets[rows + 1] - starts, width, fill)


def concatenated(columns: Sequence[Any]) -> Any:
    """The rows of several arrays, or of several `Ragged`s, one after another."""
    if not isinstance(columns[0], Ragged):
        return np.concatenate(columns)
    values = np.concatenate([c.values[c.offsets[0] : c.offsets[-1]] for c in columns])
    return Ragged.from_lengths(values, np.concatenate([column.lengths for column in columns]))


def bytes_of(array: np.ndarray) -> int:
    """The memory that it takes. An array of byte strings holds only pointers to them."""
    return array.nbytes + (sum(map(len, array.flat)) if array.dtype.hasobject else 0)


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """[2, 0, 3] -> [0, 2, 2, 5]."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenates ranges: starts [10, 20] and lengths [2, 3] -> [10, 11, 20, 21, 22]."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def span_of(offsets: np.ndarray, places: np.ndarray) -> np.ndarray | int:
    """Which span holds each place: offsets [0, 2, 2, 5] and places [1, 2] -> [0, 2].

    Where there is only one, this is a plain 0, which spares the caller its lookups too.
    """
    return 0 if len(offsets) == 2 else offsets.searchsorted(places, side="right") - 1


def take_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`, in memory that TensorFlow can take over.

    A row of -1 is allowed as a placeholder. What it gives is undefined, so overwrite it.
    """
    if not array.flags.c_contiguous:
        return array[rows]  # `take` would first copy all of it.
    shape = (*rows.shape, *array.shape[1:])
    if math.prod(shape) * array.itemsize < aligned.WORTHWHILE_BYTES:
        return array.take(rows, axis=0)
    # Without mode="clip", NumPy would fill a buffer first.
    return array.take(rows, axis=0, out=aligned.empty(shape, array.dtype), mode="clip")


def take_runs(array: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    """`array[start : start + length]` for each start, which must have room."""
    row_bytes = array[:1].nbytes
    if not (length and row_bytes and array.flags.c_contiguous) or array.dtype.hasobject:
        return np.moveaxis(sliding_window_view(array, length, axis=0), -1, 1)[starts]
    taken = aligned.copy_runs(array, np.multiply(starts, row_bytes, dtype=int), length * row_bytes)
    return taken.view(array.dtype).reshape(len(starts), length, *array.shape[1:])


def pad_runs(
    array: np.ndarray, starts: np.ndarray, lengths: np.ndarray, width: int, fill: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Runs of unequal length as `[runs, width, ...]`, cut or filled, and the mask of real places.

    A start may be negative. The values before the array's start are then undefined.
    """
    if width <= _WIDEST_LISTED_MASK:
        mask = _masks_by_length(width).take(lengths, axis=0, mode="clip")
    else:
        mask = np.arange(width) < lengths[:, None]
    if not len(array):
        return np.full(mask.shape + array.shape[1:], fill, array.dtype), mask
    if starts.min(initial=0) >= 0 and starts.max(initial=0) + width <= len(array):
        padded = take_runs(array, starts, width)
    else:
        padded = array.take(starts[:, None] + np.arange(width), axis=0, mode="clip")
    padded[~mask] = fill
    return padded, mask


def clear_rows(array: np.ndarray, rows: np.ndarray) -> None:
    """`array[rows] = 0` for a contiguous array, with one `memcpy` a row instead of a loop."""
    if array.size:
        items = array.reshape(len(array), -1).view((np.void, array[:1].nbytes))
        items[:, 0][np.flatnonzero(rows)] = np.zeros((), items.dtype)


@functools.cache
def _masks_by_length(width: int) -> np.ndarray:
    """Comparing is slow where rows are short, so their masks are looked up."""
    return np.tri(width + 1, width, -1, bool)
