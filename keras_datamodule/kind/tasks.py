"""`Task`: which columns of a frame of predictions are compared, and in what way."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from keras_datamodule.features.cells import Cells, leaf_of, shape_of
from keras_datamodule.kind.request import Extras


@dataclass(frozen=True, eq=False)
class Task:
    """One output to score.

    Attributes:
        forms: The ways in which it can be scored. The first decides the default metrics.

            - "numbers": `prediction` and `truth` hold numbers, or arrays or lists of them.
            - "classes": they hold classes, or lists of them; or `prediction` holds their scores.
            - "lists": a row is a document with its score and its relevance; `groups` are queries.
            - "ranks": a row is a query, and `prediction` is the rank of its one right answer.
            - "texts": `prediction` and `truth` hold texts.
            - "tokens": the columns `tokens` and `loss` hold a count, and their total cross-entropy.
            - "tags": a row is a word with its tags, such as "B-PER"; `groups` are sentences.
        prediction: The column of predictions. With quantiles, what their columns start with.
        truth: The column of right answers. A row where it is null is not scored.
        name: Starts the names of its other columns, and of its scores, if there are several tasks.
        groups: For each row, a number for its series, query or sentence.
        naive_error: Gives, for a season's length, each row's divisor for MASE: the mean absolute
            error, in its series' history, of repeating the value from one season before.
        metrics: The default metrics, if they aren't those of the first form.
    """

    forms: tuple[str, ...]
    prediction: str = "prediction"
    truth: str = "truth"
    name: str = ""
    groups: np.ndarray | None = None
    naive_error: Callable[[int], np.ndarray] | None = None
    metrics: tuple[str, ...] = ()


def tasks_by_name(frame: pl.DataFrame, extras: Extras) -> list[Task]:
    """Pairs `truth` with `prediction`, and `NAME_truth` with `NAME_prediction` or `NAME`."""
    tasks = []
    for truth in frame.columns:
        if truth != "truth" and not truth.endswith("_truth"):
            continue
        prefix = truth.removesuffix("truth")
        for prediction in (f"{prefix}prediction", prefix[:-1]):
            if (column := [*extras.quantile_columns(prediction), prediction][0]) in frame:
                forms = _forms(frame[column], frame[truth])
                tasks.append(Task(forms, prediction, truth, prefix[:-1]))
                break
    return tasks


def depth_of(column: pl.Series) -> int:
    """The axes of a column's cells: 0 for numbers, 1 for vectors or lists of them."""
    dtype, depth = column.dtype, 0
    while isinstance(dtype, pl.List | pl.Array):
        dtype, depth = dtype.inner, depth + 1  # type: ignore[assignment]
    return depth


def _forms(prediction: pl.Series, truth: pl.Series) -> tuple[str, ...]:
    if leaf_of(truth.dtype) in (pl.String, pl.Categorical, pl.Enum):
        return ("classes",)
    values = Cells.of(truth).values.cast(pl.Float64)
    has_scores = depth_of(prediction) > depth_of(truth) and shape_of(prediction.dtype)[-1] != 1
    if has_scores or (not depth_of(truth) and prediction.dtype.is_integer()):
        return ("classes", "numbers") if _are_whole(values) else ("numbers",)
    is_binary = depth_of(truth) <= 1 and values.is_in([0.0, 1.0]).all()
    return ("classes", "numbers") if is_binary else ("numbers", "classes")


def _are_whole(numbers: pl.Series) -> bool:
    return bool((numbers % 1 == 0).all())
