"""The hooks by which a kind of data plugs into the engine.

Preparing runs them in this order for `train`, then loads and encodes each other source:

    loaded = _load(job)                     read, and reject bad records
    splits = _hold_out(loaded, ...)         TRAIN, EVAL or TEST for each unit
    learnt = _learn(loaded, is_train)       JSON; skipped by a module that `kdm.load` made
    _restore(learnt)                        build scalers and tokenizers from that JSON
    _encode(loaded, job)                    write columns to `job.part`

A unit is what gets held out: a row, a query, a time step. With a cached store only `_restore` runs,
so whatever `_examples` needs must be in `learnt` or in the part. Then, for each split:

    _examples(part, split, units)           which examples exist, and how to gather them
"""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import polars as pl

from keras_datamodule.engine.plan.examples import Examples, Ids
from keras_datamodule.engine.plan.split import HoldOut
from keras_datamodule.engine.store.columns import Part, PartWriter
from keras_datamodule.readers.files.sources import Source, resolve
from keras_datamodule.readers.reading import Reading, TableOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Job:
    """The preparation of one source.

    Attributes:
        split: "train", "eval", "test" or "predict". A predict source needs no labels and may lose
            no row, so its ledger never skips.
        sources: One, or a mixture's several.
        reading: For the readers. Its ledger ends up in `describe()`.
        part: Where the columns go.
    """

    split: str
    sources: Sequence[Source]
    reading: Reading
    part: PartWriter

    def count_units(self, sources: np.ndarray) -> None:
        """Records the units, given the source of each (`Spool.sources()`), which must ascend."""
        self.part.info["units"] = np.bincount(sources, minlength=len(self.sources)).tolist()


class Kind(abc.ABC):
    """The hooks, apart from the public face of `DataModule`."""

    # The arguments that only `_examples` reads, so that changing them reuses a cached store. Those
    # of base classes count too. Every other argument is part of the store's fingerprint.
    _VIEW_ARGUMENTS: ClassVar[tuple[str, ...]] = ()

    # The arguments that take one function or its name. A saved module never holds such a name.
    _FUNCTION_ARGUMENTS: ClassVar[tuple[str, ...]] = ()

    # What `_learn` returned. It is None while `train` is loaded for the first time.
    _learnt: dict[str, Any] | None = None

    _table_options: TableOptions = TableOptions()

    def _resolve(self, name: str, source: Any) -> list[Source]:
        """Finds a source's data files."""
        return resolve(name, source)

    def _files_read(self, source: Source) -> list[str]:
        """Every file whose change must cause a rebuild, side files included."""
        return source.paths

    @abc.abstractmethod
    def _load(self, job: Job) -> Any:
        """Reads the sources into whatever suits the next hooks, and calls `job.count_units`."""

    def _hold_out(self, loaded: Any, hold_out: HoldOut, units: int) -> np.ndarray | None:
        """Returns each unit's split, or None where all are for training."""
        return hold_out.at_random(units) if hold_out else None

    def _learn(self, loaded: Any, is_train: np.ndarray | None) -> dict[str, Any]:
        """Learns from the units where `is_train` (None: all). Saved modules hold this JSON."""
        return {}

    def _restore(self, learnt: Mapping[str, Any]) -> None:  # noqa: B027
        """Builds what encodes and decodes from `learnt`. It may open no file."""

    def _encode(self, loaded: Any, job: Job) -> None:  # noqa: B027
        """Appends columns to `job.part`. For a predict source, also what `_predictions` needs."""

    @abc.abstractmethod
    def _examples(self, part: Part, split: str, units: Ids) -> Examples:
        """The examples of `split`, whose units are the ascending `units` of this part.

        For "predict": `x` alone, in input order, and with no buckets, since `model.predict`
        can't join outputs of different widths. Where there are none, raise a `DataError` that
        says why. `Examples.sources` is filled in if left out, taking `ids` to be units.
        """

    def _default_predict_part(self, parts: Mapping[str, Part]) -> Part | None:
        """The stored part to predict from when there is no predict source, if one makes sense."""
        return None

    def _run_model(self, model: Any, batches: Any) -> Any:
        """The `outputs` for `_predictions`, a row per example. A kind may decode step by step."""
        return model.predict(batches, verbose=0)

    @abc.abstractmethod
    def _predictions(self, part: Part, examples: Examples, outputs: Any) -> pl.DataFrame:
        """The frame of `kdm.predict`. `outputs` is the model's, in NumPy, a row per example."""

    def _class_names(self) -> Mapping[str | None, Sequence[str]]:
        """The class names of each label in a dict `y`; under None, those of a single label."""
        return {}

    def _details(self) -> dict[str, Any]:
        """What `describe()` shows of what was learnt: short phrases and numbers, by title."""
        return {}

    def _concerns(self, examples: Mapping[str, Examples]) -> list[str]:
        """Warnings for `inspect` that only this kind can see, such as many unknown tokens."""
        return []

    def _decode(self, batch: Any) -> Any:
        """A NumPy `Batch` as `inspect` shows it: words for ids, original units."""
        return batch

    @abc.abstractmethod
    def _draw(self, figure: "Figure") -> None:
        """Draws `plot()`. `self._stored()` has the parts and each split's examples."""
