"""`DataModule`: the public face. It coordinates; each part of the work lives in its own file."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import polars as pl
import tensorflow as tf

from keras_datamodule import checks
from keras_datamodule.engine.plan.examples import Examples, Ids
from keras_datamodule.engine.plan.order import Sampling
from keras_datamodule.engine.plan.split import SPLITS, HoldOut
from keras_datamodule.engine.plan.steps import Batching, Shard
from keras_datamodule.engine.store.columns import Part
from keras_datamodule.engine.tfdata.class_weights import check_class_weight
from keras_datamodule.engine.tfdata.feed import Counter, Feed, unpack
from keras_datamodule.engine.tfdata.pipeline import Padding, PipelineFeed
from keras_datamodule.kind import pictures
from keras_datamodule.module import arguments, arrays, description, inputs, saving
from keras_datamodule.module.feeder import Feeder
from keras_datamodule.module.kind import Job
from keras_datamodule.module.preparer import assignable
from keras_datamodule.readers.files.sources import Mixture, check_source
from keras_datamodule.readers.limits import Limits

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class DataModule(Feeder):
    """Turns sources into batched, shuffled, prefetched datasets for `model.fit`.

    Override `read` to get a global shuffle, a known length, sharding and exact resume for your own
    format. Or override `train_dataset` and its siblings, and finish each with `make_batches`.

    Args:
        train: The training source: a path, glob, folder or list of them; an array, a frame, a dict
            of columns or a finite `tf.data.Dataset`; or a `kdm.Mixture` of those.
        eval: The source of `eval_dataset()`.
        test: The source of `test_dataset()`.
        predict: The source of `predict_dataset()`.
        eval_size: Holds eval out of `train`: a fraction (a float below 1) or a count (an int).
        test_size: Likewise, for test.
        split_seed: Decides who is held out, and who is in `max_examples` and `file_keep_rate`.
        batch_size: The global batch, over all shards.
        eval_batch_size: That of eval, test and predict, if it differs.
        drop_remainder: Whether training leaves out an epoch's last, short batch.
        shuffle: Whether each epoch has a new order.
        shuffle_block: For a store larger than memory: shuffles blocks of this many neighbours, and
            then the examples of 64 blocks at a time, so that the disk is read in long runs.
        seed: The same seed gives the same batches in any process.
        num_shards: The number of processes that divide each global batch.
        shard_index: This process's slice.
        keep_rate: Trains on this share of the examples, drawn anew each epoch.
        file_keep_rate: Reads only this share of the training files.
        max_examples: Trains on a fixed subset of this size.
        batch_shift: Starts each training batch this many examples after the last, so they overlap.
        transforms: Functions from `kdm.Batch` to `kdm.Batch`, in TensorFlow ops, for every split.
        augment: Functions of `(batch, seed)`, for training only. The seed is a stateless one.
        class_weight: "balanced", or weights by class, folded into the training sample weights.
        cache_dir: Keeps the prepared data across runs.
        on_error: "skip" drops bad records, counts them and warns once.
        limits: A `kdm.Limits`, to accept larger input.
        prefetch: Batches to keep ready. Chosen automatically unless given.
        num_parallel_calls: Threads for `transforms` and `augment`. Autotuned unless given.

    Attributes:
        version: Raise it when a subclass's `read` changes, so that cached stores are rebuilt.

    Example:
        >>> class Houses(kdm.DataModule):
        ...     def read(self, path):
        ...         rows = np.loadtxt(path, "float32", delimiter=",", ndmin=2)
        ...         yield {"x": rows[:, :8], "y": rows[:, 8]}
        >>> data = Houses("houses-*.csv", eval_size=0.1, batch_size=256)
        >>> model.fit(data.train_dataset(), validation_data=data.eval_dataset(), shuffle=False)
    """

    _VIEW_ARGUMENTS: ClassVar[tuple[str, ...]] = (
        *("batch_size", "eval_batch_size", "drop_remainder", "batch_shift", "max_examples"),
        *("shuffle", "shuffle_block", "seed", "keep_rate", "num_shards", "shard_index"),
        *("transforms", "augment", "class_weight", "prefetch", "num_parallel_calls", "cache_dir"),
    )

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls):
            cls.__init__ = arguments.recorded(cls.__init__)  # type: ignore[method-assign]

    @arguments.recorded
    def __init__(
        self,
        train: Any = None,
        *,
        eval: Any = None,
        test: Any = None,
        predict: Any = None,
        eval_size: int | float | None = None,
        test_size: int | float | None = None,
        split_seed: int = 0,
        batch_size: int = 32,
        eval_batch_size: int | None = None,
        drop_remainder: bool = False,
        shuffle: bool = True,
        shuffle_block: int | None = None,
        seed: int = 0,
        num_shards: int = 1,
        shard_index: int = 0,
        keep_rate: float | None = None,
        file_keep_rate: float | None = None,
        max_examples: int | None = None,
        batch_shift: int | None = None,
        transforms: Sequence[Callable[..., Any] | str] = (),
        augment: Sequence[Callable[..., Any] | str] = (),
        class_weight: Literal["balanced"] | Mapping[Any, Any] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        limits: Limits | Mapping[str, int] | None = None,
        prefetch: int | None = None,
        num_parallel_calls: int | None = None,
    ) -> None:
        arguments.warn_of_overwriting(self)
        self.train, self.eval, self.test, self.predict = train, eval, test, predict
        self._sources = {"train": train, "eval": eval, "test": test, "predict": predict}
        self.eval_size = checks.size("eval_size", eval_size)
        self.test_size = checks.size("test_size", test_size)
        self.split_seed = checks.integer("split_seed", split_seed, 0)
        self.batch_size = checks.integer("batch_size", batch_size)
        self.eval_batch_size = checks.optional_integer("eval_batch_size", eval_batch_size)
        self.drop_remainder = checks.flag("drop_remainder", drop_remainder)
        self.shuffle = checks.flag("shuffle", shuffle)
        self.shuffle_block = checks.optional_integer("shuffle_block", shuffle_block)
        self.seed = checks.integer("seed", seed, 0)
        self.num_shards = checks.integer("num_shards", num_shards)
        self.shard_index = checks.integer("shard_index", shard_index, 0)
        self.keep_rate = checks.rate("keep_rate", keep_rate)
        self.file_keep_rate = checks.rate("file_keep_rate", file_keep_rate)
        self.max_examples = checks.optional_integer("max_examples", max_examples)
        self.batch_shift = checks.optional_integer("batch_shift", batch_shift)
        self.transforms = arguments.functions("transforms", transforms)
        self.augment = arguments.functions("augment", augment)
        self.class_weight = check_class_weight(class_weight)
        self.cache_dir = checks.local_folder("cache_dir", cache_dir)
        self.on_error = checks.choice("on_error", on_error, ("raise", "skip"))
        self.limits = Limits.of(limits)
        self.prefetch = checks.optional_integer("prefetch", prefetch, 0)
        self.num_parallel_calls = checks.optional_integer("num_parallel_calls", num_parallel_calls)

        self._held_out = HoldOut(self.eval_size, self.test_size, self.split_seed)
        self._shard = Shard(self.num_shards, self.shard_index)
        self._epochs = Counter()
        self._check_together()

    def _check_together(self) -> None:
        for name, source in self._sources.items():
            if source is not None and not (name == "train" and isinstance(source, Mixture)):
                check_source(name, source)
            if source is not None and getattr(self, f"{name}_size", None):
                raise ValueError(f"Pass `{name}` or `{name}_size`, not both.")
        if sum(s for s in (self.eval_size, self.test_size) if isinstance(s, float)) >= 1:
            raise ValueError(
                "`eval_size` and `test_size` add up to 1 or more; train needs a share."
            )
        if self.shard_index >= self.num_shards:
            what = f"below num_shards={self.num_shards}"
            raise ValueError(checks.expected("shard_index", what, self.shard_index))
        if (self.batch_shift or 0) > self.batch_size:
            what = f"at most batch_size={self.batch_size}, or examples would be skipped"
            raise ValueError(checks.expected("batch_shift", what, self.batch_shift))
        self._check_divisible(self.num_shards, f"num_shards={self.num_shards}")

    def _check_divisible(self, replicas: int, among: str) -> None:
        if any(call.get("batch_tokens") for call in self._calls):
            return  # The rows of such batches vary, and fillers even them out.
        for name in ("batch_size", "eval_batch_size"):
            if (size := getattr(self, name) or 0) % replicas:
                raise ValueError(checks.expected(name, f"a multiple of {among}", size))

    # What subclasses override.

    def read(self, path: str) -> Any:
        """Yields one file's examples in chunks: dicts of `"x"` and, optionally, `"y"`, `"weight"`.

        Each is an array with a row per example, or a dict of such arrays. Only one chunk is in
        memory at a time.
        """
        raise NotImplementedError(f"{type(self).__name__} doesn't define `read`.")

    def train_dataset(self) -> tf.data.Dataset:
        """One epoch of `(x, y)` or `(x, y, sample_weight)`, in a new order on each full pass."""
        return self._tail("train").passes(self._feed("train"), self._epochs)

    def eval_dataset(self) -> tf.data.Dataset:
        """The eval split, in a fixed order."""
        return self._tail("eval").once(self._feed("eval"))

    def test_dataset(self) -> tf.data.Dataset:
        """The test split, in a fixed order."""
        return self._tail("test").once(self._feed("test"))

    def predict_dataset(self, source: Any = None) -> tf.data.Dataset:
        """`x` alone, for every example of `source` or else of `predict`, in input order."""
        return self._predict_batches(self._open_predict(source))

    # What users call.

    def train_dataset_from(self, step: int) -> tf.data.Dataset:
        """Endless training batches, from a global step on. Any step is reached equally fast."""
        step = checks.integer("step", step, 0)
        if self._overrides("train_dataset"):
            raise ValueError(
                f"{type(self).__name__} overrides `train_dataset`, so its batches can't be "
                "addressed by step. Override `read` instead, or use `transforms`."
            )
        feed = self._feed("train")
        if feed.steps is None and step:
            raise ValueError("Starting at a step needs a known epoch length. Give the counts.")
        return self._tail("train").endless(feed, *divmod(step, feed.steps or 1))

    def make_batches(
        self,
        dataset: tf.data.Dataset,
        *,
        training: bool,
        padding_values: Any = None,
        length_fn: Callable[..., tf.Tensor] | None = None,
        batch_tokens: int | None = None,
    ) -> tf.data.Dataset:
        """Shuffles, pads, buckets, batches, shards and prefetches a dataset of single examples.

        Args:
            dataset: Elements of `x`, `(x, y)` or `(x, y, sample_weight)`, in the same order in
                every process.
            training: Whether `shuffle`, `keep_rate`, `augment` and the like apply.
            padding_values: One value, or values in the structure of an element. The default is 0.
            length_fn: Takes an element as `Dataset.map` would give it, and returns its length.
                Examples are then batched with others of about that length, except for prediction.
            batch_tokens: Replaces the batch size with a bound on rows times length.
        """
        if not isinstance(dataset, tf.data.Dataset):
            what = "a tf.data.Dataset of single examples, such as from_tensor_slices((x, y))"
            raise TypeError(checks.expected("dataset", what, type(dataset)))
        if (self._held_out or self.file_keep_rate) and not self._can_read():
            raise ValueError(
                "`eval_size`, `test_size` and `file_keep_rate` can't apply to a dataset that "
                "`make_batches` is given. Split it yourself, or override `read` instead."
            )
        split = "train" if checks.flag("training", training) else "eval"
        if not training and unpack(dataset.element_spec).y is None:
            split = "predict"
        if training and self.max_examples:
            dataset = dataset.take(self.max_examples)
        budget = checks.optional_integer("batch_tokens", batch_tokens)
        padding = Padding(padding_values, length_fn, budget)
        if split == "predict":  # Buckets would take predictions out of the input's order.
            padding = Padding(padding_values)

        def feed(batching: Batching, sampling: Sampling) -> Feed:
            return PipelineFeed(dataset, batching, sampling, padding)

        tail, batches = self._tail(split, feed), feed(self._batching(split), self._sampling(split))
        return tail.passes(batches, self._epochs) if training else tail.once(batches)

    @assignable
    def steps_per_epoch(self) -> int | None:
        """The batches in an epoch of training; None for a stream or a pipeline that can't tell."""
        if not self._overrides("train_dataset"):
            return self._feed("train").steps
        steps = int(self.train_dataset().cardinality())
        return steps if steps >= 0 else None

    def num_examples(self, split: str = "train") -> int | None:
        """The examples of "train", "eval" or "test", over all shards; None if unknown."""
        return description.count(self, checks.choice("split", split, SPLITS))

    @assignable
    def element_spec(self) -> Any:
        """The structure, types and shapes of a training batch."""
        return self.train_dataset().element_spec

    def keras_inputs(self) -> Any:
        """`keras.Input`s in the structure of `x`, which accept the batches of every split."""
        return inputs.keras_inputs(self._input_spec())

    def describe(self) -> description.Description:
        """Sizes, fields, and what was detected or left out. Print it, or show it in a notebook."""
        return description.describe(self)

    def plot(self) -> "Figure":
        """A picture of the data, as a Matplotlib figure. Needs the `plot` extra."""
        self.prepare()
        return pictures.draw(self._draw)

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, as JSON except for functions and data in memory."""
        return saving.config_of(self, keep_data=True)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Builds a module from `get_config()`. It learns anew; `kdm.load` doesn't."""
        return arguments.build(cls, saving.deserialize(dict(config)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves the arguments and what was learnt from train into a folder, for `kdm.load`."""
        saving.save(self, os.fspath(path))

    def _input_spec(self) -> Any:
        if self._saved is not None and self._saved["inputs"] is not None:
            return saving.deserialize(self._saved["inputs"])
        if self._overrides("train_dataset"):
            return unpack(self.train_dataset().element_spec).x
        return inputs.transformed_spec(self._ready("train").open_spec("train"), self.transforms)

    # The kind of data that the base class is: rows of arrays, from `read`.

    def _load(self, job: Job) -> Any:
        read = self.read if self._overrides("read") else None
        return arrays.write_arrays(job, read, self._learnt and self._learnt["layout"])

    def _learn(self, loaded: Any, is_train: np.ndarray | None) -> dict[str, Any]:
        return {"layout": loaded}

    def _examples(self, part: Part, split: str, units: Ids) -> Examples:
        return arrays.array_examples(part, self._ensure_learnt()["layout"], units)

    def _can_read(self) -> bool:
        is_own_kind = type(self)._load is not DataModule._load
        return is_own_kind or self._overrides("read")

    def _predictions(self, part: Part, examples: Examples, outputs: Any) -> pl.DataFrame:
        return arrays.output_frame(outputs, len(examples))

    def _draw(self, figure: "Figure") -> None:
        samples = description.samples(self).items()
        pictures.draw_distributions(figure, {s: pictures.by_column(f) for s, f in samples})
