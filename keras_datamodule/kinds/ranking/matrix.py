"""Builds the documents' feature matrix from LibSVM's pairs or a table's columns, and scales it."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.engine.arrays import Ragged
from keras_datamodule.engine.store import pooling
from keras_datamodule.features.cells import Cells
from keras_datamodule.features.numeric import Numeric
from keras_datamodule.features.scalers import fit_group_scaler
from keras_datamodule.features.sparse import Sparse
from keras_datamodule.features.spec import Spec
from keras_datamodule.kind.scratch import scratch_zeros
from keras_datamodule.kinds.ranking.layout import FEATURES, ListLayout
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.types.columns import numbers

UNSEEN = "values left out, at indices beyond those of train"

_BLOCK_CELLS = 2 << 20
_USE_SPARSE = 'features={"features": kdm.Sparse(size)}'


class IndexRange:
    """Finds train's lowest and highest LibSVM index, and so the first index and the width."""

    def __init__(self, layout: ListLayout, reading: Reading) -> None:
        specs = layout.features or {FEATURES: None}
        if len(specs) > 1 or not isinstance(next(iter(specs.values())), Numeric | Sparse | None):
            what = f"None, one kdm.Numeric((width,)) or {_USE_SPARSE} for LibSVM files"
            raise ValueError(checks.expected("features", what, specs))
        ((self._name, self._spec),) = specs.items()
        self._learns_width = self._spec is None or getattr(self._spec, "shape", None) == ()
        self._layout, self._limits = layout, reading.limits
        self._low, self._high, self._rows = 1, 1, 0

    def watch(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Passes the chunks on, and stops at the first that makes a dense matrix too large."""
        for chunk in chunks:
            indices = chunk.frame["indices"]
            lows = indices.list.first().fill_null(1).to_numpy()
            highs = indices.list.last().fill_null(1).to_numpy()
            self._low = min(self._low, int(lows.min()))
            self._high = max(self._high, int(highs.max()))
            self._rows += len(chunk)
            if self._learns_width:
                self._check_size(chunk.where(int(highs.argmax())))
            yield chunk

    def settle(self) -> ListLayout:
        """The layout, with its one feature's spec complete."""
        self._low = pooling.pooled(lambda: self._low, min)
        if self._learns_width:
            self._high = pooling.pooled(lambda: self._high, max)
        first = self._low if self._layout.first_index is None else self._layout.first_index
        spec: Spec = self._spec or Numeric()
        if isinstance(spec, Sparse):
            spec = dataclasses.replace(spec, indices="indices", values="values")
        elif self._learns_width:
            spec = dataclasses.replace(spec, shape=(self._high - first + 1,))  # type: ignore[type-var]
        return dataclasses.replace(
            self._layout,
            features={self._name: spec},
            first_index=first,
            open_width=self._learns_width,
        )

    def _check_size(self, where: str) -> None:
        size = 4 * self._rows * self._high
        for limit, amount, unit in (
            ("columns", self._high, "columns"),
            ("dense_bytes", size, "bytes"),
        ):
            if amount > getattr(self._limits, limit):
                what = (
                    f"with the feature index {self._high} the data needs the sparse layout, "
                    f"{_USE_SPARSE}: a dense matrix would have {amount:,} {unit}"
                )
                raise self._limits.exceeded(limit, where, what)


def from_pairs(chunk: Chunk, layout: ListLayout, ledger: Ledger) -> Iterator[Chunk]:
    """Turns LibSVM's `index:value` pairs into the feature: `1:5 3:7` -> [5, 0, 7].

    A sparse feature keeps its pairs, with the indices shifted to start at 0.
    """
    [(name, spec)] = (layout.features or {}).items()
    first = layout.first_index or 0
    below = chunk.frame["indices"].list.first().fill_null(first).to_numpy() < first
    problem = "has the index 0, but indices are taken to start at 1. Pass zero_based=True."
    chunk = chunk.reject(below, None, problem, ledger)
    highs = chunk.frame["indices"].list.last().fill_null(0).to_numpy().astype(np.int64)
    beyond = highs >= spec.size + first
    if beyond.any() and not layout.open_width:
        problem = (
            f'the index "{highs[beyond][0]}" is out of range: the feature\'s run from {first} to '
            f"{spec.size + first - 1}. Fix it, or give the spec a larger size."
        )
        chunk = chunk.reject(beyond, None, problem, ledger)
    if isinstance(spec, Sparse):
        indices = pl.col("indices").cast(pl.List(pl.Int64)) - first
        yield chunk.with_frame(chunk.frame.with_columns(indices))
        return
    step = max(1, _BLOCK_CELLS // spec.size)  # A few pairs can make a very wide row.
    for start in range(0, len(chunk), step):
        frame = chunk.frame.slice(start, step)
        matrix = pl.Series(name, _dense(frame, first, spec.size, ledger))
        frame = frame.drop("indices", "values").with_columns(matrix)
        yield Chunk(frame, chunk.places.slice(start, step))


def _dense(frame: pl.DataFrame, first: int, width: int, ledger: Ledger) -> np.ndarray:
    pairs = Cells.of(frame["indices"])
    indices, values = pairs.values.to_numpy(), Cells.of(frame["values"]).values.to_numpy()
    fits = int(indices.max(initial=0)) < width + first
    if fits and len(values) == frame.height * width:  # Every row lists every index, in order.
        return values.reshape(-1, width)
    places = np.repeat(np.arange(frame.height) * width - first, pairs.lengths)
    places += indices.astype(np.int64)
    if not fits:  # No model trained on train has a weight for these.
        known = indices < width + first
        ledger.count(UNSEEN, int(np.count_nonzero(values[~known])))
        places, values = places[known], values[known]
    matrix = np.zeros((frame.height, width), values.dtype)
    matrix.ravel()[places] = values
    return matrix


def stack(chunk: Chunk, names: Iterable[str], keep: Iterable[str]) -> Chunk:
    """Puts numeric columns side by side into one, and keeps the columns in `keep`."""
    by_column = [numbers(chunk, name, "float64").reshape(len(chunk), -1).T for name in names]
    matrix = pl.Series(FEATURES, np.ascontiguousarray(np.concatenate(by_column).T))
    return chunk.with_frame(chunk.frame[list(keep)].with_columns(matrix))


def scale_per_query(
    chunks: Spool, specs: Mapping[str, Numeric], lists: Ragged, scratch: Path
) -> Spool:
    """Standardises these features within each list. A missing value stays missing."""
    # A list's documents may lie in any chunks, so the features are first copied into one matrix.
    ends = np.cumsum([spec.size for spec in specs.values()])
    matrix = scratch_zeros((chunks.rows, int(ends[-1])), np.float64, scratch)
    for chunk, rows in _with_rows(chunks.select(list(specs))):
        matrix[rows] = np.hstack([_filled(chunk, name, spec) for name, spec in specs.items()])

    blocks = lists.offsets[:-1] * ends[-1] // _BLOCK_CELLS  # Whole lists, a few MB at a time.
    for ids in np.split(np.arange(len(lists)), np.flatnonzero(np.diff(blocks)) + 1):
        block = lists.take(ids)
        values, owners = matrix[block.values], np.repeat(ids - ids[0], block.lengths)
        scaler = fit_group_scaler("standard", values, block.lengths)
        matrix[block.values] = scaler.apply(values, owners)

    def scaled(chunk: Chunk, rows: slice) -> Chunk:
        parts = np.hsplit(matrix[rows], ends[:-1])
        columns = [
            pl.Series(name, np.array(part if spec.shape else part[:, 0]))
            for (name, spec), part in zip(specs.items(), parts, strict=True)
        ]
        return chunk.with_frame(chunk.frame.with_columns(columns))

    return Spool((scaled(chunk, rows) for chunk, rows in _with_rows(chunks)), scratch)


def _with_rows(chunks: Iterable[Chunk]) -> Iterator[tuple[Chunk, slice]]:
    """Yields each chunk with the positions of its rows among those of all the chunks."""
    start = 0
    for chunk in chunks:
        yield chunk, slice(start, start + len(chunk))
        start += len(chunk)


def _filled(chunk: Chunk, name: str, spec: Numeric) -> np.ndarray:
    """`[rows, size]`. A default is in the source's units, so it goes in before the scaling."""
    column = Cells.of(chunk.frame[name])
    values = column.arrange(column.values.cast(pl.Float64).to_numpy(), (spec.size,), np.nan)
    assert isinstance(values, np.ndarray)
    if spec.default in (None, "mean"):
        return values
    return np.where(np.isnan(values), spec.default, values)
