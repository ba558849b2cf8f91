"""A stored source of series, opened: its windows, and the gather of whole batches of them."""

import enum
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Batch, take_runs
from keras_datamodule.engine.store.columns import Part
from keras_datamodule.features.scalers import Scaler
from keras_datamodule.kinds.timeseries.calendar import calendar_features
from keras_datamodule.kinds.timeseries.grid import Grid
from keras_datamodule.kinds.timeseries.keys import Keys
from keras_datamodule.kinds.timeseries.state import SeriesState
from keras_datamodule.kinds.timeseries.window_scaling import WindowScale, standardize
from keras_datamodule.kinds.timeseries.windows import Intervals, Shape
from keras_datamodule.readers.dates.times import TimeFormat, Times

LONGEST_FILL = 1000  # Windows that lie wholly in a gap of more steps than this are left out.
_BLOCK_CELLS = 1 << 20
_DECIMALS = 7


class Missing(enum.IntEnum):
    """The bits of a stored row's flags: what the source lacked there, and has been filled."""

    TARGET = 1
    PAST = 2
    FUTURE = 4
    HISTORY = 8  # Some column has had no value yet in this series, so it was given a usual one.


@dataclass(frozen=True)
class BatchForm:
    """The arguments that shape a batch. None of them affects the store.

    Attributes:
        fills: Whether `missing` is "fill". A missing target then gets weight 0, where otherwise its
            windows are left out.
        squeeze: Whether `y` is the next step alone, without an axis for the horizon.
        per_window: Whether each window's targets are standardised by its inputs.
    """

    shape: Shape
    fills: bool
    squeeze: bool = False
    as_dict: bool = False
    eval_stride: int | None = None
    lags: tuple[int, ...] = ()
    per_window: bool = False

    def shape_of(self, split: str) -> Shape:
        """The shape, with that split's stride."""
        if split in ("eval", "test") and self.eval_stride:
            return replace(self.shape, stride=self.eval_stride, from_newest=True)
        return self.shape


class Panel:
    """The series of one stored source.

    The part's columns with an entry for each row, in the order of series and time:

        past               [rows, channels]: the targets, then `past`; filled and scaled
        future             [rows, channels]: `future`, then the calendar features
        flags              The `Missing` bits
        missing_targets    One packed bit for each target, if there are several and any is missing
        instants, offsets  The `Times`

    Those with an entry for each series are `keys`, `bounds`, `static` and, under
    `scale_per_series`, `center` and `spread`. Columns that would be empty are absent. In `info`,
    "missing" is the union of all flags, and "holds_out" says whether `bounds` divides the source
    among splits.

    Attributes:
        grid: Turns rows into positions, which count absent steps too (see `windows.py`).
        bounds: `[series, 4]` positions: where train, eval and test begin, and where history ends.
            `firsts` is its first column and `ends` its last. Rows may follow a series' history,
            with the `future` values of the steps to forecast.
    """

    def __init__(self, part: Part, state: SeriesState, form: BatchForm) -> None:
        self.part, self.state, self.form = part, state, form
        self.shape = form.shape
        self.grid = Grid(part["segment_rows"], part["segment_positions"])
        self.bounds: np.ndarray = part["bounds"]
        self.firsts, self.ends = np.ascontiguousarray(self.bounds[:, 0]), self.bounds[:, 3]
        self.format = TimeFormat(**part.info["time_format"])
        self.times = Times(part["instants"], part.get("offsets"))
        self._target_columns = slice(len(state.roles.targets))
        self.first_rows = self.grid.locate(self.firsts)[0]
        self.last_rows = np.append(self.first_rows[1:], self.grid.rows[-1]) - 1

    @functools.cached_property
    def keys(self) -> Keys:
        """The series' keys, which training never needs."""
        return Keys(self.part.frame("keys"))

    def series_at(self, positions: np.ndarray) -> np.ndarray:
        """The series that each position belongs to."""
        return np.searchsorted(self.firsts, positions, side="right") - 1

    @property
    def has_times(self) -> bool:
        """Whether the source gave times, as opposed to steps that are only counted."""
        return bool(self.state.roles.time) and not self.part.info.get("is_counted")

    @property
    def is_mixture(self) -> bool:
        """Whether the series come from several sources."""
        return len(self.part.info["units"]) > 1

    @property
    def time_name(self) -> str:
        """What the column of times is called in a frame of predictions."""
        time = self.state.roles.time
        return time[0] if len(time) == 1 else "time" if time else "step"

    def frame(
        self, series: np.ndarray, places: Sequence[pl.Series], values: Sequence[pl.Series] = ()
    ) -> pl.DataFrame:
        """A frame of predictions: each row's series, its `places` such as the time, its `values`.

        A mixture's also has `source`. Where that name, or a place's, is taken by a column of the
        user's, ours gets an underscore: a target called "lead" gives "_lead".
        """
        keys = [self.keys.frame[name][series] for name in self.state.roles.series]
        taken = {column.name for column in (*keys, *values)}

        def renamed(column: pl.Series) -> pl.Series:
            column = column.alias(f"_{column.name}") if column.name in taken else column
            taken.add(column.name)
            return column

        if self.is_mixture:
            keys.insert(0, renamed(pl.Series("source", self.keys.sources[series])))
        return pl.DataFrame([*keys, *map(renamed, places), *values])

    def positions_at(self, instants: np.ndarray) -> np.ndarray:
        """The position of each series' first row at or after a time, given one for each series."""
        is_early = self.times.instants < np.repeat(instants, self.last_rows + 1 - self.first_rows)
        counts = np.add.reduceat(is_early, self.first_rows, dtype=np.int64)
        return self.grid.position_of(self.first_rows + counts)

    def blocks(self, windows: int) -> Iterator[slice]:
        """Cuts `range(windows)` into slices whose steps take a few megabytes."""
        step = _BLOCK_CELLS // (self.shape.span * self.part["past"].shape[1]) + 1
        return (slice(start, start + step) for start in range(0, windows, step))

    def in_long_gaps(self) -> Intervals:
        """The windows that lie wholly in a gap too long to fill."""
        gaps = self.grid.gaps()
        long = gaps.stops - gaps.starts > LONGEST_FILL
        return Intervals(gaps.starts[long], gaps.stops[long]).holding(self.shape.span)

    def excluded(self) -> Intervals:
        """The windows that missing data rules out."""
        shape, gaps, lags = self.shape, self.grid.gaps(), self.form.lags
        if self.form.fills:
            early = self.lacking(Missing.HISTORY)
            return Intervals.union(
                self.in_long_gaps(), early, early.touched_by(-shape.longest_lag, 1)
            )

        def touching(bits: int, offset: int, length: int) -> Intervals:
            return Intervals.union(gaps, self.lacking(bits)).touched_by(offset, length)

        parts = [touching(Missing.TARGET | Missing.PAST | Missing.FUTURE, 0, shape.window)]
        parts += [touching(Missing.TARGET, -lag, shape.window) for lag in lags]
        if shape.horizon:
            parts.append(touching(Missing.TARGET | Missing.FUTURE, shape.offset, shape.horizon))
        return Intervals.union(*parts)

    def gather(self, starts: np.ndarray) -> Batch:
        """The windows that start at these positions."""
        shape, form = self.shape, self.form
        outputs = self.stretch(starts, shape.offset, shape.horizon)
        x, scale = self.inputs(self.stretch(starts, 0, shape.window), outputs)
        y, weights = outputs.take(self._targets), None
        if scale:
            y = scale.apply(y)
        if form.fills:
            weights = (~outputs.lacks(Missing.TARGET)).astype(np.float32)
        if form.squeeze:
            y, weights = y[:, 0], None if weights is None else weights[:, 0]
        return Batch(x, y, weights)

    def inputs(self, window: "Stretch", horizon: "Stretch") -> tuple[Any, WindowScale | None]:
        """`x`, for the steps of some windows and of their horizons, and each window's own scale."""
        past, scale = window.take(self.part["past"]), None
        if self.form.per_window:
            scale = standardize(past[:, :, self._target_columns])
        if self.form.lags:
            lagged = (
                self.stretch(window.starts, -lag, window.length, window.owners).take(self._targets)
                for lag in self.form.lags
            )
            past = np.concatenate([past, *(map(scale.apply, lagged) if scale else lagged)], axis=2)
        x = {"past": past}
        if "future" in self.part:
            x["future"] = np.concatenate([window.future(), horizon.future()], axis=1)
        if "static" in self.part:
            x["static"] = self.part["static"][window.series]
        return x if len(x) > 1 or self.form.as_dict else x["past"], scale

    def original(
        self, values: np.ndarray, starts: np.ndarray, series: np.ndarray | None = None
    ) -> np.ndarray:
        """Undoes every scaling of `[windows, ..., targets]`. `series` is as for `stretch`."""
        window = self.stretch(starts, 0, self.shape.window, series)
        if self.form.per_window:  # The scale is found as in `inputs`, so that it rounds alike.
            past = window.take(self.part["past"])
            values = standardize(past[:, :, self._target_columns]).invert(values)
        return self.unscale(values, window.series).astype(np.float64)

    def targets(self, rows: np.ndarray, series: np.ndarray) -> np.ndarray:
        """`[rows, targets]` as the source had them, with NaN for those that it lacked.

        Scaling and float32 turn 3 into 2.9999998, so each value is given the fewest decimals with
        which it is stored the same.
        """
        stored, scaler = self._targets[rows], self._scaler(self._target_columns)
        rough = scaler.invert(stored, series) if scaler else stored.astype(np.float64)
        values, is_pending = rough.copy(), np.ones(rough.shape, bool)
        for decimals in range(_DECIMALS):
            rounded = rough.round(decimals) + 0.0  # Adding 0.0 turns -0.0 into 0.0.
            again = scaler.apply(rounded, series) if scaler else rounded
            fits = is_pending & (again.astype(np.float32) == stored)
            values[fits] = rounded[fits]
            if not (is_pending := is_pending & ~fits).any():
                break
        lacking = self.part["flags"][rows, None] & np.uint8(Missing.TARGET)
        if "missing_targets" in self.part:
            lacking = np.unpackbits(self.part["missing_targets"][rows], 1, stored.shape[1])
        return np.where(lacking, np.nan, values)

    @functools.cached_property
    def _targets(self) -> np.ndarray:
        return self.part["past"][:, self._target_columns]

    def stretch(
        self, starts: np.ndarray, offset: int, length: int, series: np.ndarray | None = None
    ) -> "Stretch":
        """Locates the `length` steps that begin `offset` after each start.

        A start normally tells its series. The latest window of a short series may start before its
        series does, and a forecast runs past its end, so for those `series` must be given.
        """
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
        return self.state.frequency.advance(self.times.take(rows), beyond, self.format)

    def unscale(self, values: np.ndarray, series: np.ndarray, first: int = 0) -> np.ndarray:
        """Undoes `scale` for `[rows, ..., channels]` of `past`, from the channel `first` on."""
        scaler = self._scaler(slice(first, first + values.shape[-1]))
        return scaler.invert(values, series) if scaler else values

    def _scaler(self, columns: slice) -> Scaler | None:
        scaler = self.state.dynamic.scaler
        if scaler and "center" in self.part:
            scaler = Scaler(scaler.method, self.part["center"], self.part["spread"])
        return scaler and scaler.select(columns)

    def lacking(self, bits: int) -> Intervals:
        """The positions at which any of these values was filled."""
        if not self.part.info["missing"] & bits:
            return Intervals.empty()
        return self.grid.cover(self.part["flags"] & np.uint8(bits) != 0)


@dataclass(frozen=True)
class _Patch:
    """The stretches that aren't consecutive rows, as they touch a gap or leave their series.

    With rows 0, 1 and 2 at the steps 0, 1 and 4, the steps 1 to 4 have the `rows` [1, 1, 1, 2] and
    are [0, 1, 2, 0] steps `beyond` them.

    Attributes:
        stretches: Which of the windows these are.
        rows: `[stretches, length]`, the row that stands for each step: the latest one.
        beyond: The steps from that row to the step; 0 unless the step is absent.
    """

    stretches: np.ndarray
    rows: np.ndarray
    beyond: np.ndarray


@dataclass(frozen=True)
class Stretch:
    """The same number of consecutive steps of several windows, such as their inputs.

    Attributes:
        starts: The positions of the windows.
        owners: Their series, if `Panel.stretch` was given them.
        rows: The first row of each stretch. Unless it is in `patch`, the next rows are the rest.
    """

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
        return self.panel.time_at(*self._steps())

    def truth(self) -> np.ndarray:
        """`[windows, length, targets]` in original units, with NaN for what the source lacked."""
        rows, beyond = self._steps()
        values = self.panel.targets(rows, np.repeat(self.series, self.length))
        values[beyond != 0] = np.nan
        return values.reshape(len(self.rows), self.length, -1)

    def _steps(self) -> tuple[np.ndarray, np.ndarray]:
        rows = self.rows[:, None] + np.arange(self.length)
        beyond = np.zeros_like(rows)
        if self.patch:
            rows[self.patch.stretches] = self.patch.rows
            beyond[self.patch.stretches] = self.patch.beyond
        return rows.ravel(), beyond.ravel()

    def future(self) -> np.ndarray:
        """The known-future channels. An absent step has its own calendar features."""
        values, fields = self.take(self.panel.part["future"]), self.panel.state.calendar
        if fields and self.patch and self.patch.beyond.any():
            absent = np.nonzero(self.patch.beyond)
            times = self.panel.time_at(self.patch.rows[absent], self.patch.beyond[absent])
            features = calendar_features(times.wall, fields)
            values[self.patch.stretches[absent[0]], absent[1], -features.shape[1] :] = features
        return values
