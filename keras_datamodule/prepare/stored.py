"""The stored path: opens or builds a store, and serves its splits."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl
import tensorflow as tf

from keras_datamodule.engine.plan.examples import sizes_by_source
from keras_datamodule.engine.plan.order import Sampling
from keras_datamodule.engine.plan.randomness import choose, key_of
from keras_datamodule.engine.plan.steps import Batching, Plan
from keras_datamodule.engine.store.cache import cached_store, temporary_store
from keras_datamodule.engine.store.columns import StoreWriter
from keras_datamodule.engine.tfdata.bridge import StoredFeed, probe_spec
from keras_datamodule.errors import DataError
from keras_datamodule.kind import Examples, Ids, Part, Request
from keras_datamodule.ledger import Ledger
from keras_datamodule.prepare import identity
from keras_datamodule.prepare.learnt import Learnt
from keras_datamodule.prepare.recipe import Prepared, Recipe, Sources, Streaming
from keras_datamodule.prepare.steps import units_by_split, write_part


def prepare(recipe: Recipe, sources: Sources, learnt: Learnt | None) -> Prepared:
    """Prepares train with its siblings, or a predict source alone."""
    kind = recipe.kind
    if isinstance(kind, Streaming) and (streamed := kind.stream(recipe, sources, learnt)):
        return streamed
    origin = identity.Origin(kind, sources)

    def build(writer: StoreWriter) -> None:
        nonlocal learnt
        try:
            for split, own in sources.items():
                job = recipe.job(split, own, writer, learnt)
                learnt = write_part(kind, job, learnt, origin.size(split))
        finally:  # Also after an error, which a half-written file would explain.
            origin.refuse_changes("while it was read")
        writer.info["learnt"] = learnt.stored if learnt and "train" in sources else None

    if recipe.cache_dir is None or "predict" in sources:
        store = temporary_store(build)
    else:
        name = identity.store_name(recipe.owner, recipe.settings(), origin)
        store = cached_store(recipe.cache_dir, *name, build)
    learnt = learnt or Learnt.of(kind, store.info["learnt"])
    units = {
        s: (p, u) for name, p in store.parts.items() for s, u in units_by_split(name, p).items()
    }
    return Stored(recipe, learnt, units, origin)


class Stored:
    """The `Prepared` splits of a store.

    Attributes:
        parts: The stored columns of each split. Held-out splits share train's.
        examples: The examples of each split.
    """

    def __init__(
        self,
        recipe: Recipe,
        learnt: Learnt,
        units: Mapping[str, tuple[Part, Ids]],
        origin: identity.Origin,
    ) -> None:
        self.learnt, self._kind, self._origin = learnt, recipe.kind, origin
        self.splits: Sequence[str] = list(units)
        self.parts = {split: part for split, (part, _) in units.items()}
        self.examples = {s: _examples(recipe, learnt, s, *units[s]) for s in units}
        self.ledgers: Mapping[str, Ledger] = {
            split: Ledger(**self.parts[split].info["ledger"]) for split in origin.sources
        }

    def latest(self, recipe: Recipe) -> "Stored | None":
        """A predict split over this store itself, if the kind offers one."""
        if (part := self._kind.latest(self.parts)) is None:
            return None
        units = {"predict": (part, range(sum(part.info["units"])))}
        return Stored(recipe, self.learnt, units, identity.Origin(self._kind, {}))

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

    def predict(self, model: Any, batches: tf.data.Dataset) -> pl.DataFrame:
        request = Request(self.parts["predict"], self.examples["predict"], batches)
        return self._kind.predict(model, request, self.learnt.state)


def _examples(recipe: Recipe, learnt: Learnt, split: str, part: Part, units: Ids) -> Examples:
    examples = recipe.kind.examples(part, learnt.state, split, units)
    if not len(examples):
        causes = "".join(f" {what}: {n}." for what, n in examples.notes.items() if n)
        raise DataError(f"The {split} split has no examples; leave out fewer.{causes}")
    if split != "train":
        return examples
    if examples.sources is None and len(part.info["units"]) > 1:
        sources = sizes_by_source(examples.ids, tuple(part.info["units"]))
        examples = dataclasses.replace(examples, sources=sources)
    if recipe.max_examples is not None and recipe.max_examples < len(examples):
        key = key_of(recipe.sizes.seed, "subset")
        examples = examples.subset(choose(len(examples), recipe.max_examples, key))
    if examples.sources and not all(examples.sources):
        raise DataError(
            f"train[{examples.sources.index(0)}] has no training examples left. Take it out of "
            "the mixture, or hold out or leave out fewer."
        )
    return examples
