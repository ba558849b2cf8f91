"""`scalers.py` again, in TensorFlow ops and in float64."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_datamodule.features.scalers import Scaler


def scaled(scaler: Scaler, values: tf.Tensor, center: Any = None, spread: Any = None) -> tf.Tensor:
    """`scaler.apply` on `[..., columns]`. A scaler by group needs each row's center and spread."""
    values = tf.cast(values, tf.float64)
    if scaler.method != "log1p":
        center, spread = (scaler.center, scaler.spread) if center is None else (center, spread)
        # A plain `/` by a constant is optimised into a multiplication, which rounds differently.
        values = tf.math.divide_no_nan(values - center, spread)
    return _on_log_columns(scaler, tf.math.log1p, values)


def inverted(
    scaler: Scaler, values: tf.Tensor, center: Any = None, spread: Any = None
) -> tf.Tensor:
    """Undoes `scaled`."""
    center, spread = (scaler.center, scaler.spread) if center is None else (center, spread)
    return _on_log_columns(scaler, tf.math.expm1, tf.cast(values, tf.float64) * spread + center)


def _on_log_columns(scaler: Scaler, function: Any, values: tf.Tensor) -> tf.Tensor:
    """Applies `sign(x) * function(|x|)` to the columns whose method is "log1p"."""
    is_log = np.asarray(np.array(scaler.method, object) == "log1p")
    if not is_log.any():
        return values
    changed = tf.sign(values) * function(tf.abs(values))
    return changed if is_log.all() else tf.where(is_log, changed, values)


def fitted_by_group(method: str | None, groups: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The center and the spread of `fit_group_scaler`, from `[groups, (rows), columns]`."""
    values = groups.to_tensor(np.float64("nan"))
    present = ~tf.math.is_nan(values)
    count = tf.reduce_sum(tf.cast(present, tf.float64), 1)
    zero, infinity = np.float64(0), np.float64("inf")
    low = tf.reduce_min(tf.where(present, values, infinity), 1)
    high = tf.reduce_max(tf.where(present, values, -infinity), 1)
    if method == "minmax":
        center, spread = low, high - low
    elif method == "standard":
        mean = tf.reduce_sum(tf.where(present, values, zero), 1) / count
        squares = tf.reduce_sum(tf.where(present, values - mean[:, None], zero) ** 2, 1)
        center = tf.where(low == high, low, mean)
        spread = tf.where(low == high, zero, tf.sqrt(squares / count))
    elif method == "robust":
        ordered = tf.sort(tf.transpose(tf.where(present, values, infinity), [0, 2, 1]))
        places = tf.maximum(count - 1, 0)[..., None] * np.array([0.25, 0.5, 0.75])
        below, above = (
            tf.gather(ordered, tf.cast(rounded(places), tf.int64), batch_dims=2)
            for rounded in (tf.floor, tf.math.ceil)
        )
        first, center, third = tf.unstack(below + (above - below) * (places % 1), 3, axis=2)
        spread = third - first
    else:
        center = spread = tf.zeros_like(count)
    is_spread = (count > 0) & (spread > 8 * np.finfo(np.float64).eps * tf.abs(center))
    return tf.where(count > 0, center, zero), tf.where(is_spread, spread, np.float64(1))
