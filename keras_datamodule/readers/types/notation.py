"""Decides by vote whether a column's decimal mark is "." or ","."""

from dataclasses import dataclass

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
    """Counts of cells that hint at a decimal mark. Each field is a pair: (point, comma).

    Attributes:
        only: The cells that are numbers under that mark alone: "2.5", or "1,234,567".
        either: The cells that fit both marks, and are written with that one: "1.234".
        grouped: Those of `only` that hold the other mark too, and so are no typos: "1,234.5".
    """

    only: tuple[int, int] = (0, 0)
    either: tuple[int, int] = (0, 0)
    grouped: tuple[int, int] = (0, 0)

    @classmethod
    def of(cls, readings: pl.DataFrame) -> "Votes":
        """Counts the distinct cells of `read_both_ways`, each as often as its `count` says."""
        tests = []
        for mark, other in _OTHER.items():
            only = pl.col(mark).is_not_null() & pl.col(other).is_null()
            has_mark, has_other = (pl.col("text").str.contains(f"[{m}]") for m in (mark, other))
            tests += [only, (pl.col(mark) != pl.col(other)) & has_mark, only & has_other]
        counts = (pl.col("count").filter(test).sum().alias(str(i)) for i, test in enumerate(tests))
        row = readings.select(counts).row(0)
        return cls(*zip(row[:3], row[3:], strict=True))

    def __add__(self, other: "Votes") -> "Votes":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Votes(*((mine[0] + theirs[0], mine[1] + theirs[1]) for mine, theirs in pairs))

    @property
    def has_commas(self) -> bool:
        """Whether any cell may have a decimal comma."""
        return bool(self.only[1] or self.either[1])

    def mark(self, separator: str | None) -> str | None:
        """The decimal mark under which more cells are numbers, or None if that leaves doubt.

        One "2,5" among many like "1.234" is a typo. It gives ".", or 1.234 would become 1234.
        One "2.5" among many like "1,234" gives None: 1.234 and 1234 both remain likely.
        """
        points, commas = self.only
        if commas > points:
            # In a comma-separated file, one "1,23" among many like "1,234" is a typo too.
            at_stake = sum(self.either) if separator == "," else self.either[0]
            return "," if self.grouped[1] or commas >= at_stake else "."
        is_outnumbered = points < self.either[1] and not self.grouped[0] and separator != ","
        return "." if points and not is_outnumbered else None
