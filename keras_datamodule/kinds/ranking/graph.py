"""Lists of documents in TensorFlow ops, for `kdm.export`."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from keras_datamodule.features.graph import Fields
from keras_datamodule.features.graph_inputs import (
    GraphInput,
    exported,
    generator_for,
    inputs_of,
    to_few_digits,
)
from keras_datamodule.features.graph_scalers import fitted_by_group
from keras_datamodule.features.numeric import Numeric, NumericEncoder
from keras_datamodule.features.spec import Encoder
from keras_datamodule.features.text import TextEncoder
from keras_datamodule.kind.frames import in_output_order
from keras_datamodule.kind.graph import ServingGraph, Tensors, named_columns, refuse_rows
from keras_datamodule.kinds.ranking.batches import ListStore
from keras_datamodule.kinds.ranking.layout import FEATURES, MASK

_NO_QUERY = "the query id is missing. Fill it in."
_SAMPLE_LISTS = (0, 0, 1, 2, 0, 1, 3, 3)  # The list of each made-up document.


def ranking_graph(model: Any, store: ListStore, width: int | None) -> ServingGraph:
    """A row of the request is a document. `width` is the model's length of lists, if fixed."""
    layout, query = store.layout, store.layout.query or "query_id"
    of_documents, of_queries = exported(store.features), exported(store.context)
    context = inputs_of(store.context.encoders)

    def encode(fields: Fields) -> tuple[Tensors, Any]:
        keys = fields[query]
        refuse_rows(
            tf.math.is_nan(keys) if keys.dtype.is_floating else keys == "", query, _NO_QUERY
        )
        names, owners = tf.unique(keys, tf.int64)
        count, order = tf.size(names, tf.int64), tf.argsort(owners, stable=True)
        lists = tf.RaggedTensor.from_value_rowids(
            order, tf.gather(owners, order), count, None, False
        )
        counting = tf.ragged.range(lists.row_lengths()).values
        places = tf.gather(counting, tf.math.invert_permutation(order))
        if width:
            refuse_rows(places >= width, query, f"the model takes {width} documents a query.")
        shape = tf.stack([count, width or tf.reduce_max(lists.row_lengths())])
        rows = tf.ensure_shape(lists.to_tensor(-1, shape=shape), [None, width])
        firsts = rows[:, 0]
        for name in context:
            _refuse_changes(name, fields[name], tf.gather(firsts, owners))

        own = dict(fields)
        if layout.stacked:
            sizes = {name: spec.size for name, spec in (layout.features or {}).items()}
            own[FEATURES] = tf.concat([tf.reshape(own[n], [-1, s]) for n, s in sizes.items()], 1)
        for name, spec in layout.per_query_specs().items():
            own[name] = _scaled_per_query(spec, own[name], lists, owners)
        at = tf.stack([owners, places], axis=1)
        x = {
            name: _in_lists(store.features.encoders[name], values, rows, at)
            for name, values in of_documents(own).items()
        }
        x |= of_queries({name: tf.gather(fields[name], firsts) for name in context})
        return x | {MASK: rows >= 0}, (keys, at, counting)

    def decode(outputs: Any, found: Any) -> Tensors:
        keys, at, counting = found

        def ranked(_: str, output: tf.Tensor) -> Tensors:
            score = tf.reshape(tf.gather_nd(output, at), [-1])
            is_nan = tf.math.is_nan(score)
            order = tf.argsort(tf.where(is_nan, np.inf, -tf.cast(score, tf.float32)), stable=True)
            order = tf.gather(order, tf.argsort(tf.gather(at[:, 0], order), stable=True))
            rank = tf.gather(counting + 1, tf.math.invert_permutation(order))
            return {"score": score, "rank": tf.where(is_nan, -tf.ones_like(rank), rank)}

        passed = {query: keys} if layout.query and query not in ("score", "rank") else {}
        labels = in_output_order(model, dict.fromkeys(layout.labels))
        return passed | named_columns(outputs, labels, ranked)

    lists = _SAMPLE_LISTS if not width or width > 2 else range(len(_SAMPLE_LISTS))
    inputs = {query: GraphInput("category", (), [f"q{number}" for number in lists])}
    inputs |= _document_inputs(store)
    for name, column in ({query: inputs[query]} | context).items():
        inputs[name] = dataclasses.replace(column, sample=_by_list(column, name == query, lists))
    rows = "One for each document, in the request's order. Rank 1 is the best of its query."
    return ServingGraph(inputs, encode, decode, rows)


def _by_list(column: GraphInput, is_query: bool, lists: Any) -> list[Any]:
    if is_query:  # It may be a feature too, and then has that feature's type.
        return [number if column.holds == "number" else f"q{number}" for number in lists]
    return [column.sample[number] for number in lists]


def _document_inputs(store: ListStore) -> dict[str, GraphInput]:
    if not store.layout.stacked:
        return inputs_of(store.features.encoders)
    inputs, start, encoder = {}, 0, store.features.encoders[FEATURES]
    assert isinstance(encoder, NumericEncoder)
    for name, spec in (store.layout.features or {}).items():
        mean = encoder.mean[start : (start := start + spec.size)].reshape(spec.shape)
        noise = generator_for(name).normal(0, 0.1, (len(_SAMPLE_LISTS), *spec.shape))
        rows = to_few_digits(mean + noise * (1 + abs(mean))).tolist()
        inputs[name] = GraphInput("number", spec.shape, [*rows[:-1], None])
    return inputs


def _refuse_changes(name: str, values: Any, firsts: tf.Tensor) -> None:
    ours, theirs = (
        own.to_tensor(shape=values.bounding_shape()) if isinstance(own, tf.RaggedTensor) else own
        for own in (values, tf.gather(values, firsts))
    )
    differs = tf.not_equal(ours, theirs)
    if ours.dtype.is_floating:
        differs &= ~(tf.math.is_nan(ours) & tf.math.is_nan(theirs))
    problem = "a query has one context, and its first row has another value."
    refuse_rows(tf.reduce_any(differs, list(range(1, differs.shape.rank))), name, problem)


def _scaled_per_query(
    spec: Numeric, field: tf.Tensor, lists: tf.RaggedTensor, owners: tf.Tensor
) -> tf.Tensor:
    """`matrix.scale_per_query` for one feature."""
    values = tf.reshape(field, [-1, spec.size])
    if spec.default not in (None, "mean"):
        values = tf.where(tf.math.is_nan(values), np.float64(spec.default), values)
    center, spread = fitted_by_group("standard", lists.with_values(tf.gather(values, lists.values)))
    return (values - tf.gather(center, owners)) / tf.gather(spread, owners)


def _in_lists(encoder: Encoder, values: Any, rows: tf.Tensor, at: tf.Tensor) -> Any:
    """`[documents, ...]` as `[lists, width, ...]`. `at` has each document's list and place."""
    if isinstance(values, dict):
        return {key: _in_lists(encoder, own, rows, at) for key, own in values.items()}
    if isinstance(values, tf.SparseTensor):
        indices = tf.concat([tf.gather(at, values.indices[:, 0]), values.indices[:, 1:]], 1)
        shape = tf.concat([tf.shape(rows, tf.int64), values.dense_shape[1:]], 0)
        return tf.sparse.reorder(tf.SparseTensor(indices, values.values, shape))
    padding = tf.zeros_like(values[:1])
    if isinstance(encoder, TextEncoder):
        padding += encoder.tokenizer.pad_id
    return tf.gather(tf.concat([padding, values], 0), rows + 1)
