"""TFRecord framing: files to chunks of serialised records, each with its number."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from keras_datamodule.errors import DataError
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files import access
from keras_datamodule.readers.files.checksums import FOOTER, HEADER, find_corrupt, is_tfrecord
from keras_datamodule.readers.files.packings import BrokenStreamError
from keras_datamodule.readers.reading import Reading

RECORD = "record"

_CHUNK_BYTES = 4 << 20
_CHUNK_RECORDS = 1 << 16
# A length below 2^32 and a checksum that isn't 0. The lookahead lets matches overlap.
_LIKELY_HEADER = re.compile(rb"(?s)(?=.{4}\0{4}(?!\0{4}).{4})")
_REMEDY = 'Copy or write the file again, or pass on_error="skip".'


class RecordRun(NamedTuple):
    """Consecutive good records, with the first one's number and its offset in the unpacked file."""

    first: int
    offset: int
    records: list[bytes]


def holds_records(path: str) -> bool:
    """Whether a file, once unpacked, starts as a TFRecord file does."""
    return is_tfrecord(access.read_head(path, HEADER))


def read_records(
    paths: Sequence[str],
    reading: Reading,
    source: int = 0,
    scan: Callable[[str], Iterable[RecordRun]] | None = None,
) -> Iterator[Chunk]:
    """Yields the files' records in order, a few megabytes at a time, as the Binary column `RECORD`.

    Small files share a chunk. An empty file among others is counted, since sharded writers leave
    them. It is an error if all are empty. `scan`, if given, replaces `Scanner`.
    """
    runs: list[tuple[str, np.ndarray]] = []
    waiting: list[bytes] = []
    size = total = 0
    for path in paths:
        for first, _, records in scan(path) if scan else Scanner(path, reading):
            runs.append((path, np.arange(first, first + len(records))))
            waiting += records
            size += sum(map(len, records))
            total += len(records)
            if size >= _CHUNK_BYTES or len(waiting) >= _CHUNK_RECORDS:
                yield Chunk.across(as_frame(waiting), runs, "record", source)
                runs, waiting, size = [], [], 0
    if waiting:
        yield Chunk.across(as_frame(waiting), runs, "record", source)
    if not total:
        others = f" or in the {len(paths) - 1} other files" if len(paths) > 1 else ""
        cause = reading.ledger.first_fault or "Check the path and the program that wrote it."
        raise DataError(f"{paths[0]}: there are no records in this file{others}. {cause}")


def as_frame(records: list[bytes]) -> pl.DataFrame:
    """Serialised records as the Binary column `RECORD`."""
    return pl.Series(RECORD, records, pl.Binary).to_frame()


@functools.lru_cache(maxsize=1 << 16)
def _span(header: bytes) -> int:
    """The size of the record that starts with `header`, framing included; 0 if it is no header."""
    if not is_tfrecord(header):
        return 0
    return HEADER + int.from_bytes(header[:8], "little") + FOOTER


class Scanner:
    """Iterates over one file's runs of good records.

    Faults go to the ledger. If it skips them, reading goes on at the next sound header. A damaged
    stretch counts as one record, since nothing says how many it held.
    """

    def __init__(self, path: str, reading: Reading) -> None:
        self._path = path
        self._reading = reading
        self._blocks = access.read_blocks(path, reading.limits)
        self._buffer = b""
        self._passed = 0  # The bytes before the buffer.
        self._at = 0  # The first unread byte of the buffer.
        self._number = 1  # Of the next record.
        self._broken_stream = False

    def __iter__(self) -> Iterator[RecordRun]:
        while self._have(1):
            if problem := self._load_record():
                self._fault(problem)
                self._find_header()
            else:
                yield from self._buffered_runs()
        if self._broken_stream:
            self._fault("the compressed data is cut short or corrupt")
        elif self._number == 1:
            self._reading.ledger.count("empty files", 1)

    def _buffered_runs(self) -> Iterator[RecordRun]:
        """Consumes the buffer's complete records, and yields the runs between corrupt ones."""
        buffer, borders = self._buffer, self._borders()
        records = [buffer[at + HEADER : end - FOOTER] for at, end in itertools.pairwise(borders)]
        first = 0
        for stop in [*find_corrupt(records, buffer, borders[1:]), len(records)]:
            if first < stop:
                yield RecordRun(self._number, self._passed + self._at, records[first:stop])
                self._number += stop - first
                self._at = borders[stop]
            if stop < len(records):
                self._fault("the record is corrupt (its checksum is wrong)")
                self._pass_record(borders[stop + 1] - borders[stop])
            first = stop + 1

    def _have(self, size: int) -> bool:
        """Reads on until the buffer has `size` unread bytes. False if the file ends first."""
        missing = self._at + size - len(self._buffer)
        if missing <= 0:
            return True
        blocks = [self._buffer[self._at :]]
        try:
            while missing > 0 and (block := next(self._blocks, b"")):
                blocks.append(block)
                missing -= len(block)
        except BrokenStreamError:
            self._broken_stream = True
        self._passed += self._at
        self._buffer, self._at = b"".join(blocks), 0
        return missing <= 0

    def _span_at(self, offset: int) -> int:
        return _span(self._buffer[self._at + offset : self._at + offset + HEADER])

    def _load_record(self) -> str | None:
        """Reads the whole next record into the buffer, or returns what is wrong with it."""
        if self._have(HEADER):
            if not (span := self._span_at(0)):
                doubt = ", or this is not a TFRecord file" if self._number == 1 else ""
                return f"the record's header is corrupt{doubt}"
            if (size := span - HEADER - FOOTER) > self._reading.limits.record_bytes:
                where = f"{self._path}, record {self._number}"
                raise self._reading.limits.exceeded("record_bytes", where, f"has {size:,} bytes")
            if self._have(span):
                return None
        self._broken_stream = False  # A broken stream is the cause, and must not count again.
        return "the record is truncated: the file is cut short here"

    def _borders(self) -> list[int]:
        """The offsets between the buffer's complete records, up to the first bad header."""
        buffer, at, end = self._buffer, self._at, len(self._buffer)
        longest = self._reading.limits.record_bytes + HEADER + FOOTER
        borders = [at]
        if 0 < (span := _span(buffer[at : at + HEADER])) <= min(longest, end - at):
            # Records often have one size, and so one header. Those are found all at once.
            headers = np.ndarray((end - at) // span, f"S{HEADER}", buffer, at, (span,))
            alike = int(np.append(headers == headers[0], False).argmin())
            borders = list(range(at, at + alike * span + 1, span))
            at = borders[-1]
        while 0 < (span := _span(buffer[at : at + HEADER])) <= longest and (at := at + span) <= end:
            borders.append(at)
        return borders

    def _pass_record(self, span: int) -> None:
        """Steps over a corrupt record. If no header follows it, searches for the next one."""
        self._have(span + HEADER)
        if self._span_at(span) or self._at + span == len(self._buffer):
            self._at += span
        else:
            self._find_header()

    def _find_header(self) -> None:
        """Moves on, by at least a byte, to the next sound header or to the end."""
        self._at += 1
        while self._have(HEADER):
            for match in _LIKELY_HEADER.finditer(self._buffer, self._at):
                self._at = match.start()
                if self._span_at(0):
                    return
            self._at = len(self._buffer) - HEADER + 1
        self._at = len(self._buffer)

    def _fault(self, problem: str) -> None:
        error = DataError(f"{self._path}, record {self._number}: {problem}. {_REMEDY}")
        self._reading.ledger.fault(error)
        self._number += 1
