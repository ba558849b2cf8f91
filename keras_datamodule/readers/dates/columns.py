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
    """Spells each row as one date and time; null where a field is missing.

    The columns are a year and smaller units, or a date and a time of day (or hour, minute and
    second). Their names say which is which; where they don't, they go from large to small.
    """
    cells = pl.DataFrame([as_text(column) for column in frame])
    roles = _assign_roles(cells)  # Taken by position, as `pl.col` reads "*" as a pattern.
    fields = {role: pl.nth(cells.get_column_index(name)) for role, name in roles.items()}
    return cells.select(_spell(fields, packed_clock)).to_series()


def has_packed_clock(frame: pl.DataFrame) -> bool:
    """Whether the hour column holds minutes too: 930 is 09:30, and so 15 is 00:15."""
    fields = _assign_roles(pl.DataFrame([as_text(column) for column in frame.head(100)]))
    if "hour" not in fields or "minute" in fields:
        return False
    return _mostly(as_text(frame[fields["hour"]]).unique(), "^[0-9]{3,4}$", share=0.25)


def _assign_roles(cells: pl.DataFrame) -> dict[str, str]:
    """Which column holds which part: "Jahr" and "Monat" -> {"year": "Jahr", "month": "Monat"}."""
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
    fields = dict(zip(order, names, strict=False))
    if len(fields) < len(names) or not {"date", "year"} & set(fields):
        raise DataError(
            f"The `time` columns {', '.join(map(quote, cells.columns))} don't add up to a time. "
            "List them from the year or the date down, or pass `time_format`."
        )
    return fields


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


def _spell(fields: dict[str, pl.Expr], packed_clock: bool) -> pl.Expr:
    """Writes the parts as one text: year 2020, month 1, day 31, hour 9 -> "2020-01-31 09:00"."""
    padded = {role: field.str.zfill(2) for role, field in fields.items()}
    if "date" in fields:
        date = fields["date"]
    elif "month" in fields:
        date = pl.format(
            "{}-{}-{}", fields["year"], padded["month"], padded.get("day", pl.lit("01"))
        )
        # "Q1" or "2020-W05" may stand where a month was expected.
        other = pl.format("{} {}", fields["year"], fields["month"])
        date = pl.when(fields["month"].str.contains("^[QqWwMm][0-9]")).then(other).otherwise(date)
    elif "quarter" in fields:
        date = pl.format("{} q{}", fields["year"], fields["quarter"].str.strip_chars("Qq"))
    elif "week" in fields:
        weekday = fields.get("day", pl.lit("1"))
        date = pl.format("{}-w{}-{}", fields["year"], fields["week"].str.strip_chars("Ww"), weekday)
    elif "day" in fields:  # With no month, it is the day of the year.
        ordinal = pl.format("{} {}", fields["year"], fields["day"])
        date = pl.coalesce(ordinal.str.to_date("%Y %j", strict=False).cast(pl.String), ordinal)
    else:
        date = fields["year"]
    if "hour" not in fields:
        return date
    if "minute" in fields:
        clock = pl.concat_str(
            [padded[role] for role in _USUAL_ORDER[3:] if role in fields], separator=":"
        )
    elif packed_clock:
        clock = fields["hour"].str.zfill(4).str.replace("^([0-9]{2})([0-9]{2})$", "${1}:${2}")
    else:
        clock = padded["hour"].str.replace("^([0-9]{2})$", "${1}:00")
        clock = clock.str.replace("^([0-9]{2})([0-9]{2})([0-9]{2})$", "${1}:${2}:${3}")
    return pl.format("{} {}", date, clock)
