"""What is learnt from a log: one vocabulary of items, one of users, counts and features."""

from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Ragged
from keras_datamodule.features.categorical import FIRST_VALUE
from keras_datamodule.features.feature_set import FeatureSet
from keras_datamodule.features.vocabulary import Vocabulary
from keras_datamodule.kind import Json
from keras_datamodule.readers.dates.times import TimeFormat
from keras_datamodule.readers.types.ids import as_integers

USER_FEATURES = "user feature"  # Starts the names of their stored columns.


class InteractionState:
    """What was learnt, ready for use.

    Attributes:
        item_ids: How many ids there are for items, the two reserved ones included.
        item_counts: [item ids] The training rows of each.
        item_values: [item ids] Each item as its source has it. Null for the reserved ids.
        item_rows: [item ids] Each item's row among the features of the catalogue, or -1.
    """

    def __init__(self, learnt: Json) -> None:
        self.users = Vocabulary(learnt["users"], FIRST_VALUE)
        self.items = Vocabulary(learnt["items"], FIRST_VALUE)
        self.item_ids = FIRST_VALUE + len(self.items)
        self.item_counts: np.ndarray = learnt["item_counts"]
        self.item_counts.flags.writeable = False
        self.items_are_text: bool = learnt["items_are_text"]
        names = pl.Series([None] * FIRST_VALUE + learnt["items"], dtype=pl.String)
        self.item_values = as_written(names, self.items_are_text)
        self.time_format = learnt["time_format"] and TimeFormat(**learnt["time_format"])
        self.user_features = FeatureSet.from_state(learnt["user_features"], USER_FEATURES)
        self.item_features = FeatureSet.from_state(learnt["item_features"])
        self.item_rows: np.ndarray = learnt["item_rows"]
        self._columns = {
            name: Ragged(*column) if isinstance(column, list) else column
            for name, column in learnt["item_columns"].items()
        }
        self._widths = self.item_features.widths(self._columns, self.item_rows)

    def features_of(self, ids: np.ndarray, prefix: str = "") -> dict[str, Any]:
        """`[*ids.shape, ...]` for each item feature. An item that the catalogue lacks has zeros."""
        if not self.item_features.specs:
            return {}
        found = self.item_features.gather(self._columns, self.item_rows[ids], self._widths)
        return {prefix + name: values for name, values in found.items()}


def as_written(names: pl.Series, is_text: bool) -> pl.Series:
    """Users or items in the type that joins to their source."""
    return names if is_text else as_integers(names)


def by_frequency(names: pl.Series, counts: np.ndarray) -> pl.DataFrame:
    """`name` and `count` in the order in which `Categorical` numbers: commonest first."""
    frame = pl.DataFrame({"name": names, "count": counts})
    return frame.sort("count", "name", descending=[True, False])
