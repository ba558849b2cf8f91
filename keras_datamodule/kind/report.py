"""`Report`: what a kind adds to `describe()`, `plot()` and `inspect`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Batch
from keras_datamodule.engine.plan.examples import Examples
from keras_datamodule.engine.plan.steps import Plan
from keras_datamodule.engine.store.columns import Part
from keras_datamodule.kind import pictures
from keras_datamodule.kind.truth_pictures import draw_against_truth

State = TypeVar("State")


@dataclass(frozen=True)
class Overview:
    """A prepared module, as a report sees it. A stream has no `parts` and no `examples`.

    Attributes:
        parts: The stored columns of each split.
        examples: The examples of each split.
        plan: Gives the plan of a split's batches.
        samples: Gives some examples of each split, by field names such as `x[age]`.
    """

    parts: Mapping[str, Part]
    examples: Mapping[str, Examples]
    plan: Callable[[str], Plan]
    samples: Callable[[], Mapping[str, Mapping[str, np.ndarray]]]


@dataclass(frozen=True)
class Report(Generic[State]):
    """A report that suits any kind. Subclass it to say more."""

    overview: Overview
    state: State

    def details(self) -> dict[str, Any]:
        """What `describe()` shows of what was learnt: short phrases and numbers, by title."""
        return {}

    def concerns(self) -> list[str]:
        """Warnings for `inspect` that only this kind can see, such as many unknown tokens."""
        return []

    def decode(self, batch: Batch) -> Batch:
        """A NumPy batch of train as `inspect` shows it: words for ids, and original units."""
        return batch

    def draw(self, figure: pictures.Figure) -> None:
        """Draws `plot()`."""
        samples = self.overview.samples().items()
        pictures.draw_distributions(figure, {s: pictures.by_column(f) for s, f in samples})

    def draw_predictions(
        self, figure: pictures.Figure, frame: pl.DataFrame, **options: Any
    ) -> None:
        """Draws `plot_predictions()`."""
        if options:
            raise TypeError(f"This kind of data takes no `{next(iter(options))}` for its picture.")
        draw_against_truth(figure, frame)
