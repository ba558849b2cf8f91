"""Gathers, chunk by chunk, the evidence that settles each column's type and decimal mark."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

import polars as pl

from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.marks import Marks
from keras_datamodule.readers.matching import refuse_pattern
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.types.cells import (
    MISSING,
    Piece,
    is_no_number,
    tidy,
    to_numbers,
    without_nan,
)
from keras_datamodule.readers.types.inference import FEW, NUMERIC, ColumnType, Evidence
from keras_datamodule.readers.types.notation import Votes, read_both_ways

_PADDED = r"^0[0-9]+$|^[0-9]{19,}$"
_MONTH_AND_YEAR = r"^(0[1-9]|1[0-2])\.(19|20)[0-9]{2}$"
_EITHER_MARK = r"^[+-]?([1-9][0-9]{0,2}\.[0-9]{3}|[0-9]+)$"
_AMOUNT = r"[+-]?[0-9][0-9.,\s]*"
_FORMULA_ERROR = r"#(DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)"
_FLAGGED = r"[+-]?[0-9]+[.,][0-9]+\s[a-z]{1,2}"
_DECORATED = rf"^(-?\p{{Sc}}\s?{_AMOUNT}|{_AMOUNT}[\p{{Sc}}%]|\({_AMOUNT}\))$"
_MARKED = rf"^([<>≤≥~–▲△]=?\s?{_AMOUNT}|{_AMOUNT}([*†‡]+|-)|{_FLAGGED}|{_FORMULA_ERROR})$"


class Survey:
    """Looks at every part of a source, and parses at once the cells that leave no doubt.

    With `presume`, a point is a decimal point until the table shows otherwise: see `misjudged`.
    The cells of `contested` columns wait as text until all of them have voted on their mark.
    """

    def __init__(
        self,
        types: Mapping[str, ColumnType],
        reading: Reading,
        presume: bool,
        contested: Collection[str] = (),
    ) -> None:
        options = reading.options
        self.types = types
        self._presume, self._contested = presume, contested
        self.columns: dict[str, Evidence] = defaultdict(Evidence)
        self._decimal = options.decimal
        self._known = reading.marks
        self._localized = True
        self._given = [str(value).strip() for value in options.na_values or ()]
        none_at_all = options.na_values is not None and not self._given
        self._missing = [] if none_at_all else [*MISSING, *self._given]

    def add(self, part: Piece) -> Chunk:
        """Returns the part's chunk, with its cells tidied or parsed."""
        columns = []
        self._localized &= part.localized
        for values in part.chunk.frame:
            seen = self.columns[values.name]
            refuse_pattern(values, part.chunk)
            if values.dtype == pl.String and self._are_cells(values.name, part):
                values = self._read(values, seen, part.separator)
            else:
                values = _take_typed(values, seen)
            if values.dtype == pl.Int64 and self.types.get(values.name) == "float":
                values = values.cast(pl.Float64)  # Now, which spares a second pass.
            seen.has_gaps |= values.has_nulls()
            if values.count():
                seen.dtypes.add(values.dtype)
            columns.append(values)
        return part.chunk.with_frame(pl.DataFrame(columns))

    def _are_cells(self, name: str, part: Piece) -> bool:
        """Strings in a source that has types count too, where decimal commas are expected."""
        if name in part.cells:
            return True
        mark = self._decimal or self._known_mark(name, None)
        return self.types.get(name) in NUMERIC and mark == ","

    def _known_mark(self, name: str, separator: str | None) -> str | None:
        return self._known.of_column(name, separator) or self._known.of_table(separator)

    def hints(self, separator: str | None) -> dict[str, pl.DataType]:
        """The columns that a CSV parser may read straight to numbers, going by those so far."""
        hints: dict[str, pl.DataType] = {}
        for name, seen in self.columns.items():
            if seen.parsed and seen.plain and not seen.fractions:
                hints[name] = pl.Int64()
            elif seen.parsed and seen.plain and seen.has_points(separator):
                hints[name] = pl.Float64()
        return hints

    def misjudged(self) -> bool:
        """Whether points were presumed to be decimal points where decimal commas are in use."""
        presumed = {separator for seen in self.columns.values() for separator in seen.presumed}
        return any("," in self._table_marks(separator) for separator in presumed) or any(
            self._known_mark(name, separator) == ","
            for name, seen in self.columns.items()
            for separator in (seen.presumed if self._localized else ())
        )

    def newly_contested(self) -> set[str]:
        """The columns in which some chunk may have taken another mark than all cells vote for."""
        return {
            name
            for name, seen in self.columns.items()
            for separator, votes in seen.votes.items()
            if (separator in seen.uncounted and votes.has_commas)
            or seen.marks[separator] - {votes.mark(separator)}
            if not self._decimal and name not in self._contested
        }

    def finish(self) -> None:
        """Settles whether "1,234" was a fraction, now that all the evidence is in."""
        if not self._decimal:
            self._count_votes()
        for name, seen in self.columns.items():
            seen.fractions |= seen.months and not seen.padded
            if seen.doubtful:
                mark = self.decimal(name)
                seen.fractions |= mark is None or seen.has_doubtful(mark)

    def _count_votes(self) -> None:
        """Gives their marks to the contested columns, and then to those whose cells are torn."""
        torn = []
        for name, seen in self.columns.items():
            for separator, votes in seen.votes.items():
                mark = votes.mark(separator)
                if name in self._contested:
                    seen.marks[separator] = {mark} if mark else set()
                if any(votes.only) and not seen.marks[separator]:
                    torn.append((name, separator))
        for name, separator in torn:
            if mark := self._mark(name, separator):
                self.columns[name].marks[separator].add(mark)

    def decimal(self, name: str) -> str | None:
        """The decimal mark of a column's unparsed cells, or None if nothing settles it."""
        seen = self.columns[name]
        marks = {self._decimal or self._mark(name, separator) for separator in seen.waiting}
        if len(marks) == 1 and None not in marks:
            return marks.pop()
        return None if seen.doubtful else "."

    def _mark(self, name: str, separator: str | None) -> str | None:
        """By the column's own cells, its neighbours', train's, or else the separator's custom."""
        seen = self.columns[name]
        has_comma = seen.has_doubtful(",")
        known = self._known if self._localized or has_comma else Marks()
        # Where train's columns differed, neighbours say nothing about each other.
        if not seen.marks[separator] and (mark := known.of_column(name, separator)):
            return mark
        marks = seen.marks[separator] or self._table_marks(separator)
        if marks:
            return min(marks) if len(marks) == 1 else None
        if mark := known.of_table(separator):
            return mark
        has_point = any(votes.only[0] for votes in seen.votes.values())
        if separator == ";":
            return "," if has_comma and not has_point else None
        return "." if separator == "," or has_point or not has_comma else None

    def _table_marks(self, separator: str | None) -> set[str]:
        numeric = (seen for seen in self.columns.values() if seen.is_numeric)
        return {mark for seen in numeric for mark in seen.marks[separator]}

    def _read(self, cells: pl.Series, seen: Evidence, separator: str | None) -> pl.Series:
        kind = self.types.get(cells.name)
        if kind == "text":
            return cells
        if kind == "id":
            return tidy(cells, self._given)
        if kind not in (None, *NUMERIC):
            return tidy(cells, self._missing)
        if kind is None and seen.is_prose and not _are_mostly_numbers(cells):
            cells = tidy(cells, self._missing)
            seen.words += cells.count()
            return cells
        if seen.some_words and not seen.decorated and _are_among(cells, seen.some_words):
            seen.words += cells.count()  # Nothing but the few categories that are known already.
            seen.waiting.add(separator)
            return cells
        numbers = self._read_plain(cells, seen, separator)
        if numbers is None:
            seen.plain = False
            cells = tidy(cells, self._missing)
            numbers = self._read_plain(cells, seen, separator)
        if numbers is None:
            numbers = self._read_mixed(cells, seen, separator)
        if numbers is None or (kind == "int" and numbers.dtype.is_float()):  # Floats lose digits.
            seen.waiting.add(separator)
            return cells
        seen.parsed |= numbers.null_count() < len(numbers)
        return numbers

    def _read_plain(
        self, cells: pl.Series, seen: Evidence, separator: str | None
    ) -> pl.Series | None:
        """Parses cells that are all numbers as programs write them."""
        if cells.name in self._contested:
            return None
        if cells.head(8).cast(pl.Float64, strict=False).null_count() > cells.head(8).null_count():
            return None
        if cells.cast(pl.Float64, strict=False).null_count() > cells.null_count():
            return None
        numbers = to_numbers(cells)
        if self._is_code(cells, numbers) or self._may_be_months(cells, seen):
            return None
        if numbers.dtype.is_float():
            if self._decimal == ",":
                return None
            if not seen.has_points(separator):
                if self._decimal or not _all_match(
                    cells.filter(numbers.is_not_null()), _EITHER_MARK
                ):
                    seen.marks[separator].add(".")
                elif self._presume and separator != ";":
                    seen.presumed.add(separator)
                else:
                    return None
            seen.uncounted.add(separator)
        seen.count(numbers)
        return numbers

    def _is_code(self, cells: pl.Series, numbers: pl.Series) -> bool:
        """Whether cells that all pass for numbers would lose something as numbers."""
        if cells.name in self.types:
            return False
        if numbers.dtype.is_integer():
            return cells.str.contains(r"^0[0-9]").any()
        if _all_match(cells, _MONTH_AND_YEAR):
            return cells.str.starts_with("0").any()
        if "." in _first(cells) or cells.str.contains("[.,eE]").any():
            return False
        return cells.str.contains(_PADDED).any()  # Digits alone, and too many for Int64.

    def _may_be_months(self, cells: pl.Series, seen: Evidence) -> bool:
        return (
            cells.name not in self.types
            and not seen.fractions
            and _all_match(cells, _MONTH_AND_YEAR)
        )

    def _read_mixed(
        self, cells: pl.Series, seen: Evidence, separator: str | None
    ) -> pl.Series | None:
        """Counts numbers in either notation, and words. Parses cells that leave no doubt."""
        text = pl.col("text")
        distinct = cells.alias("text").drop_nulls().value_counts().filter(~is_no_number(text))
        readings = read_both_ways(distinct)
        votes = Votes.of(readings)
        seen.votes[separator] += votes
        doubtful = readings.filter(pl.col(".") != pl.col(","))
        mark = self._decimal or votes.mark(separator)
        is_number = readings[mark or "."].is_not_null()
        numeric, words = readings.filter(is_number), readings.filter(~is_number)
        values = to_numbers(numeric["text"], mark or ".")
        spelled = numeric["text"].alias(cells.name)
        is_code, are_months = self._is_code(spelled, values), self._may_be_months(spelled, seen)
        seen.padded |= is_code
        seen.months |= are_months
        # Where cells are torn between the marks, some are fractions whichever is right.
        seen.fractions |= all(votes.only) or (any(votes.only) and not mark)
        is_open = is_code or are_months or (len(doubtful) and not mark)
        seen.count(values.cast(pl.Int64, strict=False) if is_open else values, numeric["count"])
        if mark and numeric["text"].str.contains("[.,]").any():
            seen.marks[separator].add(mark)
        if len(words):
            seen.words += int(words["count"].sum())
            is_near = text.str.contains(_DECORATED) | pl.coalesce(".", ",").is_not_null()
            seen.decorated += int(words.filter(is_near)["count"].sum())
            seen.marked += int(words.filter(text.str.contains(_MARKED))["count"].sum())
            if len(seen.some_words) <= FEW:
                seen.some_words.update(words["text"].head(FEW + 1))
        if len(doubtful) and not self._decimal:
            seen.doubtful = seen.doubtful or str(doubtful["text"].min())
        if (
            len(words)
            or seen.padded
            or not len(numeric)
            or is_open
            or cells.name in self._contested
        ):
            return None
        return to_numbers(cells, mark or ".")


def _first(cells: pl.Series) -> str:
    """One cell often answers for its column, and sooner: that tells when there are thousands."""
    return next(iter(cells.drop_nulls().head(1).to_list()), "")


def _all_match(cells: pl.Series, pattern: str) -> bool:
    return bool(re.match(pattern, _first(cells))) and cells.str.contains(pattern).all()


def _are_mostly_numbers(cells: pl.Series) -> bool:
    sample = cells.gather_every(1 + len(cells) // 64).str.strip_chars().str.replace(",", ".")
    return 2 * sample.cast(pl.Float64, strict=False).count() > sample.count()


def _are_among(cells: pl.Series, few: set[str]) -> bool:
    """Comparing with each of a few words takes half the time of `is_in`, which hashes."""
    return sum((cells == word).sum() for word in few) == cells.count()


def _take_typed(values: pl.Series, seen: Evidence) -> pl.Series:
    """Takes note of values that came with a type."""
    if values.dtype.is_float():
        values = without_nan(values)
    elif values.dtype.is_integer() and values.dtype != pl.Int64:
        widened = values.cast(pl.Int64, strict=False)
        seen.padded |= widened.count() < values.count()  # Hashes in UInt64, most likely.
        values = values if seen.padded else widened
    if values.dtype.is_numeric():
        seen.count(values)
    elif values.dtype == pl.String:
        seen.is_string |= values.count() > 0
        seen.words += values.count()
    elif isinstance(values.dtype, pl.List):
        seen.lengths.update(values.list.len().drop_nulls().unique().head(2))
    elif isinstance(values.dtype, pl.Array):
        seen.lengths.add(values.dtype.size)
    return values
