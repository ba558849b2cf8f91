"""Reads and parses records in TensorFlow ops, in such a way that a fault names its file.

TensorFlow's own errors name no file, and a graph can't catch them. So they are swallowed with
`ignore_errors`, noticed by the gap that they leave, and raised anew with their place.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from keras_datamodule.compat.datasets import as_written, scan

Dataset: TypeAlias = tf.data.Dataset
Reader = Callable[[tf.Tensor], tf.data.Dataset]
Parse = Callable[[tf.Tensor], Any]

_FRAMING_BYTES = 16
_NUMBERS = 1 << 40  # A record's "place" is its span's index times this, plus its own number.
_SKIP = "or set `on_error` to skip."  # TensorFlow would show any quotation mark escaped.


@dataclass(frozen=True)
class FileSpan:
    """Consecutive records of one file, usually all of them.

    Attributes:
        compression: As `TFRecordDataset` names it.
        count: How many records there are, if that is known.
        to_end: Whether the file must end where the span does.
        first: The number of the first record.
        offset: Where that record starts, in unpacked bytes.
        least_bytes: A size that the unpacked file is known to reach. TensorFlow takes a file that
            is cut inside a record's header for a whole one.
        bad: The numbers of the records to leave out, ascending.
    """

    path: str
    compression: str = ""
    count: int | None = None
    to_end: bool = True
    first: int = 1
    offset: int = 0
    least_bytes: int = 0
    bad: Sequence[int] = ()


def size_of(spans: Sequence[FileSpan]) -> int | None:
    """How many records the spans deliver, if that is known."""
    if any(span.count is None for span in spans):
        return None
    return sum((span.count or 0) - len(span.bad) for span in spans)


class Block(NamedTuple):
    """Serialised records, and where each came from. One op on a block beats an op for each."""

    records: tf.Tensor  # [n] string
    places: tf.Tensor  # [n] int64

    @classmethod
    def empty(cls) -> "Block":
        """A block of no records."""
        return cls(tf.zeros([0], tf.string), tf.zeros([0], tf.int64))

    def take(self, rows: tf.Tensor) -> "Block":
        """The given rows, in that order."""
        return Block(tf.gather(self.records, rows), tf.gather(self.places, rows))


class SpanReader:
    """Reads spans by their index, with `reader` or else as TFRecord files."""

    def __init__(
        self,
        spans: Sequence[FileSpan],
        reader: Reader | None,
        block_size: int,
        record_bytes: int | None,
    ) -> None:
        self._reader, self._block_size = reader, block_size
        self._longest = record_bytes or np.iinfo(np.int64).max
        bad = [i * _NUMBERS + number for i, span in enumerate(spans) for number in span.bad]
        with tf.init_scope():
            self.counts = _integers([-1 if span.count is None else span.count for span in spans])
            self._paths = tf.constant([span.path for span in spans])
            self._compressions = tf.constant([span.compression for span in spans])
            self._facts = _integers([[s.to_end, s.first, s.offset, s.least_bytes] for s in spans])
            self._bad = _integers([*bad, np.iinfo(np.int64).max]) if bad else None

    @as_written
    def read(self, index: tf.Tensor, skip: tf.Tensor, count: tf.Tensor) -> Dataset:
        """Blocks of `count` records of a span, after its first `skip`. A count of -1 is all."""
        to_end, first, offset, least_bytes = tf.unstack(self._facts[index])
        path = self._paths[index]
        reads_on = (to_end > 0) & tf.equal(skip + count, self.counts[index])
        records = self._open(path, self._compressions[index], offset)
        cut = records.skip(skip).take(tf.where(reads_on, _integers(-1), count))
        # Even `skip(0)` slows every record, so a whole file is read without it. One of the two
        # datasets below is taken in full, by `take(-1)`, and the other not at all, by `take(0)`.
        is_whole = tf.cast(reads_on & tf.equal(skip, 0), tf.int64)
        batches = records.batch(self._block_size).take(-is_whole)
        batches = batches.concatenate(cut.batch(self._block_size).take(is_whole - 1))

        def check(state: Any, element: Any) -> Any:
            expected, before, size = state
            turn, (records, at_end) = element
            start, seen = first + skip + before, before + tf.size(records, tf.int64)
            lengths = tf.cast(tf.strings.length(records), tf.int64)
            size += tf.reduce_sum(lengths + _FRAMING_BYTES)
            sound = tf.equal(turn, expected) & ~(at_end & (count < 0) & (size < least_bytes))
            miscounted = (count >= 0) & ((seen > count) | (at_end & (seen < count)))
            checks = [
                _require(
                    sound,
                    "{}, record {} or soon after: the file is truncated, corrupt or cannot "
                    f"be read. Copy or write it again, {_SKIP}",
                    path,
                    start,
                ),
                _require(
                    ~(sound & miscounted),
                    "{}: the file does not have the {} records that it was counted to have. "
                    "It has changed or is cut short, or `counts` is wrong.",
                    path,
                    self.counts[index],
                ),
                _require(
                    tf.reduce_max(lengths) <= self._longest,
                    "{}, record {} or soon after: a record is beyond the limit of "
                    f"{self._longest:,} bytes. If the file is right, pass "
                    "limits=kdm.Limits(record_bytes=...).",
                    path,
                    start,
                ),
            ]
            with tf.control_dependencies(checks):
                places = index * _NUMBERS + start + tf.range(seen - before)
                return (turn + 1, seen, size), self._without_bad(Block(records, places))

        zero = tf.constant(0, tf.int64)
        return scan(_numbered(batches), (zero, zero, zero), check)

    @as_written
    def parse(self, blocks: Dataset, parse: Parse, rows: int | None) -> Dataset:
        """Parses a few blocks. If that gives too few batches, it looks for the record to blame.

        `rows` is the size of every block, if they all have one.
        """
        count = blocks.cardinality()

        @as_written
        def blame(turn: tf.Tensor, block: Block) -> Any:
            singles = Dataset.from_tensor_slices(block.records).batch(1).map(parse).enumerate()
            row = singles.ignore_errors().reduce(_integers(0), _first_gap)
            size = tf.size(block.places, tf.int64)
            place = block.places[row % size]
            no_record_fails_alone = _require(
                row >= size,
                "{}, record {}: the record cannot be parsed. TensorFlow logs the cause as a "
                f"warning (unless TF_CPP_MIN_LOG_LEVEL is above 1). Fix the record, {_SKIP}",
                self._paths[place // _NUMBERS],
                place % _NUMBERS,
            )
            with tf.control_dependencies([no_record_fails_alone]):
                parsed = parse(tf.identity(block.records))
            with tf.control_dependencies(tf.nest.flatten(parsed, expand_composites=True)):
                message = "Parsing a batch failed, and did not when it was tried again."
                tf.raw_ops.Assert(condition=turn + 1 < count, data=[message])
            return _with_rows(parsed, rows)

        parsed = blocks.map(as_written(lambda block: _with_rows(parse(block.records), rows)))
        failure = blocks.enumerate().map(blame).filter(as_written(lambda *_: False))
        return parsed.ignore_errors(log_warning=True).concatenate(failure).take(count)

    def _open(self, path: tf.Tensor, compression: tf.Tensor, offset: tf.Tensor) -> Dataset:
        if self._reader is not None:
            return self._reader(path)
        variant = tf.raw_ops.TFRecordDatasetV2(  # `TFRecordDataset` has no argument for offsets.
            filenames=[path],
            compression_type=compression,
            buffer_size=256 << 10,
            byte_offsets=[offset],
        )
        return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))

    def _without_bad(self, block: Block) -> Block:
        if self._bad is None:
            return block
        nearest = tf.gather(self._bad, tf.searchsorted(self._bad, block.places))
        return block.take(tf.where(tf.not_equal(nearest, block.places))[:, 0])


def _numbered(batches: Dataset) -> Dataset:
    """Numbers the batches as (number, (records, is the end)). A failed read skips a number.

    Every 64th is an empty one. Without those, a reader that always fails would never show a gap.
    """
    nothing = Block.empty().records
    marked = batches.map(as_written(lambda records: (records, False)))
    marked = marked.concatenate(Dataset.from_tensors((nothing, True)))
    pauses = Dataset.from_tensors((nothing, False)).repeat()
    turns = Dataset.from_tensor_slices(_integers([0] * 63 + [1])).repeat()
    return Dataset.choose_from_datasets([marked, pauses], turns).enumerate().ignore_errors()


@as_written
def _first_gap(expected: tf.Tensor, element: Any) -> tf.Tensor:
    return expected + tf.cast(tf.equal(element[0], expected), tf.int64)


def _with_rows(batch: Any, rows: int | None) -> Any:
    def fixed(leaf: Any) -> Any:
        is_dense = isinstance(leaf, tf.Tensor) and leaf.shape.rank
        return tf.ensure_shape(leaf, [rows, *leaf.shape[1:]]) if rows and is_dense else leaf

    return tf.nest.map_structure(fixed, batch)


def _require(condition: tf.Tensor, message: str, path: tf.Tensor, number: tf.Tensor) -> Any:
    _, between, after = message.split("{}")
    text = tf.strings.join([path, between, tf.strings.as_string(number), after])
    return tf.raw_ops.Assert(condition=condition, data=[text])


def _integers(values: Any) -> tf.Tensor:
    return tf.constant(np.array(values, np.int64))
