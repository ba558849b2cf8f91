"""Looks things up in a stored part: a split's units, a mixture's sources, a row's origin."""

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import offsets_of
from keras_datamodule.errors import DataError
from keras_datamodule.kind import Ids, Part
from keras_datamodule.readers.chunk import Chunk


def units_of(part: Part, split: str) -> Ids:
    """The units of a split, which has all of a source's unless some were held out."""
    return part.get(f"units of {split}", range(sum(part.info["units"])))


def source_bounds(part: Part, units: np.ndarray) -> np.ndarray:
    """Where each source of a mixture begins among the ascending `units`, and where the last ends.

    With sources of 3 and 2 units: [0, 1, 4] -> [0, 2, 3].
    """
    return np.searchsorted(units, offsets_of(np.array(part.info["units"])))


def cell_error(part: Part, row: int, column: str, problem: str) -> DataError:
    """The error for a stored row. It names the file and the line that the row came from."""
    return Chunk(pl.DataFrame(), part.frame("places")).error(row, column, problem)
