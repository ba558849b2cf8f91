"""Reads Arrow files (Feather), and Arrow streams, which is how Hugging Face saves datasets."""

import dataclasses
import os
from collections.abc import Iterator
from typing import Any

import polars as pl

from keras_datamodule.errors import MissingExtraError
from keras_datamodule.readers import class_names, columnar
from keras_datamodule.readers.files.seeking import local_file
from keras_datamodule.readers.matching import ColumnChoice
from keras_datamodule.readers.memory.reader import arrow_frames, lazy_frames, read_frames
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.types.cells import RawChunk

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def read_arrow(
    path: str, source: int, reading: Reading, selection: ColumnChoice
) -> Iterator[RawChunk]:
    """Yields the selected columns of one file."""
    classes = class_names.declared_beside(path)
    with local_file(path, reading) as local:
        frames = columnar.bounded(_frames(local, path, reading, selection), path, reading.limits)
        try:
            for raw in read_frames(frames, path, "row", source):
                yield dataclasses.replace(raw, classes=classes)
        except columnar.FAILURES as error:
            raise columnar.damaged(path, "Arrow", error) from error


def _frames(
    local: str, path: str, reading: Reading, selection: ColumnChoice
) -> Iterator[pl.DataFrame]:
    with open(local, "rb") as file:
        is_stream = file.read(6) != b"ARROW1"
        file.seek(max(0, os.path.getsize(local) - len(_END_OF_STREAM)))
        # pyarrow doesn't notice if a stream is cut short between two batches.
        if is_stream and file.read() != _END_OF_STREAM:
            raise OSError("it is cut short")
    if not is_stream:
        lazy = pl.scan_ipc(local, glob=False, hive_partitioning=False)
        columnar.check_size(lazy, path, selection, reading.limits)
        yield from lazy_frames(lazy, path, selection)
        return
    try:
        import pyarrow as pa  # Polars can only load a stream whole.
    except ImportError as error:
        raise MissingExtraError(f"{path}: an Arrow stream needs pyarrow. Install it.") from error
    try:
        with pa.OSFile(local) as stream:
            yield from arrow_frames(map(_validated, pa.ipc.open_stream(stream)), path, selection)
    except pa.ArrowException as error:
        raise OSError(str(error)) from error


def _validated(batch: Any) -> Any:
    """Polars trusts what pyarrow hands it, so a damaged offset could crash the process."""
    batch.validate(full=True)
    return batch
