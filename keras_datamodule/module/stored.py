"""The stored path: runs a kind's hooks to write a store, and serves its splits."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import keras
import numpy as np
import polars as pl

from keras_datamodule import progress
from keras_datamodule.engine.plan.examples import Examples, Ids, sizes_by_source
from keras_datamodule.engine.plan.order import Sampling
from keras_datamodule.engine.plan.randomness import choose, key_of
from keras_datamodule.engine.plan.split import SPLITS, TRAIN
from keras_datamodule.engine.plan.steps import Batching, Plan
from keras_datamodule.engine.store.cache import cached_store, temporary_store
from keras_datamodule.engine.store.columns import Part, PartWriter, Store, StoreWriter
from keras_datamodule.engine.tfdata.bridge import StoredFeed, probe_spec
from keras_datamodule.engine.tfdata.feed import Feed
from keras_datamodule.errors import DataError
from keras_datamodule.ledger import Ledger
from keras_datamodule.module import identity
from keras_datamodule.module.kind import Job
from keras_datamodule.readers.files.fingerprint import data_checksum, file_checksum
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.reading import Reading

if TYPE_CHECKING:
    from keras_datamodule.module.preparer import Preparer

Sources = Mapping[str, Sequence[Source]]

_PIECE = 1 << 22


class Prepared(Protocol):
    """A module's splits, ready to be read: stored, or streamed."""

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

    def predictions(self, module: "Preparer", outputs: Any) -> pl.DataFrame:
        """The frame of `kdm.predict`, from the model's outputs for the predict split."""


def check_outputs(outputs: Any, inputs: int) -> None:
    """Refuses outputs that can't be matched with the inputs row by row."""
    if (rows := len(keras.tree.flatten(outputs)[0])) != inputs:
        raise ValueError(
            f"The model gave {rows:,} outputs for {inputs:,} inputs, so they can't be "
            "matched. Transforms and hooks must keep every row when predicting."
        )


class Stored:
    """The `Prepared` splits of a store.

    Attributes:
        parts: The stored columns of each split. Held-out splits share train's.
        examples: The examples of each split.
    """

    def __init__(
        self, parts: dict[str, Part], examples: dict[str, Examples], origin: "_Origin"
    ) -> None:
        self.parts, self.examples, self._origin = parts, examples, origin
        self.splits: Sequence[str] = list(examples)
        self.ledgers: Mapping[str, Ledger] = {
            split: Ledger(**parts[split].info["ledger"]) for split in origin.sources
        }

    @classmethod
    def open(cls, module: "Preparer", sources: Sources) -> "Stored":
        """Opens the store of these sources, building it if need be."""
        origin = _Origin(module, sources)
        store = _open_store(module, origin)
        if module._learnt is None:
            module._adopt(store.info["learnt"])
        parts, examples = {}, {}
        for name, part in store.parts.items():
            for split, units in _units_by_split(name, part).items():
                parts[split], examples[split] = part, _examples(module, part, split, units)
        return cls(parts, examples, origin)

    def latest(self, module: "Preparer", part: Part) -> "Stored":
        """A predict split over one of this store's parts."""
        examples = _examples(module, part, "predict", range(sum(part.info["units"])))
        return Stored({"predict": part}, {"predict": examples}, _Origin(module, {}))

    def count(self, split: str) -> int:
        return len(self.examples[split])

    def feed(self, split: str, batching: Batching, sampling: Sampling) -> StoredFeed:
        plan = Plan(self.examples[split], batching, sampling)
        if not plan.steps:
            raise DataError(
                f"The {split} split has {plan.left_out:,} examples an epoch, too few for one "
                "whole batch. Lower the batch size, or pass drop_remainder=False."
            )
        return StoredFeed(plan)

    def notes(self, split: str) -> Mapping[str, Any]:
        return self.examples[split].notes

    def open_spec(self, split: str) -> Any:
        examples = self.examples[split]
        axes = {*examples.widths, *(examples.buckets.widths if examples.buckets else ())}
        sizes = {axis: {0, examples.widths.get(axis, 1)} for axis in axes}
        return probe_spec(examples, {"rows": {0, 1}, **sizes})

    def identity(self) -> dict[str, Any]:
        return self._origin.checksums()

    def predictions(self, module: "Preparer", outputs: Any) -> pl.DataFrame:
        check_outputs(outputs, self.count("predict"))
        return module._predictions(self.parts["predict"], self.examples["predict"], outputs)


class _Origin:
    """The sources of a store, and the state in which their files were found."""

    def __init__(self, module: "Preparer", sources: Sources) -> None:
        self.sources = sources
        self.files = {
            split: [path for source in parts for path in module._files_read(source)]
            for split, parts in sources.items()
        }
        self.stamps = identity.stamp_files([p for paths in self.files.values() for p in paths])

    def checksums(self) -> dict[str, Any]:
        identity.refuse_changes(self.stamps, "after it was prepared")
        found: dict[str, Any] = {}
        for split, parts in self.sources.items():
            in_memory = [data_checksum(part.data) for part in parts if part.data is not None]
            found[f"{split} data"] = [*map(file_checksum, self.files[split]), *in_memory]
        return found


def _open_store(module: "Preparer", origin: _Origin) -> Store:
    def build(writer: StoreWriter) -> None:
        try:
            for split in origin.sources:
                size = sum(origin.stamps[path][0] for path in origin.files[split])
                _write_part(module, split, origin.sources[split], size, writer)
        finally:  # Also after an error, which a half-written file would explain.
            identity.refuse_changes(origin.stamps, "while it was read")
        writer.info["learnt"] = module._learnt

    if module.cache_dir is None or "predict" in origin.sources:
        return temporary_store(build)
    settings = module._store_settings()
    name = identity.store_name(type(module), settings, origin.sources, origin.stamps)
    return cached_store(module.cache_dir, *name, build)


def _write_part(
    module: "Preparer", split: str, sources: Sequence[Source], size: int, writer: StoreWriter
) -> None:
    ledger = Ledger(skip_faults=module.on_error == "skip" and split != "predict")
    reading = Reading(writer.scratch, module._table_options, module.limits, ledger)
    job = Job(split, sources, reading, writer.part(split))
    with progress.stage(f"Reading {split}", size or None):
        loaded = module._load(job)
    for source, units in zip(sources, job.part.info["units"], strict=True):
        if not units:
            cause = f" Bad records were skipped: {ledger.first_fault}" if ledger.first_fault else ""
            raise DataError(f"{source}: no examples for `{source.name}`. Check the source.{cause}")
    with progress.stage(f"Encoding {split}"):
        if split == "train":
            splits = module._hold_out(loaded, module._held_out, sum(job.part.info["units"]))
            if splits is not None:
                _write_units(splits, job.part)
            if module._learnt is None:
                learnt = module._learn(loaded, None if splits is None else splits == TRAIN)
                module._adopt(json.loads(json.dumps(learnt)))  # As a later run will find it.
        module._encode(loaded, job)
    job.part.info["ledger"] = dataclasses.asdict(ledger)


def _write_units(splits: np.ndarray, part: PartWriter) -> None:
    for code in np.flatnonzero([(splits == code).any() for code in range(len(SPLITS))]):
        for start in range(0, len(splits), _PIECE):
            units = start + np.flatnonzero(splits[start : start + _PIECE] == code)
            part.append({f"units of {SPLITS[code]}": units})


def _units_by_split(name: str, part: Part) -> dict[str, Ids]:
    held = {split: part[f"units of {split}"] for split in SPLITS if f"units of {split}" in part}
    return held or {name: range(sum(part.info["units"]))}


def _examples(module: "Preparer", part: Part, split: str, units: Ids) -> Examples:
    examples = module._examples(part, split, units)
    if not len(examples):
        causes = "".join(f" {what}: {n}." for what, n in examples.notes.items() if n)
        raise DataError(f"The {split} split has no examples; leave out fewer.{causes}")
    if split != "train":
        return examples
    if examples.sources is None and len(part.info["units"]) > 1:
        sources = sizes_by_source(examples.ids, tuple(part.info["units"]))
        examples = dataclasses.replace(examples, sources=sources)
    if module.max_examples is not None and module.max_examples < len(examples):
        key = key_of(module.split_seed, "subset")
        examples = examples.subset(choose(len(examples), module.max_examples, key))
    if examples.sources and not all(examples.sources):
        raise DataError(
            f"train[{examples.sources.index(0)}] has no training examples left. Take it out of "
            "the mixture, or hold out or leave out fewer."
        )
    return examples
