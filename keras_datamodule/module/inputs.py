"""From the spec of the batches to the inputs of a model."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_datamodule.engine.arrays import Batch
from keras_datamodule.engine.tfdata.feed import Tail, unpack

_TRIED_BATCHES = 4


def transformed_spec(spec: Any, transforms: Sequence[Callable[[Batch], Batch]]) -> Any:
    """The spec of `x` once the transforms have run on packed batches of `spec`."""
    if not transforms:
        return unpack(spec).x
    traced = tf.function(Tail(transforms).apply).get_concrete_function(spec)
    return tf.nest.map_structure(tf.type_spec_from_value, unpack(traced.structured_outputs).x)


def opened_for(spec: Any, batches: tf.data.Dataset) -> Any:
    """`spec`, with each size left open in which the `x` of `batches` differs, as a crop's does.

    Where a function has only lost track of a size, a few batches show whether it has changed.
    """
    spec = _opened(spec, theirs := unpack(batches.element_spec).x)
    leaves = dict(keras.tree.flatten_with_path(theirs))
    if any(
        path in leaves and not leaves[path].shape[1:].is_subtype_of(leaf.shape[1:])
        for path, leaf in keras.tree.flatten_with_path(spec)
    ):
        for batch in batches.take(_TRIED_BATCHES):
            spec = _opened(spec, unpack(batch).x)
    return spec


def _opened(spec: Any, other: Any) -> Any:
    shapes = {path: leaf.shape for path, leaf in keras.tree.flatten_with_path(other)}
    leaves = []
    for path, leaf in keras.tree.flatten_with_path(spec):
        shape = shapes.get(path, leaf.shape)
        if isinstance(leaf, tf.TensorSpec) and shape.rank and shape.rank == leaf.shape.rank:
            pairs = zip(leaf.shape[1:], shape[1:], strict=True)
            sizes = [ours if theirs in (ours, None) else None for ours, theirs in pairs]
            leaf = tf.TensorSpec([leaf.shape[0], *sizes], leaf.dtype)
        leaves.append(leaf)
    return keras.tree.pack_sequence_as(spec, leaves)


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
