"""Which columns are features, labels, weights and keys, and which spec each one gets."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from keras_datamodule import checks
from keras_datamodule.engine.store import pooling
from keras_datamodule.features.categorical import Categorical
from keras_datamodule.features.cells import is_ragged, shape_of
from keras_datamodule.features.labels import Weight, label_spec
from keras_datamodule.features.numeric import Numeric
from keras_datamodule.features.spec import Spec
from keras_datamodule.readers.spool import Spool


@dataclass(frozen=True)
class Specs:
    """The specs of each part of a batch, once train's columns have settled them."""

    x: dict[str, Spec]
    y: dict[str, Spec]
    weight: dict[str, Spec]

    @property
    def all(self) -> dict[str, Spec]:
        """Every spec, by name."""
        return self.x | self.y | self.weight


@dataclass(frozen=True)
class Roles:
    """What the constructor was told about the columns.

    Attributes:
        given: The user's `features`, which may also hold the specs of the labels and the weight.
        time: The column of `split_by_time`, if there is one.
        labels_by_name: Whether `y` is a dict.
        scale: For the numeric features that have no scale of their own.
    """

    given: Mapping[str, Spec | None]
    labels: tuple[str, ...]
    weight: tuple[str, ...]
    ids: tuple[str, ...]
    groups: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    stratify: bool | None = None
    labels_by_name: bool = False
    scale: str | None = None

    def __post_init__(self) -> None:
        if self.stratify is not None:
            checks.flag("stratify", self.stratify)
        if self.stratify and (self.time or not self.labels):
            raise ValueError("`stratify=True` needs a `label`, and can't go with `split_by_time`.")

    @property
    def splitters(self) -> tuple[str, ...]:
        """The columns that decide who is held out."""
        return self.groups + self.time

    @property
    def features(self) -> dict[str, Spec | None]:
        """The features that were named."""
        return {n: spec for n, spec in self.given.items() if n not in self.labels + self.weight}

    @property
    def wanted(self) -> dict[str, Spec | None]:
        """Every column that was named for the batch."""
        return self.features | {name: self.given.get(name) for name in self.labels} | self._weight()

    def bind(self, features: Mapping[str, Spec], chunks: Spool) -> Specs:
        """Settles what the specs of these features and of the labels leave open."""
        x = {name: self._scaled(spec).bind(name, chunks.schema) for name, spec in features.items()}
        return Specs(x, {name: self._label(name, chunks) for name in self.labels}, self._weight())

    def _scaled(self, spec: Spec) -> Spec:
        if isinstance(spec, Numeric) and spec.is_float and not spec.scale:
            return dataclasses.replace(spec, scale=self.scale)
        return spec

    def _label(self, name: str, chunks: Spool) -> Spec:
        given = self.given.get(name)
        if (names := chunks.class_names.get(name)) and given in (None, Categorical()):
            given = Categorical(vocabulary=names)  # The source's own order, as of a ClassLabel.
        spec = label_spec(name, given, chunks.schema)
        if given is None and isinstance(spec, Numeric) and is_ragged(spec.shape):
            # Padding a label would make up targets, so every row must have the first row's shape.
            first = next(chunks.select([name])).frame[name][0:1]
            shape = []
            while shape_of(first.dtype):
                first = first[0:1].explode(empty_as_null=True, keep_nulls=True)
                shape.append(len(first))
            shape = pooling.as_first(shape)
            return dataclasses.replace(spec, shape=() if shape == [1] else tuple(shape))
        return spec

    def _weight(self) -> dict[str, Spec]:
        return {n: Weight(default=getattr(self.given.get(n), "default", None)) for n in self.weight}
