"""`cross_validate`: trains and scores a new model on each fold."""

import copy
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import polars as pl

from keras_datamodule.evaluation.evaluate import Metrics, Scoring
from keras_datamodule.kind.frames import beside_ids
from keras_datamodule.kind.pictures import Figure
from keras_datamodule.module.base import DataModule, core_of
from keras_datamodule.module.core import Core
from keras_datamodule.training.fit import fit


@dataclass(frozen=True)
class CrossValidation:
    """What `cross_validate` found. Both frames start with the column `fold`, which counts from 0.

    Attributes:
        scores: A row for each fold or, with `by`, for each fold and value.
        predictions: Those of each fold's model for the examples that it was not trained on.
        folds: The modules.
    """

    scores: pl.DataFrame
    predictions: pl.DataFrame = field(repr=False)
    folds: Sequence[DataModule] = field(repr=False)

    def plot(self, **options: Any) -> Figure:
        """A picture of the predictions, as `DataModule.plot_predictions` draws it."""
        return self.folds[-1].plot_predictions(self.predictions, **options)


def cross_validate(
    build: Callable[[Any], keras.Model],
    data: DataModule,
    folds: int = 5,
    *,
    metrics: Metrics = None,
    by: str | Sequence[str] | None = None,
    probabilities: bool = False,
    quantiles: Sequence[float] | None = None,
    **fit_kwargs: Any,
) -> CrossValidation:
    """Cross-validates, or for data that is split by time, backtests.

    Args:
        build: Takes a fold's module and returns a new, compiled model.
        data: The module. Its test split stays out of every fold.
        folds: How many there are, as for `data.folds`.
        metrics: As for `kdm.evaluate`, and so are `by`, `probabilities` and `quantiles`.
        **fit_kwargs: For `kdm.fit`; `epochs` is 1 unless given. Each fold gets its own copy of the
            `callbacks`, and its own folder in `checkpoint_dir`.

    Example:
        >>> result = kdm.cross_validate(build, data, folds=2, metrics="accuracy", verbose=0)
        >>> result.scores.columns
        ['fold', 'accuracy']
    """
    scoring = Scoring.of(metrics, by, probabilities, quantiles)
    if isinstance(build, keras.Model) or not callable(build):
        raise TypeError("Expected `build` to be a function that makes a new model for a fold.")
    modules = core_of(data).module.folds(folds)
    frames, previous = [], None
    for index, fold in enumerate(modules):
        if fit_kwargs.get("verbose", "auto"):
            print(f"Fold {index + 1}/{len(modules)}", file=sys.stderr, flush=True)
        if (model := build(fold)) is None:
            raise TypeError("Expected `build` to return a compiled model. Received: None")
        if model is previous:
            raise ValueError("`build` must return a new model. This one has seen the fold's eval.")
        fit(previous := model, fold, **_options_of_fold(fit_kwargs, index))
        frames.append(scoring.run(model, Core(fold), "eval"))
    predictions, scores = (with_folds(own) for own in zip(*frames, strict=True))
    return CrossValidation(scores, predictions, modules)


def with_folds(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Joins the frames of the folds, with the column `fold` first."""
    numbered = [
        beside_ids(frame, {"fold": [index] * frame.height}) for index, frame in enumerate(frames)
    ]
    return pl.concat(numbered, how="diagonal_relaxed").select("fold", pl.exclude("fold"))


def _options_of_fold(fit_kwargs: dict[str, Any], index: int) -> dict[str, Any]:
    options = {"epochs": 1, **fit_kwargs}
    # EarlyStopping would otherwise hold one fold's best loss against the next.
    options["callbacks"] = list(map(copy.copy, keras.tree.flatten(options.get("callbacks") or [])))
    if folder := options.get("checkpoint_dir"):
        options["checkpoint_dir"] = f"{os.fspath(folder)}/fold-{index}"
    return options
