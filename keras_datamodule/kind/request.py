"""`Request`: the examples that `kdm.predict` is asked about, and running a model over them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import polars as pl
import tensorflow as tf

from keras_datamodule.engine.plan.examples import Examples
from keras_datamodule.engine.store.columns import Part

IDS = "ids"


@dataclass(frozen=True)
class Request:
    """What a kind's `predict` is given.

    Attributes:
        part: The stored columns.
        examples: The examples to predict, in order.
        batches: Their `x`, after the module's transforms.
    """

    part: Part
    examples: Examples
    batches: tf.data.Dataset

    def outputs(self, model: Any) -> Any:
        """The model's outputs in NumPy, with a row for each example."""
        return checked_outputs(model.predict(self.batches, verbose=0), len(self.examples))

    def map(self, function: Callable[[Any], Any]) -> Any:
        """Like `outputs`, for a function of each NumPy `x`, such as one that decodes a text."""
        found = [function(x) for x in self.batches.as_numpy_iterator()]
        joined = keras.tree.map_structure(lambda *arrays: np.concatenate(arrays), *found)
        return checked_outputs(joined, len(self.examples))

    def ids(self) -> pl.DataFrame:
        """What `encode` stored with `part.append_frame("ids", ...)`, or else the column `row`."""
        return self.part.frame(IDS) if IDS in self.part else row_numbers(len(self.examples))


def row_numbers(rows: int) -> pl.DataFrame:
    """The ids of inputs that have none."""
    return pl.DataFrame({"row": np.arange(rows)})


def checked_outputs(outputs: Any, inputs: int | None) -> Any:
    """Turns outputs into plain NumPy, and refuses those that can't be matched with the inputs."""

    def plain(output: Any) -> np.ndarray:
        array = np.asarray(output)
        return array if array.dtype.isbuiltin == 1 else array.astype(np.float32)  # bfloat16

    if inputs is not None and (rows := count_rows(outputs)) != inputs:
        raise ValueError(
            f"The model gave {rows:,} outputs for {inputs:,} inputs, so they can't be "
            "matched. Transforms and hooks must keep every row when predicting."
        )
    return keras.tree.map_structure(plain, outputs)


def count_rows(outputs: Any) -> int:
    """The rows of an array, or of a structure of arrays."""
    return len(keras.tree.flatten(outputs)[0])
