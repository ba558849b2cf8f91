"""`Kind`: the one way in which a kind of data plugs into the engine."""

import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, Literal, TypeVar

import numpy as np
import polars as pl

from keras_datamodule.engine.plan.examples import Examples, Ids
from keras_datamodule.engine.plan.split import HoldOut
from keras_datamodule.engine.store import pooling
from keras_datamodule.engine.store.columns import Part
from keras_datamodule.kind.frames import in_output_order, plain_frame
from keras_datamodule.kind.graph import ServingGraph
from keras_datamodule.kind.job import Job
from keras_datamodule.kind.report import Overview, Report
from keras_datamodule.kind.request import Extras, Request
from keras_datamodule.kind.tasks import Task, tasks_by_name
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.sources import Source, resolve
from keras_datamodule.readers.reading import Reading, declare_codes
from keras_datamodule.readers.tables import read_table

Json = dict[str, Any]
Loaded = TypeVar("Loaded")
State = TypeVar("State")


class Kind(abc.ABC, Generic[Loaded, State]):
    """How one kind of data is read, split, encoded and gathered. `make_kind` returns one.

    Only `load`, `encode` and `examples` must be written. Preparing runs these for `train`, and
    then `load` and `encode` for each other source:

        loaded = load(job, None)
        splits = hold_out(loaded, sizes, units)
        state = restore(learn(loaded, is_train))
        encode(loaded, state, job)

    A unit is what gets held out: a row, a query, a recording. A kind holds settings and nothing
    else. After `kdm.load` or on a cache hit only `restore` has run, so whatever the other methods
    need must be in the state or in the stored part.

    Attributes:
        view_arguments: The module's arguments that don't change what is stored, such as a window's
            length. Changing one of them reuses a cached store.
        function_arguments: The module's arguments that take a function or its name.
        pooled: `self.pooled(summarize, merge)` is `merge` of every piece's `summarize()`.
        recommends: Whether `predict` heeds `request.extras.top_k`. If not, `top_k` is refused.
    """

    view_arguments: ClassVar[tuple[str, ...]] = ()
    function_arguments: ClassVar[tuple[str, ...]] = ()
    recommends: ClassVar[bool] = False

    pooled = staticmethod(pooling.pooled)

    @abc.abstractmethod
    def load(self, job: Job, state: State | None) -> Loaded:
        """Reads `job.sources` into whatever suits the next steps, and calls `job.count_units`.

        `state` is None while nothing has been learnt yet.
        """

    def hold_out(self, loaded: Loaded, sizes: HoldOut, units: int) -> np.ndarray | None:
        """Returns each unit's split as the methods of `sizes` do: 0 is train, 1 eval and 2 test.

        None keeps all for training.
        """
        return sizes.at_random(units) if sizes else None

    def learn(self, loaded: Loaded, is_train: np.ndarray | None) -> Json:
        """Learns JSON and NumPy arrays from the units where `is_train`; None stands for all."""
        return {}

    def restore(self, learnt: Json) -> State:
        """Builds the state, such as tokenizers, from what was learnt. It may open no file."""
        return learnt  # type: ignore[return-value]

    @abc.abstractmethod
    def encode(self, loaded: Loaded, state: State, job: Job) -> Json | None:
        """Appends columns to `job.part`.

        It may return entries to add to what was learnt, for facts that only encoding reveals, such
        as the number of classes. They are ignored when predicting and after `kdm.load`.
        """

    @abc.abstractmethod
    def examples(self, part: Part, state: State, split: str, units: Ids) -> Examples:
        """Says which examples a split has and how to gather them, given its ascending `units`.

        The split "predict" has `x` alone, in input order. If a split has no examples, raise a
        `DataError` that says why.
        """

    def predict(self, model: Any, request: Request, state: State) -> pl.DataFrame:
        """The frame of `kdm.predict`. By default, `row`, the model's outputs and the truth."""
        y = in_output_order(model, request.labels()) if request.has_truth else None
        return plain_frame(request.ids(), request.outputs(model), y, request.extras)

    def graph(self, model: Any, state: State, extras: Extras) -> ServingGraph:
        """The same steps in TensorFlow ops, for `kdm.export`. By default there are none."""
        raise ValueError(
            f"The data of {type(self).__name__} can't be exported, as its steps aren't made of "
            "TensorFlow ops. Serve the model with kdm.Predictor."
        )

    def held_out(self, part: Part, state: State, split: str, examples: Examples) -> Examples:
        """What to predict for a split that has these examples, if they were cut for training."""
        return examples

    def tasks(self, frame: pl.DataFrame, request: Request, state: State) -> Sequence[Task]:
        """How `kdm.evaluate` scores that frame. By default, its columns' names and types tell."""
        return tasks_by_name(frame, request.extras)

    def continued(self, part: Part, earlier: Part, state: State) -> Part:
        """The part of an `eval` or `test` source, with what it needs of the source before it."""
        return part

    def latest(self, parts: Mapping[str, Part]) -> Part | None:
        """The stored part to predict from when no source is given, if one makes sense."""
        return None

    def class_names(self, state: State) -> Mapping[str | None, Sequence[str]]:
        """The class names of each label in a dict `y`; under None, those of a single label."""
        return {}

    def report(self, overview: Overview, state: State) -> Report:
        """What `describe()`, `plot()` and `inspect` show of this kind."""
        return Report(overview, state)

    # Files.

    def find(self, name: str, source: Any) -> list[Source]:
        """Finds the data files of the source called `name`."""
        return resolve(name, source)

    def files(self, source: Source) -> list[str]:
        """Every file that reading a source opens. A change to one rebuilds a cached store."""
        return source.paths

    def cut_at(self, path: str) -> Literal["file", "row", "line"] | None:
        """Where `prepare(executor=...)` may cut a source into pieces. None says that it may not.

        A piece is some whole files or, for `job.read_table`, some rows of a table or lines of a
        text. Each goes through all the steps by itself, and their columns are joined end to end.
        So whatever depends on the whole source must come from `pooled`.
        """
        return None

    def setting_files(self) -> list[str]:
        """The files that learning opens beside the sources, such as a pretrained tokenizer."""
        return []

    def side_sources(self) -> Mapping[str, Sequence[Source]]:
        """The tables that learning reads beside train, in files or in memory, by argument."""
        return {}

    def read_file(
        self, sources: Sequence[Source], reading: Reading, state: State | None
    ) -> Iterator[Chunk]:
        """What a built-in module's `read` yields, for a subclass that calls `super().read`."""
        return iter(read_table(sources, reading).chunks)

    def remedy_for_codes(self, column: str) -> str:
        """The advice to give if a column that was read as numbers turns out to hold codes."""
        return declare_codes(column)
