"""`ServingGraph`: what a kind gives `kdm.export`, which is its steps in TensorFlow ops."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from keras_datamodule.features.graph import Fields
from keras_datamodule.features.graph_inputs import GraphInput
from keras_datamodule.features.graph_outputs import decoded
from keras_datamodule.features.logits import gives_logits
from keras_datamodule.features.spec import Encoder
from keras_datamodule.kind.frames import by_label, check_quantiles, in_output_order, named_columns
from keras_datamodule.kind.request import Extras

Tensors = dict[str, tf.Tensor]


@dataclass(frozen=True)
class ServingGraph:
    """The steps before and after the model.

    Attributes:
        inputs: The raw columns of a request, which all have a value for each of its rows.
        encode: From those columns to `x`, and to whatever `decode` needs. A list comes as a
            `tf.RaggedTensor`, a vector as `[rows, size]`.
        decode: From the model's outputs, and that, to the columns of `kdm.predict`.
        rows: What a row of the outputs stands for, in the artefact's description.
        as_source: Turns a request, a dict of lists, into a source for `kdm.predict`.
    """

    inputs: Mapping[str, GraphInput]
    encode: Callable[[Fields], tuple[Any, Any]]
    decode: Callable[[Any, Any], Tensors]
    rows: str = "One for each row of the request, in its order. Ids are not passed through."
    as_source: Callable[[dict[str, list[Any]]], Any] = dict


def label_columns(
    model: Any, outputs: Any, labels: Mapping[str, Encoder | None], extras: Extras
) -> Tensors:
    """The columns of `label_frame`, without the ids."""
    labels = in_output_order(model, labels)
    logits = by_label(gives_logits(model), list(labels))

    def decode(name: str, output: tf.Tensor) -> Tensors:
        label = labels.get(name)
        if not extras.quantiles:
            return decoded(label, output, logits.get(name), extras.probabilities)
        check_quantiles(output.shape, extras)
        return {
            column: decoded(label, output[..., index], None, False)["prediction"]
            for index, column in enumerate(extras.quantile_columns("prediction"))
        }

    return named_columns(outputs, labels, decode)


def refuse_rows(bad: tf.Tensor, column: str, problem: str, rows: Any = None) -> tf.Operation:
    """Fails the graph's run, naming the first bad row. `rows` are their indices, if sorted anew."""
    first = tf.argmax(tf.concat([tf.cast(bad, tf.int32), [1]], 0))
    if rows is not None:
        first = tf.gather(tf.concat([tf.cast(rows, tf.int64), [0]], 0), first)
    message = tf.strings.join(["index ", tf.as_string(first), f", column `{column}`: {problem}"])
    return tf.debugging.Assert(~tf.reduce_any(bad), [message])
