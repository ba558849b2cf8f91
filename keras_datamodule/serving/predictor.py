"""`Predictor`: from raw rows to the frame of `kdm.predict`, in milliseconds."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import keras
import polars as pl

from keras_datamodule import checks
from keras_datamodule.evaluation.predict import extras_of, for_model, with_top_k
from keras_datamodule.kind import Request
from keras_datamodule.kind.request import check_rows, checked_outputs, count_rows, joined
from keras_datamodule.module.base import DataModule, core_of
from keras_datamodule.module.preprocess import Preprocessor
from keras_datamodule.serving.runs import open_run
from keras_datamodule.serving.single import SingleStep

# On JAX, Keras takes the weights out of a model while it predicts, so calls must take turns.
_TURNS: weakref.WeakKeyDictionary[Any, threading.Lock] = weakref.WeakKeyDictionary()


class Predictor:
    """A model with its module, to call on raw rows. Threads may share it.

    A call touches no disk, logs nothing and remembers nothing. A string is always data.

    Args:
        model: The trained model.
        data: The module it was trained on, or one from `kdm.load`.
        probabilities: As for `kdm.predict`.
        quantiles: As for `kdm.predict`.
        top_k: As for `kdm.predict`.

    Example:
        >>> predictor = kdm.Predictor(model, data)  # Or kdm.Predictor.load("run").
        >>> predictor([{"island": "Biscoe", "mass": 4500}]).columns
        ['island', 'prediction', 'probability']
    """

    def __init__(
        self,
        model: keras.Model,
        data: DataModule,
        *,
        probabilities: bool = False,
        quantiles: Sequence[float] | None = None,
        top_k: int | None = None,
    ) -> None:
        core = core_of(data)
        if not hasattr(model, "predict_on_batch"):
            raise TypeError(checks.expected("model", "a Keras model", type(model)))
        self.model, self.data = model, data
        extras = with_top_k(extras_of(probabilities, quantiles), core, top_k)
        self._extras = for_model(extras, model)
        self._preprocessor = Preprocessor(core)
        self._single = SingleStep(model)
        self._turn = _TURNS.setdefault(model, threading.Lock())

    @classmethod
    def load(
        cls,
        workdir: str | os.PathLike[str],
        custom_objects: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        """Opens the folder of a finished run. It needs none of the training files.

        Args:
            workdir: The `--workdir` of `train`, or any folder with `model.keras` and `datamodule`.
            custom_objects: Your classes and functions, by name.
            **options: Those of the constructor.
        """
        return cls(*open_run(Path(workdir).expanduser(), custom_objects), **options)

    def __call__(self, rows: Any) -> pl.DataFrame:
        """Predicts for a list of dicts, a dict of lists or a frame."""
        own = self._preprocessor
        part, examples = own.encode(rows)
        request = _RequestInMemory(
            "predict", part, examples, own.batches, self._extras, single=self._single
        )
        with self._turn:
            return own.kind.predict(self.model, request, own.state)


@dataclass(frozen=True)
class _RequestInMemory(Request):
    """Its batches are NumPy already. Neither tf.data nor a progress bar is worth starting."""

    single: SingleStep = field(kw_only=True)

    def outputs(self, model: Any) -> Any:
        if self.single.is_usable and len(self.examples) == 1 and not self.examples.widths:
            return next(self.each(self.single))
        batches = list(self.batch_outputs(model))
        return batches[0] if len(batches) == 1 else joined(batches)

    def each(self, function: Callable[[Any], Any]) -> Iterator[Any]:
        found = [checked_outputs(function(x)) for x in self.batches(self.examples)]
        check_rows(sum(map(count_rows, found)), len(self.examples))
        return iter(found)
