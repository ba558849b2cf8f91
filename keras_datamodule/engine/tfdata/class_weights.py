"""Turns class weights into sample weights. Keras can't combine the two, or weigh dict labels."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from keras_datamodule import checks
from keras_datamodule.compat.datasets import as_written
from keras_datamodule.engine.arrays import Batch
from keras_datamodule.engine.tfdata.feed import unpack
from keras_datamodule.errors import quote, suggest

Label = str | None  # A key of a dict `y`, or None for the only label.
ClassNames = Mapping[Label, Sequence[str]]
Tables = Mapping[Label, Mapping[float, float]]  # For each label, the weight of each class id.


def check_class_weight(value: Any) -> Any:
    """Accepts None, "balanced", `{class: weight}` or `{label: {class: weight}}`."""

    def is_table(table: Any) -> bool:
        return isinstance(table, Mapping) and all(
            checks.is_number(weight) and weight >= 0 for weight in table.values()
        )

    by_label = isinstance(value, Mapping) and all(map(is_table, value.values()))
    is_balanced = isinstance(value, str) and value == "balanced"
    if value is None or is_balanced or is_table(value) or by_label:
        return value
    raise ValueError(checks.expected("class_weight", '"balanced" or a dict of weights', value))


@dataclass(frozen=True)
class ClassWeights:
    """A transform that weighs each example by its class. A class not listed weighs 1.

    With no tables it changes no weight, and gives eval batches the layout of training ones.
    """

    tables: Tables

    @classmethod
    def of(cls, class_weight: Any, batches: tf.data.Dataset, names: ClassNames) -> "ClassWeights":
        """Turns the user's argument into tables. Only "balanced" reads the batches."""
        if class_weight == "balanced":
            return cls(_balanced(map(unpack, batches)))
        return cls(_given(class_weight, list(_labels(unpack(batches.element_spec))), names))

    @as_written
    def __call__(self, batch: Batch) -> Batch:
        weights = {}
        for label, y in _labels(batch).items():
            classes = tf.cast(_classes(y, label), tf.float64)
            weight = tf.ones_like(classes, tf.float32)
            if table := sorted(self.tables.get(label, {}).items()):
                known, by_class = map(tf.constant, np.array(table, np.float64).T)
                place = tf.minimum(tf.searchsorted(known, classes), len(table) - 1)
                found = tf.cast(tf.gather(by_class, place), tf.float32)
                weight = tf.where(tf.equal(tf.gather(known, place), classes), found, weight)
                weight.set_shape(classes.shape)
            if (own := batch.sample_weight) is not None:
                own = own.get(label, 1.0) if isinstance(own, Mapping) else own
                weight *= tf.reshape(tf.cast(own, tf.float32), [-1])
            weights[label] = weight
        return batch._replace(sample_weight=weights.get(None, weights))


def _balanced(batches: Iterable[Batch]) -> Tables:
    """Gives every class the same total weight, and keeps the mean weight at 1."""
    counts: dict[Label, Counter[float]] = defaultdict(Counter)
    for batch in batches:
        for label, y in _labels(batch).items():
            classes, numbers = np.unique(_classes(y, label), return_counts=True)
            if (classes % 1).any():
                raise ValueError(
                    f'class_weight="balanced" needs class ids, but {label or "the label"} has '
                    f"values such as {classes[classes % 1 > 0][0]}."
                )
            counts[label].update(dict(zip(classes.tolist(), numbers.tolist(), strict=True)))
    return {
        label: {c: seen.total() / (len(seen) * n) for c, n in seen.items()}
        for label, seen in counts.items()
    }


def _given(weights: Mapping[Any, Any], labels: list[Label], names: ClassNames) -> Tables:
    """Takes weights by class id or class name, for all labels or label by label."""
    if not any(isinstance(table, Mapping) for table in weights.values()):
        weights = dict.fromkeys(labels, weights)
    elif labels == [None] and len(weights) == 1:
        weights = {None: next(iter(weights.values()))}
    if unknown := [label for label in weights if label not in labels]:
        raise ValueError(f"`class_weight` names the label {quote(unknown[0])}; `y` has {labels}.")
    return {
        label: {_class_id(c, names.get(label, ())): w for c, w in table.items()}
        for label, table in weights.items()
    }


def _labels(batch: Batch) -> Mapping[Label, Any]:
    if batch.y is None:
        raise ValueError("`class_weight` needs labels, and these batches have none.")
    return batch.y if isinstance(batch.y, Mapping) else {None: batch.y}


def _classes(y: Any, label: Label) -> Any:
    if tuple(y.shape[1:]) not in ((), (1,)):
        raise ValueError(
            f"`class_weight` needs one class id for each example, but {label or 'y'} has the shape "
            f"{y.shape}. Set the weights in a transform instead."
        )
    return y[:, 0] if len(y.shape) > 1 else y


def _class_id(key: Any, names: Sequence[str]) -> float:
    if key in names:
        return list(names).index(key)
    with contextlib.suppress(ValueError):
        if not names or float(key) in range(len(names)):
            return float(key)
    hint = suggest(str(key), names)
    raise ValueError(f"`class_weight` names the class {quote(key)}, which train lacks.{hint}")
