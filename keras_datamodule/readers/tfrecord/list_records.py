"""TFRecords that hold a query and its documents each, parsed into one row for each document.

A query's context is repeated on its documents' rows, so every format comes out as the same table.
"""

import abc
import itertools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
import tensorflow as tf
from google.protobuf.message import DecodeError

from keras_datamodule.errors import DataError, quote
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.tfrecord.examples import (
    REMEDY,
    TF_TYPES,
    ExampleParser,
    ValueType,
    check_kinds,
    kind_of,
    lists_of,
    try_decode,
)
from keras_datamodule.readers.tfrecord.framing import RECORD, as_frame
from keras_datamodule.readers.tfrecord.wire import message_class

LIST = "record of the document"  # The column that numbers the records, over all files.

_EXAMPLES, _CONTEXT = "serialized_examples", "serialized_context"
# ELWC's outer message, with its Examples left as bytes for TensorFlow to parse in a batch.
_Elwc = message_class({"Elwc": {"examples": "repeated bytes", "context": "bytes"}})


@dataclass
class Sides:
    """Which fields belong to documents and which to the query. Parsers add the ones they find.

    Attributes:
        labels: The document fields that hold one value for each document.
        lengths: How many values a document has in a field, where that is known beforehand.
            0 is any number.
    """

    documents: set[str]
    context: set[str]
    labels: tuple[str, ...] = ()
    lengths: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Lists:
    """Some records, taken apart. The frames hold `List` columns, null where a value is absent."""

    queries: Chunk  # One row for each record.
    documents: pl.DataFrame
    owners: np.ndarray  # [documents] The row in `queries` of each.


class ListParser(abc.ABC):
    """Stands in for an `ExampleParser` in `examples_from`, and gives a row for each document."""

    def __init__(
        self,
        sides: Sides,
        reading: Reading,
        names: Collection[str] | None,
        kinds: dict[str, ValueType],
    ) -> None:
        self.sides, self.reading, self.names = sides, reading, names
        self.kinds: dict[str, ValueType] = {**kinds, LIST: "int"}
        self.seen: set[str] = set()
        self._records = 0

    @abc.abstractmethod
    def split(self, records: Chunk) -> Lists:
        """Parses serialised records. Bad ones go to the ledger, and are left out."""

    def parse(self, records: Chunk) -> tuple[Chunk, None]:
        """Returns the rows of the records' documents."""
        lists = self.split(records)
        empty = len(lists.queries) - len(np.unique(lists.owners))
        self.reading.ledger.count("queries with no documents", empty)
        rows = lists.queries.take(lists.owners)
        documents, context = lists.documents.to_dict(), rows.frame.to_dict()
        for name in documents.keys() & context.keys():
            del (context if self._is_of_documents(name, lists) else documents)[name]
        self.sides.context |= context.keys() - self.sides.documents
        self.sides.documents |= documents.keys() - self.sides.context
        numbers = lists_of(LIST, "int", self._records + lists.owners, np.ones(len(rows), np.int64))
        self._records += len(lists.queries)
        frame = pl.DataFrame([*documents.values(), *context.values(), numbers])
        return rows.with_frame(frame), None

    def parser_for(self, other_side: Collection[str]) -> ExampleParser:
        """A parser for documents or for contexts.

        `other_side` names the fields that are expected in the other of the two. They get a column
        from this parser only if its own Examples turn out to have them.
        """
        kinds = {name: kind for name, kind in self.kinds.items() if name not in {*other_side, LIST}}
        return ExampleParser(self.reading, self.names, kinds)

    def parse_examples(self, parser: ExampleParser, examples: Chunk) -> tuple[Chunk, np.ndarray]:
        """Runs `parser`, and takes note of the fields that it finds."""
        parsed = parser.parse(examples)
        self.kinds = parser.kinds | self.kinds
        self.seen |= parser.seen
        return parsed

    def _is_of_documents(self, name: str, lists: Lists) -> bool:
        """Whether to keep the documents' column, where the context has one of the same name."""
        in_documents = lists.documents[name].is_not_null().any()
        if not (in_documents and lists.queries.frame[name].is_not_null().any()):
            return in_documents
        if name not in self.sides.documents | self.sides.context:
            problem = (
                "both the query and its documents have it. Name it in `features` or `context`."
            )
            raise lists.queries.error(0, name, problem)
        return name in self.sides.documents


class NestedParser(ListParser):
    """Records that hold a serialised Example for each document, and one for the context."""

    description: str

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._of_documents = self.parser_for(self.sides.context)
        self._of_context = self.parser_for(self.sides.documents)

    @staticmethod
    @abc.abstractmethod
    def open(record: bytes) -> tuple[bytes, Iterable[bytes]]:
        """Returns the context and the documents, or raises `DecodeError`."""

    def split(self, records: Chunk) -> Lists:
        opened = [try_decode(self.open, record) for record in records.frame[RECORD]]
        problem = f"this is not {self.description}. Check `format`, or fix the record."
        broken = np.array([pair is None for pair in opened])
        records = records.reject(broken, None, problem, self.reading.ledger)
        opened = list(filter(None, opened))
        contexts = as_frame([context for context, _ in opened])
        queries, good = self.parse_examples(self._of_context, records.with_frame(contexts))
        listed = [list(documents) for _, documents in itertools.compress(opened, good)]
        owners = np.repeat(np.arange(len(listed)), np.array([*map(len, listed)], np.int64))
        examples = Chunk(as_frame([one for many in listed for one in many]), queries.places[owners])
        documents, good = self.parse_examples(self._of_documents, examples)
        return Lists(queries, documents.frame, owners[good])


class ElwcParser(NestedParser):
    """`ExampleListWithContext`, the format of TensorFlow Serving and TF-Ranking."""

    description = "an ExampleListWithContext"

    @staticmethod
    def open(record: bytes) -> tuple[bytes, Iterable[bytes]]:
        message = _Elwc.FromString(record)
        return message.context, message.examples


class ExampleInExampleParser(NestedParser):
    """An Example whose two bytes features hold Examples."""

    description = f"an Example with the features {_CONTEXT} and {_EXAMPLES}"

    @staticmethod
    def open(record: bytes) -> tuple[bytes, Iterable[bytes]]:
        features = tf.train.Example.FromString(record).features.feature
        if _EXAMPLES not in features and _CONTEXT not in features:
            raise DecodeError
        return b"".join(features[_CONTEXT].bytes_list.value), features[_EXAMPLES].bytes_list.value


class SequenceParser(ListParser):
    """A `SequenceExample` with a frame for each document in every feature list."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._of_context = self.parser_for(self.sides.documents)
        self._listed = self.parser_for(self.sides.context).kinds  # The feature lists to parse.

    def split(self, records: Chunk) -> Lists:
        decode = tf.train.SequenceExample.FromString
        messages = [try_decode(decode, record) for record in records.frame[RECORD]]
        sizes = np.array([self._size(one, records, row) for row, one in enumerate(messages)])
        contexts = [
            tf.train.Example(features=messages[row].context).SerializeToString()
            for row in np.flatnonzero(sizes >= 0)
        ]
        sound = records.filter(sizes >= 0)
        queries, good = self.parse_examples(self._of_context, sound.with_frame(as_frame(contexts)))
        rows = np.flatnonzero(sizes >= 0)[good]
        try:
            documents = self._parse_frames(records.frame[RECORD][rows], sizes[rows])
        except tf.errors.InvalidArgumentError:
            good = np.array([self._has_right_kinds(messages[row], records, row) for row in rows])
            queries, rows = queries.filter(good), rows[good]
            documents = self._parse_frames(
                [_lists_only(messages[row]) for row in rows], sizes[rows]
            )
        return Lists(queries, documents, np.repeat(np.arange(len(rows)), sizes[rows]))

    def _size(self, message: Any, records: Chunk, row: int) -> int:
        """How many documents a record has, or -1 for a bad one. Learns the kinds of new lists."""
        if message is None:
            problem = "this is not a SequenceExample. Check `format`, or fix the record."
            self.reading.ledger.fault(records.error(row, None, problem))
            return -1
        sizes = {}
        for name, frames in message.feature_lists.feature_list.items():
            self.seen.add(name)
            if frames.feature and (self.names is None or name in self.names):
                sizes[name] = len(frames.feature)
                kinds = filter(None, map(kind_of, frames.feature))
                if name not in self._listed and (kind := next(kinds, None)):
                    self._listed[name] = self.kinds.setdefault(name, kind)
        if len(set(sizes.values())) <= 1:
            return max(sizes.values(), default=0)
        labels = [name for name in self.sides.labels if name in sizes]
        reference = labels[0] if labels else max(sorted(sizes), key=sizes.__getitem__)
        name = min(name for name in sizes if sizes[name] != sizes[reference])
        problem = f"has {sizes[name]} frames, but {quote(reference)} has {sizes[reference]}."
        self.reading.ledger.fault(records.error(row, name, f"{problem} {REMEDY}"))
        return -1

    def _has_right_kinds(self, message: Any, records: Chunk, row: int) -> bool:
        lists = sorted(message.feature_lists.feature_list.items())
        frames = ((name, frame) for name, frames in lists for frame in frames.feature)
        return check_kinds(frames, self._listed, records, row, self.reading)

    def _parse_frames(self, records: Iterable[bytes], sizes: np.ndarray) -> pl.DataFrame:
        if not self._listed or not sizes.any():
            return pl.DataFrame()
        specs = {name: tf.io.RaggedFeature(TF_TYPES[kind]) for name, kind in self._listed.items()}
        with tf.init_scope():  # Preparation can be set off from inside a traced function.
            serialised = tf.constant(np.array([*records], object), tf.string)
            _, parsed, _ = tf.io.parse_sequence_example(serialised, sequence_features=specs)
        columns = []
        for name, kind in self._listed.items():
            of_records, of_frames = (splits.numpy() for splits in parsed[name].nested_row_splits)
            lengths = np.zeros(sizes.sum(), np.int64)  # A record may lack the list altogether.
            lengths[np.repeat(np.diff(of_records) > 0, sizes)] = np.diff(of_frames)
            columns.append(lists_of(name, kind, parsed[name].flat_values.numpy(), lengths))
        return pl.DataFrame(columns)


def detect_format(records: Chunk) -> str:
    """The format of these records, by content. Plain Examples are "detext"."""
    found = {_format_of(record) for record in records.frame[RECORD].head(100)}
    # A SequenceExample with no documents is also a plain Example, so that comes last.
    for name in ("sequence_example", "example_in_example", "elwc", "detext"):
        if name in found:
            return name
    raise DataError(
        f"{records.where(0)}: this is no Example, SequenceExample or ExampleListWithContext with "
        "features in it. Check the file, or subclass the module and override `read`."
    )


def _format_of(record: bytes) -> str | None:
    # A record often parses as the wrong message too, but then its feature names are garbage.
    if (flat := try_decode(tf.train.SequenceExample.FromString, record)) is not None:
        context, listed = flat.context.feature, flat.feature_lists.feature_list
        if _are_names({**context, **listed}):
            if listed:
                return "sequence_example"
            return "example_in_example" if {_EXAMPLES, _CONTEXT} & set(context) else "detext"
    if opened := try_decode(ElwcParser.open, record):
        examples = (try_decode(tf.train.Example.FromString, one) for one in [opened[0], *opened[1]])
        if any(one is not None and _are_names(one.features.feature) for one in examples):
            return "elwc"
    return None


def _are_names(features: Mapping[str, Any]) -> bool:
    return bool(features) and all(name and name.isprintable() for name in features)


def _lists_only(message: Any) -> bytes:
    """Serialises the feature lists alone, without the unknown fields that TensorFlow refuses."""
    message.DiscardUnknownFields()
    message.ClearField("context")
    lists = message.feature_lists.feature_list
    for frame in (frame for frames in lists.values() for frame in frames.feature):
        if not kind_of(frame):
            frame.Clear()
    return message.SerializeToString()
