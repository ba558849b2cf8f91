"""Cuts a large file into spans of whole rows, and lets the usual readers read one of them."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np
import polars as pl

from keras_datamodule.errors import DataError
from keras_datamodule.readers import parquet
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.delimited.dialect import detect_dialect
from keras_datamodule.readers.files import access, decoding
from keras_datamodule.readers.matching import ColumnChoice
from keras_datamodule.readers.reading import TableOptions

Form = Literal["parquet", "lines", "delimited"]

_BLOCK = 4 << 20
_DELIMITED = (".csv", ".tsv", ".psv")


@dataclass(frozen=True)
class FilePiece:
    """Some consecutive rows of a file.

    Attributes:
        start: The first row of a Parquet file, or the first byte of any other.
        rows: How many rows or lines it has.
        above: How many rows or lines of the file come before it.
    """

    path: str
    form: Form
    start: int
    stop: int
    rows: int
    is_last: bool
    above: int = 0


def form_of(path: str, as_lines: bool, options: TableOptions) -> Form | None:
    """How a file can be cut, going by its start. None if it must be read whole."""
    head = access.read_head(path, 4096)
    if access.packing_of(path):
        return None
    if head.startswith(b"PAR1") and not as_lines:
        return None if access.is_remote(path) else "parquet"  # Polars can't seek in those.
    if (options.encoding or "utf-8").lower() not in ("utf-8", "utf8") or b"\0" in head:
        return None
    if as_lines or re.match(rb'\s*\{\s*"', head):
        return "lines"
    is_plain = not options.skip_footer and path.lower().endswith(_DELIMITED)
    return "delimited" if is_plain else None


def find_span(path: str, form: Form, index: int, count: int) -> FilePiece | None:
    """One of `count` spans, about equally long. None if it shows that cutting would be unsafe."""
    is_last = index == count - 1
    if form == "parquet":
        try:
            rows = parquet.scan(path).select(pl.len()).collect().item()
            start, stop = (rows * i // count for i in (index, index + 1))
            if parquet.far_times(parquet.scan(path).slice(start, stop - start), lambda name: True):
                return None  # A copy of these rows would lose those times.
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            return None  # Its reader will say what is wrong.
        return FilePiece(path, form, start, stop, stop - start, is_last)
    size, lines = access.file_size(path), 0
    with contextlib.closing(access.open_raw(path)) as file:
        start, stop = (_line_start(file, size * i // count, size) for i in (index, index + 1))
        for text in decoding.whole_lines(_blocks(file, start, stop), size):
            # Any other encoding than UTF-8 is guessed from the file's start, which a span lacks.
            if not decoding.is_utf8(text) or (form == "delimited" and _may_join_lines(text)):
                return None
            lines += text.count(b"\n")
    return FilePiece(path, form, start, stop, lines, stop == size)


def numbered(spans: Sequence[FilePiece]) -> list[FilePiece]:
    """Sets `above` in a file's spans, and drops the empty ones, which a very long line causes."""
    spans = [span for span in spans if span.stop > span.start]
    above = itertools.accumulate((span.rows for span in spans), initial=0)
    return [dataclasses.replace(s, above=n) for s, n in zip(spans, above, strict=False)]


class SpanCopy:
    """A span as a small file of its own, under the file's header.

    Attributes:
        path: Ends as the original's does, since names and folders such as `store=a` have meaning.
    """

    def __init__(
        self, span: FilePiece, folder: Path, options: TableOptions, selection: ColumnChoice
    ) -> None:
        parts = [part for part in re.split(r"[/\\:]", span.path) if part.strip(".")]
        target = folder.joinpath(*parts)
        target.parent.mkdir(parents=True, exist_ok=True)
        self.path, self._original, self._shift = str(target), span.path, span.above
        self._header_lines = 0
        if span.form == "parquet":
            rows = parquet.scan(span.path).slice(span.start, span.rows)
            rows.sink_parquet(target, compression="lz4")
            return
        has_header = span.form == "delimited" and span.start > 0
        dialect = _dialect(span.path, options, selection) if has_header else (b"",)
        with contextlib.closing(access.open_raw(span.path)) as file, open(target, "wb") as copy:
            copy.write(dialect[0])
            copy.writelines(_blocks(file, span.start, span.stop))
        self._header_lines = dialect[0].count(b"\n")
        if has_header and _dialect(self.path, options, selection) != dialect:
            raise DataError(
                f"{span.path}, line {span.above + 1}: from here on the file seems to have another "
                "header or separator. Pass `header` and `separator`, to read it in pieces."
            )

    def relocated(self, chunk: Chunk) -> Chunk:
        """The chunk with its rows' places in the original."""
        origin, number = pl.col("origin"), pl.col("number")
        places = chunk.places.with_columns(
            origin.str.replace(self.path, self._original.replace("$", "$$"), literal=True),
            number + self._shift - self._header_lines,
        )
        return Chunk(chunk.frame, places)

    def reworded(self, message: str) -> str:
        """The same for a message: "COPY, line 3: ..." -> "sales.csv, line 70003: ..."."""

        def place(match: re.Match[str]) -> str:
            if not match[1]:
                return self._original
            below = int(match[2]) - self._header_lines
            return f"{self._original}{match[1]}{below + self._shift if below > 0 else match[2]}"

        return re.sub(
            rf"{re.escape(self.path)}(?:(, (?:from )?(?:line|row) )(\d+))?", place, message
        )


def _dialect(path: str, options: TableOptions, selection: ColumnChoice) -> tuple:
    """A file's lines above the data, its separator and its column names."""
    head = access.read_head(path, _BLOCK).removeprefix(b"\xef\xbb\xbf")
    found = detect_dialect(head if b"\n" in head else head + b"\n", path, options, selection)
    return found.preamble, found.written, found.layout.names


def _line_start(file: BinaryIO, place: int, size: int) -> int:
    """The first byte at or after `place` that starts a line."""
    if place == 0:
        return 0
    place -= 1
    for block in _blocks(file, place, size, 1 << 16):
        if b"\n" in block:
            return place + block.index(b"\n") + 1
        place += len(block)
    return size


def _blocks(file: BinaryIO, start: int, stop: int, size: int = _BLOCK) -> Iterator[bytes]:
    file.seek(start)
    for place in range(start, stop, size):
        yield file.read(min(size, stop - place))


def _may_join_lines(text: bytes) -> bool:
    """Whether a quoted cell may hold a line end, so that a row could be cut in two.

    With tabs any quote counts, since only the rest of the file shows whether it is quoting or data.
    """
    if b'"' not in text:
        return False
    data = np.frombuffer(text, np.uint8)
    quotes, feeds = np.flatnonzero(data == ord('"')), np.flatnonzero(data == ord("\n"))
    return b"\t" in text or bool((np.searchsorted(quotes, feeds) % 2).any())
