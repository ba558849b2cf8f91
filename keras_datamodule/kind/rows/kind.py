"""`RowKind`: the steps that are the same wherever an example is one row of a table."""

import abc
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from keras_datamodule.engine.plan.split import HoldOut
from keras_datamodule.engine.store.columns import Column
from keras_datamodule.features import feature_set
from keras_datamodule.features.categorical import Categorical
from keras_datamodule.features.inference import column_types
from keras_datamodule.features.labels import ClassEncoder, Classes, cover_classes
from keras_datamodule.features.numeric import Numeric
from keras_datamodule.features.predictions import id_frame
from keras_datamodule.features.spec import Spec
from keras_datamodule.features.vocabulary import add_counts
from keras_datamodule.kind.frames import in_output_order, label_frame
from keras_datamodule.kind.job import Job
from keras_datamodule.kind.protocol import Json, Kind
from keras_datamodule.kind.request import IDS, Request
from keras_datamodule.kind.rows import holding_out
from keras_datamodule.kind.rows.roles import Roles, Specs
from keras_datamodule.kind.rows.state import RowState
from keras_datamodule.kind.screening import Screen, screened
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.overlap import map_ahead
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.types.ids import id_types

State = TypeVar("State", bound=RowState)
Wanted = Mapping[str, Spec | None]  # None is a spec that is still to be inferred.

_MANY_ROWS = 10_000  # Fewer are not worth starting threads for.
_THREAD_SAFE = (Numeric, Categorical, Classes)


@dataclass(frozen=True)
class LoadedRows:
    """A source's rows.

    Attributes:
        types: The reader's type for each column.
        form: What to remember about how train is written, in order to read later sources alike.
        times: Each row's time, if the latest are to be held out.
    """

    chunks: Spool
    types: Mapping[str, Any]
    form: Json
    specs: Specs = field(default_factory=lambda: Specs({}, {}, {}))
    times: np.ndarray | None = None


class RowKind(Kind[LoadedRows, State]):
    """A subclass says how rows are read, which are the features, and how `x` is gathered."""

    roles: Roles

    @abc.abstractmethod
    def read(self, job: Job, specs: Wanted, state: State | None) -> LoadedRows:
        """Reads the columns of these specs, and the keys that `columns` lists."""

    @abc.abstractmethod
    def features(self, rows: LoadedRows, job: Job) -> dict[str, Spec]:
        """The features of `x`, with a spec inferred from train for each that has none."""

    def classes(self, rows: LoadedRows) -> pl.Series | None:
        """Each row's class, if a hold-out can give every class its share."""
        return holding_out.classes_of(rows.chunks, rows.specs.y, self.roles.stratify)

    def screens(self, rows: LoadedRows, job: Job) -> list[Screen]:
        """Rules that rows must pass before their specs see them."""
        return []

    def cut_at(self, path: str) -> Any:
        return "row"

    def may_lack(self, split: str, column: str) -> bool:
        """Whether a source of this split can do without the column."""
        return split != "train" and column in self.roles.ids and column not in self.roles.wanted

    def columns(self, job: Job, specs: Wanted, state: State | None) -> dict[str, Any]:
        """What to ask a table's reader for: the `columns`, `optional` ones and their `types`."""
        needed, sought = feature_set.fields_of(specs)
        keys = self.roles.ids + (self.roles.splitters if job.split == "train" else ())
        keys = tuple(name for name in dict.fromkeys(keys) if name not in needed)
        spare = [name for name in (*needed, *keys) if self.may_lack(job.split, name)]
        spare += [name for name in keys if job.split == "predict" and name not in spare]
        types = column_types(specs) | (state.column_types if state else {})
        as_written = [name for name in keys if name not in self.roles.time]
        return {
            "columns": [name for name in (*needed, *keys) if name not in spare],
            "optional": [*sought, *spare],
            "types": {n: types[n] for n in needed if n in types}
            | id_types(as_written, job.sources),
        }

    def load(self, job: Job, state: State | None) -> LoadedRows:
        screens: list[Screen]
        if state is None:
            rows = self.read(job, self.roles.wanted, None)
            if rows.chunks.rows:
                rows = replace(rows, specs=self.roles.bind(self.features(rows, job), rows.chunks))
            screens = [functools.partial(feature_set.screen, rows.specs.all)]
        else:
            specs = state.specs(labelled := job.split != "predict")
            rows = replace(self.read(job, specs.all, state), specs=specs)
            screens = [features.screen for features in state.sets(labelled)]
        screens = [*self.screens(rows, job), *screens]
        if job.sizes:
            screens.append(
                functools.partial(holding_out.screen_keys, self.roles.groups, self.roles.time)
            )
        chunks = screened(rows.chunks, screens, job)
        job.count_units(chunks.sources() if chunks.rows else np.zeros(0, int))
        if job.sizes and self.roles.time and chunks.rows:
            rows = replace(
                rows, times=holding_out.times_of(chunks, self.roles.time[0], job.reading.options)
            )
        return replace(rows, chunks=chunks)

    def hold_out(self, loaded: LoadedRows, sizes: HoldOut, units: int) -> np.ndarray | None:
        if not sizes:
            return None
        roles, chunks = self.roles, loaded.chunks
        keys = (chunk.frame for chunk in chunks.select(roles.groups))
        return holding_out.split_rows(
            sizes,
            units,
            classes=self.classes(loaded),
            stratify=roles.stratify,
            groups=pl.concat(keys) if roles.groups else None,
            times=loaded.times,
        )

    def learn(self, loaded: LoadedRows, is_train: np.ndarray | None) -> Json:
        specs, fit = loaded.specs, feature_set.FeatureSet.fit
        # A hold-out can take every row of a class, which must have an id all the same.
        classes = {name: spec for name, spec in specs.y.items() if isinstance(spec, Classes)}
        rows = functools.partial(loaded.chunks.select, keep=is_train)
        found = fit(specs.all, rows, fitted=fit(classes, loaded.chunks.select).encoders).encoders
        return {
            part: feature_set.FeatureSet(own, {name: found[name] for name in own}).state()
            for part, own in vars(specs).items()
        } | loaded.form

    def encode(self, loaded: LoadedRows, state: State, job: Job) -> Json | None:
        labelled, ledger = job.split != "predict", job.reading.ledger
        learnt = {"y": cover_classes(state.y, loaded.chunks.select, ledger)} if labelled else None
        for columns in _encoded(loaded.chunks, state.sets(labelled), ledger):
            job.part.append(columns)
        if ids := [name for name in self.roles.ids if name in loaded.chunks.schema]:
            untyped = [name for name in ids if loaded.types[name] == "id"]
            job.part.append_frame(IDS, id_frame(loaded.chunks, ids, untyped))
        return learnt

    def predict(self, model: Any, request: Request, state: State) -> pl.DataFrame:
        y = request.labels() if request.has_truth else None
        labels = in_output_order(model, state.y.encoders)
        return label_frame(request.ids(), request.outputs(model), labels, y, request.extras)

    def class_names(self, state: State) -> Mapping[str | None, Sequence[str]]:
        return {
            name if state.labels_by_name else None: encoder.class_names
            for name, encoder in state.y.encoders.items()
            if isinstance(encoder, ClassEncoder)
        }


def _encoded(
    chunks: Spool, sets: Sequence[feature_set.FeatureSet], ledger: Ledger
) -> Iterator[dict[str, Column]]:
    """Encodes several chunks at a time, with the counts and errors of one after another."""

    def encode(chunk: Chunk) -> tuple[list[dict[str, Column]], Ledger]:
        own = Ledger(ledger.skip_faults)
        return [features.encode(chunk, own) for features in sets], own

    specs = (spec for features in sets for spec in features.specs.values())
    # A tokenizer has threads of its own, and may not be shared between ours.
    if chunks.rows < _MANY_ROWS or not all(isinstance(spec, _THREAD_SAFE) for spec in specs):
        yield from (features.encode(chunk, ledger) for chunk in chunks for features in sets)
        return
    for encoded, own in map_ahead(encode, chunks):
        add_counts(own.counts, ledger)
        yield from encoded
