"""Sparse vectors, given as a list of indices and a list of values."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.engine.arrays import Ragged, SparseArray
from keras_datamodule.errors import DataError, quote
from keras_datamodule.features import cells
from keras_datamodule.features.cells import Cells
from keras_datamodule.features.numeric import Numeric
from keras_datamodule.features.spec import Columns, Encoder, Spec, padded_width
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.types import precision

LAYOUTS = ("sparse", "padded", "dense")

_MOST_DENSE = 1 << 26  # 256 MB for each row.
_SUFFIXES = (("_indices0", "_values"), ("_indices", "_values"), ("_idx", "_val"))


@dataclass(frozen=True)
class Sparse(Spec):
    """A long vector of which each row lists a few entries. A repeated index adds its values up.

    For a feature called `s`, the fields are found by themselves if they are `s_indices0` and
    `s_values`, `s_indices` and `s_values`, or `s_idx` and `s_val`.

    Args:
        size: The length of the vector. Indices run from 0 to `size - 1`.
        layout: `"sparse"` gives a `tf.SparseTensor`, and `"dense"` the whole vector. `"padded"`
            gives `{"indices", "values"}`, both padded with 0, for an `Embedding` on any backend.
        indices: The field that holds the indices.
        values: The field that holds the values. With `indices` alone, every value is 1.

    Example:
        >>> features = {"words": kdm.Sparse(50_000, indices="word_ids", values="tf_idf")}
    """

    size: int
    layout: str = "sparse"
    indices: str | None = None
    values: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", checks.integer("size", self.size))
        checks.choice("layout", self.layout, LAYOUTS)
        if self.layout == "dense" and self.size > _MOST_DENSE:
            what = f'"sparse" or "padded" for a size above {_MOST_DENSE:,}'
            raise ValueError(checks.expected("layout", what, self.layout))
        for argument, field in (("indices", self.indices), ("values", self.values)):
            if not isinstance(field, str | None):
                raise TypeError(checks.expected(argument, "the name of a field", field))
        if self.values is not None and self.indices is None:
            raise ValueError(checks.expected("indices", "given beside `values`", None))

    def fields(self, name: str) -> tuple[str, ...]:
        return tuple(field for field in (self.indices, self.values) if field is not None)

    def candidates(self, name: str) -> tuple[str, ...]:
        suffixes = dict.fromkeys([*(suffix for pair in _SUFFIXES for suffix in pair), "_indices1"])
        return () if self.indices else tuple(name + suffix for suffix in suffixes)

    def bind(self, name: str, schema: Mapping[str, pl.DataType]) -> "Sparse":
        if self.indices:
            return self
        if f"{name}_indices1" in schema:
            raise DataError(
                f"The sparse feature {quote(name)} has two fields of indices, so a record holds a "
                "list of documents. Read it with kdm.RankingDataModule, or name one as `indices`."
            )
        for indices, values in _SUFFIXES:
            if name + indices in schema and name + values in schema:
                return dataclasses.replace(self, indices=name + indices, values=name + values)
        raise DataError(
            f"The sparse feature {quote(name)} has no fields such as {quote(name + '_indices')} "
            f"and {quote(name + '_values')}. Name them: kdm.Sparse(..., indices=..., values=...)."
        )

    def screen(self, name: str, chunk: Chunk, ledger: Ledger) -> Chunk:
        assert self.indices, "`bind` comes first."
        chunk = Numeric((None,), "int64").screen(self.indices, chunk, ledger)
        column = Cells.of(chunk.frame[self.indices])
        indices = column.values.cast(pl.Float64).to_numpy()
        outside = ~((indices >= 0) & (indices < self.size))
        problem = f"is not an index from 0 to {self.size - 1}. Fix it, or raise the Sparse `size`."
        chunk = cells.reject_values(self.indices, column, outside, problem, chunk, ledger)
        if self.values is None:
            return chunk
        chunk = Numeric((None,)).screen(self.values, chunk, ledger)
        wanted, found = (Cells.of(chunk.frame[field]).lengths for field in self.fields(name))
        if not (unequal := wanted != found).any():
            return chunk
        row = unequal.argmax()
        problem = (
            f"the length is {found[row]}, but that of {quote(self.indices)} is {wanted[row]}. "
            "Give one value for each index."
        )
        return chunk.reject(unequal, self.values, problem, ledger)

    def restore(self, name: str, state: Mapping[str, Any]) -> Encoder:
        return SparseEncoder(name, self)


class SparseEncoder(Encoder):
    """Stores each row's entries in order of index, whatever the layout."""

    def __init__(self, name: str, spec: Sparse) -> None:
        self.name, self.spec, self.id_count = name, spec, spec.size
        self.index_type = np.int32 if spec.size <= 1 << 31 else np.int64

    def encode(self, chunk: Chunk, ledger: Ledger) -> Columns:
        column, *given = (Cells.of(chunk.frame[field]) for field in self.spec.fields(self.name))
        indices = column.values.cast(pl.Int64).to_numpy()
        values = given[0].values.cast(pl.Float64).to_numpy() if given else np.ones(len(indices))
        ledger.count(f"missing values filled in {quote(self.name)}", np.isnan(values).sum())
        rows = np.repeat(np.arange(len(chunk)), column.lengths)
        order = np.lexsort((indices, rows))
        indices, values = indices[order], np.nan_to_num(values[order])
        # A row's repeats of one index are now adjacent. They are added up from the first of each.
        firsts = np.flatnonzero(np.diff(indices, prepend=-1) | np.diff(rows, prepend=-1))
        lengths = np.bincount(rows[firsts], minlength=len(chunk))
        sums = precision.narrow_finite(
            np.add.reduceat(values, firsts),
            np.float32,
            self.name,
            ledger,
            lambda at, problem: chunk.error(rows[firsts[at]], self.spec.values, problem),
        )
        return {
            "indices": Ragged.from_lengths(indices[firsts].astype(self.index_type), lengths),
            "values": Ragged.from_lengths(sums, lengths),
        }

    def gather(self, columns: Columns, rows: np.ndarray, width: int | None) -> Any:
        if self.spec.layout == "padded":
            return {key: cells.take(columns[key], rows, width) for key in ("indices", "values")}
        stored_indices, stored_values = columns["indices"], columns["values"]
        assert isinstance(stored_indices, Ragged) and isinstance(stored_values, Ragged)
        real = np.flatnonzero(rows >= 0)
        indices, values = stored_indices.take(rows[real]), stored_values.take(rows[real]).values
        places = np.repeat(real, indices.lengths)
        shape = (len(rows), self.spec.size)
        if self.spec.layout == "sparse":
            return SparseArray(np.stack([places, indices.values], 1, dtype=np.int64), values, shape)
        dense = np.zeros(shape, np.float32)
        dense[places, indices.values] = values
        return dense

    def width(self, columns: Columns, rows: np.ndarray) -> int | None:
        return super().width(columns, rows) if self.spec.layout == "padded" else None

    def summary(self) -> str:
        return f"sparse, size {self.spec.size:,}, {self.spec.layout} layout"


def pad_entries(array: SparseArray) -> SparseArray:
    """Adds explicit zeros, to round the number of entries up as `padded_width` does: 20 -> 32.

    JAX compiles a step for each number of entries. The dense array and the order stay the same.
    """
    count, (*outer, size) = len(array.values), array.shape
    wanted = min(int(padded_width(np.array(count))), math.prod(array.shape))
    if not count or wanted == count:
        return array
    # The zeros go into the first unused cells, which all lie among the array's first `wanted`.
    # Cells are numbered row by row. Columns from `wanted` on can't matter, so they all get the
    # same number, which keeps the numbers of a huge array within int64.
    size = min(size, wanted)
    rows = np.ravel_multi_index(tuple(array.indices[:, :-1].T), outer)
    taken = rows * (size + 1) + np.minimum(array.indices[:, -1], size)
    row, column = np.divmod(np.arange(wanted), size)
    first_cells = row * (size + 1) + column
    free = np.flatnonzero(~np.isin(first_cells, taken))[: wanted - count]
    places = np.searchsorted(taken, first_cells[free])
    zeros = np.column_stack([*np.unravel_index(row[free], outer), column[free]])
    indices = np.insert(array.indices, places, zeros, axis=0)
    return SparseArray(indices, np.insert(array.values, places, 0), array.shape)
