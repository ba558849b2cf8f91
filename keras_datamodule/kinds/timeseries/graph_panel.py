"""`Preparation` and `Panel` again, in TensorFlow ops: a request sorted, filled and scaled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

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
_BETWEEN_KEYS = "\x1f"


@dataclass(frozen=True)
class GraphPanel:
    """The series of one request, in the order in which it first names them.

    Attributes:
        positions: Each row's place on one line of steps, on which absent steps count too.
        values: `[rows, columns]` of float32, filled and scaled.
        origins: For each series, the index of its first row in the request.
        firsts: The position of each series' first row, `lasts` of its last, and `ends` the one
            after its history.
        center: `[series, 1, columns]`, like `spread`, if each series has a scale of its own.
    """

    positions: tf.Tensor
    times: GraphTimes
    values: tf.Tensor
    static: tf.Tensor | None
    origins: tf.Tensor
    firsts: tf.Tensor
    lasts: tf.Tensor
    ends: tf.Tensor
    center: Any
    spread: Any

    def locate(self, steps: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """For `[series, length]` positions: the row that stands for each, and how far before."""
        inside = tf.minimum(tf.maximum(steps, self.firsts[:, None]), self.lasts[:, None])
        rows = span_of(self.positions, inside)
        return rows, steps - tf.gather(self.positions, rows)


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
        roles, state = self._roles, self._state
        values = self._numbers(fields, roles.dynamic)
        for name in roles.series:
            refuse_rows(fields[name] == "", name, "the series is not named. Fill it in.")
        if self._settings.is_wide:
            refuse_rows(tf.math.is_nan(values[:, 0]), roles.targets[0], "leave an empty step out.")
        blank = tf.fill(tf.shape(values)[:1], "")
        keys = tf.strings.join([fields[name] for name in roles.series] or [blank], _BETWEEN_KEYS)
        keys, codes = tf.unique(keys, tf.int64)
        count = tf.size(keys)
        origins = tf.math.unsorted_segment_min(_counting(codes), codes, count)

        order, times, positions = self._in_order(fields, codes)
        static = self._static(fields, codes, order) if roles.static else None
        series, values = tf.gather(codes, order), tf.gather(values, order)
        if self._settings.duplicates != "error":
            positions, series, times, values = self._merged(positions, series, times, values)
        firsts, lasts = (f(positions, series) for f in (tf.math.segment_min, tf.math.segment_max))
        ends = lasts + 1
        if roles.future:  # The rows after the last target describe the time to forecast.
            has_target = ~tf.reduce_all(tf.math.is_nan(values[:, : len(roles.targets)]), 1)
            ends = tf.math.segment_max((positions + 1) * tf.cast(has_target, tf.int64), series)
            ends = tf.maximum(ends, firsts)
        if self._settings.fill_value:
            positions, series, times, values = self._without_gaps(positions, series, times, values)

        center = spread = None
        usual, scaler = state.dynamic.fallback, state.dynamic.scaler
        by_row: list[Any] = []
        if scaler and state.by_series:
            history = positions < tf.gather(ends, series)
            center, spread = self._scales(keys, values, series, history)
            by_row = [usual := tf.gather(center, series), tf.gather(spread, series)]
            center, spread = center[:, None], spread[:, None]
        filled = _filled_forward(values, span_of(positions, tf.gather(firsts, series)))
        filled = tf.where(tf.math.is_nan(filled), usual, filled)
        rounded = _rounded(scaled(scaler, filled, *by_row) if scaler else filled, roles.dynamic)
        return GraphPanel(
            *(positions, times, rounded, static),
            *(origins, firsts, lasts, ends, center, spread),
        )

    def _numbers(self, fields: graph.Fields, names: Sequence[str]) -> tf.Tensor:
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
            series, positions = tf.gather(codes, order), _counting(codes)
            steps = positions - tf.gather(tf.math.segment_min(positions, series), series)
            return order, GraphTimes(steps, tf.zeros_like(steps)), positions
        times = clock.read(fields[clock.name], codes)
        order = tf.argsort(times.instants, stable=True)
        order = tf.gather(order, tf.argsort(tf.gather(codes, order), stable=True))
        series, times = tf.gather(codes, order), times.take(order)
        follows = (series == tf.roll(series, 1, 0)) & (_counting(series) > 0)
        jumps, between = clock.jumps(times)
        problem = f"the time lies between steps of {clock.frequency.name(clock.format)}."
        checks = [refuse_rows(follows & between, clock.name, problem, order)]
        if self._settings.duplicates == "error":
            checks.append(
                refuse_rows(follows & (jumps == 0), clock.name, "the time comes twice.", order)
            )
        with tf.control_dependencies(checks):
            return order, times, tf.cumsum(tf.where(follows, jumps, 1)) - 1

    def _merged(
        self, positions: Any, series: Any, times: GraphTimes, values: Any
    ) -> tuple[Any, ...]:
        """One row for each step, as `duplicates` says."""
        steps, groups = tf.unique(positions, tf.int64)
        rows, how = _counting(groups), self._settings.duplicates
        firsts = tf.math.segment_min(rows, groups)
        if how == "mean":  # Categories have no mean, so the last one is kept.
            present = ~tf.math.is_nan(values)
            total = tf.math.segment_sum(tf.where(present, values, np.float64(0)), groups)
            mean = total / tf.math.segment_sum(tf.cast(present, tf.float64), groups)
            latest = _filled_forward(values, tf.gather(firsts, groups))
            latest = tf.gather(latest, tf.math.segment_max(rows, groups))
            merged = tf.where([name in self._lookups for name in self._roles.dynamic], latest, mean)
        else:
            merged = tf.gather(
                values, firsts if how == "first" else tf.math.segment_max(rows, groups)
            )
        return steps, tf.gather(series, firsts), times.take(firsts), merged

    def _without_gaps(
        self, positions: Any, series: Any, times: GraphTimes, values: Any
    ) -> tuple[Any, ...]:
        """Gives each absent step a row that holds the `fill_value`s."""
        names, total = self._roles.dynamic, positions[-1] + 1
        problem = f"column `{self.clock.name}`: the gaps are too long to fill. Check the times."
        with tf.control_dependencies(
            [tf.debugging.Assert(total < _MOST_CELLS // len(names), [problem])]
        ):
            every = tf.range(tf.identity(total))
        rows = span_of(positions, every)
        beyond = every - tf.gather(positions, rows)
        fills = np.array([self._settings.fill_value.get(name, _NAN) for name in names], np.float64)
        values = tf.where(beyond[:, None] > 0, fills, tf.gather(values, rows))
        return every, tf.gather(series, rows), self.clock.advance(times.take(rows), beyond), values

    def _scales(self, keys: Any, values: Any, series: Any, history: Any) -> list[tf.Tensor]:
        """Each series' center and spread. One that train lacked is scaled by its own history."""
        known, names = self._state.by_series, self._roles.dynamic
        assert known is not None
        places = self._find(keys)
        used = history & (tf.gather(places, series) < 0)
        groups = tf.RaggedTensor.from_value_rowids(
            tf.where(used[:, None], values, _NAN), series, tf.size(keys, tf.int64), validate=False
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


def _counting(like: tf.Tensor) -> tf.Tensor:
    return tf.range(tf.shape(like, tf.int64)[0])


def _filled_forward(values: tf.Tensor, firsts: tf.Tensor) -> tf.Tensor:
    """Gives each NaN its column's latest value, looking back to that row's one of `firsts`."""
    columns = tf.transpose(values)
    seen = tf.cumsum(tf.cast(~tf.math.is_nan(columns), tf.int64), axis=1)
    latest = tf.searchsorted(seen, seen, "left", tf.int64)  # Where the count last went up.
    filled = tf.where(latest >= firsts, tf.gather(columns, latest, batch_dims=1), _NAN)
    return tf.ensure_shape(tf.transpose(filled), values.shape)


def _rounded(values: tf.Tensor, names: Sequence[str]) -> tf.Tensor:
    rounded = tf.cast(values, tf.float32)
    graph.refuse(tf.math.is_inf(rounded), ", ".join(names), "a value is beyond float32.")
    return rounded
