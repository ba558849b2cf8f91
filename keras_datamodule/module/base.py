"""`DataModule`: the public face. It coordinates; each part of the work lives in its own file."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

import polars as pl
import tensorflow as tf

from keras_datamodule import checks
from keras_datamodule.engine.plan.order import Sampling
from keras_datamodule.engine.plan.split import SPLITS, HoldOut
from keras_datamodule.engine.plan.steps import Batching, Shard
from keras_datamodule.engine.tfdata.class_weights import check_class_weight
from keras_datamodule.engine.tfdata.feed import Feed, unpack
from keras_datamodule.engine.tfdata.pipeline import Padding, PipelineFeed
from keras_datamodule.kind import Kind, pictures
from keras_datamodule.kind.arrays.kind import OWN, ArrayKind
from keras_datamodule.kind.lengths import Lengths
from keras_datamodule.module import arguments, description, folds, inputs, saving, serialization
from keras_datamodule.module.core import Core
from keras_datamodule.module.held import KEY, held_by
from keras_datamodule.module.preprocess import Preprocessor
from keras_datamodule.readers.files.sources import Mixture, check_source
from keras_datamodule.readers.limits import Limits

T = TypeVar("T")


class assignable(Generic[T]):
    """A property whose name a subclass may take for an attribute of its own."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, module: Any, owner: type | None = None) -> T:
        return self._compute(module) if module is not None else self  # type: ignore[return-value]


class DataModule:
    """Turns sources into batched, shuffled, prefetched datasets for `model.fit`.

    Override `read` to get a global shuffle, a known length, sharding and exact resume for your own
    format, and `learn_from_train` and `encode_chunk` to learn from it without a leak. For examples
    that aren't rows, override `make_kind`. Or override `train_dataset` and its siblings, and finish
    each with `make_batches`.

    Args:
        train: The training source: a path, glob, folder or list of them; an array, a frame, a dict
            of columns or a finite `tf.data.Dataset`; or a `kdm.Mixture` of those.
        eval: The source of `eval_dataset()`.
        test: The source of `test_dataset()`.
        predict: The source of `predict_dataset()`.
        eval_size: Holds eval out of `train`: a fraction (a float below 1, rounded to the nearest
            count and at least 1) or a count (an int).
        test_size: Likewise, for test.
        split_seed: Decides who is held out, and who is in `max_examples` and `file_keep_rate`.
            `seed` never does.
        batch_size: The global batch, over all shards.
        eval_batch_size: That of eval, test and predict, if it differs.
        drop_remainder: Whether training leaves out an epoch's last, short batch. That gives a
            static batch size.
        shuffle: Whether each epoch has a new global order. Eval, test and predict never shuffle.
        shuffle_block: For a store larger than memory: shuffles blocks of this many neighbours, and
            then the examples of 64 blocks at a time, so that the disk is read in long runs. Make a
            block about a megabyte.
        seed: The same seed gives the same batches in any process and release.
        num_shards: The number of processes that divide each global batch.
        shard_index: This process's slice.
        keep_rate: Trains on this share of the examples, drawn anew each epoch.
        file_keep_rate: Reads only this share of the training files, and at least one.
        max_examples: Trains on a fixed random subset of this size. Scalers and vocabularies still
            see all of train.
        batch_shift: Starts each training batch this many examples after the last, so they overlap.
        transforms: Functions from `kdm.Batch` to `kdm.Batch`, in TensorFlow ops, for every split.
            Each may be given as "package.module:function".
        augment: Functions of `(batch, seed)`, after the transforms, for training only. The seed is
            a stateless one, and depends on `seed` and the step.
        class_weight: "balanced"; weights by class id or name; or those by label. They multiply the
            training sample weights. Eval and test keep theirs.
        cache_dir: A local folder that keeps the prepared data across runs.
        on_error: "skip" drops bad records, counts them and warns once. Prediction never skips.
        limits: A `kdm.Limits`, or a dict of its arguments, to accept larger input.
        prefetch: Batches to keep ready. By default, up to 24 MB of them from a store, and at least
            two. With `transforms` or `augment`, or from a stream, tf.data tunes it.
        num_parallel_calls: Threads for `transforms` and `augment`. Autotuned unless given.
        batch_tokens: For ragged rows, replaces the batch size with a bound on rows times width.
        bucket_width: Batches lengths from 1 to this together, then up to twice this, and so on.
        bucket_boundaries: Or the greatest length of each bucket; longer examples share a last one.

    Attributes:
        version: Raise it to rebuild cached stores after a change that the cache can't see, such as
            one in a database that `read` queries.

    Example:
        >>> class Houses(kdm.DataModule):
        ...     def read(self, path):
        ...         rows = np.loadtxt(path, "float32", delimiter=",", ndmin=2)
        ...         yield {"x": rows[:, :8], "y": rows[:, 8]}
        >>> np.savetxt("houses.csv", np.ones((100, 9)), delimiter=",")
        >>> data = Houses("houses.csv", eval_size=0.1, batch_size=16)
        >>> data.num_examples("train"), data.steps_per_epoch
        (90, 6)
    """

    version: ClassVar[int | str] = 1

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
        batch_tokens: int | None = None,
        bucket_width: int | None = None,
        bucket_boundaries: Sequence[int] | None = None,
    ) -> None:
        arguments.warn_of_overwriting(self)
        self.train, self.eval, self.test, self.predict = train, eval, test, predict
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

        held = held_by(self)
        held.sources = {"train": train, "eval": eval, "test": test, "predict": predict}
        held.sizes = HoldOut(self.eval_size, self.test_size, self.split_seed)
        held.shard = Shard(self.num_shards, self.shard_index)
        held.settings["lengths"] = Lengths(batch_tokens, bucket_width, bucket_boundaries)
        # Unless they are given, these must not hide a subclass's own arguments of the same names.
        for name in ArrayKind.view_arguments:
            if held.calls[-1][name] is None:
                del held.calls[-1][name]
        _check_together(self)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self) | {KEY: dataclasses.replace(held_by(self))})
        return twin

    # What subclasses override.

    def read(self, path: str) -> Any:
        """Yields one file's examples in chunks, of which only one is in memory at a time.

        A chunk is a dict of `"x"` and, optionally, `"y"`, `"weight"`, `"id"` and `"group"`, each
        with a row for every example. `x` and `y` are arrays, `kdm.Ragged`s or dicts of those. `x`
        may also hold lists of bytes, and `y` class names.
        """
        raise NotImplementedError(f"{type(self).__name__} doesn't define `read`.")

    def learn_from_train(self, chunks: Iterable[dict[str, Any]]) -> dict[str, Any]:
        """Returns what to learn from the training rows, as JSON and NumPy arrays.

        `chunks` can be read more than once. The result is cached and saved with the module.
        """
        return {}

    def encode_chunk(self, chunk: dict[str, Any], learnt: dict[str, Any]) -> dict[str, Any]:
        """Applies what was learnt to a chunk of any split. It must keep the rows, in order."""
        return chunk

    def make_kind(self) -> Kind:
        """Returns the `kdm.Kind` that prepares the data. Override it if examples aren't rows."""
        hooks = map(Core(self).override, ("learn_from_train", "encode_chunk"))
        return ArrayKind(held_by(self).settings["lengths"], *hooks)

    def train_dataset(self) -> tf.data.Dataset:
        """One epoch of `(x, y)` or `(x, y, sample_weight)`, in a new order on each full pass."""
        core = Core(self)
        return core.tail("train").passes(core.feed("train"), core.held.epochs)

    def eval_dataset(self) -> tf.data.Dataset:
        """The eval split, in a fixed order."""
        return Core(self).tail("eval").once(Core(self).feed("eval"))

    def test_dataset(self) -> tf.data.Dataset:
        """The test split, in a fixed order."""
        return Core(self).tail("test").once(Core(self).feed("test"))

    def predict_dataset(self, source: Any = None) -> tf.data.Dataset:
        """`x` alone, for every example of `source` or else of `predict`, in input order."""
        return Core(self).predict_batches(Core(self).open_predict(source))

    # What users call.

    def prepare(self, executor: Executor | None = None) -> Self:
        """Reads, splits, learns and encodes, once. Every other member calls it when it must.

        Args:
            executor: Has its workers do it, a piece each, in a `cache_dir` that they all share.
        """
        Core(self).prepare(executor)
        return self

    def preprocess(self, rows: Any) -> Any:
        """The `x` of `predict_dataset` in NumPy, for a list of dicts, a dict of lists or a frame.

        A string is always data: no file is opened or written.
        """
        preprocessor = Preprocessor(Core(self))
        return preprocessor.x(preprocessor.encode(rows)[1])

    @assignable
    def splits(self) -> tuple[str, ...]:
        """Which of "train", "eval" and "test" this module has."""
        return Core(self).splits()

    @assignable
    def learnt(self) -> dict[str, Any]:
        """What `learn_from_train` returned, or the `learn` of another kind of data."""
        core = Core(self)
        values = learnt.values if (learnt := core.learnt()) else {}
        return values.get(OWN, {}) if isinstance(core.kind, ArrayKind) else values

    @assignable
    def class_names(self) -> Any:
        """The classes of a label of strings, by id; None for numbers. A dict if `y` is one."""
        names = Core(self).class_names()
        return names.get(None, dict(names) or None)

    @assignable
    def num_classes(self) -> Any:
        """How many `class_names` there are. A dict if `y` is one."""
        counts = {label: len(names) for label, names in Core(self).class_names().items()}
        return counts.get(None, counts or None)

    def train_dataset_from(self, step: int) -> tf.data.Dataset:
        """Endless training batches, from a global step on. Any step is reached equally fast."""
        step, core = checks.integer("step", step, 0), Core(self)
        if core.overrides("train_dataset"):
            raise ValueError(
                f"{type(self).__name__} overrides `train_dataset`, so its batches can't be "
                "addressed by step. Override `read` instead, or use `transforms`."
            )
        feed = core.feed("train")
        if feed.steps is None and step:
            raise ValueError("Starting at a step needs a known epoch length. Give the counts.")
        return core.tail("train").endless(feed, *divmod(step, feed.steps or 1))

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
        core = Core(self)
        if (core.held.sizes or self.file_keep_rate) and not core.can_read():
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

        tail, batches = core.tail(split, feed), feed(core.batching(split), core.sampling(split))
        return tail.passes(batches, core.held.epochs) if training else tail.once(batches)

    @assignable
    def steps_per_epoch(self) -> int | None:
        """The batches in an epoch of training; None for a stream or a pipeline that can't tell."""
        if not Core(self).overrides("train_dataset"):
            return Core(self).feed("train").steps
        steps = int(self.train_dataset().cardinality())
        return steps if steps >= 0 else None

    def num_examples(self, split: str = "train") -> int | None:
        """The examples of "train", "eval" or "test", over all shards; None if unknown."""
        return description.count(Core(self), checks.choice("split", split, SPLITS))

    @assignable
    def element_spec(self) -> Any:
        """The structure, types and shapes of a training batch."""
        return self.train_dataset().element_spec

    def keras_inputs(self) -> Any:
        """`keras.Input`s in the structure of `x`, which accept the batches of every split."""
        return inputs.keras_inputs(Core(self).input_spec())

    def describe(self) -> description.Description:
        """Sizes, fields, and what was detected or left out. Print it, or show it in a notebook."""
        return description.describe(Core(self))

    def plot(self) -> pictures.Figure:
        """A picture of the data, as a Matplotlib figure. Needs the `plot` extra."""
        return pictures.draw(description.report(Core(self)).draw)

    def plot_predictions(self, predictions: pl.DataFrame, **options: Any) -> pictures.Figure:
        """Draws the frame of `kdm.predict(split=...)` against its truth. Needs the `plot` extra.

        Classes give a confusion matrix, numbers a scatter plot, and forecasts their series.
        """
        report = description.report(Core(self))
        return pictures.draw(lambda figure: report.draw_predictions(figure, predictions, **options))

    def folds(self, n: int) -> list[Self]:
        """`n` modules for cross-validation, each with its own train and eval, and its own scalers.

        They divide the source `train`, less its test split, the way that `eval_size` would:
        stratified, by group, or by time with a rolling origin. The source is read once for all.
        """
        return folds.folds_of(Core(self), n)

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, as JSON except for functions and data in memory."""
        return saving.config_of(Core(self), keep_data=True)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Builds a module from `get_config()`. It learns anew; `kdm.load` doesn't."""
        return arguments.build(cls, serialization.deserialize(dict(config)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves the arguments and what was learnt from train into a folder, for `kdm.load`."""
        saving.save(Core(self), path)


def core_of(data: Any) -> Core:
    """Refuses a dataset or anything else that a user passes where the module belongs."""
    if not isinstance(data, DataModule):
        raise TypeError(checks.expected("data", "the DataModule itself", type(data)))
    return Core(data)


def _check_together(module: DataModule) -> None:
    for name, source in held_by(module).sources.items():
        if source is not None and not (name == "train" and isinstance(source, Mixture)):
            check_source(name, source)
        if source is not None and getattr(module, f"{name}_size", None):
            raise ValueError(f"Pass `{name}` or `{name}_size`, not both.")
    if sum(s for s in (module.eval_size, module.test_size) if isinstance(s, float)) >= 1:
        raise ValueError("`eval_size` and `test_size` add up to 1 or more; train needs a share.")
    if module.shard_index >= module.num_shards:
        what = f"below num_shards={module.num_shards}"
        raise ValueError(checks.expected("shard_index", what, module.shard_index))
    if (module.batch_shift or 0) > module.batch_size:
        what = f"at most batch_size={module.batch_size}, or examples would be skipped"
        raise ValueError(checks.expected("batch_shift", what, module.batch_shift))
    if held_by(module).settings["lengths"].batch_tokens and module.eval_batch_size:
        raise ValueError("Pass `batch_tokens` or `eval_batch_size`: the budget covers eval too.")
    Core(module).check_divisible(module.num_shards, f"num_shards={module.num_shards}")
