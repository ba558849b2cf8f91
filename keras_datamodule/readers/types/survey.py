"""Gathers, chunk by chunk, the evidence that settles each column's type and decimal mark."""

import re
from collections import defaultdict
from collections.abc import Mapping

import polars as pl

from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.marks import Marks
from keras_datamodule.readers.matching import refuse_pattern
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.types.cells import (
    MISSING,
    RawChunk,
    is_no_number,
    tidy,
    to_numbers,
    without_nan,
)
from keras_datamodule.readers.types.inference import FEW, NUMERIC, ColumnType, Evidence, infer
from keras_datamodule.readers.types.notation import Votes, read_both_ways

_PADDED = r"^0[0-9]+$|^[0-9]{19,}$"  # "007", or too many digits for an integer.
_MONTH_AND_YEAR = r"^(0[1-9]|1[0-2])\.(19|20)[0-9]{2}$"  # "10.2019"
_EITHER_MARK = r"^[+-]?([1-9][0-9]{0,2}\.[0-9]{3}|[0-9]+)$"  # "1.234" or "12" prove neither mark.
_AMOUNT = r"[+-]?[0-9][0-9.,\s]*"
_FORMULA_ERROR = r"#(DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)"
_FLAGGED = r"[+-]?[0-9]+[.,][0-9]+\s[a-z]{1,2}"  # "12.5 p"
# "$5", "5%" or "(5)".
_DECORATED = rf"^(-?\p{{Sc}}\s?{_AMOUNT}|{_AMOUNT}[\p{{Sc}}%]|\({_AMOUNT}\))$"
# "<0.5", "12.5*", "7-", a flagged number or a formula's error.
_MARKED = rf"^([<>≤≥~–▲△]=?\s?{_AMOUNT}|{_AMOUNT}([*†‡]+|-)|{_FLAGGED}|{_FORMULA_ERROR})$"


class Survey:
    """Looks at every raw chunk of a source, and parses at once the cells that leave no doubt.

    Parsing early saves a pass, but loses the spelling: 1.5 can't be turned back into "1.50". If
    later cells show that it was a mistake, `finish` returns the survey for another read.

    Args:
        types: The types that are known beforehand.
        contested: The columns that stay text until all their cells have voted on the decimal mark.
            A first read passes None, and then also takes "1.234" for a fraction, until the table
            shows otherwise.
    """

    def __init__(
        self, types: Mapping[str, ColumnType], reading: Reading, contested: set[str] | None = None
    ) -> None:
        options = reading.options
        self.types, self._reading = types, reading
        self._presume, self._contested = contested is None, contested or set()
        self.columns: dict[str, Evidence] = defaultdict(Evidence)
        self._decimal = options.decimal
        self._known = reading.marks  # Those of train.
        self._localized = True  # Whether every raw chunk so far was `localized`.
        self._na_values = [str(value).strip() for value in options.na_values or ()]
        none_at_all = options.na_values is not None and not self._na_values
        self._missing = [] if none_at_all else [*MISSING, *self._na_values]

    def add(self, raw: RawChunk) -> Chunk:
        """Returns the chunk, with its cells tidied or parsed."""
        columns = []
        self._localized &= raw.localized
        for values in raw.chunk.frame:
            seen = self.columns[values.name]
            refuse_pattern(values, raw.chunk)
            if values.dtype == pl.String and self._are_cells(values.name, raw):
                values = self._read(values, seen, raw.separator)
            else:
                values = _take_typed(values, seen)
            if values.dtype == pl.Int64 and self.types.get(values.name) == "float":
                values = values.cast(pl.Float64)  # Now, which spares a second pass.
            seen.has_gaps |= values.has_nulls()
            if values.count():
                seen.dtypes.add(values.dtype)
            columns.append(values)
        return raw.chunk.with_frame(pl.DataFrame(columns))

    def _are_cells(self, name: str, raw: RawChunk) -> bool:
        """Whether to parse a column's text. Typed strings are parsed only if "1,5" is expected."""
        if name in raw.cells:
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

    def inferred_types(self) -> dict[str, ColumnType]:
        """The type of every column, going by the cells so far."""
        return {name: infer(seen, self.types.get(name)) for name, seen in self.columns.items()}

    def finish(self) -> "Survey | None":
        """Settles the decimal marks. Returns a new survey if the source must be read again."""
        disputed = set() if self._decimal else self._count_votes()
        for name, seen in self.columns.items():
            seen.fractions |= seen.months and not seen.padded
            if seen.doubtful:  # Whether "1,234" is a fraction can be told only now.
                mark = self.decimal(name)
                seen.fractions |= mark is None or seen.has_doubtful(mark)
        types = self.inferred_types()
        disputed = {name for name in disputed if types[name] in NUMERIC}
        codes = {n: t for n, t in types.items() if t == "string" and self.columns[n].parsed}
        # `codes` began as numbers and turned out to be strings, so their spelling is needed again.
        if codes or disputed or self._presumed_wrongly():
            return Survey({**self.types, **codes}, self._reading, self._contested | disputed)
        return None

    def _presumed_wrongly(self) -> bool:
        """Whether "1.234" was read as a fraction in a table that turned out to write 1,5."""
        presumed = {separator for seen in self.columns.values() for separator in seen.presumed}
        return any("," in self._table_marks(separator) for separator in presumed) or any(
            self._localized and self._known_mark(name, separator) == ","
            for name, seen in self.columns.items()
            for separator in seen.presumed
        )

    def _count_votes(self) -> set[str]:
        """Decides each column's decimal mark from the votes of all its cells.

        A column whose votes leave doubt, as one "2.5" beside one "2,5" does, follows the others.
        Returns the columns in which some chunk may have been parsed with another mark.
        """
        disputed, undecided = set(), []
        for name, seen in self.columns.items():
            for separator, votes in seen.votes.items():
                mark = votes.mark(separator)
                lacks_votes = separator in seen.uncounted and votes.has_commas
                if name in self._contested:
                    seen.marks[separator] = {mark} if mark else set()
                elif lacks_votes or seen.marks[separator] - {mark}:
                    disputed.add(name)
                if votes.only.total() and not seen.marks[separator]:
                    undecided.append((name, separator))
        for name, separator in undecided:
            if mark := self._mark(name, separator):
                self.columns[name].marks[separator].add(mark)
        return disputed

    def decimal(self, name: str) -> str | None:
        """The decimal mark of a column's unparsed cells, or None if nothing settles it."""
        seen = self.columns[name]
        marks = {self._decimal or self._mark(name, separator) for separator in seen.waiting}
        if len(marks) == 1 and None not in marks:
            return marks.pop()
        return None if seen.doubtful else "."

    def _mark(self, name: str, separator: str | None) -> str | None:
        """Picks a column's decimal mark, or None if nothing tells.

        Its own cells count first, then the other columns, then train, and last the separator.
        """
        seen = self.columns[name]
        has_comma = seen.has_doubtful(",")
        known = self._known if self._localized or has_comma else Marks()
        # If train's columns had different marks, this one's mark there beats the other columns.
        if not seen.marks[separator] and (mark := known.of_column(name, separator)):
            return mark
        marks = seen.marks[separator] or self._table_marks(separator)
        if marks:
            return min(marks) if len(marks) == 1 else None
        if mark := known.of_table(separator):
            return mark
        has_point = seen.has_point_votes
        if separator == ";":
            return "," if has_comma and not has_point else None
        return "." if separator == "," or has_point or not has_comma else None

    def _table_marks(self, separator: str | None) -> set[str]:
        """The decimal marks of all numeric columns, in the files that have this separator."""
        numeric = (seen for seen in self.columns.values() if seen.is_numeric)
        return {mark for seen in numeric for mark in seen.marks[separator]}

    def _read(self, cells: pl.Series, seen: Evidence, separator: str | None) -> pl.Series:
        """Returns numbers if that is safe already, or else tidied text. Updates `seen`."""
        kind = self.types.get(cells.name)
        if kind == "text":
            return cells
        if kind == "id":
            return tidy(cells, self._na_values)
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
        """The quick way, for cells that are all like "12" or "-1.5e3". None for any others."""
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
                written = cells.filter(numbers.is_not_null())
                if self._decimal or not _all_match(written, _EITHER_MARK):
                    seen.marks[separator].add(".")
                elif self._presume and separator != ";":
                    seen.presumed.add(separator)
                else:
                    return None
            seen.uncounted.add(separator)
        seen.count(numbers)
        return numbers

    def _is_code(self, cells: pl.Series, numbers: pl.Series) -> bool:
        """Whether cells are codes that parsing would damage, such as "007" or "01.2020"."""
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
        """Whether all cells are like "10.2019", which may be a month as well as a fraction."""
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
        # A column with both "2.5" and "2,5" holds fractions, whichever mark wins.
        points, commas = votes.only["."] > 0, votes.only[","] > 0
        seen.fractions |= (points and commas) or ((points or commas) and not mark)
        is_unclear = is_code or are_months or (len(doubtful) and not mark)
        # Unclear cells count as integers, so that they don't yet make it a column of fractions.
        seen.count(values.cast(pl.Int64, strict=False) if is_unclear else values, numeric["count"])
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
        is_unsettled = is_unclear or seen.padded or cells.name in self._contested
        if is_unsettled or len(words) or not len(numeric):
            return None
        return to_numbers(cells, mark or ".")


def _first(cells: pl.Series) -> str:
    """The first value. Testing it often spares a pass, which adds up over many columns."""
    return next(iter(cells.drop_nulls().head(1).to_list()), "")


def _all_match(cells: pl.Series, pattern: str) -> bool:
    return bool(re.match(pattern, _first(cells))) and cells.str.contains(pattern).all()


def _are_mostly_numbers(cells: pl.Series) -> bool:
    sample = cells.gather_every(1 + len(cells) // 64).str.strip_chars().str.replace(",", ".")
    return 2 * sample.cast(pl.Float64, strict=False).count() > sample.count()


def _are_among(cells: pl.Series, few: set[str]) -> bool:
    """Whether all cells are in `few`. For a few words, `==` takes half the time of `is_in`."""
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
