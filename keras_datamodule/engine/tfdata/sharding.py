"""A shard's slice of a global batch, in TensorFlow ops, for the paths that have no plan."""

from typing import Any

import keras
import tensorflow as tf

from keras_datamodule.engine.arrays import Batch
from keras_datamodule.engine.plan.steps import Shard


def refuse_second_sharding(num_shards: int) -> None:
    """Keras would shard a sharded dataset again, and silently train on a part of it."""
    distribution = keras.distribution.distribution()
    if distribution is not None and distribution.auto_shard_dataset:
        raise ValueError(
            f"The data would be sharded twice: by num_shards={num_shards}, and by the Keras "
            "distribution. Leave out `num_shards` and use `kdm.fit`, or build the distribution "
            "with auto_shard_dataset=False."
        )


def rows_of(batch: Any) -> tf.Tensor:
    """The number of rows of a batch or a part of one, as int64."""
    leaf = next(leaf for leaf in tf.nest.flatten(batch) if leaf is not None)
    if isinstance(leaf, tf.RaggedTensor):
        return tf.cast(leaf.nrows(), tf.int64)
    return tf.shape(leaf, tf.int64)[0]


def shard_rows(real: tf.Tensor, shard: Shard, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """This shard's rows of a global batch of `real` rows, and what to multiply their weights by.

    As in `Plan`, fillers repeat the last real row with weight 0. In training, real rows weigh more
    to make up for them: 3 rows filled up to 4 get 4/3 each, so the batch's mean loss is unchanged.
    Otherwise they keep their weights, so that a weighted mean over all shards counts each once.
    """
    filled = -(-real // shard.replicas) * shard.replicas
    size = filled // shard.count
    rows = tf.range(size) + size * shard.index
    scale = tf.cast(rows < real, tf.float32)
    if training:
        scale *= tf.cast(filled / real, tf.float32)
    return tf.minimum(rows, real - 1), scale


def scale_weights(batch: Batch, scale: tf.Tensor) -> Batch:
    """Multiplies each row's weights by `scale`, making weights if there are none."""
    if batch.sample_weight is None:
        return batch._replace(sample_weight=scale)

    def scaled(weight: tf.Tensor) -> tf.Tensor:
        by_row = tf.reshape(scale, [-1] + [1] * (weight.shape.rank - 1))
        return tf.cast(weight, tf.float32) * by_row

    return batch._replace(sample_weight=tf.nest.map_structure(scaled, batch.sample_weight))


def slice_batch(batch: Batch, shard: Shard, with_weights: bool, training: bool = True) -> Batch:
    """This shard's part of a global batch. Leave out the weights only if every batch divides."""
    rows, scale = shard_rows(rows_of(batch.x), shard, training)
    batch = tf.nest.map_structure(lambda leaf: _take(leaf, rows), batch)
    return scale_weights(batch, scale) if with_weights else batch


def _take(leaf: Any, rows: tf.Tensor) -> Any:
    if not isinstance(leaf, tf.SparseTensor):
        return None if leaf is None else tf.gather(leaf, rows)
    entries = tf.ragged.range(
        tf.searchsorted(leaf.indices[:, 0], rows, "left", tf.int64),
        tf.searchsorted(leaf.indices[:, 0], rows, "right", tf.int64),
    )
    inner = tf.gather(leaf.indices[:, 1:], entries.values)
    taken = tf.SparseTensor(
        tf.concat([entries.value_rowids()[:, None], inner], axis=1),
        tf.gather(leaf.values, entries.values),
        tf.concat([tf.shape(rows, tf.int64), leaf.dense_shape[1:]], axis=0),
    )
    taken.set_shape([None, *leaf.shape[1:]])
    return taken
