"""`Request`: the examples that `kdm.predict` is asked about, and running a model over them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import keras
import numpy as np
import polars as pl
import tensorflow as tf

from keras_datamodule import progress
from keras_datamodule.engine.plan.examples import Examples, Selection, as_array
from keras_datamodule.engine.store.columns import Part

IDS = "ids"

_LABEL_ROWS = 256


@dataclass(frozen=True)
class Extras:
    """What a caller wants in the frame beside the usual columns.

    Attributes:
        probabilities: Whether every class gets a column.
        logits: Whether each of the model's outputs is logits, as `gives_logits` says.
        quantiles: What the last axis of the model's output stands for, if anything.
        metrics: The metrics that `kdm.evaluate` will compute, if it was told. A kind may skip
            costly columns that none of them needs.
        top_k: How many items to recommend. Only a kind that `recommends` is asked for it.
    """

    probabilities: bool = False
    quantiles: tuple[float, ...] = ()
    metrics: tuple[str, ...] = ()
    top_k: int | None = None
    logits: Any = None

    def quantile_columns(self, name: str) -> list[str]:
        """For "load": ["load_q10", "load_q50", "load_q90"]."""
        return [f"{name}_q{100 * quantile:g}" for quantile in self.quantiles]


@dataclass(frozen=True)
class Request:
    """What a kind's `predict` is given.

    Attributes:
        split: "predict", or else the split whose examples come with their truth.
        part: The stored columns.
        examples: The examples to predict, in order.
        batches: Gives the `x` of some `Examples`, in order and after the module's transforms.
    """

    split: str
    part: Part
    examples: Examples
    batches: Callable[[Examples], tf.data.Dataset]
    extras: Extras = field(default_factory=Extras)

    @property
    def has_truth(self) -> bool:
        """Whether the examples have labels, which the frame must show as `truth`."""
        return self.split != "predict"

    def outputs(self, model: Any) -> Any:
        """The model's outputs in NumPy, with a row for each example."""
        if self.examples.buckets is None and not self.examples.row_widths:
            return self._all_at_once(model)
        return joined(list(self.batch_outputs(model)))

    def batch_outputs(self, model: Any) -> Iterator[Any]:
        """The outputs of one batch after another, each only as wide as its own examples need."""
        if not hasattr(model, "predict_on_batch"):
            return iter([self._all_at_once(model)])

        def predict(x: Any) -> Any:
            if any(isinstance(leaf, tf.SparseTensor) for leaf in tf.nest.flatten(x)):
                # On JAX, Keras converts a sparse tensor only if it comes in a dataset.
                return model.predict(tf.data.Dataset.from_tensors(x), verbose=0)
            outputs = model.predict_on_batch(x)
            strategy = getattr(model, "distribute_strategy", None)
            if strategy is None or strategy.num_replicas_in_sync == 1:
                return outputs
            # Under a tf.distribute strategy, every replica answers for the whole batch.
            rows = keras.tree.flatten(x)[0].shape[0]
            return keras.tree.map_structure(lambda output: output[:rows], outputs)

        return self.each(predict)

    def map(self, function: Callable[[Any], Any]) -> Any:
        """Like `outputs`, for a function of each NumPy `x`, such as one that decodes a text."""
        return joined(list(self.each(function)))

    def each(self, function: Callable[[Any], Any]) -> Iterator[Any]:
        """Yields a function's arrays for one NumPy `x` after another, a row for each example."""
        rows = 0
        with progress.stage("Predicting", len(self.examples)):
            for x in self.batches(self.examples):
                outputs = checked_outputs(function(in_numpy(x)))
                rows += count_rows(outputs)
                progress.advance(count_rows(outputs))
                yield outputs
        check_rows(rows, len(self.examples))

    def _all_at_once(self, model: Any) -> Any:
        with progress.stage("Predicting"):
            outputs = model.predict(self.batches(at_one_width(self.examples)), verbose=0)
        return checked_outputs(outputs, len(self.examples))

    def ids(self) -> pl.DataFrame:
        """The column `row`, which holds the examples' ids, or the ids that `encode` stored.

        Those come from `part.append_frame("ids", ...)`, with a row for every id of an example.
        A split with its truth gets both.
        """
        rows = pl.Series("row", as_array(self.examples.ids), pl.Int64)
        if IDS not in self.part:
            return rows.to_frame()
        ids = self.part.frame(IDS)[rows]
        return ids.with_columns(rows) if self.has_truth and "row" not in ids else ids

    def labels(self) -> Any:
        """The examples' `y` as it is stored, before any transform. None if there is none."""
        ids, examples = as_array(self.examples.ids), self.examples
        pieces = np.split(ids, range(_LABEL_ROWS, len(ids), _LABEL_ROWS))
        found = [examples.gather(Selection(piece, examples.widths)).y for piece in pieces]
        return None if found[0] is None else joined(found)


def in_order(examples: Examples) -> Examples:
    """The same examples one after another, whatever their length or their source."""
    buckets = examples.buckets and replace(examples.buckets, grouped=False)
    return replace(examples, buckets=buckets, sources=None)


def at_one_width(examples: Examples) -> Examples:
    """All padded to the widest, since `model.predict` can't join outputs of different widths."""
    return replace(examples, buckets=None, row_widths={})


def row_numbers(rows: int) -> pl.DataFrame:
    """The ids of inputs that have none."""
    return pl.DataFrame({"row": np.arange(rows)})


def checked_outputs(outputs: Any, inputs: int | None = None) -> Any:
    """Turns outputs into plain NumPy, and refuses those that can't be matched with the inputs."""

    def plain(output: Any) -> np.ndarray:
        array = np.asarray(output)
        if not array.ndim:
            raise ValueError("Expected the model to give a row for each input. Received: a scalar.")
        return array if array.dtype.isbuiltin == 1 else array.astype(np.float32)  # bfloat16

    outputs = keras.tree.map_structure(plain, outputs)
    if inputs is not None:
        check_rows(count_rows(outputs), inputs)
    return outputs


def count_rows(outputs: Any) -> int:
    """The rows of an array, or of a structure of arrays."""
    return len(keras.tree.flatten(outputs)[0])


def check_rows(rows: int, inputs: int) -> None:
    """Refuses outputs that don't have one row for each input."""
    if rows != inputs:
        raise ValueError(
            f"The model gave {rows:,} outputs for {inputs:,} inputs, so they can't be "
            "matched. Transforms and hooks must keep every row when predicting."
        )


def in_numpy(structure: Any) -> Any:
    """The same structure with NumPy arrays for its dense tensors. Sparse ones stay as they are."""
    return tf.nest.map_structure(
        lambda leaf: leaf.numpy() if isinstance(leaf, tf.Tensor) else leaf, structure
    )


def joined(batches: list[Any]) -> Any:
    """Joins batches of outputs. Where they differ in width, the narrower are padded with 0."""

    def join(*arrays: np.ndarray) -> np.ndarray:
        if len(shapes := {array.shape[1:] for array in arrays}) == 1:
            return np.concatenate(arrays)
        widest = np.max(list(shapes), axis=0)
        gaps = ([(0, 0), *((0, gap) for gap in widest - array.shape[1:])] for array in arrays)
        return np.concatenate(list(map(np.pad, arrays, gaps)))

    return keras.tree.map_structure(join, *batches)
