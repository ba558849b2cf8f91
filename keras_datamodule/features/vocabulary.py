"""Counts distinct strings, and maps them to ids."""

import functools
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from keras_datamodule.errors import DataError, quote
from keras_datamodule.features.string_index import StringIndex
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.lines import read_lines
from keras_datamodule.readers.reading import Reading

_MERGE_ROWS = 1 << 18
_LOOKALIKES = "values kept apart from a near-identical spelling in "


class Counts:
    """How often each string occurs. Memory grows with the distinct strings only."""

    def __init__(self) -> None:
        self.parts = [pl.DataFrame(schema={"value": pl.String, "count": pl.Int64})]
        self._waiting = 0  # The rows that were added to `parts` since they were last merged.

    def add(self, values: pl.Series) -> None:
        """Counts a String series. Nulls are left out."""
        self._add(values.drop_nulls().rename("value").value_counts().cast({"count": pl.Int64}))

    def merge(self, other: "Counts") -> None:
        """Adds another's counts."""
        for part in other.parts:
            self._add(part)

    def __getstate__(self) -> dict[str, object]:
        self._merge()  # Or a pickle would hold a common string once for each chunk.
        return vars(self)

    def _add(self, part: pl.DataFrame) -> None:
        self.parts.append(part)
        self._waiting += part.height
        if self._waiting > max(_MERGE_ROWS, self.parts[0].height):  # Keeps the total cost linear.
            self._merge()

    def ranked(self, min_count: int = 1, limit: int | None = None) -> list[str]:
        """The strings, commonest first. Ties go by code point, whatever the order of rows."""
        common = self._merge().filter(pl.col("count") >= min_count)
        return common.sort("count", "value", descending=[True, False])["value"][:limit].to_list()

    def _merge(self) -> pl.DataFrame:
        merged = pl.concat(self.parts).group_by("value").agg(pl.col("count").sum())
        self.parts, self._waiting = [merged], 0
        return merged


class Vocabulary:
    """Distinct strings with consecutive ids from `first_id` on."""

    def __init__(self, values: Sequence[str], first_id: int = 0) -> None:
        self.values = list(values)
        self.first_id = first_id
        self._index = StringIndex(pl.Series(self.values, dtype=pl.String))

    def __len__(self) -> int:
        return len(self.values)

    def lookup(self, values: pl.Series, unknown: int) -> np.ndarray:
        """The int32 ids of a String series. A null or an unlisted string gets `unknown`."""
        places = self._index.find(values)
        is_unlisted = places < 0
        places += self.first_id
        places[is_unlisted] = unknown
        return places

    def count_lookalikes(
        self, name: str, values: pl.Series, ledger: Ledger, ids: np.ndarray | None = None
    ) -> None:
        """Counts the values that are another spelling of a listed one: "north" beside "North".

        Of the listed spellings of one word, the first is taken to be the usual one.

        Args:
            ids: The result of `lookup`, if the caller has it, with an `unknown` below `first_id`.
        """
        places = self._index.find(values) if ids is None else ids - self.first_id
        is_usual, usual, folded = self._usual_spellings
        is_suspect = places < 0
        if len(usual) < len(self):
            is_suspect |= ~is_usual.take(places, mode="clip")
        if not is_suspect.any():
            return
        suspects = values.filter(is_suspect).drop_nulls()
        matches = folded.find(_folded(suspects))
        if len(rows := np.flatnonzero(matches >= 0)):
            pair = _pair(suspects[int(rows[0])], usual[int(matches[rows[0]])])
            add_counts({f"{_LOOKALIKES}{quote(name)}, as {pair}": len(rows)}, ledger)

    @functools.cached_property
    def _usual_spellings(self) -> tuple[np.ndarray, pl.Series, StringIndex]:
        """A mask of the usual spellings, those spellings, and an index of their `_folded` forms.

        ["North", "north", "South"] -> [True, False, True], ["North", "South"], ["north", "south"].
        """
        values = self._index.values
        folded = _folded(values)
        if folded.equals(values) and (folded != "").all():
            return np.ones(len(values), bool), values, self._index
        is_usual = folded.is_first_distinct() & (folded != "")
        return is_usual.to_numpy(), values.filter(is_usual), StringIndex(folded.filter(is_usual))


def add_counts(counts: Mapping[str, int], ledger: Ledger) -> None:
    """Adds counts to the ledger.

    A note about other spellings quotes an example, which differs from chunk to chunk. So it is
    added to the column's earlier note, if there is one.
    """
    for note, number in counts.items():
        start = note[: note.find('", as "') + 1] if note.startswith(_LOOKALIKES) else None
        earlier = (old for old in ledger.counts if start and old.startswith(start))
        ledger.count(next(earlier, note), number)


def _folded(values: pl.Series) -> pl.Series:
    """Drops case, Unicode form, spaces and final punctuation: "New York." -> "newyork".

    Other signs stay, so "C++" and "A-" are not spellings of "C" and "A".
    """
    if not values.str.contains(r"[^a-z0-9_-]").any():  # True of most ids. It saves three passes.
        return values
    plain = values.str.normalize("NFKC").str.to_lowercase()
    return plain.str.replace_all(r"[\s\p{Cf}]+", "").str.strip_chars_end(".,;:\u3002")


def _pair(one: str, other: str) -> str:
    """Two spellings for a message, as escapes if they would look the same."""
    if unicodedata.normalize("NFC", one) == unicodedata.normalize("NFC", other):
        one, other = ascii(one)[1:-1], ascii(other)[1:-1]
    return f"{quote(one)} from {quote(other)}"


def read_vocabulary(paths: Sequence[str]) -> tuple[str, ...]:
    """Reads a UTF-8 file with one value on each line."""
    reading = Reading(scratch=Path())  # Line files spool nothing.
    if not (chunks := list(read_lines(paths, "value", reading))):
        raise DataError(f"{paths[0]}: the vocabulary is empty. Put one value on each line.")
    lines = Chunk.concat(chunks)
    values = lines.frame["value"]
    lines.reject(values == "", None, "the line is blank. Remove it.", reading.ledger)
    repeated = "{value} is listed twice. Remove one."
    lines.reject(~values.is_first_distinct(), "value", repeated, reading.ledger)
    return tuple(values)
