"""Puts a table's rows in order: by series, then by time, one row for each step."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import offsets_of
from keras_datamodule.errors import DataError, quote
from keras_datamodule.kinds.timeseries.frequency import Frequency
from keras_datamodule.kinds.timeseries.grid import Grid
from keras_datamodule.kinds.timeseries.keys import Keys
from keras_datamodule.kinds.timeseries.rows import TimedRows, place_in_source, tell_repeats_apart
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.dates.times import TimeFormat, Times
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.tables import Table

_MOST_STEPS = 2.0**62


@dataclass(frozen=True)
class Timeline:
    """A source's rows in order. Those with the same series and step become one row.

    Attributes:
        keys: The series.
        series_rows: `[series + 1]`, each series' first row, and then the number of rows.
        times: The time of each row. After resampling they are evenly spaced.
        latest: For each row, the time of the last source row that was merged into it.
        destinations: For each row of the source, the row that it goes to; -1 if it is left out.
        added: Which rows stand for absent steps, after `without_gaps`.
    """

    keys: Keys
    series_rows: np.ndarray
    grid: Grid
    times: Times
    latest: Times
    destinations: np.ndarray
    format: TimeFormat
    frequency: Frequency
    added: np.ndarray | None = None

    def __len__(self) -> int:
        return int(self.series_rows[-1])

    @property
    def firsts(self) -> np.ndarray:
        """The position of each series' first row."""
        return self.grid.position_of(self.series_rows[:-1])

    def without_gaps(self) -> "Timeline":
        """The same positions, with a row for each absent step too."""
        total = self.grid.positions[-1]
        rows, left = self.grid.locate(np.arange(total))
        beyond = np.maximum(1 - left, 0)
        moved = self.grid.position_of(np.maximum(self.destinations, 0))
        return dataclasses.replace(
            self,
            series_rows=self.grid.position_of(self.series_rows),
            grid=Grid(np.array([0, total]), np.array([0, total])),
            times=self.frequency.advance(self.times.take(rows), beyond, self.format),
            latest=self.frequency.advance(self.latest.take(rows), beyond, self.format),
            destinations=np.where(self.destinations >= 0, moved, -1),
            added=beyond > 0,
        )

    def series_of(self, rows: np.ndarray) -> np.ndarray:
        """The series that each row belongs to."""
        return np.searchsorted(self.series_rows, rows, side="right") - 1

    def is_before(self, rows: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Which rows lie before the stop of their own series. `stops` has a row for each series."""
        return rows < stops[self.series_of(rows)]

    def phrase(self, row: int) -> str:
        """` in series "A"`, for a message about a row."""
        return self.keys.phrase(int(self.series_of(np.array(row))))

    def place(self, chunks: Spool, row: int, columns: Sequence[str]) -> str:
        """Where a row came from, for a message."""
        return place_in_source(chunks, int(np.argmax(self.destinations == row)), columns)

    def placed_chunks(
        self, chunks: Spool, columns: Sequence[str]
    ) -> Iterator[tuple[Chunk, np.ndarray]]:
        """Yields the source's chunks without the rows left out, and the rows that they go to."""
        if not columns:
            return
        start = 0
        for chunk in chunks.select(columns):
            rows = self.destinations[start : start + len(chunk)]
            start += len(chunk)
            if (used := rows >= 0).all():
                yield chunk, rows
            elif used.any():
                yield chunk.filter(used), rows[used]


@dataclass(frozen=True)
class Arranger:
    """The settings by which a source is put in order.

    Attributes:
        freq: The `freq` argument.
        frequency: What was learnt from train, if anything yet.
        end: The `end` argument, where it applies.
        keeps_later: Whether a series that begins before `end` keeps all of its rows.
        is_request: Whether the rows are a request to serve, for which there are quicker ways.
        times: Those of the rows, if they have been read already.
    """

    time: Sequence[str]
    series: Sequence[str]
    format: TimeFormat
    freq: Any
    frequency: Frequency | None
    duplicates: str
    end: Any
    ledger: Ledger
    keeps_later: bool = False
    is_request: bool = False
    times: Times | None = None

    def arrange(self, table: Table) -> Timeline:
        """Sorts the rows, finds their step, and resolves duplicates."""
        chunks = table.chunks
        few = Keys.of_few(table, self.series) if self.is_request else None
        keys, codes = few or Keys.read(table, self.series, self.ledger)
        times = self.times or self._read_times(chunks, codes)
        index_type = np.int32 if len(codes) < 2**31 else np.int64
        rows = TimedRows(chunks, keys, np.arange(len(codes), dtype=index_type), codes, times)
        del codes, times  # So that sorting can free the unsorted arrays.
        rows = rows.where(rows.codes >= 0)
        if rows.times.repeats is not None:
            rows = dataclasses.replace(rows, times=tell_repeats_apart(rows, self.ledger))
        if self.end is not None:
            kept = rows.times.before(self.format.moment("end", self.end))
            rows = rows.where(np.isin(rows.codes, rows.codes[kept]) if self.keeps_later else kept)
        if not len(rows.codes):
            why = self.ledger.first_fault or f"all lie at or after end={self.end!r}"
            raise DataError(f"No row is left to use: {why}")
        rows = rows.in_order()

        frequency = self.frequency or Frequency.find(self.freq, *rows.sample_pairs(), self.format)
        is_new, gaps, is_resampled = self._steps(rows, frequency)
        if self.duplicates == "error" and not is_new.all():
            raise self._duplicate(rows, int(is_new.argmin()), frequency)
        self.ledger.count(f"duplicate rows merged ({self.duplicates})", (~is_new).sum())
        destinations = self._destinations(rows, is_new)
        latest = rows.times if is_new.all() else rows.times.take(np.roll(is_new, -1))
        rows = rows.where(is_new)
        times = frequency.evened(rows.times, self.freq, self.format) if is_resampled else rows.times

        lengths = np.diff(np.searchsorted(rows.codes, np.arange(len(keys) + 1, dtype=np.int32)))
        return Timeline(
            keys.filter(lengths > 0),
            offsets_of(lengths[lengths > 0]),
            _grid(gaps, len(rows.codes)),
            times,
            latest,
            destinations,
            self.format,
            frequency,
        )

    def _read_times(self, chunks: Spool, codes: np.ndarray) -> Times:
        """The time of every row. A row that is skipped for having none gets the code -1."""
        if not self.time:  # Each series' rows are numbered from 0, in the source's order.
            order = np.argsort(codes, kind="stable")
            firsts = offsets_of(np.bincount(codes + 1))
            steps = np.empty(len(codes), np.int64)
            steps[order] = np.arange(len(codes)) - firsts[codes[order] + 1]
            return Times(steps)
        instants = np.zeros(len(codes), np.int64)
        offsets = np.zeros(len(codes), np.int32) if self.format.aware else None
        repeats = np.zeros(len(codes), np.int32) if self.format.aware and self.format.zone else None
        start = 0
        for chunk in chunks.select(self.time):
            part = slice(start, start := start + len(chunk))
            good, times = self.format.read(chunk, self.time, self.ledger)
            codes[part][~good] = -1
            found = (times.instants, times.offsets, times.repeats)
            for whole, piece in zip((instants, offsets, repeats), found, strict=True):
                if whole is not None and piece is not None:
                    whole[part][good] = piece
        return Times(instants, offsets, repeats)

    def _steps(
        self, rows: TimedRows, frequency: Frequency, floor: bool = False
    ) -> tuple[np.ndarray, np.ndarray, bool]:
        """Finds which rows begin a new step, the gaps, and whether the rows were resampled.

        The gaps are `[gaps, 2]`: how many present steps precede each, and its length. Rows at the
        steps 0, 1, 1 and 5 give [True, True, False, True] and [[2, 3]].

        A row normally goes to the nearest step. If one lies between steps and `freq` was given, all
        is done again with `floor`, which puts each row in the step that it falls in.
        """
        is_new, gaps, before = np.ones(len(rows.codes), bool), [], 1
        for block, times, same in rows.blocks():
            if (off := frequency.off_days(times)).any():
                raise self._weekend(rows, block.start - 1 + int(off.argmax()))
            jumps, between = frequency.jumps(times)
            if floor:
                jumps = np.diff(frequency.periods(times, self.freq))
            elif (between := between & same).any():
                if frequency.rule != "given":
                    row = block.start + int(between.argmax())
                    raise self._between_steps(rows, row, frequency)
                self.ledger.detected["times between steps"] = "put in the step that they fall in"
                return self._steps(rows, frequency, floor=True)
            is_new[block] = ~same | (jumps > 0)
            after_gap = same & (jumps > 1)
            numbers = before + np.cumsum(is_new[block]) - 1
            gaps.append(np.stack([numbers[after_gap], jumps[after_gap] - 1], axis=1))
            before += int(np.count_nonzero(is_new[block]))
        return is_new, np.concatenate(gaps), floor

    def _destinations(self, rows: TimedRows, is_new: np.ndarray) -> np.ndarray:
        """`Timeline.destinations`. Under duplicates="mean", all rows of a step go to one row."""
        destinations = np.full(rows.chunks.rows, -1, rows.origins.dtype)
        groups = np.cumsum(is_new, dtype=destinations.dtype)
        groups -= 1
        kept = {"first": is_new, "last": np.roll(is_new, -1)}.get(self.duplicates, slice(None))
        destinations[rows.origins[kept]] = groups[kept]
        return destinations

    def _duplicate(self, rows: TimedRows, row: int, frequency: Frequency) -> DataError:
        first, again = (self.format.show(time) for time in rows.times.instants[row - 1 : row + 1])
        step = frequency.name(self.format)
        what = "comes twice" if first == again else f"is in the same step of {step} as {first}"
        hints = ['Remove one, or pass duplicates="first", "last" or "mean".']
        if telling := _differing_words(rows.chunks, rows.origins[row - 1 : row + 1], self.time):
            hints.append(f"If {', '.join(telling)} tells series apart, name it in `series`.")
        elif not self.series:
            hints.append("If the table holds several series, name their column in `series`.")
        if self.format.is_dated and self.format.unit != "date" and not self.format.aware:
            hints.append(
                'If daylight saving repeats the hour, pass the zone: timezone="Europe/Paris".'
            )
        return DataError(
            f"{rows.place(row, self.time)}: the time {again} {what}"
            f"{rows.phrase(row)} (also {rows.place(row - 1)}). " + " ".join(hints)
        )

    def _between_steps(self, rows: TimedRows, row: int, frequency: Frequency) -> DataError:
        before, time = (self.format.show(time) for time in rows.times.instants[row - 1 : row + 1])
        return DataError(
            f"{rows.place(row, self.time)}: {time} follows {before}"
            f"{rows.phrase(row)}, which is no whole number of the usual step, "
            f"{frequency.name(self.format)}. Fix the time, pass `freq` to put each row in the "
            'step that it falls in, or pass freq="rows" if rows are simply consecutive.'
        )

    def _weekend(self, rows: TimedRows, row: int) -> DataError:
        return DataError(
            f"{rows.place(row, self.time)}: "
            f"{quote(self.format.show(rows.times.instants[row]))} is on a weekend, but the step is "
            'a business day. Remove the row, or pass freq="D" or freq="rows".'
        )


def _grid(gaps: np.ndarray, total: int) -> Grid:
    """The grid of `total` rows, given the gaps that `_steps` found."""
    after_gaps, absent = gaps.T
    if absent.sum(dtype=np.float64) > _MOST_STEPS:
        raise DataError('The gaps are too many steps long. Pass a longer `freq`, or freq="rows".')
    rows = np.concatenate([[0], after_gaps, [total]])
    return Grid(rows, rows + offsets_of(np.append(absent, 0)))


def _differing_words(chunks: Spool, rows: np.ndarray, time: Sequence[str]) -> list[str]:
    """The text columns in which these rows differ."""
    names = [n for n, dtype in chunks.schema.items() if dtype == pl.String and n not in time]
    keep = np.zeros(chunks.rows, bool)
    keep[rows] = True
    cells = Chunk.concat(list(chunks.select(names, keep))).frame
    return [quote(column.name) for column in cells if column.n_unique() > 1]
