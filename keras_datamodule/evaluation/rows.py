"""`Scored`: some rows of a frame of predictions, as the arrays that each metric needs."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from keras_datamodule.features.cells import Cells, leaf_of, shape_of
from keras_datamodule.kind.request import Extras
from keras_datamodule.kind.tasks import Task, depth_of


class ClassSets(NamedTuple):
    """The classes of so many `rows`, as pairs of `row` and `class`.

    Attributes:
        unanswered: The rows whose output was NaN. They have no predicted class.
    """

    truth: pl.DataFrame
    prediction: pl.DataFrame
    rows: int
    unanswered: np.ndarray


class Conventions(NamedTuple):
    """What numeric labels and scores mean. The whole split decides, since a few rows can mislead.

    Attributes:
        top: The greatest label.
        is_one_hot: Whether every label is a vector with a single 1.
        are_logits: Whether any score lies outside 0 to 1.
    """

    top: float
    is_one_hot: bool
    are_logits: bool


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
    """The rows of `frame`, which are those at `rows` of the frame that the task describes.

    Attributes:
        whole: All the rows of the split, if these are only those with one value of `by`.
    """

    frame: pl.DataFrame
    rows: np.ndarray
    task: Task
    extras: Extras
    whole: "Scored | None" = None

    @functools.cached_property
    def groups(self) -> np.ndarray:
        """Each row's series, query or sentence, counted from 0. All 0 if there are none."""
        if self.task.groups is None:
            return np.zeros(len(self.rows), np.int64)
        return np.unique(self.task.groups[self.rows], return_inverse=True)[1]

    @functools.cached_property
    def group_sizes(self) -> np.ndarray:
        """The rows that each of the task's groups has here."""
        return np.bincount(self.groups)

    def uncut_groups(self) -> np.ndarray:
        """`groups`, for a metric that means nothing on a part of a query or a sentence."""
        if whole := self.whole:
            own = whole.groups[np.searchsorted(whole.rows, self.rows)]
            if (whole.group_sizes[own] != self.group_sizes[self.groups]).any():
                raise ValueError(
                    "This metric scores whole queries or sentences, and `by` would cut them apart. "
                    "Name columns that have one value within each."
                )
        return self.groups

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
        wanted, given = ([n for n in shape_of(c.dtype) if n != 1] for c in (self.truth, prediction))
        if len(wanted) == len(given) > 1 and wanted != given and None not in (*wanted, *given):
            raise ValueError(
                f"Expected the model to give the label's shape, {tuple(wanted)}, for each example. "
                f"Received: {tuple(given)}"
            )
        true, found = (cells.values.cast(pl.Float64).to_numpy() for cells in (truth, predicted))
        return true, found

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
    def matrices(self) -> tuple[np.ndarray, np.ndarray]:
        """Numeric labels and their scores. Every step of a sequence, or pixel, is a row."""
        truth, prediction = self.truth, self.prediction
        while isinstance(truth.dtype, pl.List) or 0 < depth_of(truth) < depth_of(prediction):
            if not depth_of(prediction) or (_lengths(truth) != _lengths(prediction)).any():
                raise ValueError(
                    "Expected the model to give scores for each step that the label has. Received: "
                    f"{shape_of(prediction.dtype)} for a label of {shape_of(truth.dtype)}."
                )
            truth, prediction = (c.explode(empty_as_null=False) for c in (truth, prediction))
        return _matrix(truth), _matrix(prediction)

    @functools.cached_property
    def conventions(self) -> Conventions:
        """How to read `matrices`."""
        if self.whole:
            return self.whole.conventions
        labels, scores = self.matrices
        are_logits = bool(((scores < 0) | (scores > 1)).any())
        return Conventions(labels.max(), bool((labels.sum(axis=1) == 1).all()), are_logits)

    @property
    def has_names(self) -> bool:
        """Whether the truth holds the names of classes, and not numbers."""
        leaf = leaf_of(self.truth.dtype)
        return not (leaf.is_numeric() or leaf == pl.Boolean)

    @functools.cached_property
    def classes(self) -> ClassSets:
        """The true and the predicted classes, from names, ids, scores or one-hot vectors."""
        truth, prediction = self.truth, self.prediction
        if not self.has_names:
            are_ids = leaf_of(prediction.dtype).is_integer()
            return _numbered_classes(*self.matrices, self.conventions, are_ids)
        unanswered = prediction.is_null().arg_true().to_numpy()
        return ClassSets(_pairs(truth), _pairs(prediction), len(truth), unanswered)

    def class_scores(self) -> dict[str, np.ndarray]:
        """By the name of each class, a number for every row that grows with its probability."""
        start = f"{self.task.name}_probability_" if self.task.name else "probability_"
        if self.has_names or (self.prediction.dtype.is_integer() and f"{start}1" in self.frame):
            own = (column for column in self.frame if column.name.startswith(start))
            return {column.name.removeprefix(start): column.to_numpy() for column in own}
        labels, scores = self.matrices
        if scores.shape[1] == 1:  # No sigmoid, which would round large logits to equal values.
            return {"1": scores[:, 0]}
        conventions = self.conventions
        if conventions.are_logits and (labels.shape[1] == 1 or conventions.is_one_hot):
            scores = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)  # Log-softmax.
        return {str(index): own for index, own in enumerate(scores.T)}

    @functools.cached_property
    def ranks(self) -> Ranks:
        """Where the relevant documents stand. Among equal scores, the less relevant come first."""
        if self.task.forms[0] == "ranks":
            rank = self.prediction.cast(pl.Float64).fill_nan(None).fill_null(np.inf).to_numpy()
            return Ranks(len(rank), np.arange(len(rank)), rank, *[np.ones(len(rank))] * 2)
        query, (relevance, scores) = self.uncut_groups(), self.numbers()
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


def _numbered_classes(
    labels: np.ndarray, scores: np.ndarray, conventions: Conventions, are_ids: bool
) -> ClassSets:
    is_valid = ~np.isnan(scores).any(axis=1, keepdims=True)
    is_vector, top = labels.shape[1] > 1, conventions.top
    odd = labels[(labels % 1 != 0) | (labels < 0)]
    if len(odd) or (is_vector and (top > 1 or labels.shape != scores.shape)):
        raise ValueError(
            "This metric needs class ids from 0, or vectors of 0 and 1 with a score for each "
            f"place. The label has {labels.shape[1]} value(s) such as {[*odd[:1], top][0]:g}, and "
            f"the model gave {scores.shape[1]}."
        )
    is_likely = scores > (0 if conventions.are_logits else 0.5)
    if is_vector:
        best = scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])
        chosen = (best if conventions.is_one_hot else is_likely) & is_valid
        pairs = (
            dict(zip(("row", "class"), np.nonzero(hot), strict=True)) for hot in (labels, chosen)
        )
        true, predicted = (pl.DataFrame(own).cast({"class": pl.String}) for own in pairs)
        return ClassSets(true, predicted, len(labels), np.flatnonzero(~is_valid))
    if scores.shape[1] > max(1, top):
        ids = scores.argmax(axis=1)
    elif are_ids and scores.shape[1] == 1:
        ids = scores[:, 0]
    elif top <= 1 == scores.shape[1]:
        ids = is_likely[:, 0]
    else:
        raise ValueError(
            f"Expected the model to give a score for each of the {top + 1:g} classes. "
            f"Received: {scores.shape[1]} for each example."
        )
    true, predicted = (
        _pairs(pl.Series(own).cast(pl.Int64, strict=False))
        for own in (labels[:, 0], np.where(is_valid[:, 0], ids, np.nan))
    )
    return ClassSets(true, predicted, len(labels), np.flatnonzero(~is_valid))


def _lengths(column: pl.Series) -> pl.Series:
    return column.arr.len() if isinstance(column.dtype, pl.Array) else column.list.len()


def _matrix(column: pl.Series) -> np.ndarray:
    """`[rows, values]`, with NaN for null."""
    if isinstance(column.dtype, pl.List):
        column = column.list.to_array(len(column[0]))
    column = column if column.dtype.is_nested() else column.cast(pl.Float64)
    return column.to_numpy().reshape(len(column), -1).astype(np.float64)
