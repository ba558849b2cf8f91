"""What every reader yields: some rows, and where each came from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
import polars as pl

from keras_datamodule.errors import DataError, quote
from keras_datamodule.ledger import Ledger

Item = TypeVar("Item")


@dataclass(frozen=True)
class Chunk:
    """Rows of a source. Each keeps its file and line through filters and sorts, for errors.

    Attributes:
        frame: The rows. A vector is an `Array` column, a ragged one a `List`; missing is null.
        places: For each row, `origin` ("sales.csv, line"), `number` (812) and `source` (which
            of a mixture's sources it belongs to; 0 without a mixture).
    """

    frame: pl.DataFrame
    places: pl.DataFrame

    @classmethod
    def at(
        cls, frame: pl.DataFrame, name: str, unit: str, numbers: np.ndarray | int, source: int = 0
    ) -> Self:
        """Rows of the file `name`. `numbers` holds each row's line or record, or the first's."""
        if not isinstance(numbers, np.ndarray):
            numbers = np.arange(numbers, numbers + frame.height)
        return cls(frame, places_of(f"{name}, {unit}", numbers, source))

    @classmethod
    def across(
        cls, frame: pl.DataFrame, runs: Sequence[tuple[str, np.ndarray]], unit: str, source: int
    ) -> Self:
        """Like `at`, for rows of several files. A run is a file's name and its rows' numbers."""
        names, numbers = zip(*runs, strict=True)
        chunk = cls.at(frame, names[0], unit, np.concatenate(numbers), source)
        if len(set(names)) == 1:
            return chunk
        origins = pl.Series("origin", [f"{name}, {unit}" for name in names])
        owners = np.repeat(np.arange(len(runs)), list(map(len, numbers)))
        return cls(frame, chunk.places.with_columns(origins.gather(owners)))

    @classmethod
    def concat(cls, chunks: Sequence["Chunk"]) -> Self:
        """Joins chunks that have the same columns."""
        return cls(
            pl.concat([chunk.frame for chunk in chunks]),
            pl.concat([chunk.places for chunk in chunks]),
        )

    def __len__(self) -> int:
        return self.places.height

    def rechunk(self) -> "Chunk":
        """The same rows with each column in one block of memory, which speeds up later passes."""
        return Chunk(self.frame.rechunk(), self.places.rechunk())

    def with_frame(self, frame: pl.DataFrame) -> "Chunk":
        """The same rows with other columns."""
        return Chunk(frame, self.places)

    def filter(self, keep: np.ndarray | pl.Series) -> "Chunk":
        """The rows where `keep` is true."""
        mask = pl.Series(keep)
        frame = self.frame.filter(mask) if self.frame.width else self.frame
        return Chunk(frame, self.places.filter(mask))

    def take(self, rows: np.ndarray | slice) -> "Chunk":
        """The given rows, in that order."""
        return Chunk(self.frame[rows] if self.frame.width else self.frame, self.places[rows])

    def where(self, row: int, column: str | None = None) -> str:
        """Names a row or a cell: `sales.csv, line 812, column "price"`."""
        origin, number, _ = self.places.row(int(row))
        if column is None:
            return f"{origin} {number}"
        noun = "feature" if origin.endswith(", record") else "column"
        return f"{origin} {number}, {noun} {quote(column)}"

    def error(self, row: int, column: str | None, problem: str) -> DataError:
        """The error for a row or a cell. `problem` says what is wrong and how to mend it."""
        return DataError(f"{self.where(row, column)}: {problem}")

    def reject(
        self, bad: np.ndarray | pl.Series, column: str | None, problem: str, ledger: Ledger
    ) -> "Chunk":
        """Raises for the first bad row or, under `on_error="skip"`, drops and counts them all.

        `{value}` in `problem` stands for the quoted cell.
        """
        bad = np.asarray(bad, bool)
        if not bad.any():
            return self
        row = int(bad.argmax())
        if column is not None and "{value}" in problem:
            problem = problem.replace("{value}", quote(self.frame[column][row]))
        ledger.fault(self.error(row, column, problem), int(bad.sum()))
        return self.filter(~bad)


def places_of(origin: str, numbers: np.ndarray, source: int) -> pl.DataFrame:
    """A chunk's `places`, for rows of one file."""
    origins = pl.Series("origin", [origin]).new_from_index(0, len(numbers))
    sources = pl.Series("source", np.full(len(numbers), source, np.int32))
    return pl.DataFrame([origins, pl.Series("number", numbers, pl.Int64), sources])


def batches(
    items: Iterable[Item], size: int, size_of: Callable[[Item], float]
) -> Iterator[list[Item]]:
    """Groups items until their sizes add up to `size`, so that many small files cost one call."""
    batch: list[Item] = []
    filled = 0.0
    for item in items:
        batch.append(item)
        filled += size_of(item)
        if filled >= size:
            yield batch
            batch, filled = [], 0
    if batch:
        yield batch
