"""Looks at a whole column of times to tell day from month, and what a number stands for."""

import re
from collections.abc import Iterable

import polars as pl

from keras_datamodule.errors import DataError, quote
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.dates import spellings
from keras_datamodule.readers.dates.spellings import FIRST_SHORT_YEAR, Order

EPOCH_UNITS = {"epoch_s": 1, "epoch_ms": 10**3, "epoch_us": 10**6, "epoch_ns": 10**9}  # Per second.
NUMBER_FORMATS = ("number", "year", "excel", *EPOCH_UNITS)

_YEARS = (1500, 2200)
_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
ORDERS: dict[Order, str] = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


def as_numbers(cells: pl.Series) -> pl.Series:
    """Numbers if every cell is one, however it was kept; otherwise text."""
    if cells.dtype == pl.Float32 or cells.dtype.is_decimal():
        return cells.cast(pl.String).cast(pl.Float64)  # As it prints: 0.1, not 0.100000001.
    if cells.dtype.is_numeric():
        return cells
    text = cells.cast(pl.String)
    if text.head(1).str.contains("^ *-?[0-9]+ *$").all():
        numbers = text.str.strip_chars().cast(pl.Int64, strict=False)
        if text.count() and numbers.count() == text.count():
            return numbers
    return text


def number_format(chunks: Iterable[tuple[Chunk, pl.Series]], given: str | None) -> tuple[str, int]:
    """What a column of numbers stands for, and how many of their decimal places to keep.

    2020 is a "year", 20200131 is "%Y%m%d", 1600000000 is "epoch_s" and 17 is a plain "number".
    43861 is a spreadsheet's day ("excel"), but only in a column with a name like "date".
    """
    low, high, whole = float("inf"), float("-inf"), True
    compact, column = dict(_COMPACT), ""
    for _, cells in chunks:
        column = cells.name
        numbers = cells.alias("").cast(pl.Float64, strict=False)
        if not len(numbers := numbers.filter(numbers.is_finite())):
            continue
        low, high = min(low, numbers.to_numpy().min()), max(high, numbers.to_numpy().max())
        whole = whole and (numbers == numbers.floor()).all()
        compact = {
            digits: pattern
            for digits, pattern in compact.items()
            if whole and _is_compact(numbers, low, high, digits)
        }
    if low > high:
        return given or "number", 0
    # A float64 has 15 digits, which the whole part and the decimals share.
    decimals = 0 if whole else max(0, min(9, 15 - len(str(int(max(-low, high))))))
    if given:
        return given, decimals
    if whole and _YEARS[0] <= low and high <= _YEARS[1]:
        return "year", 0
    if compact:  # Each pattern has another number of digits, so only one can be left.
        return next(iter(compact.values())), 0
    for name, per_second in EPOCH_UNITS.items():
        if low / per_second >= 1e8 and high / per_second < 5e9:  # 1973 to 2128
            return name, 0
    if low >= 20_000 and high < 60_000 and re.search("(?i)dat(e|um)", column):  # 1954 to 2064
        return "excel", 0
    return "number", decimals


def _is_compact(numbers: pl.Series, low: float, high: float, digits: int) -> bool:
    """Whether every number is a date without its dashes, such as 20200131."""
    shift = 10 ** (digits - 4)
    earliest = 1900 if digits == 10 else _YEARS[0]  # 1601011200 is in epoch seconds.
    if low // shift < earliest or high // shift > _YEARS[1]:
        return False
    text = numbers.cast(pl.Int64).cast(pl.String)
    return not spellings.parse_pattern(text, _COMPACT[digits])["wall"].has_nulls()


def refuse_year_last(chunks: Iterable[tuple[Chunk, pl.Series]], column: str) -> None:
    """Refuses dates such as 31012020, which as plain numbers would be put in the wrong order."""
    patterns, days, first = ["%d%m%Y", "%m%d%Y"], set[int](), None
    for chunk, cells in chunks:
        numbers = cells.alias("").drop_nulls()
        if not numbers.dtype.is_integer() or not numbers.is_between(1_011_900, 31_122_100).all():
            return
        text = numbers.cast(pl.String).str.zfill(8)
        patterns = [p for p in patterns if not spellings.parse_pattern(text, p)["wall"].has_nulls()]
        if not patterns or not (numbers % 10_000).is_between(1900, 2100).all():
            return
        days.update((numbers // 10_000).unique())
        first = first or chunk
    if first and len(days) > 1:  # Otherwise they may be steps that count up.
        formats = " or ".join(f'time_format="{pattern}"' for pattern in patterns)
        raise first.error(
            0,
            column,
            f"{quote(first.frame[column][0])} and every other time could be a date with its year "
            f'last. Pass {formats}, or time_format="number" if they are plain numbers.',
        )


def settle_order(chunks: Iterable[tuple[Chunk, pl.Series]], column: str) -> Order | None:
    """The order of the fields in dates such as "01/02/2020"; None if there are no such dates."""
    found = []
    for chunk, text in chunks:
        if text.str.contains("^[0-9]{4}").all():  # The usual case, and much cheaper to tell.
            continue
        dates = spellings.numeric_dates(text).filter(
            pl.any_horizontal(pl.col(*ORDERS).is_not_null())
        )
        if dates.height:
            places = chunk.take(dates["row"].to_numpy()).places
            found.append(Chunk(dates.with_columns(text=text.gather(dates["row"])), places))
    if not found:
        return None
    seen = Chunk.concat(found)
    fitting = [order for order in ORDERS if not seen.frame[order].has_nulls()]
    if not fitting:
        raise _conflict(seen, column)
    # 31/01/20 could also be 2031-01-20. Years vary less than days, so year first stays a
    # candidate only if the first field has fewer distinct values than the last.
    if len(fitting) > 1 and seen.frame["a"].n_unique() >= seen.frame["c"].n_unique():
        fitting = [order for order in fitting if order != "ymd"]
    if len(fitting) > 1:
        differs = (seen.frame[fitting[0]] != seen.frame[fitting[-1]]).to_numpy()
        raise _ambiguity(seen, int(differs.argmax()), column, fitting)
    _check_century(seen, column, "a" if fitting[0] == "ymd" else "c")
    return fitting[0]


def _pattern(seen: Chunk, row: int, order: Order) -> str:
    """The `time_format` that reads the date in `row` in the given order."""
    cell = seen.frame.row(row, named=True)
    gap = next(char for char in cell["text"][cell["text"].index(cell["a"]) :] if not char.isdigit())
    fields = {"d": "%d", "m": "%m", "y": "%Y" if len(cell["c"]) == 4 else "%y"}
    return gap.join(fields[field] for field in order)


def _ambiguity(seen: Chunk, row: int, column: str, orders: list[Order]) -> DataError:
    readings = " or ".join(ORDERS[order] for order in orders)
    options = " or ".join(f'time_format="{_pattern(seen, row, order)}"' for order in orders)
    return seen.error(
        row,
        column,
        f"{quote(seen.frame['text'][row])} is ambiguous: it and every other date can be read "
        f"{readings}. Pass {options}.",
    )


def _conflict(seen: Chunk, column: str) -> DataError:
    """The error for dates that no one order fits, such as "31/01/2020" and "01/31/2020"."""
    usual = min(ORDERS, key=lambda order: seen.frame[order].null_count())
    row = int(seen.frame[usual].is_null().arg_true()[0])
    other = next(order for order in ORDERS if seen.frame[order][row] is not None)
    witness = int(seen.frame[other].is_null().arg_true()[0])
    return seen.error(
        row,
        column,
        f"{quote(seen.frame['text'][row])} is {ORDERS[other]}, but "
        f"{quote(seen.frame['text'][witness])} ({seen.where(witness)}) is not. Write all dates in "
        "one order.",
    )


def _check_century(seen: Chunk, column: str, field: str) -> None:
    """Refuses a column with both the years "68" and "69", which would land 99 years apart."""
    years = seen.frame[field]
    before, after = (years == f"{year}" for year in (FIRST_SHORT_YEAR - 1, FIRST_SHORT_YEAR))
    if before.any() and after.any():
        row = int(before.arg_true()[0])
        raise seen.error(
            row,
            column,
            f"{quote(seen.frame['text'][row])} would be read as 20{years[row]}, and the year after "
            f"it as 19{FIRST_SHORT_YEAR}. Write years with four digits.",
        )
