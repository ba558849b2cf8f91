"""What a kind of rows learnt from train, ready to turn rows into batches."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_datamodule.engine.arrays import Batch
from keras_datamodule.features.feature_set import FeatureSet
from keras_datamodule.features.spec import Columns
from keras_datamodule.kind.rows.roles import Specs


class RowState:
    """The feature sets of `x`, `y` and the weight.

    Attributes:
        column_types: The types of train's columns, if it is a table. Later sources are read alike.
    """

    def __init__(self, learnt: Mapping[str, Any], labels_by_name: bool) -> None:
        self.x, self.y, self.weight = (
            FeatureSet.from_state(learnt[part], part) for part in ("x", "y", "weight")
        )
        self.column_types = learnt.get("column_types", {})
        self.labels_by_name = labels_by_name

    def sets(self, labelled: bool) -> tuple[FeatureSet, ...]:
        """The sets that a source is encoded with."""
        return (self.x, self.y, self.weight) if labelled else (self.x,)

    def specs(self, labelled: bool) -> Specs:
        """The specs of those sets."""
        return Specs(self.x.specs, *(s.specs if labelled else {} for s in (self.y, self.weight)))

    def with_labels(
        self, x: Any, columns: Columns, rows: np.ndarray, widths: Mapping[str, int] | None
    ) -> Batch:
        """The batch of some stored rows, given its `x`."""
        y = self.y.gather(columns, rows, widths) if self.y.specs else {}
        return self.batch(x, y, self.weight.gather(columns, rows) if self.weight.specs else {})

    def batch(self, x: Any, y: dict[str, Any], weight: dict[str, Any]) -> Batch:
        """Lays out a batch from the labels and the weight by name. Either may be empty."""
        return Batch(x, self.like_y(y), next(iter(weight.values()), None))

    def like_y(self, by_label: dict[str, Any]) -> Any:
        """The dict if `y` is a dict, and else its only value. None if there is no label."""
        return by_label if by_label and self.labels_by_name else next(iter(by_label.values()), None)

    def of_labels(self, attribute: str) -> Any:
        """An attribute of each label's encoder, such as "num_classes", laid out like `y`."""
        encoders = self.y.encoders.items()
        return self.like_y({name: getattr(encoder, attribute, None) for name, encoder in encoders})
