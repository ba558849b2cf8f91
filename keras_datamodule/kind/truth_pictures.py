"""Pictures of predictions against their truth: a confusion matrix, or a scatter plot."""

import numpy as np
import polars as pl

from keras_datamodule.errors import printable
from keras_datamodule.kind.pictures import SPLIT_COLORS, Axes, Figure
from keras_datamodule.kind.request import Extras
from keras_datamodule.kind.tasks import tasks_by_name

_MOST_CLASSES = 20
_MOST_POINTS = 5000


def draw_against_truth(figure: Figure, frame: pl.DataFrame) -> None:
    """A panel for each output that is one class or one number."""
    tasks = tasks_by_name(frame, Extras()) or tasks_by_name(frame, Extras(quantiles=(0.5,)))
    tasks = [task for task in tasks if not frame[task.truth].dtype.is_nested()]
    if not tasks:
        raise ValueError(
            "Expected a frame from `kdm.predict(split=...)`, with one class or number as each "
            f"`truth`. Received the columns {frame.columns}."
        )
    figure.set_size_inches(6.5 * len(tasks), 5.5)
    for axes, task in zip(figure.subplots(1, len(tasks), squeeze=False)[0], tasks, strict=True):
        truth = frame[task.truth]
        prediction = frame[
            task.prediction if task.prediction in frame else f"{task.prediction}_q50"
        ]
        if task.forms[0] == "classes":
            _draw_confusion(axes, truth, _as_classes(prediction))
        else:
            _draw_scatter(axes, truth, prediction)
        axes.set(xlabel=printable(prediction.name), ylabel=printable(truth.name))


def _as_classes(prediction: pl.Series) -> pl.Series:
    """The class that each row's scores stand for, or null where one is NaN."""
    if prediction.dtype.is_nested():
        scores = prediction.to_numpy().reshape(len(prediction), -1)
        if scores.shape[1] > 1:
            return pl.Series(scores.argmax(1)).set(pl.Series(np.isnan(scores).any(1)), None)
        prediction = pl.Series(scores[:, 0])
    prediction = prediction.fill_nan(None) if prediction.dtype.is_float() else prediction
    is_share = prediction.dtype.is_float() and prediction.is_between(0, 1).all()
    return prediction > 0.5 * is_share if prediction.dtype.is_float() else prediction


def _draw_confusion(axes: Axes, truth: pl.Series, prediction: pl.Series) -> None:
    """Of many classes, it shows those with the most errors."""
    is_number = truth.dtype.is_numeric() or truth.dtype == pl.Boolean
    pairs = pl.DataFrame({"truth": truth, "prediction": prediction}).drop_nulls()
    pairs = pairs.cast(pl.Int64 if is_number else pl.String)
    wrong = pairs.filter(pl.col("truth") != pl.col("prediction"))
    classes = pl.concat(pairs.get_columns()).unique().sort()
    title = f"{wrong.height:,} of {pairs.height:,} are wrong"
    if unanswered := prediction.null_count():
        title += f", and {unanswered:,} more are NaN"
    if len(classes) > _MOST_CLASSES:
        errors = pl.concat([*wrong.get_columns(), classes]).alias("class").value_counts()
        classes = errors.sort("count", "class", descending=True)["class"][:_MOST_CLASSES].sort()
        title += f"; the {_MOST_CLASSES} classes with the most errors"
    shown = pairs.filter(pl.all_horizontal(pl.all().is_in(classes.implode())))
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, tuple(classes.search_sorted(column).to_numpy() for column in shown), 1)
    axes.imshow(counts, "Blues", vmin=0)
    for row, column in np.argwhere(counts):
        color = "white" if counts[row, column] > counts.max() / 2 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=color, size=8)
    names = [printable(str(name)[:28]) for name in classes]
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set_title(title)


def _draw_scatter(axes: Axes, truth: pl.Series, prediction: pl.Series) -> None:
    step = len(truth) // _MOST_POINTS + 1
    axes.plot(prediction[::step], truth[::step], ".", color=SPLIT_COLORS["train"], alpha=0.5)
    axes.axline((truth.mean(), truth.mean()), slope=1, color="0.6", lw=1)  # type: ignore[arg-type]
    axes.set_title("On the line, the prediction is right")
