"""Headers of several rows: the levels that pandas writes, and a row of units below the names.

Rows are lists of stripped cells, without the empty ones at their end.
"""

import itertools
from collections.abc import Callable, Collection, Sequence

from keras_datamodule.readers.types.cells import NO_NUMBER, kind_of

_MOST_LEVELS = 4


def count_levels(rows: Sequence[list[str]]) -> int:
    """How many of the first rows are the header that pandas writes for several levels, or 0.

    It ends with a row that only names the index: "Price,Close", "Ticker,AAPL", "Date,".
    """
    width = max(map(len, rows[:2]))  # The top row is shorter if it ends in a merged cell.
    last = next((i for i, row in enumerate(rows[: _MOST_LEVELS + 1]) if i and len(row) != width), 0)
    below = [row for row in rows[last + 1 : last + 31] if row]
    if last < 2 or len(rows[0]) < 2 or not below or not 0 < len(rows[last]) < width:
        return 0
    index = rows[last]
    if any(map(kind_of, [*index, *itertools.chain(*rows[:last])])):
        return 0
    # "Ann,," above "Bo,1,2" is a row of data. "Date,," above "2024-03-04,1,2" is not.
    is_index = all(kind_of(row[0]) for row in below) or not any(row[0] for row in rows[:last])
    values = [cell for row in below for cell in row[len(index) :] if cell]
    return last + 1 if is_index and 2 * sum(map(bool, map(kind_of, values))) > len(values) else 0


def joined_names(levels: Sequence[list[str]]) -> list[str]:
    """One name for each column: the top row's if those differ, and else like "Close.AAPL"."""
    index: list[str] = []
    if len(levels) > 2 and 0 < len(levels[-1]) < len(levels[0]) and all(levels[-1]):
        *levels, index = levels
    columns = list(map(list, itertools.zip_longest(*levels, fillvalue="")))[len(index) :]
    for left, cells in itertools.pairwise(columns):
        if any(cells) and not cells[0]:  # A merged cell has its text in its first column only.
            cells[0] = left[0]
    tops = [next(filter(None, cells), "") for cells in columns]
    named = list(filter(None, tops))
    if len(set(named)) == len(named):
        return [*index, *tops]
    return [*index, *(".".join(filter(None, cells)) for cells in columns)]


def find_unit(
    rows: Sequence[list[str]], missing: Collection[str], is_used: Callable[[int], bool]
) -> str | None:
    """A cell that shows the first row to hold units: a word, with only numbers below it.

    One such word in a row that is otherwise complete is more likely a typo, and doesn't count.
    """
    first, below = rows[0], [row for row in rows[1:] if row]
    if any(map(kind_of, first)) or len(below) < 2:
        return None

    def is_value(cell: str) -> bool:
        return bool(cell) and cell.lower() not in NO_NUMBER and cell not in missing

    def is_numeric(i: int) -> bool:
        kinds = [kind_of(row[i]) for row in below if i < len(row) and is_value(row[i])]
        return len(kinds) > 1 and all(kinds)

    filled = [i for i, cell in enumerate(first) if cell]
    # "$5" is no unit. "-" is one: it stands above a column of numbers that have no unit.
    words = [i for i in filled if not first[i].lstrip("$€£<>(-+ ")[:1].isdigit()]
    units = [i for i in words if (is_value(first[i]) or first[i] == "-") and is_numeric(i)]
    under_blanks = (cell for i, cell in enumerate(below[0]) if cell and not any(first[i : i + 1]))
    if units and units == filled and any(kind_of(cell) != "number" for cell in under_blanks):
        # As in ",,-,kg": it is blank above names or times, so it is no data, whatever is in use.
        return first[units[0]]
    units = [i for i in units if is_value(first[i])]
    fewest = min(sum(map(is_value, row)) for row in below)
    if len(units) > 1 or sum(map(is_value, first)) < max(2, fewest):
        return next((first[i] for i in units if is_used(i)), None)
    return None
