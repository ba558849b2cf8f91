"""Hands each source, and each file by its content, to the reader of its format."""

import itertools
import os
import re
import tempfile
from collections.abc import Iterator

import polars as pl

from keras_datamodule import progress
from keras_datamodule.errors import DataError
from keras_datamodule.readers.delimited.reader import Hints, read_delimited
from keras_datamodule.readers.files import access
from keras_datamodule.readers.files.checksums import is_tfrecord
from keras_datamodule.readers.files.decoding import marked_encoding
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.json_lines import read_json_lines
from keras_datamodule.readers.matching import ColumnChoice
from keras_datamodule.readers.memory.reader import lazy_frames, read_data, read_frames
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.sheets.workbooks import read_workbook
from keras_datamodule.readers.types.cells import Piece

_FORMATS = {
    "Parquet": rb"PAR1[\0-\x08\x0e-\x1f]",
    "xlsx": rb"PK\x03\x04",
    "JSON Lines": rb'\s*\{\s*("|\}|$)',
}
_REFUSED = {
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook. Save it as .xlsx or CSV",
    rb"BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed with bzip2, xz or zstd. Use gzip",
    rb"\x93NUMPY": 'a NumPy file. Pass np.load(path, mmap_mode="r") as the source',
    rb"ARROW1\0": "an Arrow file. Pass polars.scan_ipc(path) as the source",
    rb"\s*\[\s*\{": "a JSON array. Write it as JSON Lines, one object on each line",
    rb"(?i)\s*<(!doctype|html|\?xml)": "HTML or XML. Check the download, or export it as CSV",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the data with `git lfs pull`",
}


def read_pieces(
    source: Source, reading: Reading, selection: ColumnChoice, hints: Hints
) -> Iterator[Piece]:
    """Yields the selected columns of a source."""
    if not source.files:
        yield from read_data(source, reading, selection)
    for kind, paths in itertools.groupby(source.files, format_of):
        reading.detect("format", kind)
        if kind == "delimited text":
            yield from read_delimited(paths, source.index, reading, selection, hints)
        elif kind == "JSON Lines":
            yield from read_json_lines(paths, source.index, reading, selection)
        else:
            read = _read_parquet if kind == "Parquet" else read_workbook
            for path in paths:
                yield from read(path, source.index, reading, selection)


def format_of(path: str) -> str:
    """Names a table file's format, or says what else the file is."""
    head = access.read_head(path, 4096)
    if is_tfrecord(head):
        raise DataError(f"{path}: this is a TFRecord file, where a table is expected.")
    if encoding := marked_encoding(head):
        head = head.decode(encoding, "ignore").removeprefix("\ufeff").encode()
    for pattern, what in _REFUSED.items():
        if re.match(pattern, head):
            raise DataError(f"{path}: this is {what}.")
    matching = (kind for kind, pattern in _FORMATS.items() if re.match(pattern, head))
    # The suffix is used only if the content matches no format, as when line 1 is damaged.
    is_json = re.search(r"\.(jsonl|ndjson)(\.\w+)?$", path) and b'\n{"' in head
    return next(matching, "JSON Lines" if is_json else "delimited text")


def _read_parquet(
    path: str, source: int, reading: Reading, selection: ColumnChoice
) -> Iterator[Piece]:
    local = path
    if access.is_remote(path) or access.compression_of(path):  # Polars needs to seek.
        handle, local = tempfile.mkstemp(dir=reading.scratch)
        with open(handle, "wb") as copy:
            copy.writelines(access.read_blocks(path, reading.limits))
    try:
        lazy = pl.scan_parquet(os.path.abspath(local), glob=False, hive_partitioning=False)
        yield from read_frames(lazy_frames(lazy, path, selection), path, "row", source)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).splitlines()[0]
        raise DataError(
            f"{path}: the Parquet file is damaged ({reason}). Copy or write it again."
        ) from error
    finally:
        if local == path:
            progress.advance(access.file_size(path))
        else:
            os.remove(local)
