"""Small models for `WindowDataModule`."""

import keras
from keras import layers

from keras_datamodule.kinds.timeseries.window_module import WindowDataModule


def regressor(
    data: WindowDataModule,
    *,
    units: int = 32,
    label_size: float = 1.0,
    learning_rate: float = 0.003,
    decay_epochs: int = 15,
) -> keras.Model:
    """Smooths the channels with a convolution, and reads the result with a GRU.

    Args:
        data: A module with a numeric label.
        units: The width of each layer.
        label_size: About the largest label. The network's output is multiplied by it.
        learning_rate: Adam's at first.
        decay_epochs: The learning rate falls to a hundredth over so many epochs.
    """
    inputs = data.keras_inputs()
    smooth = layers.Conv1D(units, 3, strides=3, padding="same", activation="tanh")(inputs)
    hidden = layers.Dense(units, "relu")(layers.GRU(2 * units, unroll=True)(smooth))
    model = keras.Model(inputs, label_size * layers.Dense(1)(hidden))
    steps = decay_epochs * (data.steps_per_epoch or 1)
    schedule = keras.optimizers.schedules.CosineDecay(learning_rate, steps, alpha=0.01)
    model.compile(keras.optimizers.Adam(schedule, clipnorm=1.0), "mse")
    return model


def autoencoder(
    data: WindowDataModule, *, units: int = 64, code: int = 8, learning_rate: float = 0.002
) -> keras.Model:
    """Squeezes each window through a few numbers. What it can't rebuild is unusual.

    Args:
        data: A module without a label.
        units: The width of the layers around the code.
        code: How many numbers stand for a window.
        learning_rate: Adam's.
    """
    inputs = data.keras_inputs()
    squeezed = layers.Dense(code)(layers.Dense(units, "relu")(layers.Flatten()(inputs)))
    flat = layers.Dense(data.window * len(data.channels))(layers.Dense(units, "relu")(squeezed))
    model = keras.Model(inputs, layers.Reshape(inputs.shape[1:])(flat))
    model.compile(keras.optimizers.Adam(learning_rate), "mse")
    return model
