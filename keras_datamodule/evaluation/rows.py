"""`Scored`: some rows of a frame of predictions, as the arrays that each metric needs."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from keras_datamodule.features.cells import Cells, shape_of
from keras_datamodule.features.predictions import class_probabilities, each_by_itself
from keras_datamodule.kind.request import Extras
from keras_datamodule.kind.tasks import Task


class ClassSets(NamedTuple):
    """The classes of so many `rows`, as pairs of `row` and `class`.

    Attributes:
        unanswered: The rows whose output was NaN. They have no predicted class.
    """

    truth: pl.DataFrame
    prediction: pl.DataFrame
    rows: int
    unanswered: np.ndarray


class Ranks(NamedTuple):
    """The relevant documents of some queries.

    Attributes:
        query: [documents] Each one's query, counted from 0.
        rank: [documents] Its place in the model's order, from 1. Infinite if a score was NaN.
        best_rank: [documents] Its place in the right order.
        relevance: [documents] Its label.
    """

    queries: int
    query: np.ndarray
    rank: np.ndarray
    best_rank: np.ndarray
    relevance: np.ndarray


@dataclass(frozen=True)
class Scored:
    """The rows of `frame`, which are those at `rows` of the frame that the task describes."""

    frame: pl.DataFrame
    rows: np.ndarray
    task: Task
    extras: Extras

    @functools.cached_property
    def groups(self) -> np.ndarray:
        """Each row's series, query or sentence, counted from 0. All 0 if there are none."""
        if self.task.groups is None:
            return np.zeros(len(self.rows), np.int64)
        return np.unique(self.task.groups[self.rows], return_inverse=True)[1]

    @property
    def truth(self) -> pl.Series:
        """The right answers."""
        return self.frame[self.task.truth]

    @property
    def prediction(self) -> pl.Series:
        """The predictions; of quantiles, the median."""
        if not (quantiles := self.extras.quantiles):
            return self.frame[self.task.prediction]
        if 0.5 not in quantiles:
            raise ValueError(
                "This metric scores the median, so `quantiles` needs 0.5. Without it, take "
                '"pinball" or "coverage".'
            )
        return self.frame[self.extras.quantile_columns(self.task.prediction)[quantiles.index(0.5)]]

    def count_nan(self) -> int:
        """The rows in which the model's output is NaN, or null because it was."""
        names = self.extras.quantile_columns(self.task.prediction) or [self.task.prediction]
        bad = np.zeros(len(self.rows), bool)
        for column in (self.frame[name] for name in (*names, "loss") if name in self.frame):
            cells = Cells.of(column)
            bad |= column.is_null().to_numpy()
            if cells.values.dtype.is_float():
                bad |= cells.rows_with(np.isnan(cells.values.to_numpy()))
        return int(bad.sum())

    def numbers(self, prediction: pl.Series | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The truth and the prediction as flat float64 arrays."""
        prediction = self.prediction if prediction is None else prediction
        columns = (
            c if c.dtype.is_nested() else c.cast(pl.Float64).fill_null(np.nan)
            for c in (self.truth, prediction)
        )
        truth, predicted = map(Cells.of, columns)
        if (differs := truth.lengths != predicted.lengths).any():
            row = differs.argmax()
            raise ValueError(
                f"Expected the model to give {truth.lengths[row]} number(s) for each example, as "
                f"the label has. Received: {predicted.lengths[row]}. If they are quantiles, pass "
                "`quantiles`; if they are scores of classes, take a metric such as accuracy."
            )
        return truth.values.cast(pl.Float64).to_numpy(), predicted.values.cast(
            pl.Float64
        ).to_numpy()

    def quantiles(self) -> tuple[np.ndarray, np.ndarray]:
        """The truth, `[values, 1]`, and the predicted `[values, quantiles]`."""
        if not self.extras.quantiles:
            raise ValueError("This metric needs `quantiles`, such as quantiles=[0.1, 0.5, 0.9].")
        pairs = [
            self.numbers(self.frame[n]) for n in self.extras.quantile_columns(self.task.prediction)
        ]
        return pairs[0][0][:, None], np.column_stack([predicted for _, predicted in pairs])

    def mean_by_group(self, values: np.ndarray) -> np.ndarray:
        """The mean of each group's `values`, which are laid out as `numbers` gives them."""
        groups = np.repeat(self.groups, Cells.of(self.truth).lengths)
        return np.bincount(groups, values) / np.bincount(groups)

    @functools.cached_property
    def classes(self) -> ClassSets:
        """The true and the predicted classes, from names, ids, scores or one-hot vectors."""
        truth, prediction = self.truth, self.prediction
        if truth.dtype.is_nested() and len(shape_of(prediction.dtype)) > len(shape_of(truth.dtype)):
            # There are scores for each step of a sequence, so every step counts as an example.
            truth, prediction = (c.explode(empty_as_null=False) for c in (truth, prediction))
        if Cells.of(truth).values.dtype.is_numeric() or truth.dtype == pl.Boolean:
            return _numbered_classes(truth, prediction)
        unanswered = prediction.is_null().arg_true().to_numpy()
        return ClassSets(_pairs(truth), _pairs(prediction), len(truth), unanswered)

    def class_scores(self) -> dict[str, np.ndarray]:
        """Each class's probability in every row, by the class's name."""
        if (
            isinstance(self.prediction.dtype, pl.Array)
            and self.classes.truth.height != self.classes.rows
        ):
            # A row can have several classes, so each score stands by itself.
            return {str(index): own for index, own in enumerate(_matrix(self.prediction).T)}
        start = f"{self.task.name}_probability_" if self.task.name else "probability_"
        columns = {c.name.removeprefix(start): c for c in self.frame if c.name.startswith(start)}
        if not columns:
            found = class_probabilities(None, self.prediction.to_numpy())
            columns = {name.removeprefix("probability_"): c for name, c in found.items()}
        return {name: column.to_numpy() for name, column in columns.items()}

    @functools.cached_property
    def ranks(self) -> Ranks:
        """Where the relevant documents stand. Among equal scores, the less relevant come first."""
        if self.task.forms[0] == "ranks":
            rank = self.prediction.cast(pl.Float64).fill_nan(None).fill_null(np.inf).to_numpy()
            return Ranks(len(rank), np.arange(len(rank)), rank, *[np.ones(len(rank))] * 2)
        query, (relevance, scores) = self.groups, self.numbers()
        sizes = np.bincount(query)
        places = np.arange(1.0, len(query) + 1) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        rank, best_rank = np.empty_like(places), np.empty_like(places)
        rank[np.lexsort((relevance, -scores, query))] = places
        best_rank[np.lexsort((-relevance, query))] = places
        rank[np.isin(query, query[np.isnan(scores)])] = np.inf
        found = relevance > 0
        return Ranks(len(sizes), query[found], rank[found], best_rank[found], relevance[found])


def _pairs(classes: pl.Series) -> pl.DataFrame:
    frame = classes.to_frame("class").with_row_index("row")
    frame = frame.explode("class", empty_as_null=False) if classes.dtype.is_nested() else frame
    return frame.drop_nulls().cast({"class": pl.String}).unique()


def _numbered_classes(truth: pl.Series, prediction: pl.Series) -> ClassSets:
    labels, scores = (_matrix(column) for column in (truth, prediction))
    is_valid = ~np.isnan(scores).any(axis=1, keepdims=True)
    is_vector = labels.shape[1] > 1
    if (labels % 1).any() or (is_vector and (labels.max() > 1 or labels.shape != scores.shape)):
        raise ValueError(
            "This metric needs class ids, or vectors of 0 and 1 with a score for each place. The "
            f"label has {labels.shape[1]} value(s) such as {labels.max():g}, and the model gave "
            f"{scores.shape[1]}."
        )
    if is_vector:
        is_one_hot = (labels.sum(axis=1) == 1).all()
        best = scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])
        chosen = (best if is_one_hot else each_by_itself(scores) > 0.5) & is_valid
        pairs = (
            dict(zip(("row", "class"), np.nonzero(hot), strict=True)) for hot in (labels, chosen)
        )
        true, predicted = (pl.DataFrame(own).cast({"class": pl.String}) for own in pairs)
        return ClassSets(true, predicted, len(labels), np.flatnonzero(~is_valid))
    if scores.shape[1] > max(1, labels.max()):
        ids = scores.argmax(axis=1)
    elif prediction.dtype.is_integer():
        ids = scores[:, 0]
    elif labels.max() <= 1 == scores.shape[1]:
        ids = each_by_itself(scores)[:, 0] > 0.5
    else:
        raise ValueError(
            f"Expected the model to give a score for each of the {labels.max() + 1:g} classes. "
            f"Received: {scores.shape[1]} for each example."
        )
    true, predicted = (
        _pairs(pl.Series(own).cast(pl.Int64, strict=False))
        for own in (labels[:, 0], np.where(is_valid[:, 0], ids, np.nan))
    )
    return ClassSets(true, predicted, len(labels), np.flatnonzero(~is_valid))


def _matrix(column: pl.Series) -> np.ndarray:
    """`[rows, values]`, with NaN for null."""
    if isinstance(column.dtype, pl.List):
        column = column.list.to_array(len(column[0]))
    column = column if column.dtype.is_nested() else column.cast(pl.Float64)
    return column.to_numpy().reshape(len(column), -1).astype(np.float64)
