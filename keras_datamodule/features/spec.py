"""What every feature spec and its encoder provide, so that any kind of data can use any of them.

A spec is what the user asks for. Fitting it on the training rows gives an encoder, which turns
chunks into stored columns, and rows of those columns into a batch.
"""

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Ragged
from keras_datamodule.engine.store import pooling
from keras_datamodule.features import cells
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk

Columns = Mapping[str, np.ndarray | Ragged]

EXACT_WIDTHS = 16  # Up to this width, lists are padded to the longest and no further.


class Encoder(abc.ABC):
    """A spec, with what it learnt about one feature.

    Attributes:
        id_count: For a feature made of ids, how many there are: an `Embedding`'s `input_dim`.
        max_length: The width that every list is cut and padded to, if the user fixed one.
    """

    id_count: int | None = None
    max_length: int | None = None

    def screen(self, chunk: Chunk, ledger: Ledger) -> Chunk:
        """Rejects rows that conflict with what was learnt, such as a class that train lacks."""
        return chunk

    @abc.abstractmethod
    def encode(self, chunk: Chunk, ledger: Ledger) -> Columns:
        """Returns the columns to store, each with one row for each row of `chunk`."""

    def gather(self, columns: Columns, rows: np.ndarray, width: int | None) -> Any:
        """Returns `[rows, ...]`: an array, a `SparseArray` or a dict of arrays.

        A row of -1 is padding, and gets the type's padding value. `width` is the length to pad
        to, for an encoder that has a `width`. By default, it copies the only stored column.
        """
        [column] = columns.values()
        return cells.take(column, rows, width)

    def width(self, columns: Columns, rows: np.ndarray) -> int | None:
        """The length to pad these rows to, if the feature has an axis that the data decides."""
        if self.max_length:
            return self.max_length
        for column in columns.values():
            if isinstance(column, Ragged):
                real = rows[rows >= 0]
                lengths = column.offsets[real + 1] - column.offsets[real]
                return int(padded_width(lengths.max(initial=0)))
        return None

    def state(self) -> dict[str, Any]:
        """What was learnt, as JSON. Saved modules hold it, so its layout is a stored format."""
        return {}

    @abc.abstractmethod
    def summary(self) -> str:
        """A short phrase for `describe()`."""


class Tally(abc.ABC):
    """Running statistics of some features over the training rows, such as counts or means.

    When a source is prepared in pieces, each piece fills its own tally, and they are then merged.
    """

    @abc.abstractmethod
    def add(self, chunk: Chunk) -> None:
        """Takes in more rows."""

    @abc.abstractmethod
    def merge(self, other: Any) -> None:
        """Adds the tally of the next piece of the source."""

    @abc.abstractmethod
    def states(self) -> dict[str, dict[str, Any]]:
        """What was learnt about each feature, for its spec's `restore`."""

    def start(self, chunks: Callable[[], Iterable[Chunk]]) -> None:  # noqa: B027
        """Runs before `add`, for a tally that must know how many rows the earlier pieces have."""


def run_tallies(
    tallies: Sequence[Tally], chunks: Callable[[], Iterable[Chunk]]
) -> dict[str, dict[str, Any]]:
    """Feeds all the tallies in one pass, and returns each feature's state."""

    def summarize() -> Sequence[Tally]:
        for chunk in chunks():
            for tally in tallies:
                tally.add(chunk)
        return tallies

    def merge(pieces: Any) -> dict[str, dict[str, Any]]:
        totals = next(pieces)
        for piece in pieces:
            for total, tally in zip(totals, piece, strict=True):
                total.merge(tally)
        return {name: state for total in totals for name, state in total.states().items()}

    for tally in tallies:
        tally.start(chunks)
    return pooling.pooled(summarize, merge) if tallies else {}


class Spec(abc.ABC):
    """The base of the feature specs, which are frozen dataclasses."""

    def fields(self, name: str) -> tuple[str, ...]:
        """The source's columns that the feature called `name` is read from."""
        return (name,)

    def files(self) -> tuple[str, ...]:
        """The files that the spec itself reads, which a cached store depends on."""
        return ()

    def candidates(self, name: str) -> tuple[str, ...]:
        """Columns to read if they exist, for `bind` to choose from."""
        return ()

    def bind(self, name: str, schema: Mapping[str, pl.DataType]) -> "Spec":
        """Fills in what the spec left open, such as its shape, from train's columns."""
        return self

    def screen(self, name: str, chunk: Chunk, ledger: Ledger) -> Chunk:
        """Rejects the rows that can't be encoded. It runs before examples are counted or split."""
        return chunk

    def tally(self, name: str) -> Tally | None:
        """An empty summary of what the feature learns from. By default there is nothing."""
        return None

    def fit(self, name: str, chunks: Iterable[Chunk]) -> Encoder:
        """Learns from the training rows, in a pass of its own."""
        tally = self.tally(name)
        return self.restore(name, run_tallies([tally], lambda: chunks)[name] if tally else {})

    @abc.abstractmethod
    def restore(self, name: str, state: Mapping[str, Any]) -> Encoder:
        """Rebuilds the encoder from its `state()`."""


def padded_width(longest: np.ndarray) -> np.ndarray:
    """The width to pad to, given the length of a batch's longest row: 5 -> 5, but 20 -> 32.

    XLA compiles the model again for each width, so the larger ones are rounded up to a power of 2.
    """
    rounded = np.int64(1) << np.frexp(longest - 1)[1]
    return np.where(longest <= EXACT_WIDTHS, np.maximum(longest, 1), rounded)
