"""Values and tables as plain text, for descriptions, logs and the commands."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_datamodule.errors import printable

Section = tuple[list[str], list[list[str]]]  # A header and rows.

_MOST_LISTED = 5


def as_text(sections: list[Section]) -> str:
    """Lays tables out as plain text. Cells are never taken for markup."""
    from rich import box, console, table, text

    page = console.Console(file=io.StringIO(), width=120, color_system=None, force_jupyter=False)
    with page.capture() as captured:
        for header, rows in sections:
            grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for title in header:
                grid.add_column(text.Text(title), overflow="fold")
            for row in rows:
                grid.add_row(*map(text.Text, row))
            page.print()
            page.print(grid)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def show(value: Any) -> str:
    """A value as a table cell."""
    if isinstance(value, Mapping):
        return phrase(value)
    if isinstance(value, list | tuple):
        more = [f"and {len(value) - 20:,} more"] if len(value) > 20 else []
        return ", ".join([*map(show, value[:20]), *more])
    if isinstance(value, float | np.floating):
        return f"{value:.6g}"
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return f"{value:,}"
    return "unknown" if value is None else printable(str(value))


def phrase(notes: Mapping[str, Any]) -> str:
    """{"rows skipped": 3} -> "rows skipped: 3". A count made for many columns is summed up."""
    alike: dict[str, dict[str, Any]] = {}  # By the words before the column's quoted name.
    for what, value in notes.items():
        start, mark, _ = str(what).partition('"')
        is_count = mark and isinstance(value, int | np.integer)
        alike.setdefault(start if is_count else str(what), {})[str(what)] = value
    return "; ".join(printable(_summed(start, counts)) for start, counts in alike.items())


def _summed(start: str, counts: Mapping[str, Any]) -> str:
    if len(counts) <= _MOST_LISTED:
        return "; ".join(f"{what}: {show(value)}" for what, value in counts.items())
    commonest = sorted(counts, key=lambda what: -counts[what])[:3]
    listed = ", ".join(f"{what.removeprefix(start)}: {show(counts[what])}" for what in commonest)
    return (
        f"{start}{len(counts):,} columns: {show(sum(counts.values()))} "
        f"(most in {listed}; describe().splits lists all)"
    )
