"""What preparing is told, and what it gives back."""

import abc
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from keras_datamodule.engine.plan.order import Sampling
from keras_datamodule.engine.plan.steps import Batching
from keras_datamodule.engine.store.columns import StoreWriter
from keras_datamodule.engine.tfdata.feed import Feed
from keras_datamodule.kind import HoldOut, Job, Json, Kind
from keras_datamodule.kind.job import MARKS
from keras_datamodule.ledger import Ledger
from keras_datamodule.prepare.learnt import Learnt
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.limits import Limits
from keras_datamodule.readers.marks import Marks
from keras_datamodule.readers.reading import Reading, TableOptions

Sources = Mapping[str, Sequence[Source]]  # By split.


@dataclass(frozen=True)
class Recipe:
    """A kind, with the module's arguments that decide how it is run.

    Attributes:
        owner: The module's class.
        settings: Gives everything but the sources that a cached store depends on.
        read: The module's `read`, if a subclass overrides it.
        executor: Whose workers prepare the store, if this process is not to.
    """

    kind: Kind
    owner: type
    settings: Callable[[], Json]
    read: Callable[[Any], Any] | None
    sizes: HoldOut
    table_options: TableOptions
    limits: Limits
    on_error: str
    max_examples: int | None
    cache_dir: Path | None
    executor: Executor | None = None

    def reading(self, split: str, scratch: Path, learnt: Learnt | None) -> Reading:
        """How to read a source of this split."""
        ledger = Ledger(skip_faults=self.on_error == "skip" and split != "predict")
        marks = Marks(learnt.stored.get(MARKS, {}) if learnt else {})
        remedy = self.kind.remedy_for_codes
        return Reading(scratch, self.table_options, self.limits, ledger, marks, remedy)

    def job(
        self, split: str, sources: Sequence[Source], writer: StoreWriter, learnt: Learnt | None
    ) -> Job:
        """The job of preparing one source into a store."""
        reading = self.reading(split, writer.scratch, learnt)
        sizes = self.sizes if split == "train" else HoldOut()
        return Job(split, sources, reading, writer.part(split), sizes, self.read)


class Prepared(Protocol):
    """A module's splits, ready to be read: stored, or streamed."""

    learnt: Learnt
    splits: Sequence[str]
    ledgers: Mapping[str, Ledger]  # By source.

    def count(self, split: str) -> int | None:
        """The number of examples, if known."""

    def feed(self, split: str, batching: Batching, sampling: Sampling) -> Feed:
        """The split's batches."""

    def notes(self, split: str) -> Mapping[str, Any]:
        """What was left out or filled in, beyond what the ledgers say."""

    def open_spec(self, split: str) -> Any:
        """The spec of the packed batches, with None for every size that may differ elsewhere."""

    def identity(self) -> dict[str, Any]:
        """What a resumed run must find unchanged, by title. Copying files changes none of it."""

    def stored(self, split: str) -> Any:
        """A `Stored` that has this split, to predict from. A stream makes one, or says why not."""


class Streaming(abc.ABC):
    """A kind that reads its files anew in every epoch, instead of storing them."""

    @abc.abstractmethod
    def stream(self, recipe: Recipe, sources: Sources, learnt: Learnt | None) -> Prepared | None:
        """Opens these sources as streams, or returns None to have them stored after all."""

    @abc.abstractmethod
    def obstacle_to_seeking(self) -> str | None:
        """Why a run can't resume within an epoch, if it can't."""
