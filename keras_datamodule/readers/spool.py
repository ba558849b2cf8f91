"""Keeps a source's chunks for further passes, in bounded memory."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from keras_datamodule.readers.chunk import Chunk, batches

_CHUNK_BYTES = 4 << 20  # Smaller chunks are joined, so that many small files cost no more than one.
_FEW_CHUNKS = 2  # So few are joined without copying them into one block of memory.
_MEMORY_BYTES = 48 << 20  # Chunks beyond this wait on disk.


class Spool:
    """Reads `chunks` once, and yields them as often as asked.

    Splitting, learning and encoding each need a pass. Parsing the source each time would be slow,
    and would count its faults several times.
    """

    def __init__(self, chunks: Iterable[Chunk], scratch: Path) -> None:
        self._kept: list[Chunk | str] = []
        self.schema = pl.Schema()  # Of the first chunk.
        self.rows = 0
        self.class_names: dict[str, list[str]] = {}  # In order, where the source declares them.
        in_memory = 0
        for chunk in _join_small(chunks):
            if not self._kept:
                self.schema = chunk.frame.schema
            self.rows += len(chunk)
            in_memory += _size(chunk)
            self._kept.append(chunk if in_memory <= _MEMORY_BYTES else _spill(chunk, scratch))

    def __iter__(self) -> Iterator[Chunk]:
        return self.select()

    def select(
        self, columns: Sequence[str] | None = None, keep: np.ndarray | None = None
    ) -> Iterator[Chunk]:
        """Yields only `columns`, and only the rows where `keep`, one bool per row, is true."""
        start = 0
        for kept in self._kept:
            chunk = _load(kept, columns)
            stop = start + len(chunk)
            if keep is not None and not keep[start:stop].all():
                chunk = chunk.filter(keep[start:stop])
            start = stop
            if len(chunk):
                yield chunk

    def column(self, name: str) -> pl.Series:
        """One whole column, in memory."""
        return pl.concat([chunk.frame[name] for chunk in self.select([name])])

    def sources(self) -> np.ndarray:
        """For each row, which of a mixture's sources it came from."""
        return np.concatenate([chunk.places["source"].to_numpy() for chunk in self.select([])])


def _size(chunk: Chunk) -> int:
    return int(chunk.frame.estimated_size()) + 28 * len(chunk)


def _join_small(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    for _, alike in itertools.groupby(chunks, lambda chunk: chunk.frame.schema):
        for batch in batches(alike, _CHUNK_BYTES, _size):
            joined = Chunk.concat(batch)
            yield joined if len(batch) <= _FEW_CHUNKS else joined.rechunk()


def _spill(chunk: Chunk, scratch: Path) -> str:
    handle, path = tempfile.mkstemp(dir=scratch)
    with open(handle, "wb") as rows, open(f"{path}.places", "wb") as places:
        chunk.frame.write_ipc(rows)
        chunk.places.write_ipc(places, compression="lz4")
    return path


def _load(kept: Chunk | str, columns: Sequence[str] | None) -> Chunk:
    if isinstance(kept, str):
        with open(kept, "rb") as rows, open(f"{kept}.places", "rb") as places:
            wanted = None if columns is None else list(columns)
            frame = pl.DataFrame() if wanted == [] else pl.read_ipc(rows, columns=wanted)
            kept = Chunk(frame, pl.read_ipc(places))
    if columns is None:
        return kept
    return kept.with_frame(kept.frame[list(columns)] if columns else pl.DataFrame())
