"""Counts distinct strings, and maps them to ids."""

import functools
import itertools
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from keras_datamodule.errors import DataError, quote
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.lines import read_lines
from keras_datamodule.readers.reading import Reading

_FEW, _MOST_IN_DICT = 256, 1 << 16
_MERGE_ROWS = 1 << 18
_LOOKALIKES = "values kept apart from a near-identical spelling in "


class Counts:
    """How often each string occurs. Memory grows with the distinct strings only."""

    def __init__(self) -> None:
        self.parts = [pl.DataFrame(schema={"value": pl.String, "count": pl.Int64})]
        self._waiting = 0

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
        """The strings, commonest first. Ties go by code point, so no order of rows matters."""
        common = self._merge().filter(pl.col("count") >= min_count)
        return common.sort("count", "value", descending=[True, False])["value"][:limit].to_list()

    def _merge(self) -> pl.DataFrame:
        merged = pl.concat(self.parts).group_by("value").agg(pl.col("count").sum())
        self.parts, self._waiting = [merged], 0
        return merged


class _Places:
    """Finds strings among distinct ones, in a hash table that is built once.

    Polars would build its own for every call, which takes long for a large vocabulary. A value
    sits in the slot that its hash names or, if that was taken, in the next free one.
    """

    def __init__(self, values: pl.Series) -> None:
        self.values = values
        for self._seed in itertools.count():
            hashes = values.hash(self._seed).to_numpy()
            ordered = np.sort(hashes)
            shared = np.count_nonzero(ordered[1:] == ordered[:-1])
            if not shared or shared == len(values) - values.n_unique():
                break  # No two strings share a hash.
        self._hashes = hashes
        self._bits = max(12, (3 * len(values)).bit_length())
        self._table = np.full(1 << self._bits, -1, np.int32)
        # Backwards, so that the first values, which are the commonest, win their slots.
        waiting, slots = np.arange(len(values), dtype=np.int32)[::-1], self._slots(hashes)[::-1]
        while len(waiting):
            is_free = self._table[slots] < 0
            self._table[slots[is_free]] = waiting[is_free]
            lost = self._table[slots] != waiting
            waiting, slots = waiting[lost], (slots[lost] + 1) % len(self._table)

    def of(self, strings: pl.Series) -> np.ndarray:
        """Each string's place, as int32. -1 if it has none."""
        if not len(self.values):
            return np.full(len(strings), -1, np.int32)
        if strings.dtype != pl.String:
            strings = strings.cast(pl.String)
        if len(strings) <= _FEW and len(self.values) <= _MOST_IN_DICT:
            return np.array([self._dict.get(string, -1) for string in strings.to_list()], np.int32)
        hashes = strings.hash(self._seed).to_numpy()
        places = self._table.take(slots := self._slots(hashes))
        rows = np.flatnonzero((self._hashes.take(places) != hashes) & (places >= 0))
        while len(rows):
            slots[rows] += 1
            places[rows] = found = self._table.take(slots[rows], mode="wrap")
            rows = rows[(self._hashes.take(found) != hashes[rows]) & (found >= 0)]
        # An unlisted string may have the hash of a listed one.
        differs = self.values.gather(np.maximum(places, 0).view(np.uint32)).ne_missing(strings)
        if differs.any():
            places[differs.to_numpy()] = -1
        return places

    @functools.cached_property
    def _dict(self) -> dict[str, int]:
        """For a request's few strings, where each call of Polars would cost 100 µs."""
        return {value: place for place, value in reversed(list(enumerate(self.values)))}

    def _slots(self, hashes: np.ndarray) -> np.ndarray:
        return (hashes >> np.uint64(64 - self._bits)).view(np.int64)


class Vocabulary:
    """Distinct strings with consecutive ids from `first_id` on."""

    def __init__(self, values: Sequence[str], first_id: int = 0) -> None:
        self.values = list(values)
        self.first_id = first_id
        self._places = _Places(pl.Series(self.values, dtype=pl.String))

    def __len__(self) -> int:
        return len(self.values)

    def lookup(self, values: pl.Series, unknown: int) -> np.ndarray:
        """The int32 ids of a String series. A null or an unlisted string gets `unknown`."""
        places = self._places.of(values)
        is_unlisted = places < 0
        places += self.first_id
        places[is_unlisted] = unknown
        return places

    def count_lookalikes(
        self, name: str, values: pl.Series, ledger: Ledger, ids: np.ndarray | None = None
    ) -> None:
        """Counts the values that are another spelling of a listed one: "north" beside "North".

        `ids` spares a second `lookup`. An unlisted value's must be below `first_id`.
        """
        places = self._places.of(values) if ids is None else ids - self.first_id
        is_first, firsts, folded = self._first_spellings
        is_odd = places < 0
        if len(firsts) < len(self):
            is_odd |= ~is_first.take(places, mode="clip")
        if not is_odd.any():
            return
        odd = values.filter(is_odd).drop_nulls()
        usual = folded.of(_folded(odd))
        if len(rows := np.flatnonzero(usual >= 0)):
            pair = _pair(odd[int(rows[0])], firsts[int(usual[rows[0]])])
            add_counts({f"{_LOOKALIKES}{quote(name)}, as {pair}": len(rows)}, ledger)

    @functools.cached_property
    def _first_spellings(self) -> tuple[np.ndarray, pl.Series, _Places]:
        """Which values are the first with their folded form, those values, and their forms."""
        values = self._places.values
        folded = _folded(values)
        if folded.equals(values) and (folded != "").all():
            return np.ones(len(values), bool), values, self._places
        is_first = folded.is_first_distinct() & (folded != "")
        return is_first.to_numpy(), values.filter(is_first), _Places(folded.filter(is_first))


def add_counts(counts: Mapping[str, int], ledger: Ledger) -> None:
    """Adds to the ledger. A column's lookalikes are counted under the first example of them."""
    for note, number in counts.items():
        start = note[: note.find('", as "') + 1] if note.startswith(_LOOKALIKES) else None
        earlier = (old for old in ledger.counts if start and old.startswith(start))
        ledger.count(next(earlier, note), number)


def _folded(values: pl.Series) -> pl.Series:
    """Without case, Unicode form, spacing or a final stop. "C++" and "A-" keep their signs."""
    if not values.str.contains(r"[^a-z0-9_-]").any():  # Most ids. This takes one pass, not four.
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
