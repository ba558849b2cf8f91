"""Keeps a source's chunks for further passes, in bounded memory."""

import functools
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from keras_datamodule.readers.chunk import Chunk, batches, places_of
from keras_datamodule.readers.overlap import map_ahead

_CHUNK_BYTES = 4 << 20  # Smaller chunks are joined, so that many small files cost no more than one.
_FEW_CHUNKS = 2  # So few are joined without copying them into one block of memory.
_MEMORY_BYTES = 48 << 20  # Chunks beyond this wait on disk.


class Spool:
    """Reads `chunks` once, and yields them as often as asked.

    Splitting, learning and encoding each need a pass. Parsing the source each time would be slow,
    and would count its faults several times.
    """

    def __init__(self, chunks: Iterable[Chunk], scratch: Path) -> None:
        self._kept: list[Chunk | _Spilled] = []
        self.schema = pl.Schema()  # Of the first chunk.
        self.class_names: dict[str, list[str]] = {}  # In order, where the source declares them.
        joined, in_memory = _join_small(chunks), 0
        for chunk in joined:
            if not self._kept:
                self.schema = chunk.frame.schema
            in_memory += _size(chunk)
            if in_memory <= _MEMORY_BYTES:
                self._kept.append(chunk)
            else:  # This chunk and all later ones go to disk, which ends the loop.
                spill = functools.partial(_Spilled.of, scratch=scratch)
                self._kept += map_ahead(spill, itertools.chain([chunk], joined))
        self.rows = sum(map(len, self._kept))

    def __iter__(self) -> Iterator[Chunk]:
        return self.select()

    def select(
        self, columns: Sequence[str] | None = None, keep: np.ndarray | None = None
    ) -> Iterator[Chunk]:
        """Yields only `columns`, and only the rows where `keep`, one bool per row, is true."""

        def load(job: tuple[Chunk | _Spilled, int]) -> Chunk:
            kept, stop = job
            chunk = kept if isinstance(kept, Chunk) else kept.load(columns)
            if columns is not None:
                chunk = chunk.with_frame(chunk.frame[list(columns)] if columns else pl.DataFrame())
            if keep is not None and not (own := keep[stop - len(chunk) : stop]).all():
                chunk = chunk.filter(own)
            return chunk

        jobs = zip(self._kept, itertools.accumulate(map(len, self._kept)), strict=True)
        is_on_disk = bool(self._kept) and isinstance(self._kept[-1], _Spilled)
        yield from filter(len, map_ahead(load, jobs) if is_on_disk else map(load, jobs))

    def column(self, name: str) -> pl.Series:
        """One whole column, in memory."""
        return pl.concat([chunk.frame[name] for chunk in self.select([name])])

    def sources(self) -> np.ndarray:
        """For each row, which of a mixture's sources it came from."""
        return np.concatenate([chunk.places["source"].to_numpy() for chunk in self.select([])])


def _size(chunk: Chunk) -> int:
    """The bytes in memory. A row's place takes 28: a string view, an Int64 and an Int32."""
    return int(chunk.frame.estimated_size()) + 28 * len(chunk)


def _join_small(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    for _, alike in itertools.groupby(chunks, lambda chunk: chunk.frame.schema):
        for batch in batches(alike, _CHUNK_BYTES, _size):
            joined = Chunk.concat(batch)
            yield joined if len(batch) <= _FEW_CHUNKS else joined.rechunk()


@dataclass(frozen=True)
class _Spilled:
    """A chunk on disk, as Arrow streams, which Polars reads in half the time of Arrow files.

    Attributes:
        first: The first row's place, if the rows are consecutive lines of one file. Otherwise None,
            and the places are in a file of their own.
    """

    path: str
    rows: int
    first: tuple[str, int, int] | None

    @classmethod
    def of(cls, chunk: Chunk, scratch: Path) -> "_Spilled":
        handle, path = tempfile.mkstemp(dir=scratch)
        with open(handle, "wb") as rows:
            chunk.frame.write_ipc_stream(rows)
        first = chunk.places.row(0) if len(chunk) else None
        if first and chunk.places.equals(_counting_on(first, len(chunk))):
            return cls(path, len(chunk), first)
        with open(f"{path}.places", "wb") as places:
            chunk.places.write_ipc_stream(places, compression="lz4")
        return cls(path, len(chunk), None)

    def __len__(self) -> int:
        return self.rows

    def load(self, columns: Sequence[str] | None) -> Chunk:
        with open(self.path, "rb") as rows:
            wanted = None if columns is None else list(columns)
            frame = pl.DataFrame() if wanted == [] else pl.read_ipc_stream(rows, columns=wanted)
        if self.first:
            return Chunk(frame, _counting_on(self.first, self.rows))
        with open(f"{self.path}.places", "rb") as places:
            return Chunk(frame, pl.read_ipc_stream(places))


def _counting_on(first: tuple[str, int, int], rows: int) -> pl.DataFrame:
    origin, number, source = first
    return places_of(origin, np.arange(number, number + rows), source)
