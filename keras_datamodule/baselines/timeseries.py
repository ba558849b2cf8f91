"""Small forecasting models for `TimeSeriesDataModule`."""

import keras
from keras import layers, ops

from keras_datamodule.kinds.timeseries.module import TimeSeriesDataModule


def forecaster(
    data: TimeSeriesDataModule, *, units: int = 128, learning_rate: float = 0.002
) -> keras.Model:
    """A linear forecast of each target's change, corrected by a small network over all inputs.

    Args:
        data: Any time-series module.
        units: The width of the network.
        learning_rate: Adam's.
    """
    inputs = data.keras_inputs()
    parts = dict(inputs) if isinstance(inputs, dict) else {"past": inputs}
    horizon, targets = data.horizon or 1, len(data.channels["y"])
    last = parts["past"][:, -1:, :targets]
    changes = parts["past"][:, :, :targets] - last
    linear = _along_time(changes, horizon, "zeros")

    features = [changes]
    for part, values in parts.items():
        sizes = [data.vocab_sizes.get(name) for name in data.channels[part]]
        if numeric := [index for index, size in enumerate(sizes) if not size]:
            features.append(ops.take(values, numeric, axis=-1))
        features += [layers.Embedding(n, 4)(values[..., i]) for i, n in enumerate(sizes) if n]
    flat = layers.Concatenate()([layers.Flatten()(feature) for feature in features])
    hidden = layers.Dropout(0.2)(layers.Dense(units, "relu")(flat))
    correction = layers.Dense(horizon * targets, kernel_initializer="zeros")(hidden)
    outputs = last + linear + layers.Reshape((horizon, targets))(correction)
    return _compiled(data, inputs, outputs, learning_rate)


def dlinear(
    data: TimeSeriesDataModule, *, kernel_size: int = 25, learning_rate: float = 0.005
) -> keras.Model:
    """DLinear (Zeng et al., 2023): one linear map of the trend, and one of what is left.

    Args:
        data: A module whose `x` is one array. Only its targets are used.
        kernel_size: The width of the moving average that gives the trend.
        learning_rate: Adam's, for two epochs. It halves with each epoch after them.
    """
    inputs = data.keras_inputs()
    series = inputs[:, :, : len(data.channels["y"])]
    before = ops.repeat(series[:, :1], (kernel_size - 1) // 2, axis=1)
    after = ops.repeat(series[:, -1:], kernel_size // 2, axis=1)
    padded = layers.Concatenate(axis=1)([before, series, after])
    trend = layers.AveragePooling1D(kernel_size, strides=1)(padded)
    parts = [_along_time(p, data.horizon or 1, "lecun_uniform") for p in (trend, series - trend)]
    outputs = layers.Add()(parts)
    steps = data.steps_per_epoch or 1
    schedule = keras.optimizers.schedules.PiecewiseConstantDecay(
        [epoch * steps - 1 for epoch in range(2, 20)], [learning_rate / 2**k for k in range(19)]
    )
    return _compiled(data, inputs, outputs, schedule)


def seasonal_mlp(
    data: TimeSeriesDataModule,
    *,
    season: int = 24,
    units: int = 256,
    learning_rate: float = 0.001,
    decay_epochs: int = 10,
) -> keras.Model:
    """Repeats the last season, corrected by a perceptron. It minimises the absolute error.

    Args:
        data: A module whose `x` is one array, best with `scale_per_window`.
        season: The steps of one season. At most the window.
        units: The width of the two hidden layers.
        learning_rate: Adam's at first.
        decay_epochs: The learning rate falls to a hundredth over so many epochs.
    """
    if season > data.window:
        raise ValueError(f"Expected `season` to be at most window={data.window}, not {season}.")
    inputs, horizon, targets = data.keras_inputs(), data.horizon or 1, len(data.channels["y"])
    repeated = ops.tile(inputs[:, -season:, :targets], [1, -(-horizon // season), 1])[:, :horizon]
    hidden = layers.Dense(units, "relu")(layers.Dense(units, "relu")(layers.Flatten()(inputs)))
    correction = layers.Dense(horizon * targets, kernel_initializer="zeros")(hidden)
    outputs = repeated + layers.Reshape((horizon, targets))(correction)
    steps = decay_epochs * (data.steps_per_epoch or 1)
    schedule = keras.optimizers.schedules.CosineDecay(learning_rate, steps, alpha=0.01)
    return _compiled(data, inputs, outputs, schedule, "mae")


def _along_time(series: keras.KerasTensor, horizon: int, initializer: str) -> keras.KerasTensor:
    """`[batch, window, targets]` to `[batch, horizon, targets]`. Targets share the weights."""
    by_target = layers.Permute((2, 1))(series)
    return layers.Permute((2, 1))(layers.Dense(horizon, kernel_initializer=initializer)(by_target))


def _compiled(
    data: TimeSeriesDataModule,
    inputs: object,
    outputs: keras.KerasTensor,
    learning_rate: object,
    loss: str = "mse",
) -> keras.Model:
    model = keras.Model(inputs, outputs if data.horizon else outputs[:, 0])
    model.compile(keras.optimizers.Adam(learning_rate), loss, weighted_metrics=["mae"])
    return model
