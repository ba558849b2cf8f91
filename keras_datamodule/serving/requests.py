"""The two forms of a request to an export, raw columns and `tf.train.Example`s, in and out."""

import keyword
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_datamodule.errors import quote
from keras_datamodule.features.cells import fixed_axes, is_ragged
from keras_datamodule.features.graph import Fields
from keras_datamodule.features.graph_inputs import GraphInput
from keras_datamodule.kind.graph import refuse_rows

Inputs = Mapping[str, GraphInput]

_LISTS = {
    "bytes_list": ("BytesList", tf.string),
    "float_list": ("FloatList", tf.float32),
    "int64_list": ("Int64List", tf.int64),
}


def input_names(inputs: Inputs) -> dict[str, str]:
    """What `serving_default` calls each column. TensorFlow takes ASCII identifiers only.

    "Body Mass (g)" -> "Body_Mass__g_", "2nd" -> "arg_2nd" and "é" -> "u00e9".
    """
    columns: dict[str, str] = {}
    for column in inputs:
        name = re.sub(r"[^\0-\x7f]", lambda found: f"u{ord(found[0]):04x}", column)
        name = re.sub(r"\W", "_", name)
        name = name if name[:1].isalpha() and not keyword.iskeyword(name) else f"arg_{name}"
        if (other := columns.setdefault(name, column)) != column:
            raise ValueError(
                f"The columns {quote(other)} and {quote(column)} can't be exported together: "
                f"TensorFlow would call both {quote(name)}. Rename one."
            )
    return {column: name for name, column in columns.items()}


def spec_of(column: GraphInput, name: str | None = None) -> tf.TensorSpec:
    """How `serving_default` takes a column."""
    dtype = tf.float64 if column.holds == "number" else tf.string
    return tf.TensorSpec([None, *column.shape], dtype, name)


def fields_from_columns(inputs: Inputs, tensors: Sequence[tf.Tensor]) -> Fields:
    """Flattens each row, and takes the padding off lists."""
    columns = dict(zip(inputs, tensors, strict=True))
    fields, first = {}, next(iter(inputs))
    rows = tf.shape(columns[first])[0]
    for name, column in inputs.items():
        problem = f"column `{name}` and column `{first}` must have equally many rows, at least one."
        is_even = tf.equal(tf.shape(columns[name])[0], rows) & (rows > 0)
        with tf.control_dependencies([tf.debugging.Assert(is_even, [problem])]):
            values, size = tf.identity(columns[name]), math.prod(fixed_axes(column.shape))
        if is_ragged(column.shape):
            values = tf.reshape(values, [rows, tf.shape(values)[1] * size])
            is_given = ~tf.math.is_nan(values) if column.holds == "number" else values != ""
            places = tf.cast(is_given, tf.int32) * (tf.range(tf.shape(values)[1]) // size + 1)
            items = tf.maximum(tf.reduce_max(places, 1), 0)
            values = tf.RaggedTensor.from_tensor(values, tf.cast(items * size, tf.int64))
        elif column.shape:
            values = tf.reshape(values, [-1, size])
        fields[name] = values
    return fields


def fields_from_examples(inputs: Inputs, examples: tf.Tensor) -> Fields:
    """Parses serialized Examples. A feature that is absent or empty is missing.

    `tf.io.parse_example` would have to be told each feature's type, and a client may well send the
    number 3 as an integer and 3.5 as a float. So the messages are taken apart here.
    """
    _, [features] = _decode(examples, "Example", features=tf.string)
    _, [entries] = _decode(tf.strings.reduce_join(features, 1), "Features", feature=tf.string)
    _, (keys, values) = _decode(entries, "Features.FeatureEntry", key=tf.string, value=tf.string)
    fields = {}
    for name, column in inputs.items():
        feature = tf.strings.reduce_join(tf.where(keys == name, values, ""), [1, 2])
        rows = _values_of(feature, name, column)
        if column.holds == "text":  # Records often hold a text as a list of its tokens.
            fields[name] = tf.strings.reduce_join(rows, 1, separator=" ")
        elif is_ragged(column.shape):
            fields[name] = rows
        else:
            size, lengths = math.prod(fixed_axes(column.shape)), rows.row_lengths()
            refuse_rows((lengths > 0) & (lengths != size), name, f"expected {size} value(s).")
            dense = rows.to_tensor(_missing(column), shape=[None, size])
            fields[name] = dense if column.shape else dense[:, 0]
    return fields


def _decode(messages: tf.Tensor, name: str, **fields: tf.DType) -> Any:
    return tf.io.decode_proto(messages, f"tensorflow.{name}", list(fields), list(fields.values()))


def _values_of(feature: tf.Tensor, name: str, column: GraphInput) -> tf.RaggedTensor:
    _, lists = _decode(feature, "Feature", **dict.fromkeys(_LISTS, tf.string))
    found = []
    for encoded, (message, dtype) in zip(lists, _LISTS.values(), strict=True):
        sizes, [values] = _decode(tf.strings.reduce_join(encoded, 1), message, value=dtype)
        values = tf.ensure_shape(values, [None, None])
        found.append(tf.RaggedTensor.from_tensor(values, tf.cast(sizes[:, 0], tf.int64)))
    strings, floats, integers = found
    if column.holds == "number":
        refuse_rows(strings.row_lengths() > 0, name, "expected numbers, and these are bytes.")
        return tf.concat([tf.cast(floats, tf.float64), tf.cast(integers, tf.float64)], 1)
    whole = tf.cast(floats, tf.int64)
    is_fraction = tf.reduce_any(tf.not_equal(tf.cast(whole, tf.float32), floats), 1)
    refuse_rows(is_fraction, name, "expected bytes or whole numbers.")
    numbers = tf.concat([whole, integers], 1)
    return tf.concat([strings, numbers.with_values(tf.as_string(numbers.values))], 1)


def as_arrays(inputs: Inputs, rows: Mapping[str, Sequence[Any]]) -> dict[str, np.ndarray]:
    """Columns of Python values, with None for missing, as `serving_default` takes them."""
    arrays = {}
    for name, column in inputs.items():
        cells = [_flat(column, row) for row in rows[name]]
        size = math.prod(item := fixed_axes(column.shape))
        width = max(size, *map(len, cells))
        array = np.full((len(cells), width), _missing(column), _dtype(column))
        for padded, own in zip(array, cells, strict=True):
            padded[: len(own)] = own
        arrays[name] = array.reshape(len(cells), *[-1] * is_ragged(column.shape), *item)
    return arrays


def as_examples(inputs: Inputs, rows: Mapping[str, Sequence[Any]]) -> list[bytes]:
    """The same rows as `serving_examples` takes them."""
    examples = [tf.train.Example() for _ in rows[next(iter(inputs))]]
    for name, column in inputs.items():
        for example, row in zip(examples, rows[name], strict=True):
            feature, values = example.features.feature[name], _flat(column, row)
            if column.holds != "number":
                feature.bytes_list.value.extend(map(tf.compat.as_bytes, values))
            elif all(float(value).is_integer() and abs(value) < 2**63 for value in values):
                feature.int64_list.value.extend(map(int, values))
            else:
                feature.float_list.value.extend(values)
    return [example.SerializeToString() for example in examples]


def _flat(column: GraphInput, row: Any) -> list[Any]:
    cells = [] if row is None else np.ravel(np.array(row, object)).tolist()
    if column.holds == "number":
        return [np.nan if cell is None else float(cell) for cell in cells]
    return [cell if isinstance(cell, bytes) else _spelled(cell) for cell in cells]


def _spelled(cell: Any) -> str:
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, bool):
        return str(cell).lower()
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _missing(column: GraphInput) -> Any:
    return np.float64("nan") if column.holds == "number" else ""


def _dtype(column: GraphInput) -> Any:
    return np.float64 if column.holds == "number" else object
