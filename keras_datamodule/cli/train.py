"""The `train` command."""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import keras
import tensorflow as tf

from keras_datamodule import checks
from keras_datamodule.cli.run_folder import warn_of_other_model, write_run
from keras_datamodule.cli.setup import Setup
from keras_datamodule.module.core import Core
from keras_datamodule.module.text_tables import phrase
from keras_datamodule.training.distribution import find_placement
from keras_datamodule.training.fit import evaluate, fit


def main(setup: Setup, workdir: str) -> None:
    """Trains, or resumes; evaluates; and saves the run."""
    folder, fields = checks.local_folder("workdir", workdir) or Path(), setup.fields
    if folder.is_file():
        raise NotADirectoryError(f"--workdir={workdir} is a file. Name a folder.")
    warn_of_other_model(folder, fields)
    with _distributed(fields["distribution"]) as (scope, is_alone), contextlib.ExitStack() as stack:
        # Several workers must not write the same demo files at once.
        demo = folder / "demo" if is_alone else stack.enter_context(tempfile.TemporaryDirectory())
        data = setup.build_data(Path(demo))
        description = data.describe()
        with tempfile.TemporaryDirectory() as trial:  # What can't be saved is refused now.
            data.save(trial)
        with scope:
            model = setup.build_model(data)
        is_chief = find_placement(model, data).is_chief
        if is_chief:
            print(description, end="\n\n", flush=True)
        callbacks = []
        if fields["patience"] is not None and "eval" in Core(data).splits():
            stop = keras.callbacks.EarlyStopping(
                patience=fields["patience"], restore_best_weights=True
            )
            callbacks.append(stop)
        history = fit(
            model,
            data,
            epochs=fields["epochs"],
            checkpoint_dir=folder / "checkpoints",
            checkpoint_every=fields["checkpoint_every"],
            callbacks=callbacks,
            verbose=(1 if sys.stdout.isatty() else 2) if is_chief else 0,
        ).history
        metrics = {
            split: evaluate(model, data, split) for split in Core(data).splits() if split != "train"
        }
        if is_chief:
            write_run(folder, fields, data, model, metrics, history)
            for split, values in metrics.items():
                print(f"{split}: {phrase(values)}")
            print(f"Saved the run in {workdir}")


@contextlib.contextmanager
def _distributed(name: str | None) -> Iterator[tuple[contextlib.AbstractContextManager, bool]]:
    """Starts the engine that the config or the environment asks for.

    Yields the scope to build the model in, and whether this is the only process.
    """
    checks.choice("config.distribution", name, (None, "mirrored", "multi_worker", "data_parallel"))
    cluster = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
    has_peers = "KERAS_DISTRIBUTION_JOB_ADDRESSES" in os.environ
    name = name or ("data_parallel" if has_peers else "multi_worker" if cluster else None)
    backend = "jax" if name == "data_parallel" else "tensorflow"
    if name is not None and keras.backend.backend() != backend:
        raise ValueError(f'The distribution "{name}" needs KERAS_BACKEND={backend}.')
    if name == "data_parallel":
        if has_peers:
            keras.distribution.initialize()
        with keras.distribution.DataParallel(auto_shard_dataset=False).scope():
            yield contextlib.nullcontext(), not has_peers
    elif name == "multi_worker":
        yield tf.distribute.MultiWorkerMirroredStrategy().scope(), False
    elif name == "mirrored":
        yield tf.distribute.MirroredStrategy().scope(), True
    else:
        yield contextlib.nullcontext(), True
