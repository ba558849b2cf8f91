"""Each encoder again, in TensorFlow ops, for streamed records and for exported models.

A field is one column of a batch. It is a dense tensor, in which a missing value is NaN or "", or a
ragged one, in which a row that lacks the feature is empty. Tests compare every function here with
the NumPy encoder that it mirrors.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import tensorflow as tf

from keras_datamodule.errors import quote
from keras_datamodule.features import cells, graph_scalers
from keras_datamodule.features.categorical import UNKNOWN, CategoricalEncoder
from keras_datamodule.features.cells import Shape
from keras_datamodule.features.feature_set import FeatureSet
from keras_datamodule.features.labels import ClassEncoder, Target, Weight
from keras_datamodule.features.numeric import NumericEncoder
from keras_datamodule.features.raw import RawEncoder
from keras_datamodule.features.sparse import SparseEncoder
from keras_datamodule.features.spec import EXACT_WIDTHS, Encoder
from keras_datamodule.features.vocabulary import Vocabulary

Fields = Mapping[str, tf.Tensor | tf.RaggedTensor]
Encode = Callable[[Fields], Any]

_tables: ContextVar[list[Any] | None] = ContextVar("tables", default=None)


def in_graph(features: FeatureSet) -> Encode:
    """Builds the lookup tables, and returns a traceable function from fields to a batch."""
    encoders = {name: mirror(encoder, name) for name, encoder in features.encoders.items()}
    return lambda fields: {name: encode(fields) for name, encode in encoders.items()}


@functools.singledispatch
def mirror(encoder: Encoder, name: str) -> Encode:
    """One encoder as a traceable function of the fields."""
    raise ValueError(
        f"The feature {quote(name)} can't be streamed, as its encoding isn't made of TensorFlow "
        "ops. Pass streaming=False, or read it as kdm.Raw() and encode it in `transforms`."
    )


@mirror.register
def _numeric(encoder: NumericEncoder, name: str) -> Encode:
    spec, item = encoder.spec, cells.fixed_axes(encoder.spec.shape)

    def encode(fields: Fields) -> tf.Tensor:
        field = fields[name]
        if cells.is_ragged(spec.shape):
            rows = _items(field, spec.shape, name)
            values = _numbers(encoder, tf.reshape(rows.values, [-1, spec.size]), None)
            return pad(rows.with_values(tf.reshape(values, [-1, *item])), spec.max_length)
        absent = None
        if isinstance(field, tf.RaggedTensor):
            absent = tf.equal(field.row_lengths(), 0)[:, None]
            field = field.to_tensor(shape=[None, spec.size])
        values = _numbers(encoder, tf.reshape(field, [-1, spec.size]), absent)
        return tf.reshape(values, [-1, *item])

    return encode


def _numbers(encoder: NumericEncoder, values: tf.Tensor, absent: tf.Tensor | None) -> tf.Tensor:
    """Checks, fills in, scales and casts `[rows, size]`."""
    name, spec, scaler = encoder.name, encoder.spec, encoder.scaler
    missing = absent
    if values.dtype.is_floating:
        missing = tf.math.is_nan(values) if absent is None else tf.math.is_nan(values) | absent
    if missing is not None and isinstance(spec, Target | Weight) and spec.default is None:
        refuse(missing, name, "the value is missing.")
    if isinstance(spec, Weight):
        refuse(values < 0, name, "the weight is negative.")
    cast = tf.cast(values, spec.dtype)
    if spec.is_float:
        refuse(tf.math.is_inf(cast), name, f"a value doesn't fit {spec.dtype}.")
    elif cast.dtype != values.dtype:
        changed = tf.not_equal(tf.cast(cast, values.dtype), values)
        bad = changed if missing is None else changed & ~missing
        refuse(bad, name, f"a value doesn't fit {spec.dtype}.")
    if scaler is None:
        fill = encoder.fill.astype(spec.dtype)
        return cast if missing is None else tf.where(missing, fill, cast)
    exact = tf.cast(values, tf.float64)
    if missing is not None:
        exact = tf.where(missing, encoder.fill, exact)
    scaled = tf.cast(graph_scalers.scaled(scaler, exact), spec.dtype)
    refuse(tf.math.is_inf(scaled), name, f"once scaled, a value doesn't fit {spec.dtype}.")
    return scaled


@mirror.register
def _categorical(encoder: CategoricalEncoder, name: str) -> Encode:
    spec, shape = encoder.spec, encoder.spec.shape or ()
    lookup = lookup_in(encoder.vocabulary, UNKNOWN)

    def encode(fields: Fields) -> tf.Tensor:
        rows = _ragged(fields[name])
        keys = _keys(rows.values, name)
        if spec.hash_buckets:
            ids = tf.cast(tf.strings.to_hash_bucket_fast(keys, spec.hash_buckets - 1) + 1, tf.int32)
        else:
            ids = lookup(keys)
        ids = tf.where(tf.equal(keys, ""), encoder.fill, ids)
        return _arrange(rows.with_values(ids), shape, encoder.fill, spec.max_length, name)

    return encode


@mirror.register
def _classes(encoder: ClassEncoder, name: str) -> Encode:
    lookup = lookup_in(encoder.vocabulary, -1)

    def encode(fields: Fields) -> tf.Tensor:
        rows = _ragged(fields[name])
        rows = rows.with_values(lookup(_keys(rows.values, name)))
        ids = rows.values if encoder.spec.several else _arrange(rows, (), -1, None, name)
        refuse(ids < 0, name, "the label is missing, or is not one of the classes.")
        if not encoder.spec.several:
            return ids
        places = tf.stack([rows.value_rowids(), tf.cast(ids, tf.int64)], 1)
        shape = [rows.nrows(), len(encoder.class_names)]
        return tf.minimum(tf.scatter_nd(places, tf.ones_like(ids, tf.float32), shape), 1)

    return encode


@mirror.register
def _raw(encoder: RawEncoder, name: str) -> Encode:
    return lambda fields: _arrange(_ragged(fields[name]), encoder.shape, "", None, name)


@mirror.register
def _sparse(encoder: SparseEncoder, name: str) -> Encode:
    spec = encoder.spec

    def encode(fields: Fields) -> Any:
        rows, *given = (_ragged(fields[field]) for field in spec.fields(name))
        indices = tf.cast(rows.values, tf.int64)
        fractional = tf.not_equal(tf.cast(indices, rows.dtype), rows.values)
        outside = fractional | (indices < 0) | (indices >= spec.size)
        checks = [refuse(outside, name, f"an index is not from 0 to {spec.size - 1}.")]
        values = tf.ones_like(indices, tf.float64)
        if given:
            values = tf.cast(given[0].values, tf.float64)
            unequal = tf.not_equal(rows.row_splits, given[0].row_splits)
            checks.append(refuse(unequal, name, "there is not one value for each index."))
            checks.append(refuse(tf.math.is_inf(values), name, "a value doesn't fit float32."))
        shape = tf.stack([rows.nrows(), spec.size])
        with tf.control_dependencies(checks):  # So that ours is the error that the user sees.
            places = tf.stack([rows.value_rowids(), indices], 1)
            values = tf.where(tf.math.is_nan(values), tf.zeros_like(values), values)
        # Sorts the entries, and adds up those that repeat an index within a row.
        ordered = tf.sparse.reorder(tf.SparseTensor(places, values, shape))
        places, entries = tf.raw_ops.UniqueV2(x=ordered.indices, axis=[0])
        values = tf.cast(tf.math.segment_sum(ordered.values, entries), tf.float32)
        places = tf.ensure_shape(places, [None, 2])
        if spec.layout == "sparse":
            return tf.SparseTensor(places, values, shape)
        if spec.layout == "dense":
            return tf.scatter_nd(places, values, shape)
        lists = tf.RaggedTensor.from_value_rowids(values, places[:, 0], shape[0], validate=False)
        indices = tf.cast(places[:, 1], encoder.index_type)
        return {"indices": pad(lists.with_values(indices), None), "values": pad(lists, None)}

    return encode


def refuse(bad: tf.Tensor, name: str, problem: str) -> tf.Operation:
    """Fails the graph's run if any value is bad."""
    # TensorFlow would show double quotes escaped.
    return tf.debugging.Assert(~tf.reduce_any(bad), [f"feature `{name}`: {problem}"])


def _ragged(field: tf.Tensor | tf.RaggedTensor) -> tf.RaggedTensor:
    if isinstance(field, tf.RaggedTensor):
        return field
    width = 1 if field.shape.rank == 1 else field.shape[1]
    splits = tf.range(tf.shape(field, tf.int64)[0] + 1) * width
    return tf.RaggedTensor.from_row_splits(tf.reshape(field, [-1]), splits, validate=False)


def _keys(values: tf.Tensor, name: str) -> tf.Tensor:
    """The text that values are compared by; empty where they are missing."""
    if values.dtype == tf.string:
        mended = tf.strings.unicode_transcode(values, "UTF-8", "UTF-8")
        refuse(tf.not_equal(mended, values), name, "a value is not UTF-8 text.")
        return values
    if values.dtype.is_integer:
        return tf.strings.as_string(values)
    missing, whole = tf.math.is_nan(values), tf.cast(values, tf.int64)
    fractional = tf.not_equal(tf.cast(whole, values.dtype), values) & ~missing
    refuse(fractional, name, "a streamed category must be text or a whole number.")
    return tf.where(missing, "", tf.strings.as_string(whole))


def lookup_in(vocabulary: Vocabulary, unknown: int) -> Callable[[tf.Tensor], tf.Tensor]:
    """`vocabulary.lookup`, for a tensor of strings."""
    ids = vocabulary.first_id + np.arange(len(vocabulary), dtype=np.int32)
    return table_of(vocabulary.values, ids, unknown)


def table_of(keys: Sequence[str], ids: Any, unknown: int) -> Callable[[tf.Tensor], tf.Tensor]:
    """Maps distinct strings to int32 ids."""
    if not keys:  # A table can't be empty.
        return lambda found: tf.fill(tf.shape(found), unknown)
    with tf.init_scope():
        entries = tf.lookup.KeyValueTensorInitializer(keys, np.asarray(ids, np.int32))
        table = tf.lookup.StaticHashTable(entries, unknown)
    if (kept := _tables.get()) is not None:
        kept.append(table)
    return table.lookup


@contextlib.contextmanager
def collecting_tables() -> Iterator[list[Any]]:
    """Lists the tables that the block builds. A SavedModel must be told of each."""
    token = _tables.set(tables := list[Any]())
    try:
        yield tables
    finally:
        _tables.reset(token)


def _items(field: tf.Tensor | tf.RaggedTensor, shape: Shape, name: str) -> tf.RaggedTensor:
    """Folds each row's flat values into the items of a ragged `shape`."""
    rows, item = _ragged(field), cells.fixed_axes(shape)
    if not item:
        return rows
    size = math.prod(item)
    problem = f"the length doesn't fit the shape {shape}."
    with tf.control_dependencies([refuse(rows.row_splits % size > 0, name, problem)]):
        splits = rows.row_splits // size
    # TensorFlow's graph optimiser merges reshapes and drops their control inputs. Slicing by
    # `splits` makes the reshape wait for our check, whose error names the feature.
    values = tf.reshape(rows.values[: splits[-1] * size], [-1, *item])
    return tf.RaggedTensor.from_row_splits(values, splits, validate=False)


def _arrange(
    rows: tf.RaggedTensor, shape: Shape, absent: Any, max_length: int | None, name: str
) -> tf.Tensor:
    """Each row's flat values as a dense `[rows, *shape]`. An empty row gets `absent`."""
    if cells.is_ragged(shape):
        return pad(_items(rows, shape, name), max_length)
    size = math.prod(cells.fixed_axes(shape))
    return tf.reshape(rows.to_tensor(absent, shape=[None, size]), [-1, *shape])


def pad(rows: tf.RaggedTensor, max_length: int | None, filler: Any = None) -> tf.Tensor:
    """Pads to `max_length`, or else as `padded_width` says."""
    item = rows.values.shape[1:]
    width = max_length
    if width is None:
        longest = tf.maximum(tf.reduce_max(rows.row_lengths()), 1)
        powers = tf.constant(1 << np.arange(62))
        rounded = tf.gather(powers, tf.searchsorted(powers, [longest])[0])
        width = tf.where(longest <= EXACT_WIDTHS, longest, rounded)
    padded = rows.to_tensor(filler, shape=tf.stack([rows.nrows(), width, *item]))
    return tf.ensure_shape(padded, [None, max_length, *item])
