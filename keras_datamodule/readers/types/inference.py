"""The types of columns, and the rules that choose one from what a column has held."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from keras_datamodule.readers.types.cells import TRUTHS
from keras_datamodule.readers.types.notation import Votes

# Saved modules hold these names.
ColumnType = Literal[
    "number",  # Int64 if all values are whole, else as "float". Inferred integers are saved so,
    # because a later file may hold 2.5 where the first happened to hold only 2 and 3.
    "int",  # Int64. Anything else is refused.
    "float",  # Float64 or Float32, within the range of float32.
    "float64",  # Any finite number.
    "bool",
    "string",  # Stripped, and the usual spellings of missing are null. Times in text are strings.
    "id",  # Stripped, and only an empty cell is null: "007" and "NA" are keys like any other.
    "text",  # Verbatim, and never null.
    "time",  # Date, Datetime, Time or Duration, from a source that has such types.
    "bytes",
    "vector",  # Array, if all rows are equally long.
    "list",
]
NUMERIC = ("number", "int", "float", "float64")
WORDS = ("string", "id", "text")

_STRAY_SHARE = 0.1  # Up to this share, words among numbers are typos. Beyond it, categories.
FEW = 3  # A column of measurements may hold this many distinct words, such as "T" for "trace".
_VARIED = 12  # With more distinct numbers than this, a column holds measurements, not categories.
_PLENTY = 1000  # After this many words, a column of mostly words is no longer searched closely.


@dataclass
class Evidence:
    """What one column has held so far. A "word" is any cell that is neither number nor missing.

    Decimal marks are tracked by separator, as files with different separators may differ in them.

    Attributes:
        marks: By separator, the decimal marks that its cells were found to have.
        votes: By separator, how many cells speak for each mark.
        uncounted: The separators of files whose cells like "2.5" were parsed without voting.
        presumed: Those of files in which "1.234" was read as a fraction, though it may be 1234.
        waiting: Those of files in which some cells were left as text.
        doubtful: A cell that is a different number under each mark, such as "1,234".
    """

    dtypes: set[pl.DataType] = field(default_factory=set)  # Of the chunks that hold a value.
    has_gaps: bool = False
    is_string: bool = False  # Whether a typed source, such as Parquet, has it as strings.
    numbers: int = 0
    words: int = 0
    decorated: int = 0  # Words such as "$5" and "5%", and numbers with the other decimal mark.
    marked: int = 0  # Words such as "<0.5" and "12.5*". Among few numbers, categories.
    some_numbers: set[float] = field(default_factory=set)  # Collected until there are `_VARIED`.
    some_words: set[str] = field(default_factory=set)  # Collected until there are over `FEW`.
    fractions: bool = False
    padded: bool = False  # "007", or more digits than an integer holds.
    months: bool = False  # "10.2019", which is a fraction unless another cell is like "01.2020".
    parsed: bool = False  # Whether some text was turned to numbers, and its spelling lost.
    plain: bool = True  # Whether Polars' CSV parser would have read every cell as a number.
    lengths: set[int] = field(default_factory=set)  # Some of the lengths of its lists.
    marks: dict[str | None, set[str]] = field(default_factory=lambda: defaultdict(set))
    votes: dict[str | None, Votes] = field(default_factory=lambda: defaultdict(Votes))
    uncounted: set[str | None] = field(default_factory=set)
    presumed: set[str | None] = field(default_factory=set)
    waiting: set[str | None] = field(default_factory=set)
    doubtful: str | None = None

    @property
    def is_numeric(self) -> bool:
        """Whether this is a column of numbers, in which any word is a fault.

        docs/files.md gives the rules, under "A word among numbers".
        """
        near = self.decorated + (self.marked if len(self.some_numbers) > _VARIED else 0)
        numbers, words = self.numbers + near, self.words - near
        if not numbers or (self.padded and not self.fractions):
            return False
        if words <= _STRAY_SHARE * (numbers + words) or words <= min(numbers - 1, 2):
            return True
        measured = self.fractions or len(self.some_numbers) > _VARIED
        return measured and len(self.some_words) <= min(FEW, len(self.some_numbers))

    @property
    def is_prose(self) -> bool:
        """Whether it has held so many words that it is very unlikely to prove numeric."""
        words = self.words - self.decorated
        return len(self.some_words) > FEW and words > max(_PLENTY, self.numbers + self.decorated)

    def has_points(self, separator: str | None) -> bool:
        """Whether a point in this column is known or presumed to be a decimal point."""
        return self.marks[separator] == {"."} or separator in self.presumed

    @property
    def has_point_votes(self) -> bool:
        """Whether some cell that was counted is a number only with a decimal point, as "2.5" is."""
        return any(votes.only["."] for votes in self.votes.values())

    def has_doubtful(self, mark: str) -> bool:
        """Whether some cell that fits either decimal mark is written with this one."""
        return any(votes.either[mark] for votes in self.votes.values())

    def count(self, numbers: pl.Series, repeats: pl.Series | None = None) -> None:
        """Takes note of numbers, each of which occurs once unless `repeats` says how often."""
        self.numbers += numbers.count() if repeats is None else int(repeats.sum())
        self.fractions |= numbers.dtype.is_float() and numbers.null_count() < len(numbers)
        if len(self.some_numbers) <= _VARIED:
            self.some_numbers |= set(numbers.head(200).to_list()) - {None}


def infer(seen: Evidence, given: ColumnType | None) -> ColumnType:
    """A column's type. One that is `given` holds, unless the column turns out to hold lists."""
    dtypes = seen.dtypes
    if any(dtype.is_nested() for dtype in dtypes):
        is_even = len(seen.lengths) == 1 and seen.lengths != {0}
        return "vector" if is_even and given != "list" else "list"
    if given:
        return given
    if pl.Binary() in dtypes:
        return "bytes"
    if any(dtype.is_temporal() for dtype in dtypes):
        return "time" if all(dtype.is_temporal() for dtype in dtypes) else "string"
    if seen.is_numeric or not dtypes:
        return "float" if seen.fractions else "number"
    only_truths = all(word.lower() in TRUTHS for word in seen.some_words)
    has_truths = seen.some_words or pl.Boolean() in dtypes
    few = len(seen.some_words) <= FEW
    if has_truths and only_truths and few and not (seen.numbers or seen.is_string):
        return "bool"
    return "string"
