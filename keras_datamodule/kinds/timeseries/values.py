"""Moves a table's values to their rows of the timeline, as numbers with NaN for missing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt

from keras_datamodule.errors import quote
from keras_datamodule.features.categorical import UNKNOWN, keys_of
from keras_datamodule.features.vocabulary import Vocabulary
from keras_datamodule.kind.scratch import scratch_zeros
from keras_datamodule.kinds.timeseries.timeline import Timeline
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.types import precision
from keras_datamodule.readers.types.columns import numbers

_BLOCK_CELLS = 1 << 20


@dataclass(frozen=True)
class ValueReader:
    """Reads columns as numbers; those that have a vocabulary, as ids."""

    chunks: Spool
    timeline: Timeline
    vocabularies: Mapping[str, Vocabulary]
    ledger: Ledger

    def by_row(self, columns: Sequence[str], dtype: npt.DTypeLike, scratch: Path) -> np.ndarray:
        """`[rows, columns]`. Duplicates that the timeline keeps are averaged."""
        shape = (len(self.timeline), len(columns))
        values = scratch_zeros(shape, dtype, scratch)
        # Under duplicates="mean", several rows of the source go to one row here.
        real = len(values) - (0 if self.timeline.added is None else self.timeline.added.sum())
        has_duplicates = np.count_nonzero(self.timeline.destinations >= 0) > real
        counts = scratch_zeros(shape, np.int32, scratch) if has_duplicates else None
        for chunk, rows in self.timeline.placed_chunks(self.chunks, list(dict.fromkeys(columns))):
            cells = np.stack([self._numbers(chunk, name) for name in columns], axis=1)
            rounded = precision.narrow(cells, dtype, columns, self.ledger)
            if counts is None:
                values[rows] = rounded
                continue
            for index, name in enumerate(columns):
                present = ~np.isnan(cells[:, index])
                at = (rows[present], index)
                if name in self.vocabularies:  # Categories have no mean, so the last one is kept.
                    values[at], counts[at] = cells[present, index], 1
                else:
                    np.add.at(values, at, cells[present, index])
                    np.add.at(counts, at, 1)
        if counts is not None:
            with np.errstate(invalid="ignore"):
                for block in row_blocks(values):
                    values[block] /= counts[block]
        return values

    def by_series(self, columns: Sequence[str]) -> np.ndarray:
        """`[series, columns]`, of columns that may not change within a series."""
        values = np.full((len(self.timeline.keys), len(columns)), np.nan)
        for chunk, rows in self.timeline.placed_chunks(self.chunks, columns):
            series = self.timeline.series_of(rows)
            for column, name in zip(values.T, columns, strict=True):
                cells = self._numbers(chunk, name)
                # Reversed, so that of a series' several values the first is the one assigned last.
                new = np.flatnonzero(np.isnan(column[series]) & ~np.isnan(cells))[::-1]
                column[series[new]] = cells[new]
                if (changed := (column[series] != cells) & ~np.isnan(cells)).any():
                    row = int(changed.argmax())
                    raise chunk.error(
                        row,
                        name,
                        f"{quote(chunk.frame[name][row])} differs from an earlier value"
                        f"{self.timeline.keys.phrase(series[row])}, but a `static` column can't "
                        "change. Fix it, or move the column to `past` or `future`.",
                    )
        return values

    def _numbers(self, chunk: Chunk, name: str) -> np.ndarray:
        if name not in self.vocabularies:
            return numbers(chunk, name, "float64")
        keys = keys_of(chunk.frame[name].alias(""))
        ids = self.vocabularies[name].lookup(keys, UNKNOWN).astype(np.float64)
        ids[keys.is_null().to_numpy()] = np.nan
        self.ledger.count(f"unknown values in {quote(name)}", (ids == UNKNOWN).sum())
        self.vocabularies[name].count_lookalikes(name, keys, self.ledger)
        return ids


def row_blocks(values: np.ndarray) -> Iterator[slice]:
    """Cuts the rows of a matrix into a few megabytes each."""
    step = max(1, _BLOCK_CELLS // (values.shape[1] + 4))  # Each row has its indices too.
    for start in range(0, len(values), step):
        yield slice(start, min(start + step, len(values)))


def fill_forward(cells: np.ndarray, firsts: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Gives each NaN the latest value of its column in its series; it stays if there is none.

    Args:
        cells: `[rows, columns]`.
        firsts: For each row, where its series begins: below 0 if that is in an earlier block.
        before: The row before `cells`, already filled.
    """
    cells = np.vstack([before, cells])
    numbers = np.arange(len(cells))[:, None]
    latest = np.maximum.accumulate(np.where(np.isnan(cells), 0, numbers), axis=0)[1:]
    return np.where(latest > firsts[:, None], np.take_along_axis(cells, latest, axis=0), np.nan)
