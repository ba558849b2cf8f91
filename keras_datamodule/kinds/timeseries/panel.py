"""A stored source of series, opened: its windows, and the gather of whole batches of them."""

import enum
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_datamodule.engine.arrays import Batch, take_runs
from keras_datamodule.engine.store.columns import Part
from keras_datamodule.features.scalers import Scaler
from keras_datamodule.kinds.timeseries.calendar import calendar_features
from keras_datamodule.kinds.timeseries.grid import Grid
from keras_datamodule.kinds.timeseries.keys import Keys
from keras_datamodule.kinds.timeseries.state import SeriesState
from keras_datamodule.kinds.timeseries.windows import Intervals, Shape
from keras_datamodule.readers.dates.times import TimeFormat, Times

_LONGEST_FILL = 1000  # Windows that lie wholly in a gap of more steps than this are left out.


class Missing(enum.IntEnum):
    """The bits of a stored row's flags: what the source lacked there, and has been filled."""

    TARGET = 1
    PAST = 2
    FUTURE = 4
    HISTORY = 8  # Some column has had no value yet, so the fill didn't come from the past.


@dataclass(frozen=True)
class BatchForm:
    """The arguments that shape a batch. None of them affects the store.

    Attributes:
        squeeze: Whether `y` is the next step alone, without an axis for the horizon.
        weighted: Whether missing targets get weight 0, rather than their windows being left out.
    """

    shape: Shape
    squeeze: bool
    weighted: bool
    as_dict: bool


class Panel:
    """The series of one stored source.

    Attributes:
        bounds: `[series, 4]` positions: where train, eval and test begin, and where history ends.
    """

    def __init__(self, part: Part, learnt: SeriesState, layout: BatchForm) -> None:
        self.part, self.learnt, self.layout = part, learnt, layout
        self.grid = Grid(part["segment_rows"], part["segment_positions"])
        self.bounds: np.ndarray = part["bounds"]
        self.firsts = np.ascontiguousarray(self.bounds[:, 0])
        self.format = TimeFormat(**part.info["time_format"])
        self.times = Times(part["instants"], part.get("offsets"))
        self.last_rows = np.append(self.grid.locate(self.firsts[1:])[0], self.grid.rows[-1]) - 1

    @functools.cached_property
    def keys(self) -> Keys:
        """The series' keys, which training never needs."""
        return Keys(self.part.frame("keys"))

    def series_at(self, positions: np.ndarray) -> np.ndarray:
        """The series that each position belongs to."""
        return np.searchsorted(self.firsts, positions, side="right") - 1

    def excluded(self) -> Intervals:
        """The windows that missing data rules out."""
        shape, gaps = self.layout.shape, self.grid.gaps()
        if self.layout.weighted:
            long = gaps.stops - gaps.starts > _LONGEST_FILL
            empty = Intervals(gaps.starts[long], gaps.stops[long]).holding(shape.span)
            return Intervals.union(empty, self._lacking(Missing.HISTORY))
        inputs = Intervals.union(
            gaps, self._lacking(Missing.TARGET | Missing.PAST | Missing.FUTURE)
        )
        targets = Intervals.union(gaps, self._lacking(Missing.TARGET | Missing.FUTURE))
        return Intervals.union(
            inputs.touched_by(0, shape.window), targets.touched_by(shape.offset, shape.horizon)
        )

    def gather(self, starts: np.ndarray) -> Batch:
        """The windows that start at these positions."""
        shape, layout = self.layout.shape, self.layout
        targets = self.part["past"][:, : len(self.learnt.roles.targets)]
        inputs = self.stretch(starts, 0, shape.window)
        outputs = self.stretch(starts, shape.offset, shape.horizon)
        y, weights = outputs.take(targets), None
        if layout.weighted:
            weights = (~outputs.lacks(Missing.TARGET)).astype(np.float32)
        if layout.squeeze:
            y, weights = y[:, 0], None if weights is None else weights[:, 0]
        return Batch(self.inputs(inputs, outputs), y, weights)

    def inputs(self, window: "Stretch", horizon: "Stretch") -> Any:
        """`x`, for the steps of some windows and of their horizons."""
        x = {"past": window.take(self.part["past"])}
        if "future" in self.part:
            x["future"] = np.concatenate([window.future(), horizon.future()], axis=1)
        if "static" in self.part:
            x["static"] = self.part["static"][window.series]
        return x if len(x) > 1 or self.layout.as_dict else x["past"]

    def stretch(
        self, starts: np.ndarray, offset: int, length: int, series: np.ndarray | None = None
    ) -> "Stretch":
        """`length` steps from `offset` after each start. Given `series`, they may overhang it."""
        positions = starts + offset
        if series is None:
            rows, left = self.grid.locate(positions)
            broken = np.flatnonzero(left < length)
        else:
            rows, broken = np.zeros(len(starts), np.int64), np.arange(len(starts))
        if not len(broken):
            return Stretch(self, starts, series, rows, length)
        owners = (self.series_at(starts) if series is None else series)[broken, None]
        steps = positions[broken, None] + np.arange(length)  # [broken, length]
        last = self.grid.position_of(self.last_rows[owners])
        inside = np.clip(steps, self.firsts[owners], last)
        cells, left = self.grid.locate(inside)
        beyond = np.maximum(1 - left, 0) + (steps - inside)
        return Stretch(self, starts, series, rows, length, _Patch(broken, cells, beyond))

    def time_at(self, rows: np.ndarray, beyond: np.ndarray) -> Times:
        """The times of the steps that lie so far beyond these rows."""
        return self.learnt.frequency.advance(self.times.take(rows), beyond, self.format)

    def unscale(self, values: np.ndarray, series: np.ndarray, columns: slice) -> np.ndarray:
        """`[rows, ..., columns]` of `past`, in original units, given the series of each row."""
        scaler = self.learnt.dynamic.scaler
        if scaler and "center" in self.part:
            scaler = Scaler(scaler.method, self.part["center"], self.part["spread"])
        return scaler.select(columns).invert(values, series) if scaler else values

    def _lacking(self, bits: int) -> Intervals:
        if not self.part.info["missing"] & bits:
            return Intervals(np.zeros(0, np.int64), np.zeros(0, np.int64))
        return self.grid.cover(self.part["flags"] & np.uint8(bits) != 0)


@dataclass(frozen=True)
class _Patch:
    """The stretches that aren't consecutive rows, step by step.

    Attributes:
        rows: `[stretches, length]`, the row that stands for each step: the latest one.
        beyond: The steps from that row to the step; 0 unless the step is absent.
    """

    stretches: np.ndarray
    rows: np.ndarray
    beyond: np.ndarray


@dataclass(frozen=True)
class Stretch:
    """The same number of consecutive steps of several windows."""

    panel: Panel
    starts: np.ndarray
    owners: np.ndarray | None
    rows: np.ndarray
    length: int
    patch: _Patch | None = None

    @property
    def series(self) -> np.ndarray:
        """The series of each window."""
        return self.panel.series_at(self.starts) if self.owners is None else self.owners

    def take(self, values: np.ndarray) -> np.ndarray:
        """`[windows, length, ...]` of a stored column. An absent step repeats the row before."""
        patch = self.patch
        if patch and len(patch.stretches) == len(self.rows):
            return values[patch.rows]
        if not patch:
            return take_runs(values, self.rows, self.length)
        taken = take_runs(values, np.minimum(self.rows, len(values) - self.length), self.length)
        taken[patch.stretches] = values[patch.rows]
        return taken

    def lacks(self, bits: int) -> np.ndarray:
        """`[windows, length]`: which steps are absent, or had any of these values filled."""
        lacking = self.take(self.panel.part["flags"]) & np.uint8(bits) != 0
        if self.patch:
            lacking[self.patch.stretches] |= self.patch.beyond != 0
        return lacking

    def times(self) -> Times:
        """The time of every step, window after window."""
        rows = self.rows[:, None] + np.arange(self.length)
        beyond = np.zeros_like(rows)
        if self.patch:
            rows[self.patch.stretches] = self.patch.rows
            beyond[self.patch.stretches] = self.patch.beyond
        return self.panel.time_at(rows.ravel(), beyond.ravel())

    def future(self) -> np.ndarray:
        """The known-future channels. An absent step has its own calendar features."""
        values, fields = self.take(self.panel.part["future"]), self.panel.learnt.calendar
        if fields and self.patch and self.patch.beyond.any():
            absent = np.nonzero(self.patch.beyond)
            times = self.panel.time_at(self.patch.rows[absent], self.patch.beyond[absent])
            features = calendar_features(times.wall, fields)
            values[self.patch.stretches[absent[0]], absent[1], -features.shape[1] :] = features
        return values
