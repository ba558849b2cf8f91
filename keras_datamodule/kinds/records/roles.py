"""Which columns are features, labels, weights and keys, and which spec each one gets."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from keras_datamodule import checks
from keras_datamodule.errors import quote
from keras_datamodule.features.cells import is_ragged, shape_of
from keras_datamodule.features.inference import infer_specs
from keras_datamodule.features.labels import Weight, label_spec
from keras_datamodule.features.numeric import Numeric
from keras_datamodule.features.spec import Spec
from keras_datamodule.readers.spool import Spool


@dataclass(frozen=True)
class Specs:
    """The bound specs of each part of a batch."""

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
        scale: For the numeric features that have no scale of their own.
    """

    given: Mapping[str, Spec | None]
    labels: tuple[str, ...]
    weight: tuple[str, ...]
    ids: tuple[str, ...]
    groups: tuple[str, ...]
    scale: str | None

    def __post_init__(self) -> None:
        for name in self.weight:
            if not self.labels or name in self.labels:
                raise ValueError(checks.expected("weight", "given beside another `label`", name))
            spec = self.given.get(name) or Numeric()
            if not isinstance(spec, Numeric) or spec.shape not in ((), (1,)) or spec.scale:
                raise ValueError(f"The `weight` {quote(name)} must be one number, not scaled.")

    @property
    def features(self) -> dict[str, Spec | None]:
        """The features that were named. If there are none, all other columns are."""
        return {n: spec for n, spec in self.given.items() if n not in self.labels + self.weight}

    @property
    def wanted(self) -> dict[str, Spec | None]:
        """Every column that was named for the batch."""
        weight = {name: self._weight(name) for name in self.weight}
        return self.features | {name: self.given.get(name) for name in self.labels} | weight

    def bind(self, chunks: Spool, floats: bool) -> tuple[Specs, list[str]]:
        """Settles every spec on the training source. Also names the columns that suit none.

        `floats` is for `infer_specs`.
        """
        schema = chunks.schema
        taken = {*self.wanted, *self.ids, *self.groups}
        features = self.features or dict.fromkeys(name for name in schema if name not in taken)
        open_names = [name for name, spec in features.items() if spec is None]
        inferred = infer_specs(open_names, chunks.select(open_names), self.scale, floats)
        unusable = [name for name in open_names if name not in inferred]
        if unusable and self.features:
            raise next(iter(chunks)).error(
                0,
                unusable[0],
                f"{schema[unusable[0]]} is neither numbers nor UTF-8 text. Give it a spec such "
                "as kdm.Raw() or kdm.Categorical(), or leave it out of `features`.",
            )
        x = {
            name: self._scaled(spec or inferred[name]).bind(name, schema)
            for name, spec in features.items()
            if name not in unusable
        }
        if not x and not self.labels:
            problem = (
                "there is no feature of numbers or text. Name the `features`; for lists of "
                "documents, take kdm.RankingDataModule."
            )
            raise next(iter(chunks)).error(0, None, problem)
        y = {name: self._label(name, chunks) for name in self.labels}
        return Specs(x, y, {name: self._weight(name) for name in self.weight}), unusable

    def _scaled(self, spec: Spec) -> Spec:
        if isinstance(spec, Numeric) and spec.is_float and not spec.scale:
            return dataclasses.replace(spec, scale=self.scale)
        return spec

    def _label(self, name: str, chunks: Spool) -> Spec:
        given = self.given.get(name)
        spec = label_spec(name, given, chunks.schema)
        if given is None and isinstance(spec, Numeric) and is_ragged(spec.shape):
            # Padding a label would make up targets, so the first row's shape binds the others.
            first = next(chunks.select([name])).frame[name][0:1]
            shape = []
            while shape_of(first.dtype):
                first = first[0:1].explode(empty_as_null=True, keep_nulls=True)
                shape.append(len(first))
            return dataclasses.replace(spec, shape=() if shape == [1] else tuple(shape))
        return spec

    def _weight(self, name: str) -> Weight:
        return Weight(default=getattr(self.given.get(name), "default", None))
