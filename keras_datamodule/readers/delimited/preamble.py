"""Tidies the sample of a file's first lines, so that `find_layout` sees a plain table."""

import re

from keras_datamodule.readers.delimited.separators import COMMENT
from keras_datamodule.readers.matching import ColumnChoice, fold
from keras_datamodule.readers.sheets.layout import Row, asks_by_position
from keras_datamodule.readers.types.cells import kind_of


def without_comments(
    rows: list[Row], lines: list[str], separator: str, selection: ColumnChoice
) -> list[Row]:
    """Empties the comments above a table, except one that names its columns, as "# x y" does.

    `lines` holds the first line of each row. "#tag,1" may be data, so comments are looked for only
    above rows that start with a number or a time, or that have spaces between their cells.
    """
    filled = [i for i, row in enumerate(rows) if row]
    table = [i for i in filled if not COMMENT.match(lines[i])]
    if not table or not (separator == " " or kind_of(rows[table[0]][0])):
        return rows
    first, *others = (rows[i] for i in table[:2])
    comments = [i for i in filled if i < table[0]]
    has_header = not any(map(kind_of, first)) and any(kind_of(c) for row in others for c in row)
    naming: list[int] = []
    if not has_header and not asks_by_position(selection):
        asked = [i for i in comments if _holds_names(rows[i], selection)]
        if separator == " ":
            last = [i for i in comments if len(rows[i]) == len(first)][-1:]
            naming = asked or [i for i in last if not any(map(kind_of, rows[i]))]
        else:  # A header may start like a comment: "% fat,mass".
            naming = asked + [i for i in comments if len(rows[i]) >= len(first)]
    return [[] if i in comments and i not in naming else row for i, row in enumerate(rows)]


def _holds_names(row: Row, selection: ColumnChoice) -> bool:
    names = {fold(name) for name in [*row, row[0].lstrip("#% ")]}
    return bool(selection.columns) and names >= set(map(fold, selection.columns))


def with_row_names(rows: list[Row], lines: list[str], separator: str) -> list[Row]:
    """Gives the header an empty first name, where R's `write.table` wrote none for the row names.

    R quotes all the names, those of the rows too, and no two rows have the same one.
    """
    top, *below = [i for i, row in enumerate(rows) if row]
    names = [rows[i][0] for i in below]
    is_from_r = (
        re.fullmatch(rf'("[^"]*"({re.escape(separator)}|$))+', lines[top].strip())
        and all(len(rows[i]) == len(rows[top]) + 1 and lines[i][0] == '"' for i in below)
        and 0 < len(set(names)) == len(names)
        and (separator != "," or all(map(str.isdigit, names)))  # Or `"a",1,5` may hold 1.5.
    )
    return [["", *row] if is_from_r and i == top else row for i, row in enumerate(rows)]
