"""`model.fit` with exact resume, on one device or many."""

import contextlib
import logging
import os
import warnings
from typing import Any

import keras
import tensorflow as tf

from keras_datamodule import checks, paths
from keras_datamodule.compat.patches import with_length
from keras_datamodule.module.base import DataModule, core_of
from keras_datamodule.module.core import Core
from keras_datamodule.training import checkpoints, identity, state
from keras_datamodule.training.checkpointer import Checkpointer, Run
from keras_datamodule.training.distribution import Placement, find_placement
from keras_datamodule.training.epochs import Epochs

_log = logging.getLogger("keras_datamodule")
# Arguments of `model.fit` that the data module decides.
_REFUSED = ("x", "y", "batch_size", "sample_weight", "class_weight", "validation_split")


def fit(
    model: keras.Model,
    data: DataModule,
    *,
    epochs: int,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    checkpoint_every: int | None = None,
    **fit_kwargs: Any,
) -> keras.callbacks.History:
    """Trains on `data`, validates on its eval split, and goes on where an earlier call stopped.

    Under a `tf.distribute` strategy or a `keras.distribution`, it finds this process's shard.

    Args:
        model: A compiled model.
        data: The module.
        epochs: The epochs of the whole run, those already done included.
        checkpoint_dir: Where to save the run: at each epoch's end, and on Ctrl-C or SIGTERM once
            the step is over. A second signal acts at once. The last three checkpoints are kept.
        checkpoint_every: Also saves after every so many steps.
        **fit_kwargs: For `model.fit`, such as `callbacks` and `verbose`. `validation_data` replaces
            the eval split.

    Returns:
        The `History` of the whole run.

    Example:
        >>> kdm.fit(model, data, epochs=2, checkpoint_dir="checkpoints", verbose=0).epoch
        [0, 1]
    """
    core = core_of(data)
    checks.integer("epochs", epochs, 0)
    every = checks.optional_integer("checkpoint_every", checkpoint_every)
    if every and checkpoint_dir is None:
        raise ValueError("`checkpoint_every` needs a `checkpoint_dir`.")
    if given := [name for name in _REFUSED if fit_kwargs.get(name) is not None]:
        raise TypeError(f"kdm.fit takes no `{given[0]}`: the data module decides that.")
    folder = None if checkpoint_dir is None else paths.saved_folder(checkpoint_dir)

    placement = find_placement(model, data)
    with placement.scope(model), contextlib.ExitStack() as stack:
        local = core.sharded(placement.shard)
        schedule = Epochs(local, fit_kwargs.get("steps_per_epoch"))
        options = {"shuffle": False, **fit_kwargs}
        if schedule.can_seek:
            options.pop("steps_per_epoch", None)
        elif schedule.dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
            if schedule.steps is None:
                raise ValueError("`train_dataset()` never ends. Pass `steps_per_epoch`.")
            options["steps_per_epoch"] = schedule.steps
        if "validation_data" not in options and "eval" in local.splits():
            options["validation_data"] = placement.for_evaluation(core, "eval")
        theirs = keras.tree.flatten(options.pop("callbacks", None) or [])
        callbacks = [schedule, *theirs]
        if folder is not None:
            run = _open_run(folder, every, local, schedule, placement, theirs)
            if run.resumed is not None:
                is_over = state.has_stopped_early(theirs, run.resumed)
                options["initial_epoch"] = epochs if is_over else run.resumed.epoch
            if not any(isinstance(callback, keras.callbacks.History) for callback in theirs):
                callbacks.append(keras.callbacks.History())  # Keras would add it after ours.
            callbacks.append(checkpointer := Checkpointer(run))
            stack.enter_context(checkpointer.deferring_signals())
        batches = placement.for_training(schedule.dataset)
        if "steps_per_epoch" not in options:
            stack.enter_context(with_length(batches, schedule.steps))
        return model.fit(batches, epochs=epochs, callbacks=callbacks, **options)


def evaluate(model: keras.Model, data: DataModule, split: str) -> dict[str, Any]:
    """`model.evaluate` on a split, counting every example once however many devices there are."""
    placement = find_placement(model, data)
    with placement.scope(model):
        return model.evaluate(
            placement.for_evaluation(Core(data), split), return_dict=True, verbose=0
        )


def _open_run(
    folder: str,
    every: int | None,
    core: Core,
    schedule: Epochs,
    placement: Placement,
    callbacks: state.Callbacks,
) -> Run:
    given = identity.identify(core)
    if schedule.steps is not None:
        given[identity.STEPS] = schedule.steps
    resumed = checkpoints.read_latest(folder)
    if resumed is not None:
        resumed = identity.admit(resumed, given, core, folder)
        # A stream of unknown length can't tell that a step was its epoch's last.
        if resumed.step and resumed.step >= schedule.count_steps():
            resumed = checkpoints.read_latest(folder, before=(resumed.epoch, resumed.step))
    if resumed is not None:
        schedule.resume_at(resumed.epoch, resumed.step)
        _log.warning("Resuming after %d epoch(s) and %d step(s).", resumed.epoch, resumed.step)
    if not schedule.can_seek and (every or resumed):
        warnings.warn(
            f"{core.obstacle_to_seeking()}, so this run is saved at the end of each epoch only, "
            "and resumes from the epoch's start.",
            stacklevel=3,
        )
    return Run(folder, every, given, schedule, placement, callbacks, resumed)
