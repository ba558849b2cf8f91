"""Takes the state of a model and its callbacks, and puts it back.

`model.save` and `save_weights` leave out the seeds of Dropout and its kin, so a run resumed from
them drifts. `model.variables` has those too.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_datamodule.engine.tfdata.feed import unpack
from keras_datamodule.errors import DataError
from keras_datamodule.training.checkpoints import Checkpoint

Callbacks = Sequence[keras.callbacks.Callback]

# What EarlyStopping, ReduceLROnPlateau and ModelCheckpoint remember between epochs.
_COUNTERS = ("wait", "best", "best_epoch", "stopped_epoch", "cooldown_counter")


def capture(
    model: keras.Model, callbacks: Callbacks, with_metrics: bool
) -> tuple[dict[str, Any], dict[str, list[np.ndarray]]]:
    """Returns JSON and arrays for a `Checkpoint`. The metrics matter only within an epoch."""
    arrays = {"model": _values(model.variables), "optimizer": _values(_optimizer_variables(model))}
    if with_metrics:
        arrays["metrics"] = _values(model.metrics_variables)
    counters = {}
    for name, callback in _by_name(callbacks).items():
        values = {key: getattr(callback, key, None) for key in _COUNTERS}
        counters[name] = {k: v for k, v in values.items() if isinstance(v, int | float | np.number)}
        if getattr(callback, "best_weights", None) is not None:
            arrays[f"best weights of {name}"] = list(map(np.asarray, callback.best_weights))
    history = {"epoch": model.history.epoch, "history": model.history.history}
    return {"callbacks": counters, **history}, arrays


def restore(
    model: keras.Model, callbacks: Callbacks, checkpoint: Checkpoint, dataset: tf.data.Dataset
) -> None:
    """Puts back all but the metrics, which Keras resets as the epoch begins."""
    arrays = checkpoint.arrays
    lacks_metrics = len(model.metrics_variables) < len(arrays.get("metrics", ()))
    if len(model.variables) < len(arrays["model"]) or lacks_metrics:
        # On TensorFlow, `fit` leaves the building of layers and metrics to the first step.
        model.test_on_batch(*unpack(next(iter(dataset))))
    if model.optimizer is not None and not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    groups = {"model": model.variables, "optimizer": _optimizer_variables(model)}
    for group, variables in groups.items():
        _check_shapes(group, variables, arrays[group])
    for group, variables in groups.items():
        _assign(variables, arrays[group])
    for name, callback in _by_name(callbacks).items():
        vars(callback).update(checkpoint.state["callbacks"].get(name, {}))
        if f"best weights of {name}" in arrays:
            callback.best_weights = arrays[f"best weights of {name}"]
    model.history.epoch = checkpoint.state["epoch"]
    model.history.history = checkpoint.state["history"]


def restore_metrics(model: keras.Model, checkpoint: Checkpoint) -> None:
    """Makes the resumed epoch's logs cover its earlier steps too, if the metrics are the same."""
    saved = checkpoint.arrays.get("metrics", [])
    if _shapes(model.metrics_variables) == _shapes(saved):
        _assign(model.metrics_variables, saved)


def has_stopped_early(callbacks: Callbacks, checkpoint: Checkpoint) -> bool:
    """Whether one of these callbacks ended the run, and would with its present patience."""
    for name, callback in _by_name(callbacks).items():
        saved = checkpoint.state["callbacks"].get(name, {})
        if saved.get("stopped_epoch") and saved.get("wait", 0) >= getattr(callback, "patience", 0):
            return True
    return False


def _by_name(callbacks: Callbacks) -> dict[str, Any]:
    """Names that still match when a callback of another class is added or taken away."""
    classes = [type(callback).__name__ for callback in callbacks]
    return {f"{c} {classes[:i].count(c)}": callbacks[i] for i, c in enumerate(classes)}


def _optimizer_variables(model: keras.Model) -> list[keras.Variable]:
    return [] if model.optimizer is None else model.optimizer.variables


def _values(variables: Sequence[keras.Variable]) -> list[np.ndarray]:
    return [np.asarray(variable.numpy()) for variable in variables]


def _shapes(arrays: Sequence[Any]) -> list[tuple[int, ...]]:
    return [tuple(array.shape) for array in arrays]


def _check_shapes(group: str, variables: Sequence[Any], saved: Sequence[np.ndarray]) -> None:
    before, now = _shapes(saved), _shapes(variables)
    if before != now:
        pairs = zip(variables, before, now, strict=False)
        differing = [f"{v.path} was {b}, and is {n}" for v, b, n in pairs if b != n]
        raise DataError(
            f"The checkpoint belongs to another {group}: it had {len(before)} variables, and has "
            f"{len(now)}{'; ' + differing[0] if differing else ''}. Build the same {group}, or "
            "start a new run in another folder."
        )


def _assign(variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
