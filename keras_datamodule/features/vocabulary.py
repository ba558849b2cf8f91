"""Counts distinct strings, and maps them to ids."""

import functools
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


class Counts:
    """How often each string occurs. Memory grows with the distinct strings only."""

    def __init__(self) -> None:
        self._parts = [pl.DataFrame(schema={"value": pl.String, "count": pl.Int64})]
        self._waiting = 0

    def add(self, values: pl.Series) -> None:
        """Counts a String series. Nulls are left out."""
        part = values.drop_nulls().rename("value").value_counts().cast({"count": pl.Int64})
        self._parts.append(part)
        self._waiting += part.height
        if self._waiting > max(_MERGE_ROWS, self._parts[0].height):  # Keeps the total cost linear.
            self._merge()

    def ranked(self, min_count: int = 1, limit: int | None = None) -> list[str]:
        """The strings, commonest first. Ties go by code point, so no order of rows matters."""
        common = self._merge().filter(pl.col("count") >= min_count)
        return common.sort("count", "value", descending=[True, False])["value"][:limit].to_list()

    def _merge(self) -> pl.DataFrame:
        merged = pl.concat(self._parts).group_by("value").agg(pl.col("count").sum())
        self._parts, self._waiting = [merged], 0
        return merged


class Vocabulary:
    """Distinct strings with consecutive ids from `first_id` on."""

    def __init__(self, values: Sequence[str], first_id: int = 0) -> None:
        self.values = list(values)
        self.first_id = first_id
        self._enum = pl.Enum(self.values)  # Holds its hash table, so no lookup rebuilds one.

    def __len__(self) -> int:
        return len(self.values)

    def lookup(self, values: pl.Series, unknown: int) -> np.ndarray:
        """The int32 ids of a String series. A null or an unlisted string gets `unknown`."""
        places = values.cast(self._enum, strict=False).to_physical().cast(pl.Int32)
        return (places + self.first_id).fill_null(unknown).to_numpy(writable=True)

    def count_lookalikes(self, name: str, values: pl.Series, ledger: Ledger) -> None:
        """Counts the values that are another spelling of a listed one: "north" beside "North"."""
        odd = values.drop_nulls()
        odd = odd.filter(odd.cast(self._first_spellings[1], strict=False).is_null())
        if not len(odd):
            return
        found = pl.DataFrame({"odd": odd, "folded": _folded(odd)})
        pairs = found.join(self._first_spellings[0], "folded", maintain_order="left")
        if pairs.height:
            start = f"values kept apart from a near-identical spelling in {quote(name)}"
            note = next((note for note in ledger.counts if note.startswith(start)), None)
            ledger.count(note or f"{start}, as {_pair(*pairs['odd', 'value'].row(0))}", len(pairs))

    @functools.cached_property
    def _first_spellings(self) -> tuple[pl.DataFrame, pl.Enum]:
        """The first value that has each folded form: as a table by that form, and as a type."""
        values = pl.Series(self.values, dtype=pl.String)
        table = pl.DataFrame({"value": values, "folded": _folded(values)})
        table = table.filter(pl.col("folded").is_first_distinct() & (pl.col("folded") != ""))
        return table, self._enum if table.height == len(values) else pl.Enum(table["value"])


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
