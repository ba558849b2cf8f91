"""Finds a table among the rows of a file or a sheet: below a title, with or without a header.

Rows are lists of stripped cells, without the empty ones at their end.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from keras_datamodule.errors import DataError, quote
from keras_datamodule.readers.matching import ColumnChoice, fold, positional
from keras_datamodule.readers.reading import Reading, TableOptions
from keras_datamodule.readers.sheets.levels import count_levels, find_unit, joined_names
from keras_datamodule.readers.types.cells import NO_NUMBER, kind_of

Row = list[str]

HEAD_ROWS = 300

_POSITIONAL = re.compile(r"column_[0-9]+")


@dataclass(frozen=True)
class TableLayout:
    """Where a table starts, and what its columns are called.

    Attributes:
        names: None for a column that has no name and no data: a blank one, or row numbers.
        header: The cells of the header row, if there is one.
        top: The index of the header row, or else of the first row of data.
        matches: How many of the header's names were asked for.
        is_ruled: Whether a row of dashes underlines the header, as SQL clients print it.
        levels: How many rows the header takes.
        unit: A cell of the row below the header, if that row looks like units and not like data.
    """

    names: tuple[str | None, ...]
    header: tuple[str, ...] | None
    top: int
    matches: int = 0
    is_ruled: bool = False
    levels: int = 1
    unit: str | None = None

    @property
    def start(self) -> int:
        """The index of the first row of data."""
        return self.top + (self.header is not None) * self.levels + self.is_ruled + bool(self.unit)

    def keep(self, selection: ColumnChoice, where: str) -> dict[int, str]:
        """The positions of the selected columns, and their names."""
        kept = selection.match([name for name in self.names if name is not None], where)
        return {i: kept[name] for i, name in enumerate(self.names) if name in kept}

    def report(self, line: int, reading: Reading, origin: str) -> None:
        """Notes what was detected. `line` is that of the row `top`, in `origin`: "a.csv, line"."""
        if reading.options.header is None or reading.options.header is True:
            last = line + self.levels - 1
            lines = f"lines {line} to {last}" if last > line else f"line {line}"
            reading.detect("header", lines if self.header else "none")
        if self.unit:
            problem = (
                f"this looks like a row of units, or a second row of names: {quote(self.unit)} "
                f"stands above numbers. Pass header=[{line - 1}, {line}] to read it as part of "
                f"the header, or header=[{line - 1}] if it is data."
            )
            reading.ledger.fault(DataError(f"{origin} {line + 1}: {problem}"))
        if self.is_ruled:
            reading.detect("rule of dashes, left out", f"line {line + self.levels}")
        if not self.header and line > 1:
            reading.detect("first row", f"line {line}")


def as_row(cells: Iterable[str | None]) -> Row:
    """Strips cells, and drops the empty ones at the end."""
    row = [(cell or "").strip() for cell in cells]
    while row and not row[-1]:
        row.pop()
    return row


def find_layout(rows: Sequence[Row], options: TableOptions, selection: ColumnChoice) -> TableLayout:
    """Finds the header and the data in a file's first rows. At least one must not be empty.

    The rows that `options.header` puts above the header are gone already.
    """
    header = options.header
    filled = [i for i, row in enumerate(rows) if row]
    top = filled[0]
    if header is None or header is True:  # Comments may stand above the levels.
        top = next((i for i in filled if not rows[i][0].startswith("#")), top)
    levels = 0 if header is False else count_levels(rows[top:])
    if isinstance(header, Sequence):
        # As in pandas, the row that names the index need not be listed.
        levels = levels if levels == len(header) + 1 else len(header)
        return _with_header(rows, top, selection, levels)
    if levels:
        layout = _with_header(rows, top, selection, levels)
        if layout.matches or not _needed(selection):
            return layout
    layout = _find_table(rows, filled, header, selection)
    if not layout.header or layout.is_ruled or len(layout.names) == 1:
        return layout
    names, below = layout.header, rows[layout.start :]
    if not below or below[0] in ([], list(names)):  # A repeated header is left out later.
        return layout
    missing = [str(value) for value in options.na_values or ()]
    unit = find_unit(below, missing, lambda i: i < len(names) and selection.wants(names[i]))
    return replace(layout, unit=unit)


def asks_by_position(selection: ColumnChoice) -> bool:
    """Whether a column is asked for as `column_N`, which suggests a table without a header."""
    return any(map(_POSITIONAL.fullmatch, selection.columns))


def _find_table(
    rows: Sequence[Row], filled: list[int], header: bool | int | None, selection: ColumnChoice
) -> TableLayout:
    """The layout of a table whose header is one row, if it has any."""
    if header is not None and not isinstance(header, bool):
        return _with_header(rows, filled[0], selection)
    top = _widest_top(rows, filled)
    if header is not False and (named := _named_row(rows, filled, top, selection)) is not None:
        return _with_header(rows, named, selection)
    is_header = _is_header(rows[top], _below(rows, top))
    above = rows[top - 1] if top else []
    if header is not False:
        if not is_header and count_filled(above) > 1 and not any(map(kind_of, above)):
            return _with_header(rows, top - 1, selection)  # A header narrower than its rows.
        if header or is_header or (is_header is None and not asks_by_position(selection)):
            return _with_header(rows, top, selection)
    # There is no header. Shorter rows above `top` are data too, unless they are a lone text.
    top = next(
        i for i in filled if i == top or count_filled(rows[i]) > 1 or any(map(kind_of, rows[i]))
    )
    width = max(len(rows[top]), _usual_width(rows[top:]))
    return TableLayout(tuple(map(positional, range(width))), None, top)


def count_filled(row: Row) -> int:
    """How many cells of a row hold something."""
    return len(row) - row.count("")


def _below(rows: Sequence[Row], top: int) -> list[Row]:
    """A sample of the rows below `top`, without empty ones and copies of it."""
    return [row for row in rows[top + 1 : top + 31] if row and row != rows[top]]


def _usual_width(rows: Iterable[Row]) -> int:
    widths = Counter(len(row) for row in rows if count_filled(row) > 1)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _widest_top(rows: Sequence[Row], filled: list[int]) -> int:
    """The table's first row: the first of full width, unless it is a title above a header."""
    filled = [i for i in filled if not re.match("#.", rows[i][0])] or filled
    width = _usual_width(rows[i] for i in filled)
    wide = [i for i in filled if len(rows[i]) >= width] or filled
    if width > 2:  # A title may stand in any column.
        wide = [i for i in wide if count_filled(rows[i]) > 1]
    for top, after in itertools.pairwise(wide):
        title, names, below = rows[top], rows[after], _below(rows, after)
        if any(map(kind_of, names)) or not _is_header(names, below):
            return top
        # `names` is words above numbers, like a header. But so is "kg,cm" below "weight,height",
        # so `title` stays the header unless there is another sign.
        title_cells = count_filled(title) + (not title[0])  # An index column may have no name.
        stands_apart = not rows[after - 1] or count_filled(names) > title_cells
        is_sentence = not kind_of(title[0]) and any(map(kind_of, title))  # "Sales, 2020"
        names_times = all(names) and "time" in map(kind_of, below[0])
        if not (stands_apart or is_sentence or names_times):
            return top
    return wide[-1]


def _needed(selection: ColumnChoice) -> list[str]:
    """The names that a header must hold: the required ones, other than `column_N`."""
    return [name for name in selection.columns if not _POSITIONAL.fullmatch(name)]


def _matches(row: Row, selection: ColumnChoice) -> int:
    """How many known column names a row holds. 0 if it lacks a required one."""
    names = set(map(fold, row))
    needed = _needed(selection)
    if not all(fold(name) in names for name in needed):
        return 0
    found = len(names & selection.folded)
    return found if needed or 2 * found >= count_filled(row) else 0


def _named_row(
    rows: Sequence[Row], filled: list[int], top: int, selection: ColumnChoice
) -> int | None:
    """The header, if it can be told by the names that were asked for."""
    if not selection.folded:
        return None
    candidates = [i for i in filled if i <= top]
    if _needed(selection) and not _matches(rows[top], selection):
        # Lower rows are tried only where a table may start: after a blank, or at a new width.
        widths: Counter[int] = Counter()
        for i in filled[len(candidates) :]:
            widths[len(rows[i])] += 1
            if widths[len(rows[i])] == 1 or not rows[i - 1]:
                candidates.append(i)
    ranked = [(_matches(rows[i], selection), i == top, -i) for i in candidates]
    found, _, place = max(ranked, default=(0, False, 0))
    return -place if found else None


def _is_header(first: Row, below: list[Row]) -> bool | None:
    """Whether `first` differs in kind from the rows below it. None if all are words.

    "day,price" above "2024-01-31,5" gives True, and "2024-01-30,4" above it False. "city,name"
    above "Rome,Ann" gives None, but "Rome,Bo" gives False, since "Rome" recurs in its column.
    """
    differing = alike = 0
    recurs = False
    for i, cell in enumerate(first):
        column = [row[i] for row in below if i < len(row)]
        column = [other for other in column if other and other.lower() not in NO_NUMBER]
        if not cell or cell.lower() in NO_NUMBER:
            continue
        usual = Counter(map(kind_of, column or [cell])).most_common(1)[0][0]
        differing += usual is not None and kind_of(cell) != usual
        alike += usual is not None and kind_of(cell) == usual
        recurs |= cell in column
    if differing > alike:
        return True
    if not alike:
        return False if recurs else None
    # Names can be numbers that count up: years, sensors, or the 0, 1, 2 that pandas writes.
    counted = [cell for cell in first if kind_of(cell)]
    if len(counted) < 2 or not all(cell.isascii() and cell.isdigit() for cell in counted):
        return False
    if len(counted[0]) > 9 or counted != [str(int(counted[0]) + i) for i in range(len(counted))]:
        return False
    all_fractions = all("." in cell for row in below for cell in row[1:] if kind_of(cell))
    is_years = 1900 <= int(counted[0]) <= 2100 and not kind_of(first[0])
    return bool(differing or is_years or (counted[0] == "0" and below and all_fractions))


def _with_header(
    rows: Sequence[Row], top: int, selection: ColumnChoice, levels: int = 1
) -> TableLayout:
    """The layout of a table whose header takes `levels` rows, starting at `top`."""
    header = joined_names(rows[top : top + levels]) if levels > 1 else rows[top]
    below = [row for row in rows[top + levels :] if row]
    names: list[str | None] = list(header)
    for i, name in enumerate(header):
        if not name:
            cells = [row[i] for row in below if i < len(row) and row[i]]
            is_unused = not cells or (i == 0 and all(map(str.isdigit, cells)))  # Row numbers.
            names[i] = None if is_unused and positional(i) not in selection.asked else positional(i)
    if header[0].startswith("# ") and header[0] not in selection.spellings:  # np.savetxt
        names[0] = header[0][2:] if fold(header[0][2:]) in selection.folded else names[0]
    is_ruled = _is_ruled(header, rows[top + levels :])
    matches = _matches(header, selection)
    return TableLayout(tuple(names), tuple(header), top, matches, is_ruled, levels)


def _is_ruled(header: Row, below: Sequence[Row]) -> bool:
    """Whether "----,----" underlines the header. Dashes that are data are short, or recur."""
    if len(header) < 2 or not below:
        return False
    rule, cells = below[0], {cell for row in below[1:] for cell in row}
    if len(rule) == 1:
        return bool(re.fullmatch(r"-{3,}(\+-{3,})+", rule[0]))
    lengths = list(map(len, rule))
    is_long = lengths == list(map(len, header)) or max(lengths, default=0) > 4
    return is_long and set("".join(rule)) == {"-"} and all(rule) and cells.isdisjoint(rule)
