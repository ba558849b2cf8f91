"""Predictions as a frame that joins back to the input."""

from typing import Any

import keras
import polars as pl

from keras_datamodule.kind.frames import prediction_frame
from keras_datamodule.kind.request import checked_outputs, count_rows, row_numbers
from keras_datamodule.module.base import DataModule
from keras_datamodule.module.core import Core


def predict(model: keras.Model, data: DataModule, source: Any = None) -> pl.DataFrame:
    """Runs the model over a source, and returns its outputs beside the ids of the inputs.

    There is a row for each input, forecast step or document, in input order, in original units and
    without padding.

    Args:
        model: The trained model.
        data: The module it was trained on, or one from `kdm.load`.
        source: What to predict. By default, that of `data.predict_dataset()`.

    Example:
        >>> kdm.predict(model, data, "new.csv").write_parquet("predictions.parquet")
    """
    core = Core(data)
    if not core.overrides("predict_dataset"):
        prepared = core.open_predict(source)
        return prepared.predict(model, core.predict_batches(prepared))
    batches = data.predict_dataset() if source is None else data.predict_dataset(source)
    if core.learnt() is not None:
        return core.open_predict(source).predict(model, batches)
    outputs = checked_outputs(model.predict(batches, verbose=0), None)  # There are no ids.
    return prediction_frame(row_numbers(count_rows(outputs)), outputs)
