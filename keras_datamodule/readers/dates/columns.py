"""Joins a time that is spread over several columns into one column of text."""

import re

import polars as pl

from keras_datamodule.errors import DataError, quote

_NAMES = {
    "year": "year yr yyyy yy y jahr année annee año ano anno",
    "quarter": "quarter qtr q quartal trimestre",
    "month": "month mon mo mnth monat mois mes mese",
    "week": "week wk woche kw semaine semana",
    "day": "day dd d dy da dayofmonth tag jour día dia giorno",
    "hour": "hour hr hh h hours stunde heure hora ora",
    "minute": "minute min mn mi minutes",
    "second": "second sec ss seconds",
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
_USUAL_ORDER = ("year", "month", "day", "hour", "minute", "second")


def join_columns(frame: pl.DataFrame, packed_clock: bool) -> pl.Series:
    """Spells each row as one date and time; null where a part is missing.

    The columns are a year and smaller units, or a date and a time of day (or hour, minute and
    second). Their names say which is which; where they don't, they go from large to small.
    """
    cells = pl.DataFrame([as_text(column) for column in frame])
    roles = _assign_roles(cells)  # Taken by position, as `pl.col` reads "*" as a pattern.
    parts = {role: pl.nth(cells.get_column_index(name)) for role, name in roles.items()}
    return cells.select(_spell(parts, packed_clock)).to_series()


def has_packed_clock(frame: pl.DataFrame) -> bool:
    """Whether the hours run to 100 and more, so that 15 is a quarter past midnight."""
    parts = _assign_roles(pl.DataFrame([as_text(column) for column in frame.head(100)]))
    if "hour" not in parts or "minute" in parts:
        return False
    return _mostly(as_text(frame[parts["hour"]]).unique(), "^[0-9]{3,4}$", share=0.25)


def _assign_roles(cells: pl.DataFrame) -> dict[str, str]:
    names = cells.columns
    roles = [_ROLES.get(re.sub(r"[\W_]", "", name.casefold())) for name in names]
    by_name = {role: name for role, name in zip(roles, names, strict=True) if role}
    if "year" in by_name and len(by_name) == len(names):
        return by_name
    if _mostly(cells[:, 0], "^[12][0-9]{3}$"):
        order = [role or usual for role, usual in zip(roles, _USUAL_ORDER, strict=False)]
    else:
        order = ["date", *_USUAL_ORDER[3:]]
        if _mostly(cells[:, 0], "^[0-9]{1,2}:"):
            names = [names[-1], *names[:-1]]
    parts = dict(zip(order, names, strict=False))
    if len(parts) < len(names) or not {"date", "year"} & set(parts):
        raise DataError(
            f"The `time` columns {', '.join(map(quote, cells.columns))} don't add up to a time. "
            "List them from the year or the date down, or pass `time_format`."
        )
    return parts


def as_text(column: pl.Series) -> pl.Series:
    """Cells as they would be written. Whole floats lose their ".0", and midnights their clock."""
    if column.dtype == pl.Time:
        return column.dt.to_string("%H:%M:%S%.f")
    if column.dtype == pl.Duration:
        return as_text(column.dt.total_nanoseconds().cast(pl.Time, strict=False))
    if column.dtype == pl.Datetime:
        # A spreadsheet keeps a date as a midnight, and a time of day as one on its day zero.
        text = column.dt.to_string("%Y-%m-%d %H:%M:%S%.f")
        return text.str.replace("^1899-12-3[01] ", "").str.strip_suffix(" 00:00:00")
    return column.cast(pl.String).str.strip_chars().str.replace(r"^([0-9]+)\.0$", "${1}")


def _mostly(cells: pl.Series, pattern: str, share: float = 0.5) -> bool:
    return cells.str.contains(pattern).sum() > share * cells.count()


def _spell(parts: dict[str, pl.Expr], packed_clock: bool) -> pl.Expr:
    padded = {role: part.str.zfill(2) for role, part in parts.items()}
    if "date" in parts:
        date = parts["date"]
    elif "month" in parts:
        date = pl.format(
            "{}-{}-{}", parts["year"], padded["month"], padded.get("day", pl.lit("01"))
        )
        # "Q1" or "2020-W05" may stand where a month was expected.
        other = pl.format("{} {}", parts["year"], parts["month"])
        date = pl.when(parts["month"].str.contains("^[QqWwMm][0-9]")).then(other).otherwise(date)
    elif "quarter" in parts:
        date = pl.format("{} q{}", parts["year"], parts["quarter"].str.strip_chars("Qq"))
    elif "week" in parts:
        weekday = parts.get("day", pl.lit("1"))
        date = pl.format("{}-w{}-{}", parts["year"], parts["week"].str.strip_chars("Ww"), weekday)
    elif "day" in parts:  # With no month, it is the day of the year.
        ordinal = pl.format("{} {}", parts["year"], parts["day"])
        date = pl.coalesce(ordinal.str.to_date("%Y %j", strict=False).cast(pl.String), ordinal)
    else:
        date = parts["year"]
    if "hour" not in parts:
        return date
    if "minute" in parts:
        clock = pl.concat_str(
            [padded[role] for role in _USUAL_ORDER[3:] if role in parts], separator=":"
        )
    elif packed_clock:
        clock = parts["hour"].str.zfill(4).str.replace("^([0-9]{2})([0-9]{2})$", "${1}:${2}")
    else:
        clock = padded["hour"].str.replace("^([0-9]{2})$", "${1}:00")
        clock = clock.str.replace("^([0-9]{2})([0-9]{2})([0-9]{2})$", "${1}:${2}:${3}")
    return pl.format("{} {}", date, clock)
