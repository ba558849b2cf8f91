"""Serialised `tf.train.Example`s to columns, with a schema that is given or inferred."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl
import tensorflow as tf
from google.protobuf.message import DecodeError

from keras_datamodule.errors import suggest
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.tfrecord.framing import RECORD, read_records
from keras_datamodule.readers.tfrecord.wire import WireCounts, count_parts
from keras_datamodule.readers.types.columns import as_lists

ValueType = Literal["int", "float", "bytes"]

# TensorFlow quotes a malformed record in its error, which Python then fails to decode.
PARSE_ERRORS = (tf.errors.OpError, UnicodeDecodeError)
TF_TYPES = {"int": tf.int64, "float": tf.float32, "bytes": tf.string}
_POLARS_TYPES = {"int": pl.Int64, "float": pl.Float32, "bytes": pl.Binary}
_KINDS: dict[str, ValueType] = {"int64_list": "int", "float_list": "float", "bytes_list": "bytes"}
REMEDY = 'Fix the record, or pass on_error="skip".'


class Field(NamedTuple):
    """How a feature is written. What is None is inferred. In JSON it is a list of two.

    Attributes:
        kind: Its columns hold Int64, Float32 or Binary.
        length: 1 gives a scalar column, more an `Array`, and "ragged" a `List`.
    """

    kind: ValueType | None = None
    length: int | Literal["ragged"] | None = None


@dataclass(frozen=True)
class ExampleTable:
    """Chunks that all have one schema, and that schema, to pass back as `types` for other files."""

    chunks: Spool
    types: dict[str, Field]


class ExampleParser:
    """Parses Examples by the batch into `List` columns, null where a feature is absent or empty.

    It learns features as they appear, so a later chunk can have more columns than an earlier one.

    Args:
        reading: Takes the faults.
        names: The features to read. None reads all.
        kinds: The kinds that are known beforehand. Such a feature always gets a column.

    Attributes:
        kinds: The kind of every feature that has a column so far.
        seen: The names met so far, wanted or not.
    """

    def __init__(
        self,
        reading: Reading,
        names: Collection[str] | None = None,
        kinds: Mapping[str, ValueType] | None = None,
    ) -> None:
        self._reading = reading
        self._names = None if names is None else set(names)
        self.kinds = dict(kinds or {})
        self.seen: set[str] = set()

    def parse(self, chunk: Chunk) -> tuple[Chunk, np.ndarray]:
        """Parses the column `RECORD`. Returns the good rows' features, and which rows were good."""
        records = chunk.frame[RECORD].to_list()
        good = np.ones(len(records), bool)
        try:
            parts = count_parts(joined := b"".join(records))
            if parts.has_lists:
                self._refuse_feature_lists(records, chunk)
            seen, kinds = self._discover(records, joined, chunk)
            frame = _parse(records, kinds)
            if self._missed_runs(parts, frame, seen):
                raise DecodeError  # See wire.py. Serialised again, each list is one run.
        except (DecodeError, *PARSE_ERRORS):  # Go record by record, to find the bad ones.
            self._refuse_feature_lists(records, chunk)
            examples = [try_decode(tf.train.Example.FromString, record) for record in records]
            seen, kinds = self._vote(examples, chunk)
            good[:] = [self._check(one, kinds, chunk, row) for row, one in enumerate(examples)]
            kept = [_plain(examples[row]) for row in np.flatnonzero(good)]
            frame, chunk = _parse(kept, kinds), chunk.filter(good)
        self.seen |= seen
        self.kinds = kinds
        return chunk.with_frame(frame), good

    def _discover(
        self, records: list[bytes], joined: bytes, chunk: Chunk
    ) -> tuple[set[str], dict[str, ValueType]]:
        """Returns the names in these records, and the kinds of all wanted features so far."""
        # Protocol buffers that are joined merge, so one call finds the features of every record.
        # It also refuses malformed ones, some of which TensorFlow would read in part.
        merged = tf.train.Example.FromString(joined)
        seen, kinds = self._vote([merged], chunk)
        if any(self._wants(name) and name not in kinds for name in seen):
            # A merge keeps a feature's last value. That was empty, and so didn't show its type.
            return self._vote(map(tf.train.Example.FromString, records), chunk)
        return seen, kinds

    def _missed_runs(self, parts: WireCounts, frame: pl.DataFrame, seen: set[str]) -> bool:
        """Whether the records hold more runs of values than they have features to account for."""
        parsed = sum(column.count() for column in frame)
        unwanted = sum(not self._wants(name) for name in seen) * frame.height  # At most.
        return frame.width > 0 and parts.runs > min(parts.features, parsed + unwanted)

    def _refuse_feature_lists(self, records: list[bytes], chunk: Chunk) -> None:
        """A SequenceExample parses as the Example of its context, and its lists would be lost."""
        for row, record in enumerate(records):
            message = try_decode(tf.train.SequenceExample.FromString, record)
            lists = () if message is None else message.feature_lists.feature_list
            if name := min(filter(self._wants, lists), default=None):
                problem = (
                    "this is a SequenceExample, whose feature lists can't be read as a "
                    "tf.train.Example's features. Use RankingDataModule, pass streaming=True with "
                    "a `parse_fn`, or name only features of its context."
                )
                raise chunk.error(row, name, problem)

    def _wants(self, name: str) -> bool:
        return self._names is None or name in self._names

    def _vote(self, examples: Iterable[Any], chunk: Chunk) -> tuple[set[str], dict[str, ValueType]]:
        """Gives each new feature its commonest type, so that errors name the odd record."""
        votes: dict[str, Counter[ValueType]] = defaultdict(Counter)
        for example in examples:
            for name, feature in example.features.feature.items() if example is not None else ():
                votes[name].update([kind] if (kind := kind_of(feature)) else [])
        new = [name for name in sorted(votes) if self._wants(name) and name not in self.kinds]
        kinds = self.kinds | {name: votes[name].most_common(1)[0][0] for name in new if votes[name]}
        if len(kinds) > self._reading.limits.columns:
            what = f"the records from here on bring the features to {len(kinds):,}"
            raise self._reading.limits.exceeded("columns", chunk.where(0), what)
        return set(votes), kinds

    def _check(self, example: Any, kinds: Mapping[str, ValueType], chunk: Chunk, row: int) -> bool:
        if example is None:
            problem = f"this is not a serialised tf.train.Example. {REMEDY}"
            self._reading.ledger.fault(chunk.error(row, None, problem))
            return False
        features = sorted(example.features.feature.items())
        return check_kinds(features, kinds, chunk, row, self._reading)


def check_kinds(
    pairs: Iterable[Any], kinds: Mapping[str, ValueType], chunk: Chunk, row: int, reading: Reading
) -> bool:
    """Whether a record's (name, feature) pairs have the expected types. If not, it is a fault."""
    for name, feature in pairs:
        if name in kinds and (kind := kind_of(feature)) not in (None, kinds[name]):
            problem = f"has type {kind}, where {kinds[name]} is expected. {REMEDY}"
            reading.ledger.fault(chunk.error(row, name, problem))
            return False
    return True


def try_decode(decode: Callable[[bytes], Any], record: bytes) -> Any:
    """The decoded message, or None if the record is malformed."""
    try:
        return decode(record)
    except DecodeError:
        return None


def kind_of(feature: Any) -> ValueType | None:
    """A feature's type. None if it is empty, since writers give empty features any type."""
    which = feature.WhichOneof("kind")
    return _KINDS[which] if which and getattr(feature, which).value else None


def _plain(example: Any) -> bytes:
    """Serialises an Example without unknown fields or empty features, which TensorFlow refuses."""
    example.DiscardUnknownFields()
    features = example.features.feature
    for name in [name for name in features if not name or not kind_of(features[name])]:
        del features[name]
    return example.SerializeToString()


def _parse(records: list[bytes], kinds: Mapping[str, ValueType]) -> pl.DataFrame:
    if not kinds:
        return pl.DataFrame()
    types = [TF_TYPES[kind] for kind in kinds.values()]
    with tf.init_scope():  # Preparation can be set off from inside a traced function.
        # The op under `tf.io.parse_example`, whose Python side costs a millisecond a feature.
        parsed = tf.raw_ops.ParseExampleV2(
            serialized=tf.constant(np.array(records, object), tf.string),
            names=tf.constant([], tf.string),
            sparse_keys=tf.constant([], tf.string),
            dense_keys=tf.constant([], tf.string),
            ragged_keys=list(kinds),
            dense_defaults=[],
            num_sparse=0,
            sparse_types=[],
            ragged_value_types=types,
            ragged_split_types=[tf.int64] * len(types),
            dense_shapes=[],
        )
    columns = zip(kinds.items(), parsed.ragged_values, parsed.ragged_row_splits, strict=True)
    return pl.DataFrame(
        lists_of(name, kind, values.numpy(), np.diff(splits.numpy()))
        for (name, kind), values, splits in columns
    )


def lists_of(name: str, kind: ValueType, values: np.ndarray, lengths: np.ndarray) -> pl.Series:
    """Cuts `values` into rows of the given lengths. An empty row is null."""
    flat = pl.Series(name, values.tolist() if kind == "bytes" else values, _POLARS_TYPES[kind])
    return as_lists(flat, lengths)


def read_examples(sources: Sequence[Source], reading: Reading) -> ExampleTable:
    """Reads every feature of TFRecord files of `tf.train.Example`."""
    records = (
        chunk for source in sources for chunk in read_records(source.files, reading, source.index)
    )
    return examples_from(records, reading)


def examples_from(
    records: Iterable[Chunk],
    reading: Reading,
    *,
    columns: Sequence[str] = (),
    optional: Sequence[str] = (),
    others: bool = True,
    types: Mapping[str, Sequence[Any]] | None = None,
    complete: Collection[str] = (),
    make_parser: Callable[..., ExampleParser] = ExampleParser,
) -> ExampleTable:
    """Parses chunks of serialised Examples, and settles one schema over all of them.

    Args:
        records: Chunks with the Binary column `RECORD`.
        reading: Takes the faults and the spooled chunks.
        columns: Features that get a column. One that no record has is an error, unless `types`
            gives its kind.
        optional: Features that get a column if any record has a value for them.
        others: Whether all other features are optional too.
        types: A `Field` for any of the features. A record that differs from it is a fault.
        complete: Those of `columns` that every record must have.
        make_parser: Takes `ExampleParser`'s arguments. For records that hold several Examples.
    """
    given = {name: Field(*field) for name, field in (types or {}).items()}
    named = list(dict.fromkeys([*columns, *optional]))
    kinds = {
        name: field.kind
        for name, field in given.items()
        if field.kind and (others or name in named)
    }
    parser = make_parser(reading, None if others else named, kinds)
    lengths: dict[str, set[int]] = defaultdict(set)
    schemas: set[tuple[tuple[str, pl.DataType], ...]] = set()

    def checked() -> Iterator[Chunk]:
        for serialised in records:
            chunk, _ = parser.parse(serialised)
            chunk = _screen(chunk, given, complete, parser.seen, reading)
            for column in chunk.frame:
                sizes = column.list.len()
                lengths[column.name] |= {sizes.min(), sizes.max()} - {None}  # type: ignore[arg-type]
            if len(chunk):
                # Given lengths are applied now, which often spares a second copy of the source.
                own = chunk.frame.to_dict()
                order = dict.fromkeys(name for name in (*named, *sorted(own)) if name in own)
                frame = pl.DataFrame(_sized(own[n], given.get(n, Field()).length) for n in order)
                schemas.add(tuple(frame.schema.items()))
                yield chunk.with_frame(frame)

    lists = Spool(checked(), reading.scratch)
    for name in columns:
        if lists.rows and name not in parser.kinds and name not in parser.seen:
            remedy = suggest(name, parser.seen) or " Check the name."
            raise next(lists.select([])).error(0, name, f"no record has this feature.{remedy}")
    found = [name for name in (*named, *sorted(parser.kinds)) if lengths[name] or name in columns]
    fields = {}
    for name in found:
        length: Any = min(lengths[name]) if len(lengths[name]) == 1 else "ragged"
        fields[name] = Field(
            parser.kinds.get(name, "float"), given.get(name, Field()).length or length
        )
    if schemas == {tuple((name, _dtype_of(field)) for name, field in fields.items())}:
        return ExampleTable(lists, fields)
    return ExampleTable(Spool((shape(chunk, fields) for chunk in lists), reading.scratch), fields)


def _screen(
    chunk: Chunk,
    given: Mapping[str, Field],
    complete: Collection[str],
    seen: Collection[str],
    reading: Reading,
) -> Chunk:
    """Rejects the records that lack a feature, or have it in another length than the given."""
    present = set(chunk.frame.columns)
    for name in complete:
        absent = chunk.frame[name].is_null() if name in present else np.ones(len(chunk), bool)
        hint = "" if name in seen else suggest(name, seen)
        problem = f"the record lacks this feature.{hint} {REMEDY}"
        chunk = chunk.reject(absent, name, problem, reading.ledger)
    for name, (_, length) in given.items():
        if name in present and isinstance(length, int):
            sizes = chunk.frame[name].list.len().fill_null(length).to_numpy()
            if (bad := sizes != length).any():
                problem = f"has length {sizes[bad][0]}, where {length} is expected. {REMEDY}"
                chunk = chunk.reject(bad, name, problem, reading.ledger)
    return chunk


def shape(chunk: Chunk, fields: Mapping[str, Field]) -> Chunk:
    """Gives a parsed chunk exactly the columns of `fields`, whose lengths its rows must have."""
    parsed = chunk.frame.to_dict()
    columns = []
    for name, (kind, length) in fields.items():
        column = parsed.get(name)
        if column is None:
            column = pl.Series(name, [], pl.List(_POLARS_TYPES[kind or "float"])).clear(len(chunk))
        columns.append(_sized(column, length))
    return chunk.with_frame(pl.DataFrame(columns))


def _sized(column: pl.Series, length: int | str | None) -> pl.Series:
    """Lists of a fixed length as scalars or as an `Array`. Any other column stays as it is."""
    if column.dtype != pl.List or not isinstance(length, int):
        return column
    return column.list.first() if length == 1 else column.list.to_array(length)


def _dtype_of(field: Field) -> pl.DataType:
    no_rows = pl.Series(dtype=pl.List(_POLARS_TYPES[field.kind or "float"]))
    return _sized(no_rows, field.length).dtype
