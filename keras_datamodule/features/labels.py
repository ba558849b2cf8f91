"""Specs for labels and weights. A missing value is an error here, and is not filled in."""

import copy
import dataclasses
import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Ragged
from keras_datamodule.engine.store import pooling
from keras_datamodule.errors import quote, suggest
from keras_datamodule.features import cells
from keras_datamodule.features.categorical import Categorical, CategoryTally, keys_of, screen_text
from keras_datamodule.features.cells import Cells
from keras_datamodule.features.feature_set import FeatureSet, Pass
from keras_datamodule.features.numeric import NumberTally, Numeric, NumericEncoder, rows_missing
from keras_datamodule.features.spec import Columns, Encoder, Spec, Tally
from keras_datamodule.features.vocabulary import Vocabulary
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.types import precision
from keras_datamodule.readers.types.columns import numbers

_MOST_CLASSES = 100_000
_MISSING = 'the {} is missing. Fill it in, or pass on_error="skip" to leave such rows out.'


def label_spec(name: str, given: Spec | None, schema: Mapping[str, pl.DataType]) -> Spec:
    """The spec for a label, from the user's or from its column: text is classes, numbers stay."""
    shape, leaf = cells.shape_of(schema[name]), cells.leaf_of(schema[name])
    if given is None and (leaf.is_numeric() or leaf == pl.Boolean):
        return Target(shape, "int64" if leaf.is_integer() or leaf == pl.Boolean else "float32")
    if isinstance(given, Numeric):
        return Target(**dataclasses.asdict(given))
    bound = (given or Categorical()).bind(name, schema)
    if isinstance(bound, Categorical):
        if bound != Categorical(bound.vocabulary, shape=bound.shape):
            raise ValueError(f"The label {quote(name)} takes only a `vocabulary` and a `shape`.")
        return Classes(bound.vocabulary, several=bool(bound.shape))  # type: ignore[arg-type]
    return bound


@dataclass(frozen=True)
class Target(Numeric):
    """A numeric label."""

    def screen(self, name: str, chunk: Chunk, ledger: Ledger) -> Chunk:
        chunk = super().screen(name, chunk, ledger)
        if self.default is not None:
            return chunk
        missing = rows_missing(chunk.frame[name])
        return chunk.reject(missing, name, _MISSING.format("label"), ledger)

    def tally(self, name: str) -> Tally:
        return _TargetTally(name, self)

    def restore(self, name: str, state: Mapping[str, Any]) -> "TargetEncoder":
        encoder = TargetEncoder.from_state(name, self, state)
        encoder.num_classes = state["num_classes"]
        encoder.train_classes = state.get("train_classes", encoder.num_classes)
        return encoder


class _TargetTally(NumberTally):
    def __init__(self, name: str, spec: Target) -> None:
        super().__init__(name, spec)
        # The greatest class id so far, or `_MOST_CLASSES` once the label can't be one.
        self.greatest = 0 if spec.size == 1 and not spec.scale else _MOST_CLASSES

    def add(self, chunk: Chunk) -> None:
        super().add(chunk)
        if self.greatest < _MOST_CLASSES:
            self.greatest = int(_class_ids(chunk.frame[self.name]).max(initial=self.greatest))

    def merge(self, other: Any) -> None:
        super().merge(other)
        self.greatest = max(self.greatest, other.greatest)

    def states(self) -> dict[str, dict[str, Any]]:
        classes = max(2, self.greatest + 1) if self.greatest < _MOST_CLASSES else None
        return {self.name: super().states()[self.name] | {"num_classes": classes}}


class TargetEncoder(NumericEncoder):
    """A numeric label's encoder.

    Attributes:
        num_classes: One more than the greatest label of any split, if all of train's could be
            class ids.
        train_classes: The same for train alone.
    """

    num_classes: int | None = None
    train_classes: int | None = None

    def state(self) -> dict[str, Any]:
        state = super().state() | {"num_classes": self.num_classes}
        is_widened = self.train_classes != self.num_classes
        return state | {"train_classes": self.train_classes} if is_widened else state


def cover_classes(labels: FeatureSet, rows: Pass, ledger: Ledger) -> list[dict[str, Any]]:
    """Returns the labels' state with room in `num_classes` for labels that train lacks.

    If train has 0 to 2 and these rows have a 4, `num_classes` goes from 3 to 5. Such labels are
    counted but not refused, since whole numbers may also be the target of a regression.
    """
    encoders = {name: copy.copy(encoder) for name, encoder in labels.encoders.items()}
    for name, encoder in encoders.items():
        if not isinstance(encoder, TargetEncoder):
            continue
        if not encoder.num_classes:
            if encoder.spec.size == 1 and not encoder.scaler:
                _count_stray_negatives(name, rows([name]), ledger)
            continue
        greatest = 0
        for chunk in rows([name]):
            ids = _class_ids(chunk.frame[name].drop_nulls())
            outside = np.count_nonzero(ids >= encoder.train_classes)
            ledger.count(f"labels of {quote(name)} outside the range of train's", int(outside))
            greatest = int(ids.max(initial=greatest, where=ids < _MOST_CLASSES))
        overall = pooling.pooled(functools.partial(int, greatest), max)
        encoder.num_classes = max(encoder.num_classes, overall + 1)
    return FeatureSet(labels.specs, encoders).state()


def _count_stray_negatives(name: str, chunks: Iterable[Chunk], ledger: Ledger) -> None:
    """Counts a negative label that probably means "unlabelled", such as -1 among 0, 1 and 2.

    It must be the only negative value, and all others must be possible class ids. -1 beside one
    other value is a binary label. Beside two, as in -1, 0, 1, it is counted only if it is rare.
    """

    def judge(pieces: list[Counter[float] | None]) -> list[dict[str, int]]:
        seen = sum(filter(None, pieces), Counter[float]())
        lowest = min(seen, default=0)
        is_rare = 2 * len(seen) * seen[lowest] < seen.total()  # Under half of an even share.
        is_alone = None not in pieces and sum(label < 0 for label in seen) == 1
        if not (is_alone and len(seen) > 2 and (is_rare or len(seen) > 3)):
            return [{} for _ in pieces]
        note = f"labels of {quote(name)} that are {lowest:.0f}, while all others could be class ids"
        return [{note: own[lowest] if own else 0} for own in pieces]

    for note, number in pooling.shared_out(lambda: _whole_labels(name, chunks), judge).items():
        ledger.count(note, number)


def _whole_labels(name: str, chunks: Iterable[Chunk]) -> Counter[float] | None:
    """How often each label occurs. None unless all are class ids, bar one negative value."""
    seen: Counter[float] = Counter()
    for chunk in chunks:
        values = Cells.of(chunk.frame[name]).values.cast(pl.Float64, strict=False).drop_nulls()
        if ((values != values.floor()) | (values >= _MOST_CLASSES)).any():
            return None
        seen.update(dict(values.alias("label").value_counts().rows()))
        if sum(label < 0 for label in seen) > 1:
            return None
    return seen


def _class_ids(labels: pl.Series) -> np.ndarray:
    """The numbers as int64, with `_MOST_CLASSES` for each that can't be a class id."""
    values = Cells.of(labels).values.cast(pl.Float64, strict=False).to_numpy()
    is_id = (values >= 0) & (values < _MOST_CLASSES) & (values == np.floor(values))
    return np.where(is_id, values, _MOST_CLASSES).astype(np.int64)


@dataclass(frozen=True)
class Weight(Numeric):
    """An example's weight."""

    def screen(self, name: str, chunk: Chunk, ledger: Ledger) -> Chunk:
        chunk = super().screen(name, chunk, ledger)
        if self.default is None:
            missing = rows_missing(chunk.frame[name])
            chunk = chunk.reject(missing, name, _MISSING.format("weight"), ledger)
        column = Cells.of(chunk.frame[name])
        weights = column.values.cast(pl.Float64, strict=False).fill_nan(0).fill_null(0)
        negative = precision.bad_weights(weights.to_numpy())  # The other faults are ruled out.
        problem = "is a negative weight. Make it 0 or more."
        return cells.reject_values(name, column, negative, problem, chunk, ledger)


def floats_of(chunk: Chunk, name: str, ledger: Ledger) -> np.ndarray:
    """A screened column of labels or weights, as float32 `[rows]`."""
    values = numbers(chunk, name, "float64").reshape(len(chunk))
    return precision.narrow(values, np.float32, name, ledger)


@dataclass(frozen=True)
class Classes(Spec):
    """A label that names a class. Ids run from 0, with none reserved.

    Attributes:
        names: The classes in order of id. By default those of train, sorted.
        several: Whether a row lists any number of classes, which gives a multi-hot vector.
    """

    names: Sequence[str] | None = None
    several: bool = False

    def screen(self, name: str, chunk: Chunk, ledger: Ledger) -> Chunk:
        chunk = screen_text(name, chunk, ledger)
        if not self.several:
            chunk = cells.screen_shape(name, (), chunk, ledger)
        column = Cells.of(chunk.frame[name])
        missing = column.rows_with(keys_of(column.values).is_null().to_numpy())
        if not self.several:
            missing |= column.lengths == 0
        problem = _MISSING.format("label") + ' If a class is called "NA", pass na_values=[].'
        chunk = chunk.reject(missing, name, problem, ledger)
        return ClassEncoder(name, self, self.names).screen(chunk, ledger) if self.names else chunk

    def tally(self, name: str) -> Tally | None:
        return None if self.names else _ClassTally(name, Categorical())

    def restore(self, name: str, state: Mapping[str, Any]) -> "ClassEncoder":
        return ClassEncoder(name, self, state.get("class_names", self.names))


class _ClassTally(CategoryTally):
    def states(self) -> dict[str, dict[str, Any]]:
        names = pl.Series(self.counts.ranked(), dtype=pl.String)
        return {self.name: {"class_names": sorted_classes(names)}}


def sorted_classes(names: pl.Series) -> list[str]:
    """Distinct class names in the order of their ids. Class "10" follows class "9"."""
    names = names.sort()
    as_numbers = names.cast(pl.Float64, strict=False)
    if not as_numbers.has_nulls():
        names = names.gather(np.argsort(as_numbers.to_numpy(), kind="stable"))
    return names.to_list()


class ClassEncoder(Encoder):
    """Turns class names into int32 ids."""

    def __init__(self, name: str, spec: Classes, class_names: Sequence[str]) -> None:
        self.name, self.spec, self.class_names = name, spec, list(class_names)
        self.vocabulary, self.num_classes = Vocabulary(class_names), len(class_names)

    def screen(self, chunk: Chunk, ledger: Ledger) -> Chunk:
        column = Cells.of(chunk.frame[self.name])
        keys = keys_of(column.values)
        unknown = self.vocabulary.lookup(keys, -1) < 0
        if not unknown.any():
            return chunk
        hint = suggest(keys[int(unknown.argmax())] or "", self.class_names)
        problem = (
            f"is not a class {'of the vocabulary' if self.spec.names else 'that train has'}.{hint} "
            "Fix it, or list every class in the label's spec: kdm.Categorical(vocabulary=[...])."
        )
        return cells.reject_values(self.name, column, unknown, problem, chunk, ledger)

    def encode(self, chunk: Chunk, ledger: Ledger) -> Columns:
        column = Cells.of(chunk.frame[self.name])
        keys = keys_of(column.values)
        ids = self.vocabulary.lookup(keys, -1)
        if (ids < 0).any():  # The row is counted and split by now, so it can't be skipped.
            self.screen(chunk, Ledger())
        if not self.spec.names:
            self.vocabulary.count_lookalikes(self.name, keys, ledger, ids)
        return {"ids": Ragged.from_lengths(ids, column.lengths) if self.spec.several else ids}

    def gather(self, columns: Columns, rows: np.ndarray, width: int | None) -> np.ndarray:
        ids = columns["ids"]
        if not isinstance(ids, Ragged):
            return cells.take(ids, rows)
        real = np.flatnonzero(rows >= 0)
        listed = ids.take(rows[real])
        hot = np.zeros((len(rows), len(self.class_names)), np.float32)
        hot[np.repeat(real, listed.lengths), listed.values] = 1
        return hot

    def width(self, columns: Columns, rows: np.ndarray) -> None:
        return None

    def state(self) -> dict[str, Any]:
        return {"class_names": self.class_names}

    def summary(self) -> str:
        first = ", ".join(quote(name, 20) for name in self.class_names[:5])
        more = ", ..." if len(self.class_names) > 5 else ""
        return f"{len(self.class_names):,} classes: {first}{more}"
