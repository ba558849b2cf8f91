"""A small scorer for `RankingDataModule`."""

from typing import Any

import keras
from keras import layers, ops

from keras_datamodule.errors import import_extra
from keras_datamodule.features.sparse import Sparse
from keras_datamodule.features.text import TextEncoder
from keras_datamodule.kinds.ranking.module import RankingDataModule
from keras_datamodule.module.core import Core


def scorer(
    data: RankingDataModule,
    *,
    units: int = 128,
    embedding_size: int = 16,
    dropout: float = 0.5,
    learning_rate: float = 3e-3,
    decay_epochs: int = 30,
) -> keras.Model:
    """Scores each document by itself, from its features and its query's, with one hidden layer.

    It is compiled with the pairwise logistic loss and NDCG@10 of keras-rs. The learning rate falls
    to 0 over `decay_epochs`, so the last weights are the ones to keep.
    """
    keras_rs = import_extra("keras_rs", "ranking")
    inputs, state = data.keras_inputs(), Core(data).state()
    parts = [
        _vector(name, inputs[name], encoder, 2, embedding_size)
        for name, encoder in state.features.encoders.items()
    ]
    hidden = layers.Dense(units)(layers.Dropout(dropout / 2)(ops.concatenate(parts, -1)))
    for name, encoder in state.context.encoders.items():
        of_query = _vector(name, inputs[name], encoder, 1, embedding_size)
        hidden += layers.Dense(units, use_bias=False)(of_query)[:, None]
    hidden = layers.Dropout(dropout)(ops.relu(hidden))

    def scores() -> Any:
        return ops.where(inputs["mask"], layers.Dense(1)(hidden)[..., 0], 0.0)

    def for_each_label(make: Any) -> Any:
        layout = state.layout
        return {name: make() for name in layout.labels} if layout.labels_by_name else make()

    model = keras.Model(inputs, for_each_label(scores))
    steps = decay_epochs * (data.steps_per_epoch or 1)
    model.compile(
        keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(learning_rate, steps)),
        for_each_label(keras_rs.losses.PairwiseLogisticLoss),
        weighted_metrics=for_each_label(lambda: [keras_rs.metrics.NDCG(10, name="ndcg_at_10")]),
    )
    return model


def _vector(name: str, value: Any, encoder: Any, rank: int, size: int) -> Any:
    """A feature as one vector of floats for each document, or for each query.

    `rank` is the number of axes before the feature's own: 2 for a document's, 1 for a query's.
    """
    spec = getattr(encoder, "spec", None)
    if isinstance(spec, Sparse) and spec.layout == "sparse":
        raise ValueError(f'Dense layers take no sparse lists: give "{name}" layout="padded".')
    if isinstance(value, dict):  # A padded sparse feature: the weighted sum of its embeddings.
        rows = layers.Embedding(encoder.id_count, size)(value["indices"])
        return ops.sum(rows * value["values"][..., None], -2)
    if encoder.id_count and not isinstance(spec, Sparse):  # Ids: the mean of their embeddings.
        padding = encoder.tokenizer.pad_id if isinstance(encoder, TextEncoder) else 0
        real = ops.cast(ops.not_equal(value, padding), "float32")[..., None]
        rows, inner = layers.Embedding(encoder.id_count, size)(value), range(rank, value.ndim)
        if not inner:
            return rows
        return ops.sum(rows * real, [*inner]) / ops.maximum(ops.sum(real, [*inner]), 1.0)
    value = ops.cast(value, "float32")
    if value.ndim == rank:
        return value[..., None]
    if value.shape[rank] is None and value.ndim == rank + 1:  # A list of numbers, padded with 0.
        return ops.sum(value, -1, keepdims=True)
    return ops.sum(value, [*range(rank, value.ndim - 1)]) if value.ndim > rank + 1 else value
