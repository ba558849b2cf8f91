"""Matches the names in a source to the ones that were asked for, despite case and spacing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence, Set

import polars as pl

from keras_datamodule.errors import DataError, NoSuchColumnError, quote, suggest
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.limits import Limits

# What pandas and Dask call an index that has no name, when they write it to Parquet.
UNNAMED_INDEX = re.compile(r"__index_level_[0-9]+__|__null_dask_index__")

_SPACING = re.compile(r"[\s_\u200b\ufeff]+")
_LISTED = 12
_MOST_UNUSED = 1000


def fold(name: str) -> str:
    """What is left of a name without its case and spacing: "Unit Price" -> "unitprice"."""
    return _SPACING.sub("", unicodedata.normalize("NFKC", name)).casefold()


def positional(index: int) -> str:
    """The name of a column that has none."""
    return f"column_{index}"


class ColumnChoice:
    """The columns to keep from each file of a source, and what to call them.

    Args:
        columns: Names that every file must have.
        optional: Names that a file may have.
        others: Whether to keep the rest. All files must then agree on them.
        known: More spellings to prefer, such as those of an earlier source.

    Attributes:
        asked: The names in `columns` and `optional`.
        spellings: `asked`, `known` and every name kept so far. "unit_price" in a later file is
            renamed to "Unit Price" if that is among them.
        folded: The same names after `fold`.
        unused: The first names met that weren't kept, in order.
    """

    def __init__(
        self,
        columns: Sequence[str],
        optional: Sequence[str],
        others: bool,
        known: Iterable[str],
        limits: Limits,
    ) -> None:
        self.columns = self._required = tuple(columns)
        self.asked = dict.fromkeys([*columns, *optional])
        self.spellings = dict.fromkeys([*self.asked, *known])
        self.folded = set(map(fold, self.spellings))
        self._asked_folded = set(map(fold, self.asked))
        self.unused: dict[str, None] = {}
        self._others = others
        self._limits = limits
        self._first: tuple[str, set[str]] | None = None  # The first file's unasked columns.
        self._matched: dict[tuple[str, ...], dict[str, str]] = {}

    def wants(self, name: str) -> bool:
        """Whether a column of this name may be kept."""
        return self._others or fold(name) in self._asked_folded

    def expect_elsewhere(self, names: Collection[str]) -> None:
        """Lets the next files lack these columns, which come from folder names such as `store=a`.

        If no other column would be read, they stay required, or the files would give no rows.
        """
        columns = tuple(name for name in self._required if name not in names)
        columns = columns if columns or self._others else self._required
        if columns != self.columns:
            self.columns, self._matched = columns, {}

    def match(self, names: Sequence[str], where: str) -> dict[str, str]:
        """Maps the names to keep to their new spelling. `names` are the columns of `where`."""
        key = tuple(names)
        if key not in self._matched:
            kept = self.rename(names, where)
            self._require(names, set(kept.values()), where)
            self._matched[key] = kept
        return self._matched[key]

    def rename(self, names: Sequence[str], where: str) -> dict[str, str]:
        """Like `match`, for some of a file's rows, which need not have every column."""
        if len(names) > self._limits.columns:
            raise self._limits.exceeded("columns", where, f"has {len(names):,} columns")
        counts = Counter(names)
        if len(counts) < len(names):
            twice = counts.most_common(1)[0][0]
            places = [str(i + 1) for i, name in enumerate(names) if name == twice]
            raise DataError(
                f"{where}: columns {places[0]} and {places[1]} have the duplicate name "
                f"{quote(twice)}. Rename or remove one."
            )
        loose: dict[str, list[str]] = {}
        for name in names:
            if name not in self.spellings:
                loose.setdefault(fold(name), []).append(name)
        spelled = {name: name for name in names}
        for wanted in self.spellings:
            found = [] if wanted in counts else loose.pop(fold(wanted), [])
            if len(found) > 1 and wanted in self.asked:
                raise DataError(
                    f"{where}: {quote(wanted)} could mean column {quote(found[0])} or "
                    f"{quote(found[1])}. Spell it as the source does."
                )
            if len(found) == 1:
                spelled[found[0]] = wanted
        kept = {
            old: new
            for old, new in spelled.items()
            if (self._others or new in self.asked)
            and (new in self.spellings or not UNNAMED_INDEX.fullmatch(new))
        }
        if len(self.unused) < _MOST_UNUSED:
            self.unused.update(dict.fromkeys([n for n in names if n not in kept][:_MOST_UNUSED]))
        self.spellings.update(dict.fromkeys(kept.values()))
        self.folded.update(map(fold, kept.values()))
        return kept

    def _require(self, names: Sequence[str], kept: set[str], where: str) -> None:
        for name in self.columns:
            if name not in kept:
                listed = ", ".join(map(quote, names[:_LISTED])) + ", ..." * (len(names) > _LISTED)
                raise NoSuchColumnError(
                    f"{where}: there is no column {quote(name)}.{suggest(name, names)} "
                    f"The columns are {listed or 'none'}."
                )
        others = kept - self.asked.keys()
        first, expected = self._first = self._first or (where, others)
        check_same_columns(first, expected, where, others)


def check_same_columns(first: str, expected: Set[str], where: str, found: Set[str]) -> None:
    """Refuses the file `where`, which has the columns `found`, if they are not those of `first`."""
    if differing := found ^ expected:
        name = min(differing)
        has, lacks = (where, first) if name in found else (first, where)
        raise DataError(
            f"{lacks}: there is no column {quote(name)}, though {has} has one. Give all files the "
            "same columns, or name the columns to use."
        )


def refuse_pattern(values: pl.Series, chunk: Chunk) -> None:
    """Refuses a column named like "^t$", which most Polars methods take for a pattern.

    A column of numbers with no missing value is let through, as it meets none of those methods.
    """
    if not (values.name.startswith("^") and values.name.endswith("$") and len(values)):
        return
    plain = values.alias("")
    if not plain.dtype.is_numeric() or plain.has_nulls() or plain.is_nan().any():
        raise chunk.error(
            0,
            values.name,
            'a name that starts with "^" and ends with "$" can\'t be used, since Polars reads it '
            "as a pattern. Rename the column, or leave it out by naming the ones to use.",
        )


def select(frame: pl.DataFrame, kept: dict[str, str]) -> pl.DataFrame:
    """Keeps and renames columns, as `ColumnChoice.match` decided."""
    if list(kept.values()) == frame.columns:
        return frame
    return pl.DataFrame([frame.get_column(old).alias(new) for old, new in kept.items()])
