"""A conformance test for data modules. Every built-in one passes it, and yours should."""

import copy
import itertools
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_datamodule.engine.plan.steps import Shard
from keras_datamodule.engine.tfdata.bridge import StoredFeed
from keras_datamodule.engine.tfdata.feed import unpack
from keras_datamodule.kind.arrays.kind import ArrayKind
from keras_datamodule.module import description
from keras_datamodule.module.base import DataModule
from keras_datamodule.module.core import Core
from keras_datamodule.module.description import named_leaves
from keras_datamodule.module.folds import make_fold
from keras_datamodule.module.loading import load
from keras_datamodule.module.serialization import name_of
from keras_datamodule.module.signatures import signatures
from keras_datamodule.module.watching import is_ours, lost_state
from keras_datamodule.training.epochs import Epochs

__all__ = ["check_datamodule"]

Rows = list[list[int]]  # A signature for each row of each batch.


def check_datamodule(
    data: DataModule, model: keras.Model | None = None, *, allow_duplicates: bool = False
) -> None:
    """Raises an `AssertionError` that says which guarantee `data` breaks, if any.

    It checks the true length, each example once an epoch, a new order each epoch, disjoint splits,
    resume at every step, shards that rebuild the global batch, the order of predictions, the save
    round trip, state that a reload or a cache hit loses, and one real step of `fit`. It reads many
    epochs, so give it a small sample.

    Args:
        data: The module.
        model: A compiled model to take the step with. By default, one that takes any input.
        allow_duplicates: Whether identical examples are natural in this data. If not, they count
            as repeats within an overridden hook, and as leaks between splits.

    Example:
        >>> kdm.testing.check_datamodule(data)
    """
    whole = Core(data).sharded(Shard())
    dataset = whole.dataset("train")
    _expect(dataset.cardinality() != tf.data.INFINITE_CARDINALITY, "An epoch must end.")
    epochs = [_read(dataset, "train"), _read(dataset, "train")]
    _check_lengths(whole, epochs)
    _check_once_each(whole, epochs, allow_duplicates)
    _check_splits(whole, epochs[0], allow_duplicates)
    _check_resume(whole, epochs)
    _check_shards(whole, epochs[0])
    source = _predict_source(whole)
    with warnings.catch_warnings():  # It is this check that passes such an array, not the user.
        warnings.filterwarnings("ignore", "The array `train` passed through")
        _check_prediction_order(whole, source)
        _check_round_trip(whole, source, epochs[0])
    _check_fit(whole, model)


def _check_lengths(core: Core, epochs: list[Rows]) -> None:
    counts = [len(epoch) for epoch in epochs]
    _expect(counts[0], "The train split has no batches.")
    _expect(counts[0] == counts[1], f"Epochs differ in length: {counts} batches.")
    steps = core.module.steps_per_epoch
    _expect(steps in (None, counts[0]), f"steps_per_epoch is {steps}; an epoch has {counts[0]}.")


def _check_once_each(core: Core, epochs: list[Rows], allow_duplicates: bool) -> None:
    first, second = map(_joined, epochs)
    if core.module.shuffle and len(set(first)) > 8:
        _expect(first != second, "Two epochs came in the same order, though shuffle=True.")
    if _is_sampled(core) or core.module.batch_shift:
        return
    if isinstance(feed := _feed(core), StoredFeed):
        steps = feed.plan.take(0, 0, feed.plan.steps)
        ids = steps.ids if steps.scale is None else steps.ids[steps.scale > 0]
        _expect(len(np.unique(ids)) == len(ids), "An example comes more than once in an epoch.")
        expected = len(steps.ids)
    else:
        expected = (description.count(core, "train") or len(first)) if feed else len(first)
        if not (core.module.augment or core.module.drop_remainder):
            _expect(Counter(first) == Counter(second), "Epochs differ in their examples.")
    if feed is not None and not (core.module.drop_remainder and not isinstance(feed, StoredFeed)):
        _expect(len(first) == expected, f"An epoch has {len(first)} of {expected} examples.")
    repeats = Counter(first).values()
    is_suspect = core.overrides("train_dataset") or (core.overrides("read") and min(repeats) > 1)
    _expect(
        allow_duplicates or not is_suspect or max(repeats) == 1,
        "An example comes more than once in an epoch. If that is the data's nature, pass "
        "allow_duplicates=True.",
    )


def _check_splits(core: Core, train: Rows, allow_duplicates: bool) -> None:
    seen = {"train": _joined(train)}
    for split in core.splits()[1:]:
        dataset = core.dataset(split)
        rows = _joined(_read(dataset, split))
        _expect(rows, f"The {split} split has no examples.")
        _expect(rows == _joined(_read(dataset, split)), f"The order of {split} isn't fixed.")
        stated = description.count(core, split)
        _expect(stated in (None, len(rows)), f"{split} has {len(rows)} of {stated} examples.")
        for other, others in seen.items():
            if (allowed := _allowed_overlap(core, split)) is not None:
                shared = np.isin(rows, others).mean()
                natural = 1 - len(set(others)) / len(others)  # How often this data repeats itself.
                is_leak = shared > allowed + 3 * natural
                _expect(
                    allow_duplicates or not is_leak,
                    f"The splits aren't disjoint: {shared:.0%} of {split} is also in {other}.",
                )
        seen[split] = rows


def _allowed_overlap(core: Core, split: str) -> float | None:
    """The share of a split that another may have too, beyond natural repeats. None is unchecked."""
    if core.hooks():
        return 0
    if core.has_source(split):
        return 0.05
    # A hold-out is disjoint as it is made, unless a user's kind ignores its units.
    return None if is_ours(type(core.kind)) else 0.5


def _check_resume(core: Core, epochs: list[Rows]) -> None:
    if core.overrides("train_dataset"):
        return  # It resumes from an epoch's start, by design.
    schedule = Epochs(core, None)
    for epoch, batches in enumerate(epochs):
        for step, expected in enumerate(batches if epoch == 0 else batches[:2]):
            schedule.resume_at(epoch, step)
            schedule.on_epoch_begin(epoch)
            resumed = _signatures(schedule.dataset.take(1))
            _expect(resumed == [expected], f"Resuming epoch {epoch} at step {step} differs.")
    start = len(epochs[0]) - 1 if core.module.steps_per_epoch else 0
    passes = [*epochs[0], *epochs[1]][start:]
    onward = _signatures(core.module.train_dataset_from(start).take(len(passes)))
    _expect(onward == passes, f"train_dataset_from({start}) differs from whole passes.")


def _check_shards(core: Core, epoch: Rows) -> None:
    count = next((n for n in range(2, 8) if core.module.batch_size % n == 0), 1)
    shards = [list(core.sharded(Shard(count, i)).dataset("train")) for i in range(count)]
    lengths = [len(shard) for shard in shards]
    _expect(len(set(lengths)) == 1, f"Shards take different numbers of steps: {lengths}.")
    if core.module.augment:
        return  # Its noise is drawn for a shard's rows.
    if core.overrides("train_dataset") or isinstance(_feed(core), StoredFeed):
        for step, (expected, *parts) in enumerate(itertools.zip_longest(epoch, *shards)):
            _expect(expected is not None and parts[0] is not None, "Shards change the length.")
            rows = _joined(_signatures(parts))
            fillers = len(rows) - len(expected)
            is_rebuilt = (
                rows[: len(expected)] == expected and fillers < count * core.module.batch_size
            )
            is_rebuilt = is_rebuilt and not _is_weighted(parts)[len(expected) :].any()
            _expect(is_rebuilt, f"{count} shards don't rebuild the global batch of step {step}.")
    elif not (_is_sampled(core) or core.module.drop_remainder):  # A stream is sharded by file.
        held = set(_joined(_signatures(itertools.chain(*shards))))
        _expect(held == set(_joined(epoch)), f"{count} shards don't hold an epoch's examples.")


def _check_prediction_order(core: Core, source: Any) -> None:
    rows = _predicted(core, source)
    if rows is None:
        return
    _expect(rows == _predicted(core, source), "The order of prediction isn't fixed.")
    if core.held.learnt is not None and source is not None:  # The store has the input's order.
        rebatched = copy.copy(core.module)
        rebatched.eval_batch_size = 1 + (core.module.eval_batch_size or core.module.batch_size)
        plain = _joined(_signatures(DataModule.predict_dataset(rebatched, source)))
        _expect(len(rows) == len(plain), f"Prediction has {len(rows)} of {len(plain)} inputs.")
        is_reordered = Counter(rows) == Counter(plain) and rows != plain
        _expect(not is_reordered, "Prediction isn't in input order.")


def _check_round_trip(core: Core, source: Any, epoch: Rows) -> None:
    data = core.module
    given = [type(data), *data.transforms, *data.augment, *tf.nest.flatten(core.held.calls[0])]
    with tempfile.TemporaryDirectory() as folder:
        data.save(folder)
        twins = {"save and load": load(folder, {name_of(thing): thing for thing in given})}
        for _ in range(2):  # The second is served by the cache that the first fills.
            rebuilt = type(data).from_config(data.get_config())
            if fold := core.held.sizes.fold:
                make_fold(Core(rebuilt), fold)
            rebuilt.cache_dir = Path(folder, "cache")
            is_same = _signatures(Core(rebuilt).sharded(Shard()).dataset("train")) == epoch
            changed = core.held.changed | Core(rebuilt).held.changed
            _expect(not changed, lost_state(data, changed))
            _expect(
                is_same,
                "A module built from the same arguments gives other batches. Seed everything.",
            )
        twins["a cache hit"] = rebuilt
    if source is None and not core.overrides("predict_dataset"):
        return
    # Given all of train, a twin would learn hidden state again. So its last file comes first.
    is_read = source is not None and core.overrides("read") and isinstance(core.kind, ArrayKind)
    is_read = is_read and data.on_error == "raise"  # Or else the file may be one to skip.
    last_file = core.kind.find("predict", source)[0].files[-1:] if is_read else ()
    for one in (*last_file, source):
        for event, twin in twins.items():
            is_same = _predicted(Core(twin), one) == _predicted(core, one)
            _expect(is_same, f"After {event}, the inputs for prediction differ.")


def _check_fit(core: Core, model: keras.Model | None) -> None:
    inputs = tf.nest.flatten(core.module.keras_inputs())
    for split in core.splits():
        specs = tf.nest.flatten(unpack(core.dataset(split).element_spec).x)
        shapes = zip(specs, (tuple(tensor.shape) for tensor in inputs), strict=False)
        fits = len(specs) == len(inputs) and all(s.shape.is_compatible_with(i) for s, i in shapes)
        _expect(fits, f"The batches of {split} don't fit keras_inputs().")
    batches = core.dataset("train").take(1)
    _expect(
        keras.backend.backend() == "tensorflow"
        or all(spec.dtype != tf.string for spec in tf.nest.flatten(batches.element_spec)),
        "The batches hold bytes, which only the TensorFlow backend takes. Decode them in "
        "`transforms`.",
    )
    history = (model or _AnyInputModel()).fit(batches, shuffle=False, verbose=0)
    loss = history.history["loss"][0]
    _expect(
        np.isfinite(loss), f"One step of fit gave the loss {loss}. Look for NaN in the batches."
    )


class _AnyInputModel(keras.Model):
    """One weight, and a loss that every number in a batch goes into."""

    def __init__(self) -> None:
        super().__init__(name="any_input")
        self.gain = self.add_weight(shape=(), initializer="ones")
        self.compile(optimizer="sgd", jit_compile=False)

    def call(self, x: Any) -> Any:
        return self.gain * _mean_of(x)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, **_: Any
    ) -> Any:
        return keras.ops.abs(y_pred - _mean_of([y, sample_weight]))


def _mean_of(structure: Any) -> Any:
    leaves = [leaf for leaf in keras.tree.flatten(structure) if leaf is not None]
    numbers = [leaf for leaf in leaves if keras.backend.standardize_dtype(leaf.dtype) != "string"]
    return sum((keras.ops.mean(keras.ops.cast(leaf, "float32")) for leaf in numbers), 0.0)


def _feed(core: Core) -> Any:
    """The module's training feed, which an overridden `train_dataset` may build on."""
    return core.feed("train") if core.held.prepared is not None else None


def _is_sampled(core: Core) -> bool:
    sampling = core.sampling("train")
    return bool(sampling.keep_rate or sampling.weights or sampling.epoch_size)


def _predict_source(core: Core) -> Any:
    """A source to predict from: the module's own, or else one with labels."""
    sources = [core.held.sources[name] for name in ("predict", "eval", "test", "train")]
    source = next((source for source in sources if source is not None), None)
    return getattr(source, "sources", [source])[0]


def _predicted(core: Core, source: Any) -> list[int] | None:
    if core.overrides("predict_dataset") and (
        core.held.learnt is None or core.has_source("predict")
    ):
        return _joined(_read(core.module.predict_dataset(), "predict"))
    return (
        None if source is None else _joined(_read(core.module.predict_dataset(source), "predict"))
    )


def _read(dataset: tf.data.Dataset, split: str) -> Rows:
    try:
        batches = _signatures(dataset)
    except tf.errors.FailedPreconditionError as error:
        raise AssertionError(
            f"The length of {split} isn't its true one: {error.message}"
        ) from error
    stated = int(dataset.cardinality())
    _expect(stated in (tf.data.UNKNOWN_CARDINALITY, len(batches)), f"len() of {split} is {stated}.")
    return batches


def _signatures(batches: Iterable[Any]) -> Rows:
    return [signatures(batch).tolist() for batch in batches]


def _is_weighted(batches: Iterable[Any]) -> np.ndarray:
    """For each row, whether it counts in the loss."""
    rows = []
    for batch in batches:
        weights = [np.asarray(w) for n, w in named_leaves(batch) if n.startswith("sample_weight")]
        flat = [weight.reshape(len(weight), -1) for weight in weights]
        rows.append(np.hstack(flat).any(axis=1) if flat else np.ones(len(signatures(batch)), bool))
    return np.concatenate(rows)


def _joined(batches: Rows) -> list[int]:
    return list(itertools.chain(*batches))


def _expect(condition: Any, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)
