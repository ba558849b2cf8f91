"""Tells a remark or a total below a table from its last rows of data."""

import re
from collections.abc import Callable, Mapping, Sequence

from keras_datamodule.errors import DataError, quote
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.sheets.layout import Row, TableLayout, count_filled
from keras_datamodule.readers.types.cells import NO_NUMBER, kind_of

_TOTAL = re.compile(
    r"(?i)((grand |sub)?totals?|sum|summe|gesamt|totale|totaal|итого|[合総总][計计]|합계):?"
)
# Unlike a total, any of these may be a category or a name.
_STATISTIC = re.compile(
    r"(?i)((overall |grand )?(average|avg|mean)|overall|median|min(imum)?|max(imum)?|count"
    r"|std|st\.? ?dev|std\.? ?dev|standard deviation|variance"
    r"|mittelwert|durchschnitt|moyenne|promedio|media|média|gemiddelde)[.:]?"
    r"|(grand )?totals? .*"
)
_REMARK = re.compile(
    r"(?i)(sources?|notes?)\s*:|(generated|exported|copyright)\b|end of "
    r"|©|[*#] |\(?\d+ (row|record)"
)


def tail_size(reading: Reading) -> int:
    """How many of a file's last rows `footer_size` needs."""
    return 100 + 2 * (reading.options.skip_footer or 0)


def may_be_footer(row: Row, layout: TableLayout) -> bool:
    """A quick test of a file's last row. If it is false, `footer_size` would find none."""
    first = next(filter(None, row), "")
    return count_filled(row) <= 1 or len(row) < len(layout.names) or _is_summary(first)


def _is_summary(cell: str) -> bool:
    return bool(_TOTAL.fullmatch(cell) or _STATISTIC.fullmatch(cell))


def _summaries(rows: Sequence[Row], firsts: Mapping[int, str]) -> dict[int, str]:
    """Finds last rows such as "Average,5" below rows that start with ids or times.

    `firsts` has the first cell of each row that isn't empty. Returns {row: "Average"}.
    """
    full = [i for i in firsts if count_filled(rows[i]) > 1]
    found = {}
    while full:
        first = firsts[full[-1]]
        label = first or next(filter(None, rows[full[-1]]))
        if not (_is_summary(first) or _TOTAL.fullmatch(label)):
            break
        found[full.pop()] = label
    return found if _are_numbered([firsts[i] for i in full]) else {}


def _are_numbered(cells: Sequence[str]) -> bool:
    """Whether cells are times, or ids such as "A17", among which "Average" can't be a value."""
    if len(cells) < 2 or not all(any(map(str.isdigit, cell)) for cell in cells):
        return False
    are_ids = len(set(cells)) == len(cells) and len(set(map(_shape, cells))) == 1
    return are_ids or all(kind_of(cell) == "time" for cell in cells)


def footer_size(
    tail: Sequence[Row],
    layout: TableLayout,
    reading: Reading,
    error: Callable[[int, str], DataError],
) -> int:
    """How many rows to cut off the end. A footer that `skip_footer` doesn't declare is a fault.

    `error` makes the error for a row, which is counted from the end: -1 is the last.
    """
    filled = [i - len(tail) for i, row in enumerate(tail) if row]
    count = reading.options.skip_footer
    if count is None and (count := _detect(tail, layout)):
        first = next(filter(None, tail[filled[-count]]))
        problem = (
            f"{quote(first)} looks like a footer rather than a row of data. "
            f"Pass skip_footer={count} to leave it out, or skip_footer=0 if it is data."
        )
        reading.ledger.fault(error(filled[-count], problem), count)
    return -filled[-count:][0] if count and filled else 0


def _detect(rows: Sequence[Row], layout: TableLayout) -> int:
    """Counts the footer's rows, empty ones aside.

    A last row with one cell may be a remark, or data whose other cells are missing. Below "A16,5",
    "A17" is data because it looks like the first cells above it, and "Source: ECB" is a footer.
    """
    width = len(layout.names)
    at = next((i for i, name in enumerate(layout.names) if name is not None), 0)
    firsts = {i: "".join(row[at : at + 1]) or row[0] for i, row in enumerate(rows) if row}
    are_times = kind_of(next(iter(firsts.values()), "")) == "time"
    summaries = _summaries(rows, firsts)
    firsts |= summaries

    def is_remark(i: int) -> bool:
        is_odd = _REMARK.match(firsts[i]) or (are_times and not any(map(str.isdigit, firsts[i])))
        return bool(
            i in summaries or _TOTAL.fullmatch(firsts[i]) or (is_odd and len(rows[i]) < width)
        )

    # Rows at the end that are remarks or have one cell are suspects. The rows above are the body.
    body = list(firsts)
    while body and (is_remark(body[-1]) or count_filled(rows[body[-1]]) == 1):
        body.pop()
    if width == 1 or not body:
        return 0
    above = [firsts[i] for i in body]
    shapes = set(map(_shape, above))
    are_keys = 2 * len(set(above)) > len(above)  # Mostly distinct, unlike categories.
    sentences = sum(" " in cell and not kind_of(cell) for cell in above)
    is_prose = are_keys and 2 * sentences > len(above)
    one_cell_is_usual = is_prose or any(count_filled(rows[i]) == 1 for i in body)
    suspects = list(firsts)[len(body) :]
    for place, i in enumerate(suspects):  # The footer starts at the first that is unlike the body.
        first = firsts[i]
        if not first or first in above or first.lower() in NO_NUMBER or kind_of(first):
            continue
        fits = (are_keys and _shape(first) in shapes) or (one_cell_is_usual and rows[i - 1])
        if is_remark(i) or not fits:
            return len(suspects) - place
    return 0


def _shape(cell: str) -> str:
    """The runs of letters and of digits: "Jan 1 2000" -> "a 0 0"."""
    return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "0", cell))
