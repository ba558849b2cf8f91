"""A small next-item model for `InteractionDataModule`."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_datamodule.kinds.interactions.module import InteractionDataModule


def recommender(
    data: InteractionDataModule,
    *,
    embedding_size: int = 64,
    dropout: float = 0.3,
    temperature: float = 0.3,
    learning_rate: float = 1e-2,
    decay_epochs: int = 6,
) -> keras.Model:
    """Pools the history with a learnt weight for each place, and scores each candidate against it.

    The loss is a softmax over the candidates. The learning rate falls to 0 over `decay_epochs`, so
    the last weights are the ones to keep.
    """
    inputs, item_ids = data.keras_inputs(), data.vocab_sizes["item"]
    if "candidates" not in inputs:
        raise ValueError("This model scores candidates. Give the module `negatives`, such as 50.")
    start = keras.initializers.RandomNormal(stddev=0.05)
    embed, places = layers.Embedding(item_ids, embedding_size, start), inputs["history"].shape[1]

    # At first the latest item weighs 1, the one before it 1/2, and so on.
    recency = keras.initializers.Constant(-np.log(np.arange(places, 0, -1)))
    mask = ops.cast(inputs["history_mask"], "float32")
    weights = layers.Dense(places, kernel_initializer="zeros", bias_initializer=recency)(mask)
    history = layers.Dropout(dropout, (None, places))(ops.exp(weights) * mask)
    pooled = ops.einsum("bh,bhd->bd", history, embed(inputs["history"]))
    query = layers.UnitNormalization()(layers.Dropout(dropout)(pooled)) / temperature

    scores = ops.einsum("bd,bcd->bc", query, embed(inputs["candidates"]))
    scores += layers.Embedding(item_ids, 1, "zeros")(inputs["candidates"])[..., 0]
    model = keras.Model(inputs, scores)
    steps = decay_epochs * (data.steps_per_epoch or 1)
    schedule = keras.optimizers.schedules.CosineDecay(learning_rate, steps)
    model.compile(keras.optimizers.Adam(schedule), softmax_loss)
    return model


@keras.saving.register_keras_serializable("keras_datamodule")
def softmax_loss(labels: Any, scores: Any) -> Any:
    """The cross-entropy of the first candidate against the others. A label of -1 is padding."""
    scores = ops.where(labels < 0, -1e9, scores)
    return ops.logsumexp(scores, axis=-1) - scores[:, 0]
