"""The stored path: opens or builds a store, and serves its splits."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from keras_datamodule.engine.plan.examples import sizes_by_source
from keras_datamodule.engine.plan.order import Sampling
from keras_datamodule.engine.plan.randomness import choose, key_of
from keras_datamodule.engine.plan.steps import Batching, Plan
from keras_datamodule.engine.store.cache import cached_store, pieces_folder, temporary_store
from keras_datamodule.engine.store.columns import StoreWriter
from keras_datamodule.engine.tfdata.bridge import StoredFeed, probe_spec
from keras_datamodule.errors import DataError
from keras_datamodule.kind import Examples, Ids, Part
from keras_datamodule.kind.request import at_one_width
from keras_datamodule.ledger import Ledger
from keras_datamodule.prepare import identity, steps
from keras_datamodule.prepare.learnt import Learnt
from keras_datamodule.prepare.recipe import Prepared, Recipe, Sources, Streaming
from keras_datamodule.prepare.spread.driver import Driver, checked_relay


def prepare(recipe: Recipe, sources: Sources, learnt: Learnt | None) -> Prepared:
    """Prepares train with its siblings, or a predict source alone."""
    kind = recipe.kind
    # With an executor, `store` explains that a stream can't be spread.
    if isinstance(kind, Streaming) and recipe.executor is None:
        return kind.stream(recipe, sources, learnt) or store(recipe, sources, learnt)
    return store(recipe, sources, learnt)


def store(recipe: Recipe, sources: Sources, learnt: Learnt | None) -> "Stored":
    """Opens the store of these sources, building it if need be."""
    kind = recipe.kind
    relay = None if recipe.executor is None else checked_relay(recipe, sources)
    origin = identity.Origin(kind, sources, None if learnt else kind.side_sources())
    folder, name = recipe.cache_dir, None
    if folder is not None and "train" in sources:
        name = identity.store_name(recipe.owner, recipe.settings(), origin)

    def build(writer: StoreWriter) -> None:
        nonlocal learnt
        try:
            for split, own in sources.items():
                if relay:
                    # The pieces of a cached store outlast an interruption.
                    pieces = pieces_folder(folder, *name) if folder and name else writer.scratch
                    learnt = Driver(recipe, relay, origin, pieces).write(split, writer, learnt)
                else:
                    job = recipe.job(split, own, writer, learnt)
                    loaded = steps.load(kind, job, learnt, origin.size(split))
                    learnt = steps.learn_and_encode(kind, loaded, job, learnt)
        finally:  # Also after an error, which a half-written file would explain.
            origin.refuse_changes("while it was read")
        writer.info["learnt"] = learnt.stored if learnt and "train" in sources else None

    if folder and name:
        built = cached_store(folder, *name, build)
    else:  # Workers can see only `cache_dir`, so even a temporary store is built there for them.
        built = temporary_store(build, folder if relay else None)
    return Stored(recipe, learnt or Learnt.of(kind, built.info["learnt"]), built.parts, origin)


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
        parts: Mapping[str, Part],
        origin: identity.Origin,
    ) -> None:
        self.learnt, self._kind, self._origin = learnt, recipe.kind, origin
        self.parts: dict[str, Part] = {}
        self.examples: dict[str, Examples] = {}
        earlier: Part | None = None
        for source, own in parts.items():
            part = own if earlier is None else self._kind.continued(own, earlier, learnt.state)
            earlier = part
            for split, units in steps.units_by_split(source, part).items():
                self.parts[split] = part
                self.examples[split] = _examples(recipe, learnt, split, part, units)
        self.splits: Sequence[str] = list(self.parts)
        self.ledgers: Mapping[str, Ledger] = {
            split: Ledger(**self.parts[split].info["ledger"]) for split in origin.sources
        }

    def latest(self, recipe: Recipe) -> "Stored | None":
        """A predict split over this store itself, if the kind offers one."""
        if (part := self._kind.latest(self.parts)) is None:
            return None
        return Stored(recipe, self.learnt, {"predict": part}, identity.Origin(self._kind, {}))

    def count(self, split: str) -> int:
        return len(self.examples[split])

    def feed(self, split: str, batching: Batching, sampling: Sampling) -> StoredFeed:
        examples = self.examples[split]
        plan = Plan(at_one_width(examples) if split == "predict" else examples, batching, sampling)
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

    def stored(self, split: str) -> "Stored":
        return self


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
