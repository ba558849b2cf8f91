"""The store's format: columns in `.npy` files, written in chunks and read as memory maps.

A store is a folder of numbered `.npy` files and a `store.json` that names them, part by part
(one part for each source), with each file's size, time and checksum.
"""

import io
import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Ragged
from keras_datamodule.errors import quote

FORMAT_VERSION = 1

_MANIFEST = "store.json"
_HEADER_BYTES = 256  # Fixed, so that the header can be written last, when the length is known.
_SMALL_BYTES = 64 << 10  # Read rather than mapped: each map holds a file descriptor.
_ALWAYS_CHECK_BYTES = 64 << 20

Column = np.ndarray | Ragged


class DamagedStoreError(Exception):
    """A store is absent, incomplete, altered or of another format version."""


def storable(name: str, column: Any) -> Column:
    """The column in this machine's byte order, which is the only one that TensorFlow reads."""
    if isinstance(column, Ragged):
        if (np.diff(column.offsets, prepend=0, append=len(column.values)) < 0).any():
            raise ValueError(
                f"Expected the offsets of {quote(name)} to ascend, and to stay within its "
                f"{len(column.values):,} values. Received: {column.offsets}"
            )
        return Ragged(storable(name, column.values), column.offsets)  # type: ignore[arg-type]
    if (array := np.asarray(column)).dtype.hasobject or not array.ndim:
        raise TypeError(
            f"Expected {quote(name)} to be an array of numbers with a row for each unit, or a "
            f"kdm.Ragged. Store other values with `append_frame`. Received: {column!r:.100}"
        )
    return array.astype(array.dtype.newbyteorder("="), copy=False)


class _ArrayWriter:
    def __init__(self, path: Path, like: np.ndarray) -> None:
        self.path, self.dtype, self.row_shape = path, like.dtype, like.shape[1:]
        self.rows = self.checksum = 0
        path.write_bytes(bytes(_HEADER_BYTES))

    def append(self, array: np.ndarray) -> None:
        if (array.dtype, array.shape[1:]) != (self.dtype, self.row_shape):
            raise TypeError(
                f"A column of {self.dtype} {self.row_shape} got {array.dtype} {array.shape[1:]}."
            )
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        with open(self.path, "ab") as file:
            file.write(content)
        self.rows += len(array)
        self.checksum = zlib.crc32(content, self.checksum)

    def finish(self, durable: bool) -> dict[str, Any]:
        shape = (self.rows, *self.row_shape)
        header = repr({"descr": self.dtype.str, "fortran_order": False, "shape": shape})
        prefix = np.lib.format.magic(1, 0) + (_HEADER_BYTES - 10).to_bytes(2, "little")
        with open(self.path, "r+b") as file:
            file.write(prefix + header.ljust(_HEADER_BYTES - 11).encode() + b"\n")
            if durable:
                file.flush()
                os.fsync(file.fileno())
        return {
            "file": self.path.name,
            "dtype": self.dtype.str,
            "shape": shape,
            "checksum": self.checksum,
            "stamp": _stamp(self.path),
        }


class PartWriter:
    """Writes the columns of one source.

    Attributes:
        info: JSON to keep beside the columns.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self._prefix = folder / name
        self._columns: dict[str, list[_ArrayWriter]] = {}
        self._adopted: dict[str, Any] = {}
        self.info: dict[str, Any] = {}

    def append(self, columns: Mapping[str, Column]) -> None:
        """Adds rows to each of these columns. A column's first rows fix its type and shape."""
        for name, given in columns.items():
            column = storable(name, given)
            if name not in self._columns:
                self._start(name, column)
            if isinstance(column, Ragged):
                values, offsets = self._columns[name]
                first, last = column.offsets[0], column.offsets[-1]
                offsets.append(column.offsets[1:].astype(np.int64) - first + values.rows)
                values.append(column.values[first:last])
            else:
                self._columns[name][0].append(column)

    def append_frame(self, name: str, frame: pl.DataFrame) -> None:
        """Adds rows of any Polars type, such as ids and times, for `Part.frame`."""
        content = np.frombuffer(frame.write_ipc(None, compression="lz4").getvalue(), np.uint8)
        self.append({name: Ragged.from_lengths(content, np.array([len(content)]))})

    def adopt(self, columns: Mapping[str, Any]) -> None:
        """Takes on the "columns" that another writer's `finish` gave, in the same folder."""
        self._adopted.update(columns)

    def finish(self, durable: bool) -> dict[str, Any]:
        """Completes the files, and returns this part of the manifest."""
        columns = {
            name: [writer.finish(durable) for writer in writers]
            for name, writers in self._columns.items()
        }
        return {"columns": self._adopted | columns, "info": self.info}

    def _start(self, name: str, column: Column) -> None:
        stem = f"{self._prefix}-{len(self._columns)}"
        if isinstance(column, Ragged):
            offsets = _ArrayWriter(Path(f"{stem}-offsets.npy"), np.zeros(1, np.int64))
            offsets.append(np.zeros(1, np.int64))
            self._columns[name] = [_ArrayWriter(Path(f"{stem}.npy"), column.values), offsets]
        else:
            self._columns[name] = [_ArrayWriter(Path(f"{stem}.npy"), column)]


class StoreWriter:
    """Writes a store into an empty folder.

    Attributes:
        scratch: A folder for files that are needed only while writing.
        info: JSON to keep for the whole store.
    """

    def __init__(self, folder: Path, scratch: Path) -> None:
        self.folder, self.scratch = folder, scratch
        self._parts: dict[str, PartWriter] = {}
        self.info: dict[str, Any] = {}

    def part(self, name: str) -> PartWriter:
        """The writer of the part called `name`."""
        return self._parts.setdefault(name, PartWriter(self.folder, name))

    def finish(self, durable: bool) -> None:
        """Writes the manifest. `durable` waits for the disk, for a store that outlives the run."""
        parts = {name: part.finish(durable) for name, part in self._parts.items()}
        content = {"parts": parts, "info": self.info}
        manifest = {"format_version": FORMAT_VERSION, "checksum": _checksum(content), **content}
        (self.folder / _MANIFEST).write_text(json.dumps(manifest), "utf-8")


class Part(dict[str, Any]):
    """The columns of one source, by name: read-only arrays and `Ragged`s."""

    def __init__(self, columns: dict[str, Column], info: dict[str, Any]) -> None:
        super().__init__(columns)
        self.info = info

    def frame(self, name: str) -> pl.DataFrame:
        """What `PartWriter.append_frame` wrote, in memory."""
        pieces = np.split(self[name].values, self[name].offsets[1:-1])
        frames = [pl.read_ipc(io.BytesIO(piece.tobytes())) for piece in pieces]
        return pl.concat(frames, how="vertical_relaxed")


@dataclass(frozen=True)
class Store:
    """An open store. It stays readable if its folder is then replaced or removed."""

    parts: dict[str, Part]
    info: dict[str, Any]


def open_store(folder: Path, trusted: bool = False) -> Store:
    """Opens a store, checking it unless this process has just written it.

    Checksums are compared for a small store, and for any file whose size or times have changed.
    That catches damage without making a large store slow to open.
    """
    try:
        manifest = json.loads((folder / _MANIFEST).read_text("utf-8"))
        content = {"parts": manifest["parts"], "info": manifest["info"]}
        is_current = manifest["format_version"] == FORMAT_VERSION
        if not is_current or manifest["checksum"] != _checksum(content):
            raise DamagedStoreError(f"{_MANIFEST} is altered, or from another version")
        is_small = sum(file.stat().st_size for file in folder.iterdir()) <= _ALWAYS_CHECK_BYTES
        parts = {}
        for name, part in content["parts"].items():
            columns = {}
            for column, entries in part["columns"].items():
                arrays = [_open(folder, entry, is_small and not trusted) for entry in entries]
                columns[column] = arrays[0] if len(arrays) == 1 else Ragged(*arrays)
            parts[name] = Part(columns, part["info"])
        return Store(parts, content["info"])
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError) as error:
        raise DamagedStoreError(str(error)) from error


def _open(folder: Path, entry: dict[str, Any], always_check: bool) -> np.ndarray:
    path = folder / entry["file"]
    stamp = _stamp(path)
    if stamp[0] != entry["stamp"][0]:
        raise DamagedStoreError(f"{path.name} has {stamp[0]} bytes, not {entry['stamp'][0]}")
    if stamp[0] <= _SMALL_BYTES:
        content = np.frombuffer(path.read_bytes(), np.uint8)[_HEADER_BYTES:]
    else:  # As a plain array: indexing the memmap subclass is slower.
        content = np.asarray(np.memmap(path, np.uint8, "r", offset=_HEADER_BYTES))
    if (always_check or stamp != entry["stamp"]) and zlib.crc32(content.data) != entry["checksum"]:
        raise DamagedStoreError(f"{path.name} doesn't match its checksum")
    return content.view(entry["dtype"]).reshape(entry["shape"])


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content).encode())
