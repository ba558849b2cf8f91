"""Cuts each series, by time, into a training span and the held-out spans that follow it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_datamodule.errors import DataError
from keras_datamodule.kinds.timeseries.roles import SeriesRoles
from keras_datamodule.kinds.timeseries.timeline import Timeline
from keras_datamodule.kinds.timeseries.windows import Shape
from keras_datamodule.readers.dates.times import Times
from keras_datamodule.readers.spool import Spool


@dataclass(frozen=True)
class Cuts:
    """Where held-out spans begin: so many steps, or such a share, from the end; or at a time."""

    eval_size: int | float | None = None
    test_size: int | float | None = None
    eval_start: Any = None
    test_start: Any = None

    def bounds(self, timeline: Timeline, ends: np.ndarray) -> np.ndarray:
        """`[series, 4]` positions: where train, eval and test begin, and where test ends."""
        firsts = timeline.firsts
        if self.eval_start is not None and self.test_start is not None:
            self._check_order(timeline)
        cuts = [ends]
        for split in ("test", "eval"):
            size, start = getattr(self, f"{split}_size"), getattr(self, f"{split}_start")
            if start is not None:
                cut = _position_at(timeline, f"{split}_start", start)
            elif isinstance(size, float):
                cut = cuts[0] - np.maximum(1, (size * (ends - firsts) + 0.5).astype(np.int64))
            else:
                cut = cuts[0] - (size or 0)
            cuts.insert(0, np.clip(cut, firsts, cuts[0]))
        return np.stack([firsts, *cuts], axis=1)

    def fold(
        self, timeline: Timeline, ends: np.ndarray, fold: tuple[int, int], shape: Shape
    ) -> np.ndarray:
        """The `bounds` of one fold. The last fold's eval ends where test begins.

        Each eval span is as long as the module's own. Without one it is the horizon or, for windows
        that have none, as long as the span that the first fold trains on.
        """
        (index, count), (firsts, evals, tests, _) = fold, self.bounds(timeline, ends).T
        size = tests - evals
        if isinstance(self.eval_size, int):
            size = self.eval_size
        elif self.eval_size is None and self.eval_start is None:
            size = shape.horizon or (tests - firsts) // (count + 1)
        if (tests - count * size - firsts < shape.span + shape.longest_lag).all():
            raise DataError(
                f"{count} folds of {np.max(size):,} step(s) leave the first no window to train on: "
                f"each needs {shape.span + shape.longest_lag:,} steps, and the longest series has "
                f"{(tests - firsts).max():,}. Take fewer folds, or lower `eval_size`."
            )
        stops = tests - (count - 1 - index) * size
        return np.maximum(np.stack([firsts, stops - size, stops, stops], axis=1), firsts[:, None])

    def _check_order(self, timeline: Timeline) -> None:
        eval_start = timeline.format.moment("eval_start", self.eval_start)
        if not eval_start.before(timeline.format.moment("test_start", self.test_start))[0]:
            raise DataError(
                f"Expected `eval_start` to come before `test_start`. Received: "
                f"eval_start={self.eval_start!r}, test_start={self.test_start!r}"
            )


def series_ends(timeline: Timeline, chunks: Spool, roles: SeriesRoles) -> np.ndarray:
    """The position after each series' history.

    With known-future columns, the rows after the last target describe the time to forecast.
    """
    rows = timeline.series_rows[1:]
    if not roles.future:
        return timeline.grid.position_of(rows)
    last = np.full(len(rows), -1)
    for chunk, destinations in timeline.placed_chunks(chunks, roles.targets):
        known = np.any([column.is_not_null().to_numpy() for column in chunk.frame], axis=0)
        np.maximum.at(last, timeline.series_of(destinations[known]), destinations[known])
    firsts = timeline.series_rows[:-1]
    return timeline.grid.position_of(np.maximum(last, firsts)) + (last >= 0)


def _position_at(timeline: Timeline, name: str, time: Any) -> np.ndarray:
    """The position of each series' first step, absent or not, at `time` or later.

    A step that merges several rows counts by its latest, so train gets no row from `time` on.
    """
    moment, grid = timeline.format.moment(name, time), timeline.grid
    firsts, stops = timeline.series_rows[:-1], timeline.series_rows[1:]
    rows = firsts + np.add.reduceat(timeline.latest.before(moment), firsts, dtype=np.int64)
    positions = grid.position_of(rows)
    inner = (firsts < rows) & (rows < stops)
    before = rows[inner] - 1  # Absent steps may follow these rows.
    origins = grid.position_of(before)
    steps = _steps_until(timeline, timeline.times.take(before), moment, positions[inner] - origins)
    positions[inner] = origins + steps
    return positions


def _steps_until(timeline: Timeline, times: Times, moment: Times, most: np.ndarray) -> np.ndarray:
    """The fewest steps, from 1 to `most`, that take each time to `moment`. Found by bisection."""
    least = np.ones_like(most)
    while (is_open := least < most).any():
        middle = (least + most) // 2
        is_early = timeline.frequency.advance(times, middle, timeline.format).before(moment)
        least = np.where(is_open & is_early, middle + 1, least)
        most = np.where(is_early, most, middle)
    return least
