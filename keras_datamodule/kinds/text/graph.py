"""Texts to classify in TensorFlow ops, for `kdm.export`."""

from typing import Any

import tensorflow as tf

from keras_datamodule.features.graph import Fields
from keras_datamodule.features.graph_inputs import exported, inputs_of, text_input
from keras_datamodule.features.graph_text import cut, in_every_row, marked, tokenizing
from keras_datamodule.kind.graph import ServingGraph, Tensors, label_columns
from keras_datamodule.kind.request import Extras
from keras_datamodule.kinds.text.fields import PairField, TextRowState, TokenField


def text_graph(model: Any, state: TextRowState, extras: Extras, is_fixed: bool) -> ServingGraph:
    """Texts are padded to the request's longest or, if `is_fixed`, to their `max_length`."""
    tokenizer = state.inputs[0].tokenizer  # All inputs share it.
    tokenize, features = tokenizing(tokenizer, state.inputs[0].column), exported(state.x)
    texts = {name: text_input(name, tokenizer) for f in state.inputs for name in f.columns}

    def encode(fields: Fields) -> tuple[Tensors, None]:
        x: Tensors = {}
        for field in state.inputs:
            x |= _padded(field, [tokenize(fields[name]) for name in field.columns], is_fixed)
        return x | features(fields), None

    return ServingGraph(
        texts | inputs_of(state.x.encoders),
        encode,
        lambda outputs, _: label_columns(model, outputs, state.y.encoders, extras),
    )


def _padded(field: TokenField, texts: list[tf.RaggedTensor], is_fixed: bool) -> Tensors:
    if isinstance(field, PairField):
        ids, segments = _joined(field, texts)
    else:
        ids = marked(texts[0], field.markers, field.max_length, field.keeps_end)
        segments = tf.zeros_like(ids)
    fixed, lengths = field.max_length if is_fixed else None, ids.row_lengths()
    width = tf.constant(fixed, tf.int64) if fixed else tf.maximum(tf.reduce_max(lengths), 1)
    shape = tf.stack([ids.nrows(), width])
    parts = (
        ids.to_tensor(field.tokenizer.pad_id, shape=shape),
        tf.sequence_mask(lengths, width),
        segments.to_tensor(shape=shape),
    )
    return field.inputs(*(tf.ensure_shape(part, [None, fixed]) for part in parts))


def _joined(field: PairField, texts: list[tf.RaggedTensor]) -> tuple[Any, Any]:
    """The ids and the segments of `PairField.gather`."""
    joint, rows = field.joint, texts[0].nrows()
    if field.max_length:  # As `longest_first` does.
        first, second = (text.row_lengths() for text in texts)
        room = field.max_length - joint.size
        shorter = tf.minimum(tf.minimum(first, second), room // 2)
        longer = tf.minimum(tf.maximum(first, second), room - shorter)
        kept = tf.where(first > second, longer, shorter), tf.where(first > second, shorter, longer)
        texts = [cut(*pair, field.keeps_end) for pair in zip(texts, kept, strict=True)]
    before, between, after = (
        [in_every_row((marker,), rows) for marker in markers]
        for markers in (joint.before, joint.between, joint.after)
    )
    pieces = [*before, texts[0], *between, texts[1], *after]
    segments = [piece * 0 + segment for piece, segment in zip(pieces, joint.segments, strict=True)]
    return tf.concat(pieces, axis=1), tf.concat(segments, axis=1)
