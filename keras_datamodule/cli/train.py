"""The `train` command."""

import contextlib
import json
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_datamodule import checks
from keras_datamodule.cli.evaluate import as_table
from keras_datamodule.cli.output import write_frame
from keras_datamodule.cli.run_folder import warn_of_other_model, write_run
from keras_datamodule.cli.setup import Setup
from keras_datamodule.evaluation.cross_validation import with_folds
from keras_datamodule.evaluation.evaluate import Scoring
from keras_datamodule.module.base import DataModule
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
    scoring = Scoring.of(fields["metrics"], None, False, fields["quantiles"])
    with _distributed(fields["distribution"]) as (scope, is_alone), contextlib.ExitStack() as stack:
        if fields["folds"] and scope is not None:
            raise ValueError("--config.folds runs on one device. Leave out the distribution.")
        # Several workers must not write the same demo files at once.
        demo = folder / "demo" if is_alone else stack.enter_context(tempfile.TemporaryDirectory())
        data = setup.build_data(Path(demo))
        description = data.describe()
        with tempfile.TemporaryDirectory() as trial:  # What can't be saved is refused now.
            data.save(trial)
        more = _cross_validate(setup, data, folder, scoring) if fields["folds"] else {}
        with scope or contextlib.nullcontext():
            model = setup.build_model(data)
        is_chief = find_placement(model, data).is_chief
        if is_chief:
            print(description, end="\n\n", flush=True)
        history = _fit(model, data, fields, folder, is_chief)
        metrics = {split: evaluate(model, data, split) for split in Core(data).splits()[1:]}
        if not is_chief:
            return
        for split, values in metrics.items():
            print(f"{split}: {phrase(values)}")
        if scope is not None:
            print(f"For scores in original units: keras-datamodule evaluate --workdir={workdir}")
        elif metrics:
            more["scores"] = _scores(model, Core(data), scoring)
        write_run(folder, fields, data, model, metrics | more, history)
        print(f"Saved the run in {workdir}")


def _fit(
    model: keras.Model, data: DataModule, fields: Mapping[str, Any], folder: Path, is_chief: bool
) -> dict[str, list[float]]:
    callbacks = []
    if (patience := fields["patience"]) is not None and "eval" in Core(data).splits():
        callbacks.append(
            keras.callbacks.EarlyStopping(patience=patience, restore_best_weights=True)
        )
    return fit(
        model,
        data,
        epochs=fields["epochs"],
        checkpoint_dir=folder / "checkpoints",
        checkpoint_every=fields["checkpoint_every"],
        callbacks=callbacks,
        verbose=(1 if sys.stdout.isatty() else 2) if is_chief else 0,
    ).history


def _scores(model: keras.Model, core: Core, scoring: Scoring) -> dict[str, Any]:
    """The scores of each held-out split. A model that can't be scored must still be saved."""
    scores = {}
    try:
        for split in core.splits()[1:]:
            scores[split] = scoring.run(model, core, split)[1].row(0, named=True)
            print(f"Scores on {split}, in original units: {phrase(scores[split])}")
    except Exception as error:  # A user's model or transform may raise anything.
        warnings.warn(f"There are no scores in original units: {error}", stacklevel=2)
    return scores


def _cross_validate(
    setup: Setup, data: DataModule, folder: Path, scoring: Scoring
) -> dict[str, Any]:
    """Saves a whole run for each fold, and returns their scores for metrics.json."""
    frames, count = [], setup.fields["folds"]
    for index, fold in enumerate(data.folds(count)):
        print(f"Fold {index + 1}/{count}", flush=True)
        model, own = setup.build_model(fold), folder / f"fold-{index}"
        history = _fit(model, fold, setup.fields, own, is_chief=True)
        frames.append(scoring.run(model, Core(fold), "eval"))
        metrics = {
            "eval": evaluate(model, fold, "eval"),
            "scores": {"eval": frames[-1][1].row(0, named=True)},
        }
        write_run(own, setup.fields, fold, model, metrics, history)
    predictions, scores = (with_folds(own) for own in zip(*frames, strict=True))
    write_frame(predictions, str(folder / "out-of-fold.parquet"))
    mean = scores.drop("fold").mean().row(0, named=True)
    print(f"{as_table(scores)}\n\nThe mean of the folds: {phrase(mean)}\n")
    return {"folds": scores.to_dicts(), "mean_of_folds": mean}


@contextlib.contextmanager
def _distributed(name: str | None) -> Iterator[tuple[Any, bool]]:
    """Starts the engine that the config or the environment asks for.

    Yields the scope to build the model in (None on one device), and whether this process is alone.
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
        yield None, True
