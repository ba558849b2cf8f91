"""Counts distinct strings, and maps them to ids."""

import functools
import itertools
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from keras_datamodule.errors import DataError, quote
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.lines import read_lines
from keras_datamodule.readers.reading import Reading

_MERGE_ROWS = 1 << 18
_MOST_IN_ENUM = 1 << 16  # Every cast to an Enum takes time for each of its values.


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
    """Finds strings among many distinct ones, by a search of their sorted hashes."""

    def __init__(self, values: pl.Series) -> None:
        self.values = values
        self._enum = pl.Enum(values) if len(values) <= _MOST_IN_ENUM else None
        for seed in itertools.count() if self._enum is None else ():
            hashes = values.hash(seed).to_numpy()
            self._seed, self._order = seed, np.argsort(hashes).astype(np.int32)
            self._hashes = hashes[self._order]
            same = np.flatnonzero(self._hashes[1:] == self._hashes[:-1])
            if values.gather(self._order[same]).equals(values.gather(self._order[same + 1])):
                break  # No two strings share a hash.

    def of(self, strings: pl.Series) -> pl.Series:
        """Each string's place, as Int32. Null if it has none."""
        if self._enum is not None:
            return strings.cast(self._enum, strict=False).to_physical().cast(pl.Int32)
        strings = strings.cast(pl.String)
        hashes = strings.hash(self._seed).to_numpy()
        order, places = np.argsort(hashes), np.empty(len(hashes), np.int32)  # Sorted is quicker.
        places[order] = self._order.take(np.searchsorted(self._hashes, hashes[order]), mode="clip")
        return pl.Series(places).set(self.values.gather(places).ne_missing(strings), None)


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
        return (self._places.of(values) + self.first_id).fill_null(unknown).to_numpy(writable=True)

    def count_lookalikes(self, name: str, values: pl.Series, ledger: Ledger) -> None:
        """Counts the values that are another spelling of a listed one: "north" beside "North"."""
        firsts, folded = self._first_spellings
        odd = values.drop_nulls()
        odd = odd.filter(firsts.of(odd).is_null())
        if not len(odd):
            return
        usual = firsts.values.gather(folded.of(_folded(odd)))
        pairs = pl.DataFrame({"odd": odd, "usual": usual}).drop_nulls()
        if pairs.height:
            start = f"values kept apart from a near-identical spelling in {quote(name)}"
            note = next((note for note in ledger.counts if note.startswith(start)), None)
            ledger.count(note or f"{start}, as {_pair(*pairs.row(0))}", len(pairs))

    @functools.cached_property
    def _first_spellings(self) -> tuple[_Places, _Places]:
        """The first value that has each folded form, and those forms in the same order."""
        values = self._places.values
        folded = _folded(values)
        if folded.equals(values) and (folded != "").all():
            return self._places, self._places
        is_first = folded.is_first_distinct() & (folded != "")
        firsts = self._places if is_first.all() else _Places(values.filter(is_first))
        return firsts, _Places(folded.filter(is_first))


def _folded(values: pl.Series) -> pl.Series:
    """Without case, Unicode form, spacing or a final stop. "C++" and "A-" keep their signs."""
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
