"""Predictions as a frame that joins back to the input."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import polars as pl
import tensorflow as tf

from keras_datamodule import checks
from keras_datamodule.engine.plan.order import Sampling
from keras_datamodule.engine.plan.split import SPLITS
from keras_datamodule.engine.plan.steps import Plan, Shard
from keras_datamodule.engine.tfdata.bridge import StoredFeed
from keras_datamodule.engine.tfdata.feed import pack, unpack
from keras_datamodule.features.logits import gives_logits
from keras_datamodule.kind import Examples, Request
from keras_datamodule.kind.frames import in_output_order, plain_frame
from keras_datamodule.kind.request import (
    IDS,
    Extras,
    checked_outputs,
    count_rows,
    in_numpy,
    in_order,
    joined,
    row_numbers,
)
from keras_datamodule.kind.tasks import Task, tasks_by_name
from keras_datamodule.module.base import DataModule, core_of
from keras_datamodule.module.core import Core
from keras_datamodule.prepare.stored import Stored


def predict(
    model: keras.Model,
    data: DataModule,
    source: Any = None,
    *,
    split: str | None = None,
    probabilities: bool = False,
    quantiles: Sequence[float] | None = None,
    top_k: int | None = None,
) -> pl.DataFrame:
    """Runs the model over a source or a split, and returns its outputs beside the inputs' ids.

    There is a row for each input, forecast step or document, in input order, in original units and
    without padding.

    Args:
        model: The trained model.
        data: The module it was trained on, or one from `kdm.load`.
        source: What to predict. By default, that of `data.predict_dataset()`.
        split: Instead of a source: "train", "eval" or "test". Each example comes once, in order,
            without noise or shards. The frame gains `truth`, or `NAME_truth` for each of several
            labels.
        probabilities: Whether to add a column `probability_CLASS` for each class.
        quantiles: What the last axis of the output holds. [0.1, 0.9] gives columns that end in
            `_q10` and `_q90`.
        top_k: For interactions: how many items to recommend to each user, leaving out those that
            the user has seen. Without `split`, the default is 10.

    Example:
        >>> kdm.predict(model, data, "birds.csv").write_parquet("predictions.parquet")
        >>> kdm.predict(model, data, split="eval").columns
        ['island', 'row', 'prediction', 'probability', 'truth']
    """
    core, extras = core_of(data), extras_of(probabilities, quantiles)
    extras = with_top_k(extras, core, top_k)
    if top_k is not None and split in core.hooks():
        raise ValueError(f"`top_k` needs the module's own `{split}_dataset`. Leave out `split`.")
    if split is not None:
        if source is not None:
            raise ValueError("Pass `source` or `split`, not both.")
        return predict_split(model, core, split, extras)[0]
    batches, extras = None, for_model(extras, model)
    if core.overrides("predict_dataset"):
        batches = data.predict_dataset() if source is None else data.predict_dataset(source)
        if core.learnt() is None:  # Nothing is stored, so there are no ids.
            outputs = checked_outputs(model.predict(batches, verbose=0))
            return plain_frame(row_numbers(count_rows(outputs)), outputs, None, extras)
    if not isinstance(prepared := core.open_predict(source), Stored):
        batches = core.predict_batches(prepared) if batches is None else batches
        return prepared.predict(model, batches, extras)  # type: ignore[attr-defined]
    examples = prepared.examples["predict"]
    request = Request("predict", prepared.parts["predict"], examples, _batches(core), extras)
    if batches is not None:
        request = dataclasses.replace(request, batches=lambda _: batches)
    return core.kind.predict(model, request, prepared.learnt.state)


def predict_split(
    model: keras.Model, core: Core, split: str, extras: Extras
) -> tuple[pl.DataFrame, Callable[[], Sequence[Task]]]:
    """A split's predictions with their truth, and a function that says how to score them."""
    extras = for_model(extras, model)
    if checks.choice("split", split, SPLITS) in core.hooks():
        frame = _predict_own_dataset(model, core, split, extras)
        return frame, lambda: tasks_by_name(frame, extras)
    stored, kind = core.ready(split).stored(split), core.kind
    part, state = stored.parts[split], stored.learnt.state
    examples = in_order(kind.held_out(part, state, split, stored.examples[split]))
    request = Request(split, part, examples, _batches(core), extras)
    _warn_of_changed_labels(core, examples)
    frame = kind.predict(model, request, state)
    if part.info["ledger"]["first_fault"] and "row" in frame and IDS not in part:
        warnings.warn(
            "Bad records were skipped, so `row` counts only the rows that were kept. To join "
            "predictions to the source, give its rows an `id`.",
            stacklevel=3,
        )
    return frame, functools.partial(kind.tasks, frame, request, state)


def extras_of(probabilities: Any, quantiles: Any, metrics: Sequence[str] = ()) -> Extras:
    """Checks those arguments of `predict` and `evaluate`."""
    listed = [] if quantiles is None else np.ravel(quantiles).tolist()
    if quantiles is not None and not (
        listed
        and all(checks.is_number(quantile) and 0 < quantile < 1 for quantile in listed)
        and len(set(listed)) == len(listed)
    ):
        raise ValueError(
            checks.expected("quantiles", "distinct numbers between 0 and 1", quantiles)
        )
    return Extras(checks.flag("probabilities", probabilities), tuple(listed), tuple(metrics))


def with_top_k(extras: Extras, core: Core, top_k: Any) -> Extras:
    """Checks `top_k`, which only a kind that recommends can heed."""
    if top_k is not None and not core.kind.recommends:
        raise ValueError(
            f"`top_k` is for the items of an InteractionDataModule, and "
            f"{type(core.module).__name__} recommends none. Leave it out, and filter the "
            "frame instead."
        )
    return dataclasses.replace(extras, top_k=checks.optional_integer("top_k", top_k))


def for_model(extras: Extras, model: Any) -> Extras:
    """Adds what the model says of its own outputs."""
    return dataclasses.replace(extras, logits=gives_logits(model))


def _batches(core: Core) -> Callable[[Examples], tf.data.Dataset]:
    """Transforms get the labels too, where there are any, as they do in `eval_dataset()`."""

    def batches(examples: Examples) -> tf.data.Dataset:
        feed = StoredFeed(Plan(examples, core.batching("predict"), Sampling()))
        tail = core.tail("predict")
        if isinstance(feed.element_spec, tuple):
            transforms = (*core.tail("eval").transforms, _inputs_only)
            tail = dataclasses.replace(tail, transforms=transforms)
        return tail.once(feed)

    return batches


def _inputs_only(batch: Any) -> Any:
    return batch._replace(y=None, sample_weight=None)


def _warn_of_changed_labels(core: Core, examples: Examples) -> None:
    """A transform may well make labels one-hot. One that rescales them can't be undone."""
    if not core.module.transforms:
        return
    batch = examples.sample(8)
    is_dense = all(isinstance(leaf, np.ndarray) for leaf in tf.nest.flatten(pack(batch)))
    if not (is_dense and isinstance(batch.y, np.ndarray)):
        return
    y = unpack(core.tail("eval").apply(tf.nest.map_structure(tf.constant, pack(batch)))).y
    if getattr(y, "shape", None) == batch.y.shape and not np.allclose(y, batch.y, equal_nan=True):
        warnings.warn(
            "`transforms` change the labels, and predictions don't undo that, so they are not in "
            "the units of `truth`. Leave scaling to the module, or change labels in `read`.",
            stacklevel=4,
        )


def _predict_own_dataset(
    model: keras.Model, core: Core, split: str, extras: Extras
) -> pl.DataFrame:
    """For an overridden dataset method. `row` then counts the examples as it yields them."""
    if split == "train":
        raise ValueError('`train_dataset` is overridden and has no fixed order. Take split="eval".')
    outputs, labels = [], []
    for batch in map(unpack, core.sharded(Shard()).dataset(split)):
        outputs.append(model.predict_on_batch(in_numpy(batch.x)))
        labels.append(batch.y)
    y = None if labels[0] is None else joined([checked_outputs(own) for own in labels])
    found = checked_outputs(joined(outputs), None if y is None else count_rows(y))
    return plain_frame(row_numbers(count_rows(found)), found, in_output_order(model, y), extras)
