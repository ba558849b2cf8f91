"""Metrics over tokens that neither padding nor the batch size can distort.

Keras's own metrics average each row before they weight it, so they change with the padded width.
These sum over real tokens and divide once, at the end.
"""

from typing import Any

import keras
from keras import ops

from keras_datamodule import checks
from keras_datamodule.compat.patches import set_direction

__all__ = ["Perplexity", "TokenAccuracy"]


class _TokenMean(keras.metrics.Metric):
    """The mean of `_values` over every real token seen."""

    def __init__(self, name: str, pad_id: int | None, dtype: Any) -> None:
        super().__init__(name=name, dtype=dtype)
        self.pad_id = checks.optional_integer("pad_id", pad_id, minimum=0)
        self.total = self.add_variable(shape=(), initializer="zeros", name="total")
        self.count = self.add_variable(shape=(), initializer="zeros", name="count")

    def _values(self, ids: Any, scores: Any) -> Any:
        raise NotImplementedError

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        scores = ops.cast(ops.convert_to_tensor(y_pred), self.dtype)
        ids = ops.cast(ops.convert_to_tensor(y_true), "int32")
        if ops.ndim(ids) == ops.ndim(scores):
            ids = ops.squeeze(ids, axis=-1)
        weights = self._weights(ids, sample_weight)
        real = ops.not_equal(weights, 0)
        # Whatever stands at a padded place, an id out of range or a NaN, must not reach the sum.
        values = ops.where(real, self._values(ops.where(real, ids, 0), scores), 0)
        self.total.assign_add(ops.sum(values * weights))
        self.count.assign_add(ops.sum(weights))

    def _weights(self, ids: Any, sample_weight: Any) -> Any:
        weights = ops.ones_like(ids, dtype=self.dtype)
        if sample_weight is not None:
            given = ops.cast(ops.convert_to_tensor(sample_weight), self.dtype)
            if ops.ndim(given) >= ops.ndim(ids):
                return weights * (
                    ops.squeeze(given, -1) if ops.ndim(given) > ops.ndim(ids) else given
                )
            weights *= ops.expand_dims(given, -1)
        if self.pad_id is None or ops.ndim(ids) < 2:
            return weights
        # Keras gives `metrics=` no weights, so padding is recognised as the run of `pad_id` that
        # ends a row. A row's first place is never padding.
        others = ops.cast(ops.not_equal(ids, self.pad_id), "int32")
        others_from_here = ops.flip(ops.cumsum(ops.flip(others, -1), axis=-1), -1)
        is_first = ops.equal(ops.cumsum(ops.ones_like(ids), axis=-1), 1)
        return ops.where(ops.logical_or(others_from_here > 0, is_first), weights, 0)

    def result(self) -> Any:
        return ops.divide_no_nan(self.total.value, self.count.value)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"pad_id": self.pad_id}


@keras.saving.register_keras_serializable(package="keras_datamodule")
class TokenAccuracy(_TokenMean):
    """The share of real tokens whose highest score is the right one.

    Pass it in `weighted_metrics=`: the batch's weights then say which tokens are real.

    Args:
        pad_id: Used only when no weights per token arrive, as in `metrics=`. The run of this id
            that ends a row is then padding. None counts every place.

    Example:
        >>> loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        >>> model.compile("adam", loss, weighted_metrics=[kdm.metrics.TokenAccuracy()])
    """

    def __init__(
        self, name: str = "token_accuracy", *, pad_id: int | None = 0, dtype: Any = None
    ) -> None:
        super().__init__(name, pad_id, dtype)
        set_direction(self, "up")

    def _values(self, ids: Any, scores: Any) -> Any:
        return ops.cast(ops.equal(ops.cast(ops.argmax(scores, axis=-1), "int32"), ids), self.dtype)


@keras.saving.register_keras_serializable(package="keras_datamodule")
class Perplexity(_TokenMean):
    """The exponential of the mean cross-entropy of real tokens.

    Pass it in `weighted_metrics=`: the batch's weights then say which tokens are real.

    Args:
        from_logits: Whether the model gives logits, or else probabilities.
        pad_id: As in `TokenAccuracy`.

    Example:
        >>> loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        >>> model.compile("adam", loss, weighted_metrics=[kdm.metrics.Perplexity()])
    """

    def __init__(
        self,
        name: str = "perplexity",
        *,
        from_logits: bool = True,
        pad_id: int | None = 0,
        dtype: Any = None,
    ) -> None:
        super().__init__(name, pad_id, dtype)
        self.from_logits = checks.flag("from_logits", from_logits)
        set_direction(self, "down")

    def _values(self, ids: Any, scores: Any) -> Any:
        right = ops.squeeze(ops.take_along_axis(scores, ops.expand_dims(ids, -1), axis=-1), -1)
        return ops.logsumexp(scores, axis=-1) - right if self.from_logits else -ops.log(right)

    def result(self) -> Any:
        return ops.exp(super().result())

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"from_logits": self.from_logits}
