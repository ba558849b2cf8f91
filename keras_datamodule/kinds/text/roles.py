"""The columns beside the text: a label, a weight, more features and ids."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from keras_datamodule import checks
from keras_datamodule.errors import quote
from keras_datamodule.features import feature_set
from keras_datamodule.features.categorical import Categorical
from keras_datamodule.features.inference import column_types, infer_specs
from keras_datamodule.features.labels import Weight, label_spec
from keras_datamodule.features.spec import Spec
from keras_datamodule.features.text import Text
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.tables import ColumnType


@dataclass(frozen=True)
class Roles:
    """What the constructor was told about the columns.

    Attributes:
        given: The user's `features`, which may also hold the label's spec.
    """

    inputs: tuple[str, ...]
    target: str | None
    label: str | None
    weight: str | None
    ids: tuple[str, ...]
    given: Mapping[str, Spec | None]

    def __post_init__(self) -> None:
        names = [*self.texts, *filter(None, [self.label, self.weight]), *self.features]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"The column {quote(repeated)} is given two roles. Give it one.")
        if self.weight and not (self.label or self.target):
            raise ValueError("`weight` needs a `label` to weigh.")

    @property
    def texts(self) -> tuple[str, ...]:
        """The columns that the module tokenises."""
        return (*self.inputs, self.target) if self.target else self.inputs

    @property
    def features(self) -> dict[str, Spec | None]:
        """The other columns of `x`."""
        return {name: spec for name, spec in self.given.items() if name != self.label}

    def columns(self, split: str) -> tuple[list[str], list[str]]:
        """The columns that a source of this split must have, and those that it may."""
        needed, sought = feature_set.fields_of(self.features)
        if split == "predict":
            return [*self.inputs, *needed], [*sought, *self.ids]
        if self.weight:  # Weights often exist for training alone.
            (needed if split == "train" else sought).append(self.weight)
        return [*self.texts, *filter(None, [self.label]), *needed], sought

    def types(self) -> dict[str, ColumnType]:
        """The types that needn't be inferred."""
        weight = {self.weight: Weight()} if self.weight else {}
        return column_types({**self.given, **weight, **dict.fromkeys(self.texts, Text())})

    def bind(self, chunks: Spool) -> dict[str, dict[str, Spec]]:
        """The specs of `x`, `y` and the weight, settled on the training source."""
        schema = chunks.schema
        open_names = [name for name, spec in self.features.items() if spec is None]
        inferred = infer_specs(open_names, chunks.select(open_names))
        x = {
            name: (spec or inferred.get(name) or Categorical()).bind(name, schema)
            for name, spec in self.features.items()
        }
        label = self.label
        y = {label: label_spec(label, self.given.get(label), schema)} if label else {}
        return {"x": x, "y": y, "weight": {self.weight: Weight()} if self.weight else {}}


def column_names(argument: str, value: Any) -> tuple[str, ...]:
    """Accepts one column's name, or several."""
    if not (names := checks.names(argument, value)):
        raise ValueError(checks.expected(argument, "a column name or a list of them", value))
    return names
