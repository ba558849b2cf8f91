"""Finds which separators a file may have, and rewrites those that the parsers don't take.

Polars and the `csv` module split at one ASCII character. So runs of blanks become one space before
parsing, and any other separator, such as "::", becomes a control character.
"""

import re
from collections.abc import Sequence

from keras_datamodule.readers.marks import NO_SEPARATOR
from keras_datamodule.readers.reading import TableOptions
from keras_datamodule.readers.types.cells import NO_NUMBER, TRUTHS, kind_of

BLANKS = r"\s+"  # Any run of spaces and tabs, spelled as in pandas.
STAND_IN = "\x1e"  # ASCII's record separator.
COMMENT = re.compile(r"\s*[#%]")

_NAMES = {
    "\t": "tab",
    ";": "semicolon",
    "|": "bar",
    ",": "comma",
    BLANKS: "space",
    NO_SEPARATOR: "none",
}
_COMMA_NUMBER = re.compile(r'"?[-+]?[0-9][0-9. ]*(,[0-9]+)?"?')
_GROUPED_NUMBER = re.compile(r"[-+]?[0-9]{1,3}( [0-9]{3})+(\.[0-9]*)?")
_NUMBER = re.compile(r"[-+]?[0-9.]+([eE][-+]?[0-9]+)?|nan|NA")
_QUOTED = r'"(?:[^"]|"")*+"'
_SPACED_CELL = re.compile(rf"{_QUOTED}(?![^ \t])|[^ \t]+")
_RARE_SEPARATOR = re.compile(r"(?:^|(?<=[0-9]))(::+|\|?[~^][~^|]*)")


def name_of(separator: str) -> str:
    """What `describe()` calls a separator."""
    return _NAMES.get(separator, separator)


def parsed_as(separator: str) -> str:
    """The one character that stands between cells after `simplify`."""
    if separator == BLANKS:
        return " "
    return separator if len(separator.encode()) == 1 else STAND_IN


def simplify(text: bytes, separator: str) -> bytes:
    """Rewrites the separators as `parsed_as` says: "  1   2" -> "1 2".

    `STAND_IN` also lands inside quoted cells, so the reader puts the separator back there.
    """
    if separator == BLANKS and b"\t" in text:
        text = re.sub(rb'("[^"]*")|\t', lambda match: match[1] or b" ", text)
    if separator in (" ", BLANKS):
        return re.sub(rb'("[^"]*")|(?m:^) +| +(?= )', rb"\1", text)
    if parsed_as(separator) == STAND_IN:
        return text.replace(separator.encode(), STAND_IN.encode())
    return text


def candidates(lines: Sequence[str], options: TableOptions) -> list[str]:
    """The separators worth trying, in the order that settles a tie."""
    if spaced_top(lines) is not None:
        return [BLANKS, NO_SEPARATOR]
    filled = [line.strip() for line in lines if line.strip()]
    # Commas also turn up in numbers and text, tabs hardly ever.
    found = [separator for separator in "\t;|," if any(separator in line for line in lines)]
    if found == [","] and _are_comma_numbers(filled, options):
        return [NO_SEPARATOR]
    return [*_rare_separators(filled), *found, NO_SEPARATOR]


def _are_comma_numbers(lines: list[str], options: TableOptions) -> bool:
    """Whether lines like "1,5" are one column. That takes a header or `decimal=","` to tell."""
    is_named = not _COMMA_NUMBER.fullmatch(lines[0]) and "," not in lines[0]
    return (is_named or options.decimal == ",") and all(
        map(_COMMA_NUMBER.fullmatch, lines[is_named:])
    )


def _rare_separators(lines: list[str]) -> list[str]:
    """A mark such as "::" or "~", if it cuts every line alike and one column is of numbers.

    One mark on a line is too little for "10~20", a range, and for "fe80::1", an address.
    """
    lines = [line for line in lines if not COMMENT.match(line)]
    if len(lines) < 2 or not (found := _RARE_SEPARATOR.search(lines[-1])):
        return []
    rows = [line.split(found[0]) for line in lines]
    is_pair = found[0] == "::" and rows[-1][0].isdigit()
    if len(rows[0]) < (2 if is_pair else 3) or any(len(row) != len(rows[0]) for row in rows):
        return []
    columns = zip(*rows[1:], strict=True)
    return [found[0]] if any(all(map(_NUMBER.fullmatch, cells)) for cells in columns) else []


def spaced_top(lines: Sequence[str]) -> int | None:
    """The line, from 0, on which a table with blanks between its cells starts. None if none does.

    Prose has blanks too, so the lines must have equally many cells, and these must be numbers for
    the most part, or quoted. A line of names may stand above them, and a title above that.
    """
    filled = [i for i, line in enumerate(lines) if line.strip() and not COMMENT.match(line)]
    if not filled:
        return None
    width = len(_SPACED_CELL.findall(lines[filled[-1]].strip()))
    rows: list[str] = []
    while width > 1 and filled and _holds_values(lines[filled[-1]].strip(), width):
        rows.append(lines[top := filled.pop()].strip())
    if len(rows) < len(filled) or all(map(_GROUPED_NUMBER.fullmatch, rows)):
        return None
    if any("\t" in row for row in rows) and not has_spaced_numbers(rows):
        return None
    if filled:
        names = _SPACED_CELL.findall(lines[top := filled[-1]].strip())
        is_from_r = len(names) == width - 1 and all(name.startswith('"') for name in names)
        return top if len(names) == width or is_from_r else None
    # With no names to confirm it, "12 + 34" is a text. Bare words pass only in aligned columns.
    has_words = any(_count_words(_SPACED_CELL.findall(row)) for row in rows)
    return None if has_words and not any("  " in row for row in rows) else top


def _holds_values(line: str, width: int) -> bool:
    """Whether a line has `width` cells between blanks, and those are quoted or mostly numbers."""
    cells = _SPACED_CELL.findall(line)
    bare = [cell for cell in cells if not re.fullmatch(_QUOTED, cell)]
    if len(cells) != width or re.search("[,;|]", "".join(bare)):
        return False
    numbers, words = sum(bool(_NUMBER.fullmatch(cell)) for cell in bare), _count_words(bare)
    return not bare or numbers > words or numbers == words > 1


def _count_words(cells: list[str]) -> int:
    """How many cells are not quoted, and are no number, time, truth value or missing value."""
    bare = (cell.lower() for cell in cells if cell[0] != '"' and not _NUMBER.fullmatch(cell))
    return sum(not (kind_of(cell) or cell in NO_NUMBER or cell in TRUTHS) for cell in bare)


def has_spaced_numbers(lines: Sequence[str]) -> bool:
    """Whether most lines hold several measurements between two tabs, such as "18.0   8   307".

    "12 7 30" with single spaces doesn't count, since it may be a text of token ids.
    """

    def is_several(cell: str) -> bool:
        parts = [part for part in cell.split() if part.lower() not in NO_NUMBER]
        if len(parts) < 2 or _GROUPED_NUMBER.fullmatch(cell):
            return False
        return ("  " in cell or "." in cell) and all(map(_NUMBER.fullmatch, parts))

    found = sum(any(is_several(cell.strip()) for cell in line.split("\t")) for line in lines)
    return 2 * found > len(lines)
