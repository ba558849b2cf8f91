"""From a batch of serialised records to a batch of tensors, in TensorFlow ops."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from keras_datamodule.engine.arrays import Batch
from keras_datamodule.engine.stream.spans import Parse
from keras_datamodule.engine.tfdata.feed import pack, unpack
from keras_datamodule.errors import quote, suggest
from keras_datamodule.features.feature_set import fields_of
from keras_datamodule.kind.rows.roles import Roles
from keras_datamodule.kinds.records.reading import required
from keras_datamodule.kinds.records.state import RecordState
from keras_datamodule.readers.tfrecord.examples import TF_TYPES, Field

_RECORDS = [tf.TensorSpec([None], tf.string)]


def example_parser(state: RecordState, labelled: bool) -> Parse:
    """Parses `tf.train.Example`s into the batches that the store would give."""
    encode = state.in_graph(labelled)
    names, _ = fields_of(specs := state.specs(labelled).all)
    complete = required(specs)
    fields = {name: state.fields[name] for name in names}
    features = {name: _feature(field, name in complete) for name, field in fields.items()}

    def parse(records: tf.Tensor) -> Any:
        parsed = tf.io.parse_example(records, features)
        return pack(encode({name: _column(name, parsed[name], fields[name]) for name in fields}))

    return tf.function(parse, _RECORDS, autograph=False)


def _feature(field: Field, complete: bool) -> Any:
    dtype = TF_TYPES[field.kind or "float"]
    if complete:
        return tf.io.FixedLenFeature([field.length], dtype)
    # A `FixedLenFeature`'s default would not stand in for a feature that is there and empty.
    return tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)


def _column(name: str, parsed: Any, field: Field) -> Any:
    """Checks the length of a feature that a record may lack. Absent floats become NaN."""
    if not isinstance(parsed, tf.RaggedTensor) or field.length == "ragged":
        return parsed
    lengths = parsed.row_lengths()
    fits = tf.reduce_all(tf.equal(lengths, field.length) | tf.equal(lengths, 0))
    tf.debugging.Assert(fits, [f"feature `{name}`: the length is not {field.length}."])
    if field.kind == "float":
        return parsed.to_tensor(math.nan, shape=[None, field.length])
    return parsed


def own_parser(parse_fn: Callable[[tf.Tensor], Any], roles: Roles, labelled: bool) -> Parse:
    """Wraps the user's `parse_fn`. From a dict that it returns, `label` and `weight` are taken."""

    def parse(records: tf.Tensor) -> Any:
        batch = unpack(parse_fn(records))
        if roles.labels:
            batch = _by_role(batch, roles, labelled)
        return pack(batch) if labelled else batch.x

    traced = tf.function(parse, _RECORDS)
    traced.get_concrete_function()  # Here, a mistake in it has a short traceback.
    return traced


@tf.autograph.experimental.do_not_convert
def _by_role(batch: Batch, roles: Roles, labelled: bool) -> Batch:
    if not isinstance(batch.x, Mapping) or batch.y is not None:
        raise TypeError("With `label`, `parse_fn` must return one dict. Leave `label` out.")
    x = dict(batch.x)
    for name in (*roles.labels, *roles.weight) if labelled else ():
        if name not in x:
            raise ValueError(f"`parse_fn` returned no {quote(name)}.{suggest(name, x)}")
    y = {name: x.pop(name, None) for name in roles.labels}
    weight = x.pop(roles.weight[0], None) if roles.weight else None
    return Batch(x, y if roles.labels_by_name else y[roles.labels[0]], weight)
