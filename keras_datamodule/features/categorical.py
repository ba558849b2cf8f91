"""Categories: strings or integers to ids, through a vocabulary or a hash."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.errors import quote
from keras_datamodule.features import cells
from keras_datamodule.features.cells import Cells, Shape
from keras_datamodule.features.spec import Columns, Encoder, Spec, Tally
from keras_datamodule.features.vocabulary import Counts, Vocabulary, read_vocabulary
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.access import find_files

NO_VALUE = 0  # Missing, or padding: the id that `Embedding(mask_zero=True)` masks.
UNKNOWN = 1
FIRST_VALUE = 2


@dataclass(frozen=True)
class Categorical(Spec):
    """A category, or a list of them, as int32 ids.

    Id 0 is a missing value or padding, id 1 a value that the vocabulary lacks, and the
    vocabulary's values follow from 2. Values are compared as text: `7`, `7.0` and `"7"` are one.

    Args:
        vocabulary: The values, or a UTF-8 file with one on each line. By default they are learnt
            from train, commonest first.
        hash_buckets: Hash instead, into ids from 1 to `hash_buckets - 1`, as
            `keras.layers.Hashing(hash_buckets, mask_value="")` does strings. The ids are the same
            in every process and release.
        shape: `()`, a vector's `(3,)` or a list's `(None,)`. By default, as the data has it.
        default: The value that stands in for a missing one. Without it a missing value gets id
            0, but a TFRecord that lacks the feature is an error, unless the default is `""`.
        max_length: For a list: cut and pad to exactly this length.
        min_count: A learnt vocabulary leaves out values that train has less often. That also trains
            id 1.
        vocab_size: The most ids of a learnt vocabulary, the two reserved ones included.

    Example:
        >>> features = {"city": kdm.Categorical(), "user": kdm.Categorical(hash_buckets=4096)}
    """

    vocabulary: Sequence[str | int] | str | Path | None = None
    hash_buckets: int | None = None
    shape: Shape | None = None
    default: str | int | None = None
    max_length: int | None = None
    min_count: int = 1
    vocab_size: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "vocabulary", _checked_vocabulary(self.vocabulary))
        if self.shape is not None or self.max_length is not None:
            shape = (None,) if self.shape is None else self.shape
            object.__setattr__(self, "shape", cells.check_shape(shape, self.max_length))
        if self.default is not None:
            object.__setattr__(self, "default", _checked_key("default", self.default))
        checks.optional_integer("hash_buckets", self.hash_buckets, 2)
        checks.optional_integer("vocab_size", self.vocab_size, FIRST_VALUE + 1)
        learnt = checks.integer("min_count", self.min_count) > 1 or self.vocab_size is not None
        if (self.vocabulary is not None) + (self.hash_buckets is not None) + learnt > 1:
            raise ValueError(
                "Expected one way to number the categories: `vocabulary`, `hash_buckets`, or a "
                "vocabulary learnt within `min_count` and `vocab_size`. Received several."
            )

    def files(self) -> tuple[str, ...]:
        return tuple(find_files(self.vocabulary)) if isinstance(self.vocabulary, str) else ()

    def bind(self, name: str, schema: Mapping[str, pl.DataType]) -> "Categorical":
        shape = cells.shape_of(schema[name]) if self.shape is None else self.shape
        vocabulary = read_vocabulary(self.files()) if self.files() else self.vocabulary
        return dataclasses.replace(self, shape=shape, vocabulary=vocabulary)

    def screen(self, name: str, chunk: Chunk, ledger: Ledger) -> Chunk:
        if self.shape is not None:
            chunk = cells.screen_shape(name, self.shape, chunk, ledger)
        return screen_text(name, chunk, ledger)

    def tally(self, name: str) -> Tally | None:
        is_given = self.hash_buckets or self.vocabulary is not None
        return None if is_given else CategoryTally(name, self)

    def restore(self, name: str, state: Mapping[str, Any]) -> Encoder:
        return CategoricalEncoder(name, self, state.get("vocabulary", []))


class CategoryTally(Tally):
    """How often each value of a column occurs."""

    def __init__(self, name: str, spec: Categorical) -> None:
        self.name, self.spec, self.counts = name, spec, Counts()

    def add(self, chunk: Chunk) -> None:
        column = chunk.frame[self.name]
        keys = keys_of(Cells.of(column).values)
        self.counts.add(keys)
        if self.spec.default and (keys.has_nulls() or column.has_nulls()):
            self.counts.add(pl.Series([self.spec.default]))

    def merge(self, other: "CategoryTally") -> None:
        self.counts.merge(other.counts)

    def states(self) -> dict[str, dict[str, Any]]:
        limit = self.spec.vocab_size and self.spec.vocab_size - FIRST_VALUE
        return {self.name: {"vocabulary": self.counts.ranked(self.spec.min_count, limit)}}


class CategoricalEncoder(Encoder):
    """Looks values up, or hashes them.

    Attributes:
        fill: The id of a missing value.
    """

    def __init__(self, name: str, spec: Categorical, learnt: Sequence[str]) -> None:
        self.name, self.spec, self._learnt = name, spec, list(learnt)
        self.max_length = spec.max_length
        self.vocabulary = Vocabulary(spec.vocabulary or learnt, FIRST_VALUE)  # type: ignore[arg-type]
        self.id_count = spec.hash_buckets or FIRST_VALUE + len(self.vocabulary)
        self.fill = int(self._ids(pl.Series([spec.default]))[0]) if spec.default else NO_VALUE

    @property
    def names(self) -> list[str]:
        """What each id of the vocabulary stands for."""
        return ["", "[UNK]", *self.vocabulary.values]

    def encode(self, chunk: Chunk, ledger: Ledger) -> Columns:
        column = Cells.of(chunk.frame[self.name])
        keys = keys_of(column.values)
        ids = self._ids(keys)
        missing = keys.is_null().to_numpy()
        if not self.spec.hash_buckets:
            unknown = np.count_nonzero(ids == UNKNOWN) - keys.null_count()
            ledger.count(f"unknown values in {quote(self.name)}", int(unknown))
            if not column.values.dtype.is_numeric():
                # If the user's vocabulary lists two spellings, that is on purpose.
                if self.spec.vocabulary:
                    self.vocabulary.count_lookalikes(self.name, keys.filter(ids == UNKNOWN), ledger)
                else:
                    self.vocabulary.count_lookalikes(self.name, keys, ledger, ids)
        ids[missing] = self.fill
        rows = column.arrange(ids, self.spec.shape or (), self.fill)
        return {"ids": cells.finish_rows(self.name, rows, missing, self.max_length, ledger)}

    def state(self) -> dict[str, Any]:
        return {"vocabulary": self._learnt}

    def summary(self) -> str:
        shape = f" {self.spec.shape}" if self.spec.shape else ""
        how = "hashed" if self.spec.hash_buckets else f"{len(self.vocabulary):,} values"
        return f"categorical{shape}, {how}, {self.id_count:,} ids"

    def _ids(self, keys: pl.Series) -> np.ndarray:
        if not self.spec.hash_buckets:
            return self.vocabulary.lookup(keys, UNKNOWN)
        # Python's and Polars's hashes change between processes or releases. TensorFlow promises
        # that this one never does, and a streamed pipeline can run the same op.
        import tensorflow as tf

        keys = keys.fill_null("")
        distinct = keys.unique()
        strings = tf.constant(distinct.to_list(), tf.string)
        buckets = tf.strings.to_hash_bucket_fast(strings, self.spec.hash_buckets - 1).numpy() + 1
        ids = keys.replace_strict(distinct, buckets, return_dtype=pl.Int32)
        return ids.cast(pl.Int32).to_numpy(writable=True)


def keys_of(values: pl.Series) -> pl.Series:
    """Values as the text that they are compared by: [7.0, 7.5, NaN] -> ["7", "7.5", null].

    An empty string becomes null too.
    """
    if values.dtype.is_float():  # pandas turns a column of integers with a gap into floats.
        values = values.fill_nan(None)
        whole = values.cast(pl.Int64, strict=False).cast(pl.String)
        is_whole = (values == values.floor()) & whole.is_not_null()
        return whole.zip_with(is_whole.fill_null(False), values.cast(pl.String))
    text = values.cast(pl.String)
    return text.set(blank, None) if (blank := text == "").any() else text


def not_text(values: pl.Series) -> np.ndarray:
    """Which values can't be read as text: bytes that are not UTF-8, and objects."""
    if values.dtype in (pl.Struct, pl.Object, pl.Duration):
        return values.is_not_null().to_numpy()
    if values.dtype == pl.Binary:
        try:
            values.cast(pl.String)
        except pl.exceptions.ComputeError:  # It doesn't say which, so only now is each one tried.
            each = values.fill_null(b"")
            return np.array([value.decode(errors="replace").encode() != value for value in each])
    return np.zeros(len(values), bool)


def screen_text(name: str, chunk: Chunk, ledger: Ledger) -> Chunk:
    """Rejects the rows that `keys_of` can't read."""
    if chunk.frame[name].dtype == pl.String:
        return chunk
    column = Cells.of(chunk.frame[name])
    problem = "is not UTF-8 text or a number. Fix it, or keep bytes as they are with kdm.Raw()."
    return cells.reject_values(name, column, not_text(column.values), problem, chunk, ledger)


def _checked_key(argument: str, value: Any) -> str:
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str | bytes | int | float):
        raise TypeError(checks.expected(argument, "made of strings or integers", value))
    return value if isinstance(value, str) else keys_of(pl.Series([value]))[0] or ""


def _checked_vocabulary(vocabulary: Any) -> tuple[str, ...] | str | None:
    if vocabulary is None or isinstance(vocabulary, str | Path):
        return None if vocabulary is None else str(vocabulary)
    # A set would number its values differently in each process.
    if isinstance(vocabulary, set | frozenset) or not isinstance(vocabulary, Iterable):
        raise TypeError(checks.expected("vocabulary", "a list of values or a file", vocabulary))
    keys = tuple(_checked_key("vocabulary", value) for value in vocabulary)
    if not keys or "" in keys:
        what = "at least one value, and no empty one (a missing value has id 0)"
        raise ValueError(checks.expected("vocabulary", what, list(keys[:10])))
    check_distinct(keys)
    return keys


def check_distinct(vocabulary: Sequence[str]) -> None:
    """Refuses a `vocabulary` argument that lists a value twice, and names the value."""
    key, count = Counter(vocabulary).most_common(1)[0]
    if count > 1:
        raise ValueError(f"Expected `vocabulary` to have no duplicate. It repeats {quote(key)}.")
