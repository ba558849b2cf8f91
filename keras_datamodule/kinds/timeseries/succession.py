"""How `eval` and `test` follow the source before them: the checks, and joining the two.

The sources of a store are prepared one after another, and share a scratch folder. Each leaves
there what the next one must know of it.
"""

import pickle
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from keras_datamodule.errors import DataError
from keras_datamodule.kind import Job
from keras_datamodule.kinds.timeseries.keys import KeyIndex
from keras_datamodule.kinds.timeseries.roles import SeriesRoles
from keras_datamodule.kinds.timeseries.timeline import Timeline
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.dates.times import Times
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.tables import Table

_FILE = "the series before"


@dataclass(frozen=True)
class Predecessor:
    """The series of the source before: their keys, and their first and last times.

    Attributes:
        file: Holds this object and then, under `continues`, the chunks of that source.
    """

    split: str
    keys: KeyIndex
    firsts: Times
    lasts: Times
    file: Path

    @staticmethod
    def save(
        job: Job, timeline: Timeline, ends: np.ndarray, table: Table | None, roles: SeriesRoles
    ) -> None:
        """Describes this source for the next one. Given `table`, it saves the rows too."""
        firsts, stops = timeline.series_rows[:-1], timeline.grid.rows_before(ends)
        times = timeline.times.take(firsts), timeline.times.take(np.maximum(stops - 1, firsts))
        path = job.reading.scratch / _FILE
        with open(path, "wb") as file:
            pickle.dump(Predecessor(job.split, timeline.keys.index(), *times, path), file)
            for chunk, rows in timeline.placed_chunks(table.chunks, roles.named) if table else ():
                pickle.dump(chunk.filter(timeline.is_before(rows, stops)), file)

    @staticmethod
    def load(job: Job) -> "Predecessor | None":
        """What this very preparation left in its own scratch folder, if anything."""
        if not (path := job.reading.scratch / _FILE).exists():
            return None
        with open(path, "rb") as file:
            return pickle.load(file)

    def warn_of_overlap(self, timeline: Timeline, job: Job) -> None:
        """Warns if a series of this source shares any of its time with the source before."""
        series, before = self._shared(timeline)
        instants, rows = timeline.times.instants, timeline.series_rows
        overlaps = (instants[rows[series]] <= self.lasts.instants[before]) & (
            instants[rows[series + 1] - 1] >= self.firsts.instants[before]
        )
        job.reading.ledger.count(f"series that overlap `{self.split}` in time", overlaps.sum())
        if overlaps.any():
            one, other, show = series[overlaps][0], before[overlaps][0], timeline.format.show
            warnings.warn(
                f"`{job.split}` overlaps `{self.split}` in time{timeline.keys.phrase(one)}: it "
                f"begins at {show(instants[rows[one]])}, and `{self.split}` ends at "
                f"{show(self.lasts.instants[other])}. It may be scored on steps that were trained "
                "on. Remove the overlap, and pass continues=True to take inputs from before it.",
                stacklevel=2,
            )

    def check(self, table: Table, timeline: Timeline, time: tuple[str, ...], gaps: bool) -> None:
        """Refuses a series that doesn't go on with the next step or, given `gaps`, a later one."""
        series, before = self._shared(timeline)
        rows = timeline.series_rows[series]
        last, first = self.lasts.take(before), timeline.times.take(rows)
        # The times go in as [last, first, last, first, ...], so every second jump is a series' own.
        offsets = None
        if last.offsets is not None and first.offsets is not None:
            offsets = np.stack([last.offsets, first.offsets], axis=1).ravel()
        pairs = Times(np.stack([last.instants, first.instants], axis=1).ravel(), offsets)
        jumps = np.where(first.instants > last.instants, timeline.frequency.jumps(pairs)[0][::2], 0)
        if (is_wrong := jumps < 1 if gaps else jumps != 1).any():
            at = is_wrong.argmax()
            problem = "so the two overlap. Remove the repeated steps"
            if jumps[at] > 1:
                problem = f"which leaves a gap of {jumps[at] - 1:,} step(s). Add those"
            raise DataError(
                f"{timeline.place(table.chunks, rows[at], time)}: the source begins at "
                f"{timeline.format.show(first.instants[at])}{timeline.keys.phrase(series[at])}, "
                f"and `{self.split}` ends at {timeline.format.show(last.instants[at])}, {problem}, "
                "or leave out continues=True."
            )

    def joined(
        self, table: Table, timeline: Timeline, roles: SeriesRoles, job: Job, is_counted: bool
    ) -> Table:
        """The earlier rows, then the source's own.

        With `is_counted`, both number their steps from 0, so this source's are shifted to follow.
        """
        series, before = self._shared(timeline)
        new = len(timeline.keys) - len(series)
        job.reading.ledger.count(f"series that `{self.split}` lacks, so they continue nothing", new)
        shifts = np.zeros(len(timeline.keys), np.int64)
        shifts[series] = self.lasts.instants[before] + 1
        earlier = next(self._chunks(), None)
        # A Parquet file may have dates or numbers where a CSV file has their text.
        unlike = [
            name
            for name in roles.series + roles.time
            if earlier and earlier.frame.schema[name] != table.chunks.schema[name]
        ]

        def own() -> Iterator[Chunk]:
            for chunk, rows in timeline.placed_chunks(table.chunks, roles.named):
                if is_counted:
                    steps = chunk.frame[roles.time[0]] + shifts[timeline.series_of(rows)]
                    chunk = chunk.with_frame(chunk.frame.with_columns(steps))
                yield chunk

        chunks = (
            chunk.with_frame(chunk.frame.cast(dict.fromkeys(unlike, pl.String)))
            for part in (self._chunks(), own())
            for chunk in part
        )
        return Table(Spool(chunks, job.reading.scratch), table.types, table.marks)

    def _shared(self, timeline: Timeline) -> tuple[np.ndarray, np.ndarray]:
        """The series that both sources have: their numbers in `timeline`, and here."""
        places = timeline.keys.look_up(self.keys)
        return np.flatnonzero(places >= 0), places[places >= 0]

    def _chunks(self) -> Iterator[Chunk]:
        with open(self.file, "rb") as file:
            pickle.load(file)  # Skips the `Predecessor` itself.
            while file.peek(1):
                if len(chunk := pickle.load(file)):
                    yield chunk
