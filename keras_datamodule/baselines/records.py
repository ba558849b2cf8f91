"""A small network for any `RecordDataModule`."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_datamodule import checks
from keras_datamodule.compat.patches import make_way_for_inputs
from keras_datamodule.errors import quote
from keras_datamodule.features.numeric import Numeric
from keras_datamodule.features.sparse import Sparse
from keras_datamodule.features.spec import Spec
from keras_datamodule.kinds.records.module import RecordDataModule

_MOST_CLASSES = 20  # Whole numbers beyond this are more often amounts than class ids.
_SAMPLED_BATCHES = 32


def mlp(
    data: RecordDataModule,
    *,
    hidden: Sequence[int] = (64, 64),
    embedding_size: int = 8,
    dropout: float = 0.1,
    learning_rate: float = 3e-3,
    task: str = "auto",
) -> keras.Model:
    """Embeds the ids, joins them to the numbers, and ends in one head for each label.

    Args:
        data: Needs a label.
        hidden: The width of each hidden layer.
        embedding_size: The width of each categorical, text and sparse feature.
        dropout: After each hidden layer.
        learning_rate: Adam's.
        task: "classification" or "regression" for a numeric label. "auto" classifies whole
            numbers from 0 to 19. A label of text is always classified.
    """
    checks.choice("task", task, ("auto", "classification", "regression"))
    if not isinstance(data.element_spec, tuple):
        raise ValueError("There is nothing to learn without a `label`. Name the column to predict.")
    features = inputs = data.keras_inputs()
    if isinstance(inputs, Mapping):
        specs, sizes = data.feature_specs, data.vocab_sizes
        parts = [_vector(n, inputs[n], specs.get(n), sizes.get(n), embedding_size) for n in inputs]
        if not parts:
            raise ValueError("There is nothing to learn from: the data has no `features`.")
        features = layers.Concatenate()(parts) if len(parts) > 1 else parts[0]
    for width in hidden:
        features = layers.Dropout(dropout)(layers.Dense(width, activation="relu")(features))

    # Reading `train_dataset()` to its end would use up an epoch. `train_dataset_from` doesn't.
    batches = [batch[1] for batch in data.train_dataset_from(0).take(_SAMPLED_BATCHES)]
    y = keras.tree.map_structure(lambda *rows: np.concatenate(rows), *batches)
    names, classes = data.class_names, data.num_classes
    if isinstance(y, Mapping):
        heads = {n: _head(features, y[n], names[n], classes[n], task, f"{n}_output") for n in y}
        output, loss, metrics = ({n: head[i] for n, head in heads.items()} for i in range(3))
    else:
        output, loss, metrics = _head(features, y, names, classes, task, "output")
    make_way_for_inputs(inputs, output)
    model = keras.Model(inputs, output, name="mlp")
    model.compile(keras.optimizers.Adam(learning_rate), loss, weighted_metrics=metrics)
    return model


def _vector(name: str, values: Any, spec: Spec | None, ids: int | None, width: int) -> Any:
    """One feature as `[batch, n]` floats, which the padding of a list doesn't change."""
    if isinstance(spec, Sparse) and spec.layout == "padded":
        rows = layers.Embedding(spec.size, width)(values["indices"])
        return ops.sum(rows * ops.expand_dims(values["values"], -1), axis=1)
    if isinstance(spec, Sparse):
        return layers.Dense(width)(values)
    if values.dtype == "string":
        raise ValueError(f"{quote(name)} is raw bytes. Turn it into numbers in `transforms`.")
    is_list = values.shape[1:2] == (None,) or getattr(spec, "max_length", None)
    if ids is None or isinstance(spec, Numeric):
        rows = ops.cast(values, "float32")
        return layers.Flatten()(ops.sum(rows, axis=1) if is_list else rows)
    rows = layers.Embedding(ids, width)(values)
    if is_list:
        real = ops.expand_dims(ops.cast(ops.not_equal(values, 0), "float32"), -1)
        rows = ops.sum(rows * real, axis=1) / ops.maximum(ops.sum(real, axis=1), 1.0)
    return layers.Flatten()(rows)


def _head(
    features: Any, y: np.ndarray, names: list[str] | None, classes: int | None, task: str, name: str
) -> tuple[Any, Any, Any]:
    """The output for one label, with its loss and its metrics."""
    name = name.replace("/", "_")
    if names and y.ndim > 1:
        output = layers.Dense(len(names), activation="sigmoid", name=name)(features)
        return output, "binary_crossentropy", [keras.metrics.BinaryAccuracy("accuracy")]
    if task == "classification" and not classes:
        raise ValueError('task="classification" needs a label of text, or of whole numbers from 0.')
    few = classes is not None and classes <= _MOST_CLASSES
    if names or task == "classification" or (task == "auto" and few):
        output = layers.Dense(classes, activation="softmax", name=name)(features)
        accuracy = keras.metrics.SparseCategoricalAccuracy("accuracy")
        return output, "sparse_categorical_crossentropy", [accuracy]
    # The network predicts a standardised label, and the last layer puts that in the label's units.
    y = y.astype(np.float64).reshape(len(y), *(y.shape[1:] or (1,)))
    output = layers.Reshape(y.shape[1:])(layers.Dense(y[0].size)(features))
    output = layers.Rescaling(float(y.std()) or 1.0, float(y.mean()), name=name)(output)
    return output, "mse", [keras.metrics.MeanAbsoluteError("mae")]
