"""Forecasts and windows in TensorFlow ops, for `kdm.export`."""

import abc
import functools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_datamodule.errors import quote
from keras_datamodule.features.graph import Fields
from keras_datamodule.features.graph_scalers import inverted
from keras_datamodule.kind.frames import by_label
from keras_datamodule.kind.graph import ServingGraph, Tensors, label_columns, refuse_rows
from keras_datamodule.kind.request import Extras
from keras_datamodule.kinds.timeseries import graph_sample
from keras_datamodule.kinds.timeseries.forecast import as_forecasts, column_names
from keras_datamodule.kinds.timeseries.graph_clock import GraphTimes
from keras_datamodule.kinds.timeseries.graph_dates import calendar_channels, span_of
from keras_datamodule.kinds.timeseries.graph_panel import GraphPanel, PanelMaker
from keras_datamodule.kinds.timeseries.panel import LONGEST_FILL, BatchForm
from keras_datamodule.kinds.timeseries.settings import Settings
from keras_datamodule.kinds.timeseries.state import SeriesState

_Places = tuple[Tensors, tf.Tensor]  # The columns of the series' key, and the time.


class _WindowScale(NamedTuple):
    """The mean and the deviation of each window's inputs, `[windows, 1, targets]`."""

    center: tf.Tensor
    spread: tf.Tensor


class _SeriesGraph(abc.ABC):
    """What the two graphs share. `rows`, `encode` and `decode` are those of `ServingGraph`."""

    rows: str

    def __init__(
        self, model: Any, state: SeriesState, settings: Settings, form: BatchForm, extras: Extras
    ) -> None:
        self.model, self.state, self.settings = model, state, settings
        self.form, self.extras, self.roles = form, extras, state.roles
        if len(time := state.roles.time) > 1:
            raise ValueError(
                f"A `time` of several columns ({', '.join(map(quote, time))}) can't be exported. "
                "Join them into one before training, or serve it with kdm.Predictor."
            )
        self.panel_of = PanelMaker(state, settings)
        self.clock = self.panel_of.clock
        is_number = self.clock.takes_numbers and self.clock.name not in state.vocabularies
        if time and time[0] in state.roles.dynamic and not is_number:
            raise ValueError(
                f"{quote(time[0])} is both the `time` and a channel, which can't be exported. Take "
                "`calendar` instead, or serve it with kdm.Predictor."
            )

    def graph(self) -> ServingGraph:
        """The graph for `kdm.export`."""
        state, settings = self.state, self.settings
        return ServingGraph(
            graph_sample.series_inputs(state, settings, self.form.shape, self.clock),
            self.encode,
            self.decode,
            self.rows,
            functools.partial(graph_sample.as_source, state=state, settings=settings),
        )

    @abc.abstractmethod
    def encode(self, fields: Fields) -> tuple[Any, Any]: ...

    @abc.abstractmethod
    def decode(self, outputs: Any, found: Any) -> Tensors: ...

    def places(self, fields: Fields, origins: tf.Tensor, times: GraphTimes) -> _Places:
        """Which series and time each row of the outputs is for."""
        keys = {name: tf.gather(fields[name], origins) for name in self.roles.series}
        return keys, self.clock.spell(times)

    def frame(self, places: _Places, values: Tensors) -> Tensors:
        """The outputs, named as `Panel.frame` names its columns."""
        (keys, times), name = places, self.clock.name
        return keys | {f"_{name}" if name in keys | values else name: times} | values


class ForecastGraph(_SeriesGraph):
    """The latest window of each series."""

    rows = "One for each series, in the order of the request, and each step of its forecast."

    def encode(self, fields: Fields) -> tuple[Any, Any]:
        form, shape, targets = self.form, self.form.shape, len(self.roles.targets)
        panel = self.panel_of(fields)
        past_channels = targets + len(self.roles.past)
        window = panel.ends[:, None] + np.arange(-shape.window, 0)
        horizon = panel.ends[:, None] + shape.lead + np.arange(shape.horizon)
        rows, beyond = panel.locate(tf.concat([window, horizon], axis=1))
        self._check(panel, beyond[:, shape.window :])

        values = tf.gather(panel.values, rows)
        times = self.clock.advance(panel.times.take(rows), beyond)
        past = values[:, : shape.window, :past_channels]
        lagged = [
            tf.gather(panel.values[:, :targets], panel.locate(window - lag)[0]) for lag in form.lags
        ]
        own, scale = past[..., :targets], None
        if form.per_window:
            own, scale = _standardized(own)
            lagged = [(one - scale.center) / scale.spread for one in lagged]
        x = {"past": tf.concat([own, past[..., targets:], *lagged], axis=2)}
        future = [values[..., past_channels:]] if self.roles.future else []
        if self.state.calendar:
            future.append(calendar_channels(times.wall, self.state.calendar))
        if future:
            x["future"] = tf.concat(future, axis=2)
        if panel.static is not None:
            x["static"] = panel.static
        ahead = GraphTimes(*(tf.reshape(part[:, shape.window :], [-1]) for part in times))
        places = self.places(fields, tf.repeat(panel.origins, shape.horizon), ahead)
        return x if len(x) > 1 or form.as_dict else x["past"], (panel, scale, places)

    def _check(self, panel: GraphPanel, beyond: tf.Tensor) -> None:
        """`forecast._check_forecastable`. `beyond` is that of the horizon's steps."""
        if not self.roles.future:
            return
        problem = "no row of this series has a target, so there is nothing to forecast from."
        refuse_rows(panel.ends == panel.firsts, self.roles.targets[0], problem, panel.origins)
        needed = self.form.shape.lead + self.form.shape.horizon
        is_short = panel.lasts + 1 - panel.ends < needed
        if not self.form.fills:  # An absent step of the horizon won't be filled.
            is_short |= tf.reduce_any(beyond != 0, 1)
        problem = f"this series needs rows for {needed} step(s) after its last target."
        refuse_rows(is_short, self.roles.future[0], problem, panel.origins)

    def decode(self, outputs: Any, found: Any) -> Tensors:
        (panel, scale, places), names = found, self.roles.targets
        output, *others = by_label(outputs, ()).values()
        # `as_forecasts` is NumPy, so it is given the index of each output in place of its value.
        # What it returns is the order in which to gather them. It also refuses several outputs.
        sizes = output.shape[1:]
        numbered = np.arange(sizes.num_elements()).reshape(1, *sizes)
        order = as_forecasts([numbered] * (1 + len(others)), self.form.shape.horizon, len(names))[0]
        count = order.shape[1]
        columns = [column_names(name, count, self.extras) for name in names]
        flat = tf.cast(tf.reshape(output, [-1, order.size]), tf.float64)
        values = tf.gather(flat, order.reshape(-1, len(names)), axis=1)
        if scale:
            values = values * tf.cast(scale.spread, tf.float64) + tf.cast(scale.center, tf.float64)
        if scaler := self.state.dynamic.scaler:
            own = [part[:, None, : len(names)] for part in panel.scales]
            values = inverted(scaler.select(slice(len(names))), values, *own)
        values = tf.reshape(values, [-1, count, len(names)])
        named = {n: values[:, k, t] for t, own in enumerate(columns) for k, n in enumerate(own)}
        return self.frame(places, named)


class WindowGraph(_SeriesGraph):
    """Every window of each series."""

    rows = "One for each window, series by series, with the time of its last step."

    def encode(self, fields: Fields) -> tuple[Any, Any]:
        panel, shape = self.panel_of(fields), self.form.shape
        last_starts = panel.ends - shape.window
        problem = f"no series has the {shape.window} steps of a window."
        refuse_rows(~tf.reduce_any(last_starts >= panel.firsts)[None], self.roles.past[0], problem)
        starts = self._starts(panel, last_starts)
        series = span_of(panel.firsts, starts)
        steps = starts[:, None] + np.arange(shape.window)
        rows = span_of(panel.positions, steps)
        x = tf.gather(panel.values, rows)
        x = _standardized(x)[0] if self.form.per_window else x
        beyond = steps[:, -1] - tf.gather(panel.positions, rows[:, -1])
        times = self.clock.advance(panel.times.take(rows[:, -1]), beyond)
        return x, (x, self.places(fields, tf.gather(panel.origins, series), times))

    def _starts(self, panel: GraphPanel, last_starts: tf.Tensor) -> tf.Tensor:
        """Where the windows start. Those wholly in a long gap are left out, and never listed."""
        window, stride = self.form.shape.window, self.form.shape.stride
        # Each row gives two ranges of starts, from `lows` to `highs`: its own position, and the gap
        # after it. Of a long gap, that is only the starts whose window reaches the next row.
        positions = panel.positions
        series = span_of(panel.firsts, positions)
        nexts = tf.concat([positions[1:], positions[-1:] + 1], 0)
        is_long = nexts - positions - 1 > LONGEST_FILL
        middle = tf.where(is_long, tf.maximum(nexts - window + 1, positions + 1), positions + 1)
        lows = tf.stack([positions, middle], 1)
        highs = tf.minimum(
            tf.stack([positions + 1, nexts], 1), tf.gather(last_starts + 1, series)[:, None]
        )
        lows += (tf.gather(panel.firsts, series)[:, None] - lows) % stride
        bounds = (tf.reshape(own, [-1]) for own in (lows, tf.maximum(highs, lows)))
        return tf.ragged.range(*bounds, np.int64(stride)).values

    def decode(self, outputs: Any, found: Any) -> Tensors:
        x, places = found
        if label := self.state.label:
            values = label_columns(self.model, outputs, label.encoders, self.extras)
            return self.frame(places, values)
        [output] = by_label(outputs, ()).values()
        errors = tf.reshape(tf.cast(output, tf.float32), tf.shape(x)) - x
        error = tf.reduce_mean(tf.cast(errors, tf.float64) ** 2, [1, 2])
        return self.frame(places, {"error": error})


def _standardized(inputs: tf.Tensor) -> tuple[tf.Tensor, _WindowScale]:
    """`window_scaling.standardize`: the scaled inputs, and their scale."""
    changes = inputs - inputs[:, -1:]
    mean = tf.reduce_mean(changes, 1, keepdims=True)
    squares = tf.cast(changes - mean, tf.float64) ** 2
    spread = tf.cast(tf.sqrt(tf.reduce_mean(squares, 1, keepdims=True)), tf.float32)
    spread = tf.where(spread == 0, 1.0, spread)
    return (changes - mean) / spread, _WindowScale(inputs[:, -1:] + mean, spread)
