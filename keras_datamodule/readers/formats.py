"""Hands each source, and each file by its content, to the reader of its format."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator

from keras_datamodule.errors import DataError
from keras_datamodule.readers.arrow import read_arrow
from keras_datamodule.readers.delimited.reader import Hints, read_delimited
from keras_datamodule.readers.files import access
from keras_datamodule.readers.files.checksums import is_tfrecord
from keras_datamodule.readers.files.decoding import marked_encoding
from keras_datamodule.readers.files.numpy_files import is_numpy
from keras_datamodule.readers.files.packings import BrokenStreamError
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.json_arrays import array_rows
from keras_datamodule.readers.json_lines import read_json_lines
from keras_datamodule.readers.matching import ColumnChoice
from keras_datamodule.readers.memory.reader import read_data, read_numpy
from keras_datamodule.readers.parquet import read_parquet
from keras_datamodule.readers.partitions import folder_columns, with_columns
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.sheets.workbooks import read_workbook
from keras_datamodule.readers.types.cells import RawChunk

_EMPTY = "empty"
_FORMATS = {
    "Parquet": rb"PAR1[\0-\x08\x0e-\x1f]",
    "Arrow": rb"ARROW1\0|\xff\xff\xff\xff",
    "xlsx": rb"PK\x03\x04",
    "JSON Lines": rb'\s*\{\s*("|\}|$)',
    "JSON array": rb"\s*\[\s*(\{|\]\s*$)",
}
_BY_FILE = {
    "Parquet": read_parquet,
    "Arrow": read_arrow,
    "NumPy": read_numpy,
    "xlsx": read_workbook,
}
_TABLE_SUFFIXES = (
    *(".csv", ".tsv", ".psv", ".json", ".jsonl", ".ndjson", ".parquet", ".pq", ".xlsx"),
    *(".arrow", ".arrows", ".feather", ".ipc", ".npy", ".npz"),
)
_REFUSED = {
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook. Save it as .xlsx or CSV",
    rb"BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x1f\x8b\x08": "compressed twice. Unpack it once",
    rb"(?i)\s*<(!doctype|html|\?xml)": "HTML or XML. Check the download, or export it as CSV",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the data with `git lfs pull`",
}


def is_named_as_table(path: str) -> bool:
    """Whether a file's suffix is that of a table, for modules that also read plain text."""
    return access.content_name(path).lower().endswith(_TABLE_SUFFIXES)


def read_raw(
    source: Source, reading: Reading, selection: ColumnChoice, hints: Hints
) -> Iterator[RawChunk]:
    """Yields the selected columns of a source."""
    if not source.files:
        selection.expect_elsewhere(())
        yield from read_data(source, reading, selection)

    def group_of(path: str) -> tuple[str, dict[str, str | None]]:
        head = access.read_head(path, 4096)
        if not head and len(source.files) > 1 and _is_empty(path, reading):
            return _EMPTY, {}
        return _format_of(head, path), folder_columns(path, selection, reading)

    for (kind, in_folders), paths in itertools.groupby(source.files, group_of):
        if kind == _EMPTY:  # Spark leaves one for each partition that has no rows.
            reading.ledger.count("empty files", len(list(paths)))
            continue
        reading.detect("format", kind)
        selection.expect_elsewhere(in_folders)
        arguments = source.index, reading, selection
        raw_chunks: Iterable[RawChunk]
        if kind == "delimited text":  # Text readers take all the files, to parse small ones as one.
            raw_chunks = read_delimited(paths, *arguments, hints)
        elif kind == "JSON Lines":
            raw_chunks = read_json_lines(paths, *arguments)
        elif kind == "JSON array":
            raw_chunks = read_json_lines(paths, *arguments, array_rows)
        else:
            raw_chunks = (raw for path in paths for raw in _BY_FILE[kind](path, *arguments))
        for raw in raw_chunks:
            yield with_columns(raw, in_folders)


def _is_empty(path: str, reading: Reading) -> bool:
    """Whether a file holds nothing. One that is compressed and cut short is left to its reader."""
    with contextlib.suppress(BrokenStreamError):
        return not any(access.read_blocks(path, reading.limits))
    return False


def _format_of(head: bytes, path: str) -> str:
    """Names a table file's format by its first bytes, or says what else the file is."""
    if is_tfrecord(head):
        raise DataError(f"{path}: this is a TFRecord file, where a table is expected.")
    if is_numpy(path, head):
        return "NumPy"
    if encoding := marked_encoding(head):
        head = head.decode(encoding, "ignore").removeprefix("\ufeff").encode()
    for pattern, what in _REFUSED.items():
        if re.match(pattern, head):
            raise DataError(f"{path}: this is {what}.")
    # A comment above an array would pass for a CSV's header. The array's reader refuses it.
    is_named_json = access.content_name(path).lower().endswith(".json")
    if is_named_json and re.match(rb"\s*(\[|//|/\*|```)", head):
        return "JSON array"
    matching = (kind for kind, pattern in _FORMATS.items() if re.match(pattern, head))
    # The suffix is used only if the content matches no format, as when line 1 is damaged.
    is_json = re.search(r"\.(jsonl|ndjson)(\.\w+)?$", path) and b'\n{"' in head
    return next(matching, "JSON Lines" if is_json else "delimited text")
