"""`Preparation` and `Panel` again, in TensorFlow ops: a request sorted, filled and scaled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_datamodule.features import graph
from keras_datamodule.features.categorical import UNKNOWN
from keras_datamodule.features.graph_scalers import fitted_by_group, scaled
from keras_datamodule.kind.graph import refuse_rows
from keras_datamodule.kinds.timeseries.graph_clock import Clock, GraphTimes
from keras_datamodule.kinds.timeseries.graph_dates import span_of
from keras_datamodule.kinds.timeseries.settings import Settings
from keras_datamodule.kinds.timeseries.state import SeriesState

_NAN = np.float64("nan")
_MOST_CELLS = 1 << 27  # Of the rows that `fill_value` makes for absent steps.
_BETWEEN_KEYS = "\x1f"  # Joins the columns of a series' key into one string.


@dataclass(frozen=True)
class GraphPanel:
    """The series of one request, in the order in which it first names them.

    Attributes:
        positions: Each row's place on one line of steps, on which absent steps count too.
        values: `[rows, columns]` of float32, filled and scaled.
        origins: For each series, the index of its first row in the request.
        firsts: The position of each series' first row.
        lasts: The position of each series' last row.
        ends: The position after each series' history.
        scales: Under `scale_per_series`, the center and the spread, each `[series, columns]`.
            Otherwise it is empty.
    """

    positions: tf.Tensor
    times: GraphTimes
    values: tf.Tensor
    static: tf.Tensor | None
    origins: tf.Tensor
    firsts: tf.Tensor
    lasts: tf.Tensor
    ends: tf.Tensor
    scales: Sequence[tf.Tensor]

    def locate(self, steps: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The latest row at or before `[series, length]` positions, and the steps beyond it."""
        inside = tf.minimum(tf.maximum(steps, self.firsts[:, None]), self.lasts[:, None])
        rows = span_of(self.positions, inside)
        return rows, steps - tf.gather(self.positions, rows)


class _SortedRows(NamedTuple):
    """A request's rows by series and time. `values` are float64, with NaN for missing."""

    positions: tf.Tensor
    series: tf.Tensor
    times: GraphTimes
    values: tf.Tensor


class PanelMaker:
    """Holds the lookup tables. Calling it on a request's columns can be traced."""

    def __init__(self, state: SeriesState, settings: Settings) -> None:
        self._state, self._settings, self._roles = state, settings, state.roles
        self.clock = Clock(
            state.roles.time[0] if state.roles.time else "step", state.format, state.frequency
        )
        self._lookups = {n: graph.lookup_in(own, UNKNOWN) for n, own in state.vocabularies.items()}
        keys = list(map(_BETWEEN_KEYS.join, state.key_index))
        self._find = graph.table_of(keys, list(state.key_index.values()), -1)

    def __call__(self, fields: graph.Fields) -> GraphPanel:
        roles = self._roles
        values = self._numbers(fields, roles.dynamic)
        for name in roles.series:
            refuse_rows(fields[name] == "", name, "the series is not named. Fill it in.")
        if self._settings.is_wide:
            refuse_rows(tf.math.is_nan(values[:, 0]), roles.targets[0], "leave an empty step out.")
        blank = tf.fill(tf.shape(values)[:1], "")
        keys = tf.strings.join([fields[name] for name in roles.series] or [blank], _BETWEEN_KEYS)
        keys, codes = tf.unique(keys, tf.int64)
        origins = tf.math.unsorted_segment_min(_indices(codes), codes, tf.size(keys))

        order, times, positions = self._in_order(fields, codes)
        static = self._static(fields, codes, order) if roles.static else None
        rows = _SortedRows(positions, tf.gather(codes, order), times, tf.gather(values, order))
        if self._settings.duplicates != "error":
            rows = self._merged(rows)
        firsts = tf.math.segment_min(rows.positions, rows.series)
        lasts = tf.math.segment_max(rows.positions, rows.series)
        ends = lasts + 1
        if roles.future:  # The rows after the last target describe the time to forecast.
            has_target = ~tf.reduce_all(tf.math.is_nan(rows.values[:, : len(roles.targets)]), 1)
            after_targets = (rows.positions + 1) * tf.cast(has_target, tf.int64)
            ends = tf.maximum(tf.math.segment_max(after_targets, rows.series), firsts)
        if self._settings.fill_value:
            rows = self._without_gaps(rows)

        scales = self._scales(keys, rows, ends)
        values = self._filled_and_scaled(rows, firsts, scales)
        return GraphPanel(
            rows.positions, rows.times, values, static, origins, firsts, lasts, ends, scales
        )

    def _filled_and_scaled(
        self, rows: _SortedRows, firsts: tf.Tensor, scales: Sequence[tf.Tensor]
    ) -> tf.Tensor:
        """`Preparation._encode`: a missing value is the one before it, or else a usual one."""
        scaling, by_row = self._state.dynamic, [tf.gather(part, rows.series) for part in scales]
        first_rows = span_of(rows.positions, tf.gather(firsts, rows.series))
        values = _filled_forward(rows.values, first_rows)
        values = tf.where(tf.math.is_nan(values), by_row[0] if by_row else scaling.fallback, values)
        if scaling.scaler:
            values = scaled(scaling.scaler, values, *by_row)
        return _rounded(values, self._roles.dynamic)

    def _numbers(self, fields: graph.Fields, names: Sequence[str]) -> tf.Tensor:
        """`[rows, names]` of float64, with ids for categories and NaN for missing values."""
        columns = []
        for name in names:
            column = fields[name]
            if name in self._lookups:
                column = tf.where(
                    column == "", _NAN, tf.cast(self._lookups[name](column), tf.float64)
                )
            refuse_rows(tf.math.is_inf(column), name, "the value is infinite. Fix it.")
            columns.append(column)
        return tf.stack(columns, axis=1)

    def _in_order(self, fields: graph.Fields, codes: tf.Tensor) -> tuple[Any, GraphTimes, Any]:
        """The request's rows by series and time, with their times and their positions."""
        clock, order = self.clock, tf.argsort(codes, stable=True)
        if not self._roles.time:
            series, positions = tf.gather(codes, order), _indices(codes)
            steps = positions - tf.gather(tf.math.segment_min(positions, series), series)
            return order, GraphTimes(steps, tf.zeros_like(steps)), positions
        times = clock.read(fields[clock.name], codes)
        order = tf.argsort(times.instants, stable=True)
        order = tf.gather(order, tf.argsort(tf.gather(codes, order), stable=True))
        series, times = tf.gather(codes, order), times.take(order)
        follows = (series == tf.roll(series, 1, 0)) & (_indices(series) > 0)
        jumps, between = clock.jumps(times)
        problem = f"the time lies between steps of {clock.frequency.name(clock.format)}."
        checks = [refuse_rows(follows & between, clock.name, problem, order)]
        if self._settings.duplicates == "error":
            checks.append(
                refuse_rows(follows & (jumps == 0), clock.name, "the time comes twice.", order)
            )
        with tf.control_dependencies(checks):
            return order, times, tf.cumsum(tf.where(follows, jumps, 1)) - 1

    def _merged(self, rows: _SortedRows) -> _SortedRows:
        """One row for each step, as `duplicates` says."""
        positions, groups = tf.unique(rows.positions, tf.int64)
        values, how = rows.values, self._settings.duplicates
        firsts = tf.math.segment_min(_indices(groups), groups)
        lasts = tf.math.segment_max(_indices(groups), groups)
        if how == "mean":  # Categories have no mean, so the last one is kept.
            present = ~tf.math.is_nan(values)
            total = tf.math.segment_sum(tf.where(present, values, np.float64(0)), groups)
            mean = total / tf.math.segment_sum(tf.cast(present, tf.float64), groups)
            latest = tf.gather(_filled_forward(values, tf.gather(firsts, groups)), lasts)
            merged = tf.where([name in self._lookups for name in self._roles.dynamic], latest, mean)
        else:
            merged = tf.gather(values, firsts if how == "first" else lasts)
        series, times = tf.gather(rows.series, firsts), rows.times.take(firsts)
        return _SortedRows(positions, series, times, merged)

    def _without_gaps(self, rows: _SortedRows) -> _SortedRows:
        """Gives each absent step a row that holds the `fill_value`s."""
        names, total = self._roles.dynamic, rows.positions[-1] + 1
        problem = f"column `{self.clock.name}`: the gaps are too long to fill. Check the times."
        check = tf.debugging.Assert(total < _MOST_CELLS // len(names), [problem])
        with tf.control_dependencies([check]):
            positions = tf.range(tf.identity(total))
        latest = span_of(rows.positions, positions)
        beyond = positions - tf.gather(rows.positions, latest)
        fills = np.array([self._settings.fill_value.get(name, _NAN) for name in names], np.float64)
        values = tf.where(beyond[:, None] > 0, fills, tf.gather(rows.values, latest))
        times = self.clock.advance(rows.times.take(latest), beyond)
        return _SortedRows(positions, tf.gather(rows.series, latest), times, values)

    def _scales(self, keys: tf.Tensor, rows: _SortedRows, ends: tf.Tensor) -> list[tf.Tensor]:
        """`GraphPanel.scales`. A series that train lacked is scaled by its own history."""
        known, names = self._state.by_series, self._roles.dynamic
        if not known:
            return []
        places, series = self._find(keys), rows.series
        used = (rows.positions < tf.gather(ends, series)) & (tf.gather(places, series) < 0)
        history = tf.where(used[:, None], rows.values, _NAN)
        groups = tf.RaggedTensor.from_value_rowids(
            history, series, tf.size(keys, tf.int64), validate=False
        )
        methods = np.broadcast_to(np.array(known.method, object), len(names)).copy()
        methods[np.isin(names, list(self._lookups))] = None
        own: list[Any] = [np.zeros(len(names)), np.ones(len(names))]
        for method in sorted(set(methods) - {None}):
            pairs = zip(fitted_by_group(method, groups), own, strict=True)
            own = [tf.where(methods == method, new, old) for new, old in pairs]
        return [
            tf.where(places[:, None] < 0, new, tf.gather(learnt, tf.maximum(places, 0)))
            for learnt, new in zip((known.center, known.spread), own, strict=True)
        ]

    def _static(self, fields: graph.Fields, codes: Any, order: Any) -> tf.Tensor:
        """`[series, columns]`, filled and scaled. It refuses a value that changes."""
        names, scaling = self._roles.static, self._state.static
        values = self._numbers(fields, names)
        given = tf.where(tf.math.is_nan(values), np.float64("-inf"), values)
        static = tf.math.segment_max(tf.gather(given, order), tf.gather(codes, order))
        differs = ~tf.math.is_nan(values) & (values != tf.gather(static, codes))
        for index, name in enumerate(names):
            refuse_rows(
                differs[:, index], name, "a `static` column must not change within a series."
            )
        static = tf.where(static <= np.finfo(np.float64).min, scaling.fallback, static)
        return _rounded(scaled(scaling.scaler, static) if scaling.scaler else static, names)


def _indices(like: tf.Tensor) -> tf.Tensor:
    return tf.range(tf.shape(like, tf.int64)[0])


def _filled_forward(values: tf.Tensor, firsts: tf.Tensor) -> tf.Tensor:
    """`values.fill_forward`. For each row, `firsts` is the earliest row that may fill it."""
    columns = tf.transpose(values)
    seen = tf.cumsum(tf.cast(~tf.math.is_nan(columns), tf.int64), axis=1)
    latest = tf.searchsorted(seen, seen, "left", tf.int64)  # Where the count last went up.
    filled = tf.where(latest >= firsts, tf.gather(columns, latest, batch_dims=1), _NAN)
    return tf.ensure_shape(tf.transpose(filled), values.shape)


def _rounded(values: tf.Tensor, names: Sequence[str]) -> tf.Tensor:
    rounded = tf.cast(values, tf.float32)
    graph.refuse(tf.math.is_inf(rounded), ", ".join(names), "a value is beyond float32.")
    return rounded
