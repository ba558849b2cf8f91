"""The series and the time of each row of a source, and their sorting."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from keras_datamodule.kinds.timeseries.keys import Keys
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.dates.spellings import DAY, SECOND
from keras_datamodule.readers.dates.times import Times
from keras_datamodule.readers.spool import Spool

_BLOCK_ROWS = 1 << 18  # Rows are worked on so many at a time, which bounds temporary arrays.
_SAMPLE_PAIRS = 200_000
_GUESSED = "unordered rows of an hour that daylight saving repeats, maybe swapped (add offsets)"


@dataclass(frozen=True)
class TimedRows:
    """Some rows of a source, with their series and times.

    Attributes:
        chunks: The whole source, and `keys` its series. Messages need them.
        origins: Each row's number in the source.
        codes: Each row's series, as its number in `keys`.
    """

    chunks: Spool
    keys: Keys
    origins: np.ndarray
    codes: np.ndarray
    times: Times

    def place(self, row: int, columns: Sequence[str] = ()) -> str:
        """Where a row came from, for a message."""
        return place_in_source(self.chunks, self.origins[row], columns)

    def phrase(self, row: int) -> str:
        """` in series "A"`, for a message about a row."""
        return self.keys.phrase(self.codes[row])

    def take(self, rows: np.ndarray) -> "TimedRows":
        return replace(
            self, origins=self.origins[rows], codes=self.codes[rows], times=self.times.take(rows)
        )

    def where(self, keep: np.ndarray) -> "TimedRows":
        return self if keep.all() else self.take(keep)

    def in_order(self) -> "TimedRows":
        """Sorted by series and time. Duplicates keep the order of the source."""
        rows = self
        if (rows.codes[1:] < rows.codes[:-1]).any():
            rows = rows.take(np.argsort(rows.codes, kind="stable"))
        instants = rows.times.instants
        if ((instants[1:] < instants[:-1]) & (rows.codes[1:] == rows.codes[:-1])).any():
            rows = rows.take(np.lexsort((instants, rows.codes)))
        return rows

    def blocks(self) -> Iterator[tuple[slice, Times, np.ndarray]]:
        """Yields blocks of rows from the second on, to compare each row with the one before it.

        With each block come its times, which begin one row earlier, and which of its rows are in
        the same series as the row before.
        """
        for start in range(1, max(2, len(self.codes)), _BLOCK_ROWS):
            wider = slice(start - 1, start + _BLOCK_ROWS)
            same = np.diff(self.codes[wider]) == 0
            yield slice(start, start + _BLOCK_ROWS), self.times.take(wider), same

    def sample_pairs(self) -> tuple[Times, Times]:
        """Some times, and the next different one in the same series."""
        count, instants = len(self.codes) - 1, self.times.instants
        pairs = np.arange(min(count, _SAMPLE_PAIRS))
        if count > _SAMPLE_PAIRS:  # In stretches: an even stride could miss every weekend.
            starts = np.linspace(0, count - 1000, _SAMPLE_PAIRS // 1000).astype(np.int64)
            pairs = (starts[:, None] + np.arange(1000)).ravel()
        same_series = self.codes[pairs] == self.codes[pairs + 1]
        pairs = pairs[same_series & (instants[pairs] != instants[pairs + 1])]
        return self.times.take(pairs), self.times.take(pairs + 1)


def place_in_source(chunks: Spool, row: int, columns: Sequence[str]) -> str:
    """The file, line and columns of the source's row with this number."""
    keep = np.zeros(chunks.rows, bool)
    keep[row] = True
    return next(chunks.select([], keep)).where(0, ", ".join(columns) or None)


def tell_repeats_apart(rows: TimedRows, ledger: Ledger) -> Times:
    """Gives distinct instants to the local times that come twice when daylight saving ends.

    Only the rows' order can tell: in 02:00, 02:30, 02:00, 02:30, the last two are an hour later.
    Where a night's rows are scattered, as in a shuffled table, that is a guess, and is counted.
    """
    times = rows.times
    assert times.repeats is not None and times.offsets is not None
    if not (repeated := np.flatnonzero(times.repeats)).size:
        return Times(times.instants, times.offsets)
    wall, night = pl.col("wall"), ("code", "day")
    frame = pl.DataFrame({"code": rows.codes, "wall": times.wall})
    newest_first = frame.select(wall.diff().sign().sum().over("code") < 0).to_series()
    frame = frame.with_columns(place=pl.int_range(pl.len()).over("code"))
    doubtful = frame[repeated].with_columns(
        row=repeated, day=wall // DAY, order=np.where(newest_first[repeated], -repeated, repeated)
    )
    is_scattered = pl.col("place").max() - pl.col("place").min() >= pl.len()
    ledger.count(_GUESSED, doubtful.filter(is_scattered.over(night)).height)
    # Of a time that comes twice, the second is the later. A time that comes once is the later if
    # the clock has already stepped back that night.
    stepped_back = (wall.diff() <= 0).fill_null(False).cum_max().over(night)
    twice = pl.len().over("code", "wall") > 1
    again = ~wall.is_first_distinct().over("code")
    later = doubtful.sort("order").filter(pl.when(twice).then(again).otherwise(stepped_back))
    moved = later["row"].to_numpy()
    times.instants[moved] += times.repeats[moved] * np.int64(SECOND)
    times.offsets[moved] -= times.repeats[moved]
    return Times(times.instants, times.offsets)
