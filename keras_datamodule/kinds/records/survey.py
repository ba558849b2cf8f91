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
_PROBE = 64
_LEAST_BYTES_A_FILE = 1 << 20
_PEEKS = 4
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

    def glance(self, path: str) -> FileSpan:
        """A whole file as an uncounted part, from its first and last few bytes."""
        if self.reader is not None:
            return FileSpan(path)
        compression, size = access.compression_of(path), access.file_size(path)
        least_bytes = 0 if compression else size
        if compression == "gzip":  # It ends on its unpacked size or, if it is cut short, on noise.
            with access.open_raw(path) as file:
                file.seek(max(0, size - 4))
                least_bytes = int.from_bytes(file.read(4), "little")
        return FileSpan(path, (compression or "").upper(), least_bytes=least_bytes)

    def glance_at_few(self, paths: Sequence[str]) -> list[FileSpan]:
        """As `glance`, but remote files of one suffix are taken to be packed as a few of them are.

        Each peek at a file in a bucket fetches a block of up to 64 MiB.
        """
        alike: dict[str, list[str]] = {}
        for path in filter(access.is_remote, paths if self.reader is None else ()):
            suffix = re.sub(r"\d", "", os.path.splitext(path)[1])
            alike.setdefault(suffix, []).append(path)
        found: dict[str, FileSpan] = {}
        for group in alike.values():
            places = np.unique(np.linspace(0, len(group) - 1, _PEEKS).astype(int))
            peeked = {group[place]: self.glance(group[place]) for place in places}
            if len(packings := {span.compression for span in peeked.values()}) == 1:
                packing = packings.pop()
                for path in group:
                    size = 0 if packing else access.file_size(path)
                    found[path] = FileSpan(path, packing, least_bytes=size)
            found |= peeked
        return [found.get(path) or self.glance(path) for path in paths]

    def check_lengths(self, wholes: Sequence[FileSpan]) -> None:
        """Steps from header to header of plain local files, for about a second at most.

        TensorFlow sets aside as much memory as a header asks for, and crashes if there isn't any.
        """
        limits, bytes_left, records_left = self.reading.limits, _WALKED_BYTES, _WALKED_RECORDS
        length_at = struct.Struct("<Q").unpack_from
        for path, size in (
            (whole.path, whole.least_bytes) for whole in wholes if not whole.compression
        ):
            if access.is_remote(path) or size < HEADER or min(bytes_left, records_left) <= 0:
                continue
            at, number, last = 0, 0, min(size - HEADER, bytes_left)
            with (
                open(path, "rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
            ):
                while at <= last and (number := number + 1) <= records_left:
                    [length] = length_at(data, at)
                    if length > limits.record_bytes and _is_sound(data[at : at + HEADER]):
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
        trial = self._afresh()
        for path in source.files:
            for first, _, records in trial.runs(path):
                records = records[:_PROBE]
                list(trial.refused(path, first, records))
                return sum(map(len, records)) // len(records) + 1
        raise no_examples(source, trial.reading.ledger)

    def count(self, whole: FileSpan, limit: float = np.inf) -> list[FileSpan]:
        """A file's sound stretches, counted. It stops once it has `limit` good records."""
        parts: list[FileSpan] = []
        counts = self.reading.ledger.counts
        faults_before, good, refused = counts.get(BAD_RECORDS, 0), 0, 0
        bad: list[int] = []
        for first, offset, records in self.runs(whole.path):
            if not parts or first != parts[-1].first + (parts[-1].count or 0):
                bad = []
                parts.append(replace(whole, first=first, offset=offset, to_end=False, bad=bad))
            numbers = list(self.refused(whole.path, first, records))
            bad += numbers
            parts[-1] = replace(parts[-1], count=first + len(records) - parts[-1].first)
            good, refused = good + len(records) - len(numbers), refused + len(numbers)
            if good >= limit:
                return parts
        if counts.get(BAD_RECORDS, 0) - faults_before == refused:  # The framing is sound.
            return [replace(part, to_end=True) for part in parts]
        return parts

    def heads(self, wholes: Sequence[FileSpan], size: int) -> list[FileSpan]:
        """`size` records, or all there are, from the starts of all the files. Reads little more."""
        limit = -(-size // len(wholes))
        while True:
            trial = self._afresh()
            by_file = [trial.count(whole, limit) for whole in wholes]
            sizes = [size_of(parts) or 0 for parts in by_file]
            if sum(sizes) >= size or max(sizes) < limit:
                break
            limit = 2 * max(sizes)
        if (ledger := trial.reading.ledger).first_fault:
            self.reading.ledger.fault(DataError(ledger.first_fault), ledger.counts[BAD_RECORDS])
        return trim([part for parts in by_file for part in parts], size)

    def _afresh(self) -> "Surveyor":
        """With a ledger of its own, so that a second look counts no fault twice."""
        ledger = Ledger(self.reading.ledger.skip_faults)
        return replace(self, reading=replace(self.reading, ledger=ledger))

    def refused(self, path: str, first: int, records: list[bytes]) -> Iterator[int]:
        """Finds, by halving, the numbers of the records that `parse` refuses."""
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


def _is_sound(header: bytes) -> bool:
    """Whether a length matches its checksum. TensorFlow itself refuses one that doesn't."""
    return not find_corrupt([header[:-FOOTER]], header, [HEADER])


def trim(parts: Sequence[FileSpan], size: int) -> list[FileSpan]:
    """Cuts counted parts down to `size` records in all: the first of each file, in proportion."""
    by_file = [list(own) for _, own in itertools.groupby(parts, lambda part: part.path)]
    sizes = np.array([size_of(own) for own in by_file], np.int64)
    if sizes.sum() <= size:
        return list(parts)
    heads = []
    for own, left in zip(by_file, apportion(size, sizes).tolist(), strict=True):
        for part in own:  # Damage divides a file into several.
            if taken := min(left, size_of([part]) or 0):
                heads.append(_head(part, taken))
                left -= taken
    return heads


def _head(part: FileSpan, size: int) -> FileSpan:
    good_before = np.array(part.bad, np.int64) - part.first - np.arange(len(part.bad))
    bad = part.bad[: int((good_before < size).sum())]
    return replace(part, count=size + len(bad), to_end=False, bad=bad)
