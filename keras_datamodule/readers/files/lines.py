"""Reads files that hold one value per line.

Only LF or CRLF ends a line, and every line is data. `str.splitlines` also cuts at a lone CR, at
U+2028 and at a form feed, which shifts one file of an aligned pair against the other.
"""

import contextlib
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from keras_datamodule.errors import DataError, quote
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files import decoding
from keras_datamodule.readers.files.access import read_blocks
from keras_datamodule.readers.files.numpy_files import is_numpy
from keras_datamodule.readers.files.packings import BrokenStreamError
from keras_datamodule.readers.reading import Reading


def read_lines(
    paths: Iterable[str], column: str, reading: Reading, source: int = 0
) -> Iterator[Chunk]:
    """Yields the lines of `paths`, without their ends, as the String column `column`.

    Under `on_error="skip"` a line that can't be decoded is counted and comes as null, so that
    aligned files stay aligned. The caller drops the rows that hold a null.
    """
    for path in paths:
        try:
            yield from _read_file(path, column, reading, source)
        except BrokenStreamError as error:
            reading.ledger.fault(error)


def ends_its_last_line(path: str, reading: Reading) -> bool:
    """Whether the file's last character is a line end, which `read_lines` doesn't tell."""
    if is_numpy(path):  # It stands in for a line file, and its strings are whole rows.
        return True
    tail = b""
    with contextlib.suppress(BrokenStreamError):  # `read_lines` reports it.
        for block in read_blocks(path, reading.limits):
            tail = (tail + block[-4:])[-4:]
    return tail.rstrip(b"\0").endswith(b"\n")  # Wide encodings may put NULs after it.


def _read_file(path: str, column: str, reading: Reading, source: int) -> Iterator[Chunk]:
    blocks = read_blocks(path, reading.limits)
    head = next(blocks, b"")
    encoding = _encoding_of(head, path, reading)
    number = 1
    recoded = decoding.as_utf8(head, blocks, encoding)
    for text in decoding.whole_lines(recoded, reading.limits.line_bytes):
        if b"\r" in text:
            text = text.replace(b"\r\n", b"\n")
        text = text.removesuffix(b"\n")
        _check_lengths(text, path, number, reading)
        try:
            lines = pl.Series([text.decode()]).str.split("\n").explode(empty_as_null=False)
        except UnicodeDecodeError:
            lines = _decode_each(text, path, number, encoding, reading)
        yield Chunk.at(lines.to_frame(column), path, "line", number, source)
        number += len(lines)


def _encoding_of(head: bytes, path: str, reading: Reading) -> str:
    given, marked = reading.options.encoding, decoding.marked_encoding(head)
    if marked and marked not in ("utf-8", given):
        reading.detect("encoding", marked)
    if not (given or marked) and (guess := decoding.unmarked_utf16(head)):
        raise DataError(
            f"{path}, line 1: every other byte is NUL, as in UTF-16 without a byte order mark. "
            f'Pass encoding="{guess}", or encoding="utf-8" if the NULs are data.'
        )
    return marked or given or "utf-8"


def _check_lengths(text: bytes, path: str, first: int, reading: Reading) -> None:
    limits = reading.limits
    if len(text) <= limits.line_bytes:
        return
    ends = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))
    too_long = np.diff(ends, prepend=-1, append=len(text)) - 1 > limits.line_bytes
    if too_long.any():
        where = f"{path}, line {first + too_long.argmax()}"
        raise limits.exceeded("line_bytes", where, "the line has too many bytes")


def _decode_each(text: bytes, path: str, first: int, encoding: str, reading: Reading) -> pl.Series:
    """Decodes line by line. That is slow, so it is only for text that failed to decode whole."""
    lines: list[str | None] = []
    for number, line in enumerate(text.split(b"\n"), first):
        try:
            lines.append(line.decode())
        except UnicodeDecodeError as error:
            before = line[: error.start].decode()[-30:]
            place = f"after {quote(before)}" if before else "at its start"
            reading.ledger.fault(
                DataError(
                    f"{path}, line {number}: the line is not valid {encoding.upper()} {place}. "
                    'Fix it, name the file\'s encoding (such as encoding="cp1252"), or pass '
                    'on_error="skip".'
                )
            )
            lines.append(None)
    return pl.Series(lines, dtype=pl.String)
