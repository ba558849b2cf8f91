"""`Core`: the working side of a module, for the rest of the package."""

import contextlib
import copy
import dataclasses
import functools
import logging
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np
import tensorflow as tf

from keras_datamodule import checks
from keras_datamodule.engine.plan.order import Sampling
from keras_datamodule.engine.plan.split import SPLITS, keep_files
from keras_datamodule.engine.plan.steps import Batching, Shard
from keras_datamodule.engine.tfdata.class_weights import ClassWeights
from keras_datamodule.engine.tfdata.feed import Counter, Feed, Tail, unpack
from keras_datamodule.engine.tfdata.sharding import refuse_second_sharding
from keras_datamodule.kind import Kind
from keras_datamodule.kind.arrays.kind import ArrayKind
from keras_datamodule.ledger import BAD_RECORDS
from keras_datamodule.module import fingerprint, inputs, text_tables
from keras_datamodule.module.held import held_by
from keras_datamodule.module.watching import is_ours, watching
from keras_datamodule.prepare.learnt import Learnt
from keras_datamodule.prepare.recipe import Prepared, Recipe, Sources, Streaming
from keras_datamodule.prepare.stored import Stored, prepare
from keras_datamodule.readers.files.sources import Mixture, Source

MakeFeed = Callable[[Batching, Sampling], Feed]

_CHUNK_HOOKS = ("learn_from_train", "encode_chunk")
_log = logging.getLogger("keras_datamodule")


class Core:
    """Prepares a module's sources once, and turns its arguments into the engine's options.

    `Core(module)` is only a view, which costs nothing to make. It is a separate object so that no
    method or attribute of a user's subclass can collide with it.
    """

    def __init__(self, module: Any) -> None:
        self.module, self.held = module, held_by(module)

    # The module's class and arguments.

    @property
    def kind(self) -> Kind:
        """What `make_kind` returned."""
        if self.held.kind is None:
            if not isinstance(kind := self.module.make_kind(), Kind):
                raise TypeError(f"Expected `make_kind` to return a kdm.Kind. Received: {kind!r}")
            for hook in _CHUNK_HOOKS:
                if self.overrides(hook) and not isinstance(kind, ArrayKind):
                    why = "it is for subclasses of DataModule itself"
                    warnings.warn(f"`{hook}` is never called: {why}.", stacklevel=2)
            self.held.kind = kind
        return self.held.kind

    def overrides(self, member: str) -> bool:
        """Whether a user's class, rather than one of ours, defines `member`."""
        return not is_ours(next(c for c in type(self.module).__mro__ if member in vars(c)))

    def override(self, member: str) -> Any:
        """The user's method of that name, or None."""
        return getattr(self.module, member) if self.overrides(member) else None

    def hooks(self) -> list[str]:
        """The splits whose dataset method a user's class overrides."""
        return [split for split in SPLITS if self.overrides(f"{split}_dataset")]

    def can_read(self) -> bool:
        """Whether the class has a reader of its own for its sources."""
        return self.overrides("read") or not isinstance(self.kind, ArrayKind)

    def has_source(self, split: str) -> bool:
        """Whether the constructor was given a source for the split."""
        return self.held.sources[split] is not None

    def recipe(self) -> Recipe:
        """What preparing needs to know."""
        module, held = self.module, self.held
        settings = functools.partial(fingerprint.store_settings, module, self.kind)
        return Recipe(
            kind=self.kind,
            owner=type(module),
            settings=settings,
            read=self.override("read"),
            sizes=held.sizes,
            table_options=held.table_options,
            limits=module.limits,
            on_error=module.on_error,
            max_examples=module.max_examples,
            cache_dir=module.cache_dir,
        )

    # Preparing.

    def prepare(self, executor: Executor | None = None) -> None:
        """Prepares the sources, unless overridden dataset methods make no use of them."""
        hooks, held = self.hooks(), self.held
        sizes = {"eval": held.sizes.eval_size, "test": held.sizes.test_size}
        # Even with its own `train_dataset`, a module may leave eval or test to us.
        needs_split = any(s not in hooks and (sizes[s] or self.has_source(s)) for s in sizes)
        if "train" not in hooks or (self.has_source("train") and (needs_split or self.can_read())):
            self._prepare_sources(executor)
        elif executor is not None:
            name = type(self.module).__name__
            raise ValueError(f"{name} makes its own datasets, so there is nothing to spread.")

    def _prepare_sources(self, executor: Executor | None = None) -> None:
        if self.held.prepared is None:
            given = [split for split in SPLITS if split == "train" or self.has_source(split)]
            self.held.prepared = self._open({split: self.find(split) for split in given}, executor)
            self.held.learnt = self.held.prepared.learnt

    def _open(self, sources: Sources, executor: Executor | None = None) -> Prepared:
        if self.held.is_preparing:  # An AttributeError, so that `hasattr` in a hook says False.
            raise AttributeError("A hook asked for something that is known only once it has run.")
        has_hooks = any(map(self.overrides, ("read", *_CHUNK_HOOKS)))
        self.held.is_preparing = "train" in sources
        try:
            with watching(self.module) if has_hooks else contextlib.nullcontext():
                recipe = dataclasses.replace(self.recipe(), executor=executor)
                return _announced(prepare(recipe, sources, self.held.learnt))
        finally:
            self.held.is_preparing = False

    def find(self, split: str) -> list[Source]:
        """The files or data of a source that the constructor was given."""
        if not self.has_source(split):
            raise self._no_split(split)
        sources, rate = self.kind.find(split, self.held.sources[split]), self.module.file_keep_rate
        if split != "train" or rate is None:
            return sources
        if not all(source.files for source in sources):
            raise ValueError("`file_keep_rate` needs `train` to be a list of files.")
        seed = self.module.split_seed
        return [dataclasses.replace(s, files=keep_files(s.files, rate, seed)) for s in sources]

    def splits(self) -> tuple[str, ...]:
        """Which of "train", "eval" and "test" there are."""
        self.module.prepare()
        known = {*self.hooks(), *(self.held.prepared.splits if self.held.prepared else ())}
        return tuple(split for split in SPLITS if split in known)

    def ready(self, split: str) -> Prepared:
        """The prepared data, which must have this split."""
        if self.held.prepared is None:
            self.module.prepare()  # A subclass may fetch its files there.
        if self.held.prepared is None and self.has_source("train"):
            self._prepare_sources()  # An overridden method builds on `super()`'s dataset.
        if (prepared := self.held.prepared) is None or split not in prepared.splits:
            raise self._no_split(split)
        return prepared

    def stored(self) -> Stored:
        """The store's parts and examples."""
        if not isinstance(prepared := self.ready("train"), Stored):
            raise ValueError("This needs stored data, and isn't available with streaming=True.")
        return prepared

    def learnt(self) -> Learnt | None:
        """What was learnt from train. It prepares first, unless `kdm.load` brought it."""
        if self.held.learnt is None:
            self.module.prepare()
        return self.held.learnt

    def state(self) -> Any:
        """What the kind's `restore` built from what was learnt."""
        return (self.learnt() or self.ready("train").learnt).state

    def class_names(self) -> Mapping[str | None, Any]:
        """The class names of each label, as `Kind.class_names` gives them."""
        return self.kind.class_names(learnt.state) if (learnt := self.learnt()) else {}

    def open_predict(self, source: Any) -> Prepared:
        """Prepares a source to predict from. None is the module's own."""
        source = self.held.sources["predict"] if source is None else source
        if self.learnt() is None and self.has_source("train"):
            self._prepare_sources()
        are_arrays = all(isinstance(s, np.ndarray) for s in (source, self.held.sources["train"]))
        if are_arrays and self.overrides("read"):
            warnings.warn(
                "The array `train` passed through your `read`, but an array to predict doesn't. "
                'Make any changes that `read` makes yourself, and pass it as {"x": array}.',
                stacklevel=3,
            )
        if source is not None:
            return self._open({"predict": self.kind.find("predict", source)})
        stored = self.ready("train") if self.has_source("train") else None
        if isinstance(stored, Stored) and (latest := stored.latest(self.recipe())):
            return _announced(latest)
        raise ValueError("There is nothing to predict. Pass a source, here or as `predict=`.")

    def _no_split(self, split: str) -> ValueError:
        how = "`train`" if split == "train" else f"`{split}` or `{split}_size`"
        name = type(self.module).__name__
        return ValueError(
            f"{name} has no {split} split. Pass {how}, or override `{split}_dataset`."
        )

    # Batches.

    def dataset(self, split: str) -> tf.data.Dataset:
        """What the module's method for this split returns, overridden or not."""
        return getattr(self.module, f"{split}_dataset")()

    def sharded(self, shard: Shard) -> "Core":
        """A twin for another shard, with its own epoch count, that shares the prepared data."""
        self.module.prepare()
        twin = Core(copy.copy(self.module))
        twin.held.shard, twin.held.epochs = shard, Counter()
        twin.module.num_shards, twin.module.shard_index = shard.count, shard.index
        return twin

    def check_divisible(self, replicas: int, among: str) -> None:
        """Refuses batch sizes that so many replicas can't share equally."""
        if any(call.get("batch_tokens") for call in self.held.calls):
            return  # The rows of such batches vary, and fillers even them out.
        for name in ("batch_size", "eval_batch_size"):
            if (size := getattr(self.module, name) or 0) % replicas:
                raise ValueError(checks.expected(name, f"a multiple of {among}", size))

    def obstacle_to_seeking(self) -> str | None:
        """Why a run can't resume within an epoch, if it can't."""
        if self.overrides("train_dataset"):
            return f"{type(self.module).__name__} overrides `train_dataset` rather than `read`"
        return self.kind.obstacle_to_seeking() if isinstance(self.kind, Streaming) else None

    def batching(self, split: str) -> Batching:
        """How a split is cut into batches."""
        module, shard = self.module, self.held.shard
        if module.num_shards > 1:
            refuse_second_sharding(module.num_shards)
        # Rounding the rows of a `batch_tokens` batch to a multiple of the shards saves filler rows,
        # but makes the batches depend on the number of shards. A run must be able to resume with
        # another number, so training rounds only under `drop_remainder`.
        fitted = shard.count if self.held.calls[-1]["num_shards"] > 1 else 1
        if split == "train":
            drop = module.drop_remainder
            return Batching(
                module.batch_size, True, drop, module.batch_shift, shard, fitted if drop else 1
            )
        size = module.eval_batch_size or module.batch_size
        if split == "predict":  # No weights could mark filler rows, so every process gets them all.
            return Batching(size)
        return Batching(size, shard=shard, token_shards=fitted)

    def sampling(self, split: str) -> Sampling:
        """How a split's examples are drawn."""
        module, mixture = self.module, self.held.sources["train"]
        if split != "train":
            return Sampling()
        sampling = Sampling(module.shuffle, module.seed, module.keep_rate, module.shuffle_block)
        if not isinstance(mixture, Mixture):
            return sampling
        return dataclasses.replace(sampling, weights=mixture.weights, epoch_size=mixture.epoch_size)

    def feed(self, split: str) -> Feed:
        """A split's batches, before any transform."""
        return self.ready(split).feed(split, self.batching(split), self.sampling(split))

    def tail(self, split: str, feed: MakeFeed | None = None) -> Tail:
        """What happens to a split's batches. `feed` is for those that don't come from a source."""
        module, transforms = self.module, self.module.transforms
        if module.class_weight is not None and split != "predict":
            weights = self._weigh_classes(feed) if split == "train" else ClassWeights({})
            transforms = (weights, *transforms)
        augment = module.augment if split == "train" else ()
        threads, shard = module.num_parallel_calls, self.held.shard
        return Tail(transforms, augment, module.seed, module.prefetch, threads, shard.index)

    def _weigh_classes(self, feed: MakeFeed | None) -> ClassWeights:
        if self.held.class_weights is None:
            feed = feed or functools.partial(self.ready("train").feed, "train")
            # Every example once, as a mixture weighs them, whatever the shard.
            sampling = Sampling(weights=self.sampling("train").weights)
            batches = Tail().once(feed(Batching(self.module.batch_size), sampling))
            names = self.kind.class_names(self.held.learnt.state) if self.held.learnt else {}
            self.held.class_weights = ClassWeights.of(self.module.class_weight, batches, names)
        return self.held.class_weights

    def predict_batches(self, prepared: Prepared) -> tf.data.Dataset:
        """The batches of what `open_predict` returned."""
        feed = prepared.feed("predict", self.batching("predict"), Sampling())
        return self.tail("predict").once(feed)

    def input_spec(self) -> Any:
        """The spec of `x`, with every size open that may differ between splits."""
        if self.held.saved_inputs is not None:
            return self.held.saved_inputs
        module = self.module
        if self.overrides("train_dataset"):
            spec = unpack(self.dataset("train").element_spec).x
            for split in self.splits()[1:] if module.augment else ():
                spec = inputs.opened_for(spec, self.dataset(split))
            return spec
        prepared = self.ready("train")
        spec = inputs.transformed_spec(prepared.open_spec("train"), module.transforms)
        if not module.augment:
            return spec
        batching = Batching(module.batch_size, drop_remainder=module.drop_remainder)
        try:
            augmented = self.tail("train").once(prepared.feed("train", batching, Sampling()))
        except (TypeError, ValueError):  # `train_dataset` reports it. Saving needs no `augment`.
            return spec
        return inputs.opened_for(spec, augmented)


def notes_of(prepared: Prepared, split: str) -> dict[str, Any]:
    """What the split's source and its examples report, leaving out counts of zero."""
    counts = prepared.ledgers[split].counts if split in prepared.ledgers else {}
    return {what: value for what, value in {**counts, **prepared.notes(split)}.items() if value}


def _announced(prepared: Prepared) -> Prepared:
    """Tells the user, once, of what was left out or filled in."""
    if skipped := [ledger for ledger in prepared.ledgers.values() if ledger.first_fault]:
        total = sum(ledger.counts.get(BAD_RECORDS, 0) for ledger in skipped)
        message = f"Skipped {total:,} bad record(s). The first: {skipped[0].first_fault}"
        warnings.warn(message, stacklevel=6)
    for split in prepared.splits:
        if notes := notes_of(prepared, split):
            _log.warning("%s: %s", split, text_tables.phrase(notes))
    return prepared
