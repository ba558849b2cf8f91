"""`predictions.py` again, in TensorFlow ops: from a model's output to names and original units."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_datamodule.features.graph_scalers import inverted
from keras_datamodule.features.labels import ClassEncoder, TargetEncoder
from keras_datamodule.features.predictions import SUM_TOLERANCE, class_probabilities, decode_output
from keras_datamodule.features.spec import Encoder


def decoded(
    label: Encoder | None, output: tf.Tensor, logits: bool | None, every_class: bool
) -> dict[str, tf.Tensor]:
    """The columns of `decode_output` and, for `every_class`, those of `class_probabilities`."""
    if not output.shape[1:].is_fully_defined():
        raise ValueError(
            f"An output of shape {output.shape} can't be exported, as its rows have no fixed size. "
            "Serve the model with kdm.Predictor."
        )
    # Decoding a row of zeros in NumPy checks the output's shape, and tells which columns it gives.
    like = np.zeros((1, *output.shape[1:]), np.float32)
    is_classifier = "probability" in decode_output(label, like)
    named = list(class_probabilities(label, like)) if every_class else []
    scores = tf.reshape(output, [-1, like.size])
    probabilities = _probabilities(label, tf.cast(scores, tf.float32), logits)
    if is_classifier:
        columns = _classes(label, probabilities)
    else:
        if isinstance(label, TargetEncoder) and label.scaler:
            flat = inverted(label.scaler, tf.reshape(output, [-1, label.spec.size]))
            output = tf.reshape(flat, [-1, *like.shape[1:]])
        columns = {"prediction": tf.reshape(output, [-1]) if like.size == 1 else output}
    return columns | {name: probabilities[:, index] for index, name in enumerate(named)}


def _probabilities(label: Encoder | None, scores: tf.Tensor, logits: Any) -> tf.Tensor:
    is_several = isinstance(label, ClassEncoder) and label.spec.several
    is_binary = scores.shape[1] == 1 and not is_several and getattr(label, "num_classes", 2) == 2
    if is_several or is_binary:
        if logits is None:
            logits = tf.reduce_any((scores < 0) | (scores > 1))
        own = tf.where(logits, tf.sigmoid(scores), scores)
        return tf.concat([1 - own, own], axis=1) if is_binary else own
    if logits is None:
        off = tf.abs(tf.reduce_sum(scores, 1, keepdims=True) - 1) > SUM_TOLERANCE
        logits = tf.reduce_any(((scores < 0) | off) & _is_valid(scores)[:, None])
    return tf.where(logits, tf.nn.softmax(scores), scores)


def _classes(label: Encoder | None, probabilities: tf.Tensor) -> dict[str, tf.Tensor]:
    """A row with NaN scores gets the class "", or -1 for a class id."""
    is_valid = _is_valid(probabilities)
    if isinstance(label, ClassEncoder) and label.spec.several:
        chosen = (probabilities > 0.5) & is_valid[:, None]
        names = tf.broadcast_to(label.class_names, tf.shape(chosen))
        return {
            "prediction": tf.ragged.boolean_mask(names, chosen).to_tensor(""),
            "probability": tf.ragged.boolean_mask(probabilities, chosen).to_tensor(np.nan),
        }
    best = tf.where(is_valid, tf.argmax(probabilities, 1), -1)
    if isinstance(label, ClassEncoder):
        best = tf.gather(["", *label.class_names], best + 1)
    highest = tf.where(is_valid, tf.reduce_max(probabilities, 1), np.nan)
    return {"prediction": best, "probability": highest}


def _is_valid(scores: tf.Tensor) -> tf.Tensor:
    return ~tf.reduce_any(tf.math.is_nan(scores), 1)
