"""From the spec of the batches to the inputs of a model."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_datamodule.engine.arrays import Batch
from keras_datamodule.engine.tfdata.feed import Tail, unpack


def transformed_spec(spec: Any, transforms: Sequence[Callable[[Batch], Batch]]) -> Any:
    """The spec of `x` once the transforms have run on packed batches of `spec`."""
    if not transforms:
        return unpack(spec).x
    traced = tf.function(Tail(transforms).apply).get_concrete_function(spec)
    return tf.nest.map_structure(tf.type_spec_from_value, unpack(traced.structured_outputs).x)


def keras_inputs(spec: Any) -> Any:
    """A `keras.Input` for each leaf, named after its key."""
    inputs = [
        keras.Input(
            tuple(leaf.shape[1:]),
            dtype=leaf.dtype.name,
            sparse=isinstance(leaf, tf.SparseTensorSpec),
            name="_".join(map(str, path)).replace("/", "_") or None,
        )
        for path, leaf in keras.tree.flatten_with_path(spec)
    ]
    return keras.tree.pack_sequence_as(spec, inputs)
