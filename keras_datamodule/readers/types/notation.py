"""Decides by vote whether a column's decimal mark is "." or ","."""

from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from keras_datamodule.readers.types.cells import plain

_OTHER = {".": ",", ",": "."}


def read_both_ways(distinct: pl.DataFrame) -> pl.DataFrame:
    """Adds the columns "." and ",": the number that `text` is under that decimal mark, or null."""
    return distinct.with_columns(
        plain(pl.col("text"), mark).cast(pl.Float64, strict=False).alias(mark) for mark in _OTHER
    )


@dataclass(frozen=True)
class Votes:
    """Counts of cells that hint at a decimal mark. Each field counts by mark, "." or ",".

    Attributes:
        only: The cells that are numbers under that mark alone. For ".": "2.5" or "1,234,567".
        either: The cells that fit both marks, and are written with that one. For ".": "1.234".
        grouped: Those of `only` that hold the other mark too, and so are no typos: "1,234.5".
    """

    only: Counter[str] = field(default_factory=Counter)
    either: Counter[str] = field(default_factory=Counter)
    grouped: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, readings: pl.DataFrame) -> "Votes":
        """Counts the distinct cells of `read_both_ways`, each as often as its `count` says."""
        tests = {}
        for mark, other in _OTHER.items():
            only = pl.col(mark).is_not_null() & pl.col(other).is_null()
            has_mark, has_other = (pl.col("text").str.contains(f"[{m}]") for m in (mark, other))
            tests[f"only{mark}"] = only
            tests[f"either{mark}"] = (pl.col(mark) != pl.col(other)) & has_mark
            tests[f"grouped{mark}"] = only & has_other
        sums = {name: pl.col("count").filter(test).sum() for name, test in tests.items()}
        counts = readings.select(**sums).row(0, named=True)

        def by_mark(name: str) -> Counter[str]:
            return Counter({mark: counts[name + mark] for mark in _OTHER})

        return cls(by_mark("only"), by_mark("either"), by_mark("grouped"))

    def __add__(self, other: "Votes") -> "Votes":
        return Votes(
            self.only + other.only, self.either + other.either, self.grouped + other.grouped
        )

    @property
    def has_commas(self) -> bool:
        """Whether any cell may have a decimal comma."""
        return bool(self.only[","] or self.either[","])

    def mark(self, separator: str | None) -> str | None:
        """The decimal mark under which more cells are numbers, or None if that leaves doubt.

        One "2,5" among many like "1.234" is a typo. It gives ".", or 1.234 would become 1234.
        One "2.5" among many like "1,234" gives None: 1.234 and 1234 both remain likely.
        """
        points, commas = self.only["."], self.only[","]
        if commas > points:
            # In a comma-separated file, one "1,23" among many like "1,234" is a typo too.
            at_stake = self.either.total() if separator == "," else self.either["."]
            return "," if self.grouped[","] or commas >= at_stake else "."
        is_outnumbered = points < self.either[","] and not self.grouped["."] and separator != ","
        return "." if points and not is_outnumbered else None
