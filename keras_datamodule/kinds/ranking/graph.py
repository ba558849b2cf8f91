"""Lists of documents in TensorFlow ops, for `kdm.export`."""

import dataclasses
from typing import Any, NamedTuple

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
from keras_datamodule.kind.frames import in_output_order, named_columns
from keras_datamodule.kind.graph import ServingGraph, Tensors, refuse_rows
from keras_datamodule.kinds.ranking.batches import ListStore
from keras_datamodule.kinds.ranking.layout import FEATURES, MASK

_NO_QUERY = "the query id is missing. Fill it in."
_SAMPLE_LISTS = (0, 0, 1, 2, 0, 1, 3, 3)  # The list of each made-up document.


class _Grouping(NamedTuple):
    """A request's documents, grouped by query. The examples are for the query ids [b, a, b]."""

    lists: tf.RaggedTensor  # The documents of each list: [[0, 2], [1]].
    owners: tf.Tensor  # The list of each document: [0, 1, 0].
    places: tf.Tensor  # Its place in that list: [0, 0, 1].

    @classmethod
    def of(cls, keys: tf.Tensor) -> "_Grouping":
        names, owners = tf.unique(keys, tf.int64)
        order = tf.argsort(owners, stable=True)
        lists = tf.RaggedTensor.from_value_rowids(
            order, tf.gather(owners, order), tf.size(names, tf.int64), validate=False
        )
        return cls(lists, owners, _places(lists, order))

    def indices(self) -> tf.Tensor:
        """`[documents, 2]`: where each document is in a batch of `[lists, width]`."""
        return tf.stack([self.owners, self.places], axis=1)

    def padded(self, width: int | None) -> tf.Tensor:
        """The lists as `[lists, width]`, padded with -1: [[0, 2], [1, -1]]."""
        shape = tf.stack([self.lists.nrows(), width or tf.reduce_max(self.lists.row_lengths())])
        return tf.ensure_shape(self.lists.to_tensor(-1, shape=shape), [None, width])


def ranking_graph(model: Any, store: ListStore, width: int | None) -> ServingGraph:
    """A row of the request is a document. `width` is the model's length of lists, if fixed."""
    layout, query = store.layout, store.layout.query or "query_id"
    of_documents, of_queries = exported(store.features), exported(store.context)
    context = inputs_of(store.context.encoders)

    def encode(fields: Fields) -> tuple[Tensors, Any]:
        keys = fields[query]
        is_missing = tf.math.is_nan(keys) if keys.dtype.is_floating else keys == ""
        refuse_rows(is_missing, query, _NO_QUERY)
        grouping = _Grouping.of(keys)
        if width:
            problem = f"the model takes {width} documents a query."
            refuse_rows(grouping.places >= width, query, problem)
        rows, at = grouping.padded(width), grouping.indices()
        firsts = rows[:, 0]
        for name in context:
            _refuse_changes(name, fields[name], tf.gather(firsts, grouping.owners))

        own = dict(fields)
        if layout.stacked:
            sizes = {name: spec.size for name, spec in (layout.features or {}).items()}
            own[FEATURES] = tf.concat([tf.reshape(own[n], [-1, s]) for n, s in sizes.items()], 1)
        for name, spec in layout.per_query_specs().items():
            own[name] = _scaled_per_query(spec, own[name], grouping)
        x = {
            name: _in_lists(store.features.encoders[name], values, rows, at)
            for name, values in of_documents(own).items()
        }
        x |= of_queries({name: tf.gather(fields[name], firsts) for name in context})
        return x | {MASK: rows >= 0}, (keys, grouping)

    def decode(outputs: Any, found: Any) -> Tensors:
        keys, grouping = found
        passed = {query: keys} if layout.query and query not in ("score", "rank") else {}
        labels = in_output_order(model, dict.fromkeys(layout.labels))
        return passed | named_columns(outputs, labels, lambda _, output: _ranked(output, grouping))

    lists = _SAMPLE_LISTS if not width or width > 2 else range(len(_SAMPLE_LISTS))
    inputs = {query: GraphInput("category", (), [f"q{number}" for number in lists])}
    inputs |= _document_inputs(store)
    for name, column in ({query: inputs[query]} | context).items():
        inputs[name] = dataclasses.replace(column, sample=_by_list(column, name == query, lists))
    rows = "One for each document, in the request's order. Rank 1 is the best of its query."
    return ServingGraph(inputs, encode, decode, rows)


def _places(lists: tf.RaggedTensor, order: tf.Tensor) -> tf.Tensor:
    """Each document's place in its list, if `order` has the documents list after list."""
    counting = tf.ragged.range(lists.row_lengths()).values
    return tf.gather(counting, tf.math.invert_permutation(order))


def _ranked(output: tf.Tensor, grouping: _Grouping) -> Tensors:
    """Each document's score, and its rank within its list. A NaN has the rank -1."""
    score = tf.reshape(tf.gather_nd(output, grouping.indices()), [-1])
    is_nan = tf.math.is_nan(score)
    by_score = tf.argsort(tf.where(is_nan, np.inf, -tf.cast(score, tf.float32)), stable=True)
    by_list = tf.gather(by_score, tf.argsort(tf.gather(grouping.owners, by_score), stable=True))
    rank = _places(grouping.lists, by_list) + 1
    return {"score": score, "rank": tf.where(is_nan, -tf.ones_like(rank), rank)}


def _by_list(column: GraphInput, is_query: bool, lists: Any) -> list[Any]:
    """Made-up values that are equal within each list, as a query's id and its context must be."""
    if is_query:  # It may be a feature too, and then has that feature's type.
        return [number if column.holds == "number" else f"q{number}" for number in lists]
    return [column.sample[number] for number in lists]


def _document_inputs(store: ListStore) -> dict[str, GraphInput]:
    """The columns of the document features. A request has those of a stacked matrix one by one."""
    if not store.layout.stacked:
        return inputs_of(store.features.encoders)
    inputs, start, encoder = {}, 0, store.features.encoders[FEATURES]
    assert isinstance(encoder, NumericEncoder)
    for name, spec in (store.layout.features or {}).items():
        mean = encoder.mean[start : start + spec.size].reshape(spec.shape)
        start += spec.size
        noise = generator_for(name).normal(0, 0.1, (len(_SAMPLE_LISTS), *spec.shape))
        rows = to_few_digits(mean + noise * (1 + abs(mean))).tolist()
        inputs[name] = GraphInput("number", spec.shape, [*rows[:-1], None])
    return inputs


def _refuse_changes(name: str, values: Any, firsts: tf.Tensor) -> None:
    """Refuses a row whose value differs from that in `firsts`, the first row of its query."""
    ours, theirs = (
        own.to_tensor(shape=values.bounding_shape()) if isinstance(own, tf.RaggedTensor) else own
        for own in (values, tf.gather(values, firsts))
    )
    differs = tf.not_equal(ours, theirs)
    if ours.dtype.is_floating:
        differs &= ~(tf.math.is_nan(ours) & tf.math.is_nan(theirs))
    problem = "a query has one context, and its first row has another value."
    refuse_rows(tf.reduce_any(differs, list(range(1, differs.shape.rank))), name, problem)


def _scaled_per_query(spec: Numeric, field: tf.Tensor, grouping: _Grouping) -> tf.Tensor:
    """`matrix.scale_per_query` for one feature."""
    lists, owners, _ = grouping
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
