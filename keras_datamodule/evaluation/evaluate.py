"""`evaluate`: a model's scores on a split, in original units."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.errors import quote, suggest
from keras_datamodule.evaluation.metrics import DEFAULTS, METRICS, find_metric
from keras_datamodule.evaluation.predict import extras_of, predict_split
from keras_datamodule.evaluation.rows import Scored
from keras_datamodule.kind.request import Extras
from keras_datamodule.kind.tasks import Task
from keras_datamodule.module.base import DataModule, core_of
from keras_datamodule.module.core import Core

Function = Callable[[pl.DataFrame], float]
Metrics = str | Function | Sequence[str | Function] | None
Plan = list[tuple[str | Function, Sequence[Task]]]  # Each metric, with the tasks that it scores.


def evaluate(
    model: keras.Model,
    data: DataModule,
    *,
    split: str | None = None,
    metrics: Metrics = None,
    by: str | Sequence[str] | None = None,
    probabilities: bool = False,
    quantiles: Sequence[float] | None = None,
) -> pl.DataFrame:
    """Scores the model's predictions for a split, and returns a column for each metric.

    With several labels or targets, a metric is their mean, and each has a column too: `load_mae`.

    Args:
        model: The trained model.
        data: The module it was trained on, or one from `kdm.load`.
        split: By default "test" if there is one, and else "eval".
        metrics: Names such as "mae", "mase@7", "macro_f1" and "ndcg@10", or functions of the frame
            of `kdm.predict(split=...)`. By default, those that suit the kind of data.
        by: Columns of that frame. There is then a row for each of their values, instead of one.
        probabilities: As for `kdm.predict`, where a function of the frame needs them.
        quantiles: As for `kdm.predict`. Point metrics then score the median.

    Example:
        >>> kdm.evaluate(model, data, metrics=["accuracy", "auc"], by="island").columns
        ['island', 'accuracy', 'auc']
    """
    core, scoring = core_of(data), Scoring.of(metrics, by, probabilities, quantiles)
    return scoring.run(model, core, split or default_split(core))[1]


def default_split(core: Core) -> str:
    """Test if there is one, and else eval."""
    if (split := core.splits()[-1]) == "train":
        raise ValueError(
            "There is no held-out data to score. Give the module `eval_size`, `eval` or `test`, or "
            'ask for the split "train".'
        )
    return split


@dataclass(frozen=True)
class Scoring:
    """The arguments of `evaluate`, checked before any model runs."""

    metrics: tuple[str | Function, ...]
    by: tuple[str, ...]
    extras: Extras

    @classmethod
    def of(cls, metrics: Any, by: Any, probabilities: bool, quantiles: Any) -> "Scoring":
        """Refuses a metric that doesn't exist."""
        is_one = isinstance(metrics, str) or callable(metrics)
        listed = (metrics,) if is_one else tuple(() if metrics is None else metrics)
        if not all(map(_is_metric, listed)):
            raise TypeError(checks.expected("metrics", "names, or functions of a frame", metrics))
        names = [metric for metric in listed if isinstance(metric, str)]
        for name in names:
            find_metric(name)
        wanted = names if len(names) == len(listed) else ()
        extras = extras_of(probabilities or "auc" in names, quantiles, wanted)
        return cls(listed, checks.names("by", by), extras)

    def run(self, model: keras.Model, core: Core, split: str) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Returns the predictions and their scores."""
        frame, find_tasks = predict_split(model, core, split, self.extras)
        tasks = find_tasks()
        plan = self._plan(tasks)
        wholes = {task: self._scored(frame, np.arange(frame.height), task) for task in tasks}
        if nan := sum(whole.count_nan() for whole in wholes.values()):
            warnings.warn(
                f"{nan:,} of the model's {frame.height * len(tasks):,} outputs for {split} are "
                "NaN. They count as wrong, and make an error such as mae NaN. See `nan_outputs`.",
                stacklevel=3,
            )
        keys, members = self._groups(frame)
        scores = pl.DataFrame(
            [self._scores(frame, rows, plan, wholes, bool(nan)) for rows in members]
        )
        names = [f"by_{name}" if name in scores else name for name in keys.columns]
        return frame, pl.DataFrame([*map(pl.Series.alias, keys, names), *scores])

    def _plan(self, tasks: Sequence[Task]) -> Plan:
        if not tasks and not (self.metrics and all(map(callable, self.metrics))):
            raise ValueError("The examples have no label, so there is nothing to score them by.")
        if not self.metrics:
            defaults = {task: self._defaults(task) for task in tasks}
            names = dict.fromkeys(name for own in defaults.values() for name in own)
            return [(name, [task for task in tasks if name in defaults[task]]) for name in names]
        return [(m, tasks if callable(m) else _suited(m, tasks)) for m in self.metrics]

    def _defaults(self, task: Task) -> Sequence[str]:
        if not (quantiles := self.extras.quantiles):
            return task.metrics or DEFAULTS[task.forms[0]]
        if "numbers" not in task.forms:
            raise ValueError(f"`quantiles` are for numbers, and the truth is {task.forms[0]}.")
        point = (task.metrics or DEFAULTS["numbers"]) if 0.5 in quantiles else ()
        return (*point, "pinball", "coverage") if len(quantiles) > 1 else (*point, "pinball")

    def _groups(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, list[np.ndarray]]:
        """The values of `by` in order of appearance, and the rows that have each."""
        if not self.by:
            return pl.DataFrame(), [np.arange(frame.height)]
        if unknown := [name for name in self.by if name not in frame.columns]:
            name, columns = unknown[0], frame.columns
            hint = suggest(name, columns) or " To add a column of the source, name it in `id`."
            raise ValueError(f"`by` names {quote(name)}, and the predictions have {columns}.{hint}")
        keys = frame[list(self.by)].to_struct("key").to_frame().with_row_index()
        grouped = keys.group_by("key", maintain_order=True).all()
        return grouped["key"].struct.unnest(), [own.to_numpy() for own in grouped["index"]]

    def _scored(
        self, frame: pl.DataFrame, rows: np.ndarray, task: Task, whole: Scored | None = None
    ) -> Scored:
        if task.truth in frame and frame[task.truth].has_nulls():
            rows = rows[frame[task.truth][rows].is_not_null().to_numpy()]
        own = frame if len(rows) == frame.height else frame[rows]
        return Scored(own, rows, task, self.extras, whole)

    def _scores(
        self,
        frame: pl.DataFrame,
        rows: np.ndarray,
        plan: Plan,
        wholes: dict[Task, Scored],
        counts_nan: bool,
    ) -> dict[str, float]:
        """One row of the result: every metric over these `rows` of the predictions."""
        scored = {task: wholes[task] for _, tasks in plan for task in tasks}
        if self.by:
            scored = {task: self._scored(frame, rows, task, wholes[task]) for task in scored}
        scores: dict[str, float] = {}
        by_task: dict[str, float] = {}
        for number, (metric, tasks) in enumerate(plan):
            if callable(metric):
                name = getattr(metric, "__name__", "<lambda>")
                name = f"metric_{number}" if name == "<lambda>" or name in scores else name
                scores[name] = _one_number(name, metric(frame[rows]))
                continue
            # A NaN output, or a truth of zeros, shows in the score.
            with np.errstate(all="ignore"):
                compute, own = find_metric(metric).compute, [scored[task] for task in tasks]
                values = [float(compute(one)) if len(one.rows) else np.nan for one in own]
            scores[metric] = float(np.mean(values))
            if len(scored) > 1:
                by_task |= {f"{t.name}_{metric}": v for t, v in zip(tasks, values, strict=True)}
        nan = {"nan_outputs": sum(own.count_nan() for own in scored.values())} if counts_nan else {}
        return scores | by_task | nan


def _is_metric(metric: Any) -> bool:
    """Keras's metrics and losses are callable too, but not on a frame."""
    is_from_keras = isinstance(metric, keras.Metric | keras.Loss)
    return isinstance(metric, str) or (callable(metric) and not is_from_keras)


def _one_number(name: str, score: Any) -> float:
    try:
        return float(score)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"Expected the metric {quote(name)} to return one number. Received: {type(score)}"
        ) from error


def _suited(name: str, tasks: Sequence[Task]) -> list[Task]:
    """The tasks whose first form a metric suits or, failing that, any other of their forms."""
    forms = find_metric(name).forms
    first = [task for task in tasks if task.forms[0] in forms]
    if found := first or [task for task in tasks if set(task.forms) & set(forms)]:
        return found
    known = [
        n for n, metric in METRICS.items() if any(set(t.forms) & set(metric.forms) for t in tasks)
    ]
    raise ValueError(
        f"The metric {quote(name)} is for {' or '.join(forms)}, and this module's truth is "
        f"{tasks[0].forms[0]}. These suit it: {', '.join(known)}."
    )
