"""Looks at files before they are streamed: their compression, their counts and their faults."""

import contextlib
import itertools
import mmap
import os
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from keras_datamodule.engine.plan.order import apportion
from keras_datamodule.engine.stream.spans import FileSpan, Parse, Reader, size_of
from keras_datamodule.errors import DataError, printable
from keras_datamodule.kind.job import no_examples
from keras_datamodule.ledger import BAD_RECORDS, Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files import access
from keras_datamodule.readers.files.checksums import FOOTER, HEADER, find_corrupt
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.tfrecord.examples import PARSE_ERRORS
from keras_datamodule.readers.tfrecord.framing import RecordRun, Scanner, read_records

_BATCH = 1024
_PROBED_RECORDS = 64
_LEAST_BYTES_A_FILE = 1 << 20
_REMOTE_FILES_OPENED = 4
_WALKED_BYTES = 1 << 30
_WALKED_RECORDS = 4 << 20


@dataclass(frozen=True)
class Surveyor:
    """Reads files the way that the stream will, ahead of it.

    Attributes:
        reader: The user's, if files aren't TFRecord.
        parse: If given, the records that it refuses are faults too.
    """

    reading: Reading
    reader: Reader | None = None
    parse: Parse | None = None

    def whole_span(self, path: str) -> FileSpan:
        """The uncounted span of a whole file. Only its first and last few bytes are read."""
        if self.reader is not None:
            return FileSpan(path)
        compression, size = access.compression_of(path), access.file_size(path)
        least_bytes = 0 if compression else size
        if compression == "gzip":
            # The last four bytes hold the unpacked size. In a truncated file they are arbitrary.
            with access.open_raw(path) as file:
                file.seek(max(0, size - 4))
                least_bytes = int.from_bytes(file.read(4), "little")
        return FileSpan(path, (compression or "").upper(), least_bytes=least_bytes)

    def whole_spans(self, paths: Sequence[str]) -> list[FileSpan]:
        """The `whole_span` of each file, without opening every remote one.

        Opening a file in a bucket fetches a block of up to 64 MiB. So if a few remote files with
        one suffix have the same compression, the others with that suffix are taken to have it too.
        """
        alike: dict[str, list[str]] = {}
        for path in filter(access.is_remote, paths if self.reader is None else ()):
            suffix = re.sub(r"\d", "", os.path.splitext(path)[1])
            alike.setdefault(suffix, []).append(path)
        found: dict[str, FileSpan] = {}
        for group in alike.values():
            places = np.unique(np.linspace(0, len(group) - 1, _REMOTE_FILES_OPENED).astype(int))
            opened = {group[place]: self.whole_span(group[place]) for place in places}
            if len(compressions := {span.compression for span in opened.values()}) == 1:
                compression = compressions.pop()
                for path in group:
                    size = 0 if compression else access.file_size(path)
                    found[path] = FileSpan(path, compression, least_bytes=size)
            found |= opened
        return [found.get(path) or self.whole_span(path) for path in paths]

    def check_lengths(self, wholes: Sequence[FileSpan]) -> None:
        """Refuses a record whose header claims more than `limits.record_bytes`.

        TensorFlow allocates as much memory as a header asks for, and crashes if it can't. Only
        uncompressed local files are checked, and for about a second at most.
        """
        limits, bytes_left, records_left = self.reading.limits, _WALKED_BYTES, _WALKED_RECORDS
        length_at = struct.Struct("<Q").unpack_from
        for whole in wholes:
            path, size = whole.path, whole.least_bytes
            if min(bytes_left, records_left) <= 0:
                return
            if whole.compression or access.is_remote(path) or size < HEADER:
                continue
            at, number, last = 0, 0, min(size - HEADER, bytes_left)
            with (
                open(path, "rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
            ):
                while at <= last and (number := number + 1) <= records_left:
                    [length] = length_at(data, at)
                    if length > limits.record_bytes and _has_valid_checksum(data[at : at + HEADER]):
                        where = f"{path}, record {number}"
                        raise limits.exceeded("record_bytes", where, f"has {length:,} bytes")
                    at += HEADER + length + FOOTER
            bytes_left, records_left = bytes_left - size, records_left - number

    def runs(self, path: str) -> Iterator[RecordRun]:
        """A file's records."""
        if self.reader is None:
            return iter(Scanner(path, self.reading))
        return self._runs_of_reader(self.reader(tf.constant(path)), path)

    def sample(self, source: Source, budget: int | None) -> Iterator[Chunk]:
        """About `budget` bytes of records, from the starts of files all over the source."""
        if budget is None:
            return read_records(source.files, self.reading, source.index, self.runs)
        count = min(len(source.files), max(1, budget // _LEAST_BYTES_A_FILE))
        paths = [source.files[i * len(source.files) // count] for i in range(count)]

        def start_of(path: str) -> Iterator[RecordRun]:
            left = budget // count
            for run in self.runs(path):
                ends = np.cumsum([len(record) + 1 for record in run.records])
                yield run._replace(records=run.records[: int(ends.searchsorted(left)) + 1])
                if (left := left - ends[-1]) <= 0:
                    return

        return read_records(paths, self.reading, source.index, start_of)

    def probe(self, source: Source) -> int:
        """Tries a few records, so that a wrong format fails early. Returns their mean size."""
        trial = self._with_own_ledger()
        for path in source.files:
            for first, _, records in trial.runs(path):
                records = records[:_PROBED_RECORDS]
                list(trial.refused(path, first, records))
                return sum(map(len, records)) // len(records) + 1
        raise no_examples(source, trial.reading.ledger)

    def count(self, whole: FileSpan, limit: float = np.inf) -> list[FileSpan]:
        """Counts a file's records, and stops once it has `limit` good ones.

        The result is one span, or several if damaged bytes were skipped between them.
        """
        spans: list[FileSpan] = []
        counts = self.reading.ledger.counts
        faults_before, good, refused = counts.get(BAD_RECORDS, 0), 0, 0
        bad: list[int] = []
        for first, offset, records in self.runs(whole.path):
            if not spans or first != spans[-1].first + (spans[-1].count or 0):
                bad = []
                spans.append(replace(whole, first=first, offset=offset, to_end=False, bad=bad))
            numbers = list(self.refused(whole.path, first, records))
            bad += numbers
            spans[-1] = replace(spans[-1], count=first + len(records) - spans[-1].first)
            good, refused = good + len(records) - len(numbers), refused + len(numbers)
            if good >= limit:
                return spans
        if counts.get(BAD_RECORDS, 0) - faults_before == refused:  # No bytes were damaged.
            return [replace(span, to_end=True) for span in spans]
        return spans

    def first_records(self, wholes: Sequence[FileSpan], size: int) -> list[FileSpan]:
        """Spans of `size` records in all, from the starts of the files. It reads little more."""
        limit = -(-size // len(wholes))
        while True:
            trial = self._with_own_ledger()
            by_file = [trial.count(whole, limit) for whole in wholes]
            sizes = [size_of(spans) or 0 for spans in by_file]
            if sum(sizes) >= size or max(sizes) < limit:
                break
            limit = 2 * max(sizes)
        if (ledger := trial.reading.ledger).first_fault:
            self.reading.ledger.fault(DataError(ledger.first_fault), ledger.counts[BAD_RECORDS])
        return trim([span for spans in by_file for span in spans], size)

    def _with_own_ledger(self) -> "Surveyor":
        """A copy for a trial read, so that its faults aren't counted twice."""
        ledger = Ledger(self.reading.ledger.skip_faults)
        return replace(self, reading=replace(self.reading, ledger=ledger))

    def refused(self, path: str, first: int, records: list[bytes]) -> Iterator[int]:
        """Finds, by bisection, the numbers of the records that `parse` refuses."""
        if self.parse is None:
            return
        try:
            self.parse(tf.constant(np.array(records, object), tf.string))
        except PARSE_ERRORS as error:
            if half := len(records) // 2:
                yield from self.refused(path, first, records[:half])
                yield from self.refused(path, first + half, records[half:])
            else:
                self._fault(path, first, "the record cannot be parsed", error)
                yield first

    def _runs_of_reader(self, records: tf.data.Dataset, path: str) -> Iterator[RecordRun]:
        if getattr(records, "element_spec", None) != tf.TensorSpec([], tf.string):
            raise TypeError(
                "Expected `reader` to return a tf.data.Dataset of serialised records, each a "
                f"scalar string. Received: {records}"
            )
        read = 0
        try:
            for batch in records.batch(_BATCH).as_numpy_iterator():
                yield RecordRun(read + 1, 0, batch.tolist())
                read += len(batch)
        except tf.errors.OpError as error:
            rest: list[bytes] = []  # A batch that fails takes its good records with it.
            with contextlib.suppress(tf.errors.OpError):
                rest.extend(records.skip(read).take(_BATCH).as_numpy_iterator())
            if rest:
                yield RecordRun(read + 1, 0, rest)
            self._fault(path, read + len(rest) + 1, "`reader` failed", error)

    def _fault(self, path: str, number: int, problem: str, error: Exception) -> None:
        message = getattr(error, "message", "it is malformed")
        # The cause is the last of the lines that are not a traceback or a node's name.
        lines = [re.sub(r"\{\{.*?\}\}|\[\[.*|\[Op:.*", "", line) for line in message.split("\n")]
        cause = next((line.strip() for line in reversed(lines) if line.strip()), "")
        self.reading.ledger.fault(
            DataError(
                f"{path}, record {number}: {problem} ({printable(cause[:300])}). "
                'Fix it, or pass on_error="skip".'
            )
        )


def _has_valid_checksum(header: bytes) -> bool:
    """Whether a length matches its checksum. TensorFlow itself refuses one that doesn't."""
    return not find_corrupt([header[:-FOOTER]], header, [HEADER])


def trim(spans: Sequence[FileSpan], size: int) -> list[FileSpan]:
    """Cuts counted spans down to `size` records in all: the first of each file, in proportion."""
    by_file = [list(own) for _, own in itertools.groupby(spans, lambda span: span.path)]
    sizes = np.array([size_of(own) for own in by_file], np.int64)
    if sizes.sum() <= size:
        return list(spans)
    heads = []
    for own, left in zip(by_file, apportion(size, sizes).tolist(), strict=True):
        for span in own:  # Damage divides a file into several.
            if taken := min(left, size_of([span]) or 0):
                heads.append(_head(span, taken))
                left -= taken
    return heads


def _head(span: FileSpan, size: int) -> FileSpan:
    """The start of a span, with `size` good records."""
    good_before = np.array(span.bad, np.int64) - span.first - np.arange(len(span.bad))
    bad = span.bad[: int((good_before < size).sum())]
    return replace(span, count=size + len(bad), to_end=False, bad=bad)
