"""The ways in which people write a date and a time, read a whole column at once.

Polars' own inference guesses where a date is ambiguous, and takes "01/02/20" for the year 20.
Here only dates of three such numbers are ambiguous, and the caller gives their `Order`.
"""

import re
from typing import Literal

import polars as pl

Order = Literal["dmy", "mdy", "ymd"]

SECOND = 1_000_000  # Times are counted in microseconds.
DAY = 86_400 * SECOND
FIRST_SHORT_YEAR = 69  # As in POSIX, two digits stand for 1969 to 2068.

# English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTH_NAMES = (
    "january januar jänner janvier enero gennaio janeiro januari",
    "february februar février febrero febbraio fevereiro februari",
    "march märz mrz mars marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro",
)
_MONTHS = {
    name[:length]: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in (3, 4, len(name))
    if name[:length] != "jui"  # juin or juillet
}
_ZONE_HOURS = {
    "z": 0,
    "utc": 0,
    "gmt": 0,
    "wet": 0,
    "west": 1,
    "cet": 1,
    "cest": 2,
    "eet": 2,
    "eest": 3,
    "est": -5,
    "edt": -4,
    "cst": -6,
    "cdt": -5,
    "mst": -7,
    "mdt": -6,
    "pst": -8,
    "pdt": -7,
}

_YEAR, _SHORT_YEAR = "(?<year>[0-9]{4})", "(?<year>[0-9]{4}|'?[0-9]{2})"
_MONTH, _NAME = "(?<month>[0-9]{1,2})", r"(?<name>\p{L}{3,10})\.?"
_DAY, _GAP = "(?<day>[0-9]{1,2})(?:st|nd|rd|th)?", "(?:[-/.,] ?| )"
_NUMERIC = f"^(?<a>[0-9]{{1,2}}){_GAP}(?<b>[0-9]{{1,2}}){_GAP}(?<c>[0-9]{{4}}|[0-9]{{2}})$"
_LAYOUTS = (  # They are matched against lower-case text.
    rf"{_YEAR}{_GAP}{_MONTH}{_GAP}{_DAY}\.?",  # 2020-01-31
    "(?<year>[12][0-9]{3})(?<month>[0-9]{2})(?<day>[0-9]{2})",  # 20200131
    f"{_YEAR}年{_MONTH}月(?:{_DAY}日)?",  # 2020年1月31日
    f"{_YEAR}{_GAP}?{_NAME}(?:{_GAP}?{_DAY})?",  # 2020 Jan 31
    f"{_DAY}{_GAP}?{_NAME}{_GAP}?{_SHORT_YEAR}",  # 31-Jan-20
    f"{_NAME}{_GAP}?{_DAY}{_GAP}{_SHORT_YEAR}",  # January 31st, 2020
    f"{_NAME}{_GAP}?{_YEAR}",  # Jan 2020
    f"{_NAME}(?:-| ?')(?<year>[0-9]{{2}})",  # A spreadsheet's "Jan-20". "Jan 20" may be a day.
    f"{_YEAR}(?:[-/.]|[- ]?m){_MONTH}",  # 2020-01, 2020M01
    f"{_MONTH}[-/.]{_YEAR}",  # 01/2020
    f"{_YEAR}{_GAP}?q(?<quarter>[1-4])",  # 2020 Q1
    f"q(?<quarter>[1-4]){_GAP}?{_SHORT_YEAR}",  # Q1 2020
    f"(?<quarter>[1-4])q{_GAP}?{_SHORT_YEAR}",  # 1Q20
    f"{_YEAR}{_GAP}?w(?<week>[0-9]{{1,2}})(?:-(?<weekday>[1-7]))?",  # 2020-W05-3
    _YEAR,
)
_WEEKDAY = r"^(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\.?,? "
_CLOCK = (  # Such as "9:30", "093000", "9h30", "9:30:15.5 pm est" or "09:30+01:00".
    "^(?<hour>[0-9]{1,2})"
    "(?:[:.h]?(?<minute>[0-9]{2})(?:[:.]?(?<second>[0-9]{2})(?:[.,](?<fraction>[0-9]+))?)?"
    "|:(?<short_minute>[0-9]{1,2})(?::(?<short_second>[0-9]{1,2}))?)?"
    r" ?(?:(?<half>[ap])\.?m\.?)? ?(?<zone>[a-z]{1,4})?"
    " ?(?:(?<sign>[-+])(?<zone_hour>[0-9]{1,2})(?::?(?<zone_minute>[0-9]{2}))?)?(?: utc)?$"
)
# A clock follows a "T", or is the first thing after a space that looks like one.
_DATE_AND_CLOCK = (
    r"^(?<date>.*?[0-9日]\.?)(?:t(?<compact>[0-9].*)|(?:,? (?:at |- )?|_)"
    r"(?<clock>[0-9]{1,2}(?:[:h][0-9]|\.[0-9]{2}| ?[ap]\.?m).*))$"
)
_ISO = {
    "%Y-%m-%d": "",
    "%Y-%m-%d %H:%M:%S": " [0-9]{2}:[0-9]{2}:[0-5][0-9]",
    "%Y-%m-%dT%H:%M:%S": "T[0-9]{2}:[0-9]{2}:[0-5][0-9]",
    "%Y-%m-%d %H:%M": " [0-9]{2}:[0-9]{2}",
}


def parse(text: pl.Series, order: Order | None) -> pl.DataFrame:
    """Reads dates, with or without a time of day.

    Returns:
        `wall`, the time as written in microseconds since 1970, null where the text is no time;
        `offset` from UTC in seconds, null where none is written; and `clocked`, whether a time of
        day is written.
    """
    if (plain := _parse_plain_iso(text)) is not None:
        return plain
    # Dates and times of day ("clocks") repeat a lot, so each distinct one is read once.
    halves = _split(text)
    dates, clocks = halves["date"].unique(), halves["clock"].unique()
    halves = halves.join(
        pl.DataFrame({"date": dates, "days": _days(dates, order)}),
        "date",
        "left",
        maintain_order="left",
    ).join(_clocks(clocks), "clock", "left", maintain_order="left")
    clocked = pl.col("clock").is_not_null()
    since_midnight = pl.when(clocked).then("since_midnight").otherwise(0)
    return halves.select(
        wall=pl.col("days") * DAY + since_midnight, offset="offset", clocked=clocked
    )


def parse_pattern(text: pl.Series, pattern: str) -> pl.DataFrame:
    """As `parse`, by a `strftime` pattern. A pattern that Polars can't use raises its error."""
    text = text.str.strip_chars()
    pattern = pattern.replace(".%f", "%.f")  # Python's spelling of a fraction of a second.
    clocked = bool(re.search("%-?[HIklTRXrcs]", pattern))
    if re.search("%-?[HI]", pattern) and not re.search("%-?M", pattern):
        text, pattern = text + " 00", pattern + " %M"  # Polars wants minutes with hours.
    local = re.sub("%[:#]?z", "%#z", pattern)
    moments = text.str.to_datetime(local, time_unit="us", strict=False)
    offset = pl.lit(None, pl.Int64)
    if local != pattern or "%#z" in pattern:  # Polars gives UTC, and forgets the offset.
        written = text.str.extract("(?i)(z|[-+][0-9]{2}:?[0-9]{2})$").str.to_lowercase()
        offset = pl.lit(_clocks("0:00" + written)["offset"].fill_null(0))
    wall = pl.lit(moments).cast(pl.Int64) + offset.fill_null(0) * SECOND
    has_year = pl.lit(moments).dt.year().is_between(1000, 9999)  # "%Y" takes "20" for the year 20.
    return pl.select(wall=pl.when(has_year).then(wall), offset=offset, clocked=pl.lit(clocked))


def order_of(pattern: str) -> Order | None:
    """The order of a pattern that is three numbers and no more, such as "%d/%m/%Y"."""
    match = re.fullmatch("%([dm])[-/.]%([dm])[-/.]%[Yy]|%y[-/.]%m[-/.]%d", pattern)
    orders: dict[tuple, Order] = {("d", "m"): "dmy", ("m", "d"): "mdy", (None, None): "ymd"}
    return orders.get(match.groups()) if match else None


def numeric_dates(text: pl.Series) -> pl.DataFrame:
    """The rows whose date is three numbers in an order that it doesn't show, as "01/02/2020".

    Returns:
        `row`; the fields `a`, `b` and `c`; and the date in days under each order, or null.
    """
    rows = text.str.contains(r"^[\p{L},.\s]*[0-9]{1,2}[-/., ]+[0-9]{1,2}[-/., ]").arg_true()
    dates = _split(text.gather(rows)).select("date", row=rows).unique("date", keep="first")
    fields = dates.select("row", pl.col("date").str.extract_groups(_NUMERIC).struct.unnest())
    orders: tuple[Order, ...] = ("dmy", "mdy", "ymd")
    days = {order: _numeric_days(order) for order in orders}
    return fields.drop_nulls().with_columns(**days).sort("row")


def _parse_plain_iso(text: pl.Series) -> pl.DataFrame | None:
    """The usual case, ten times as fast: every row in the same plain ISO layout."""
    if not len(text) or text.has_nulls():
        return None
    for pattern, clock in _ISO.items():
        shape = f"^[1-9][0-9]{{3}}-[0-9]{{2}}-[0-9]{{2}}{clock}$"
        if re.match(shape, text[0]) and text.str.contains(shape).all():
            wall = text.str.to_datetime(pattern, time_unit="us", strict=False).cast(pl.Int64)
            if not wall.has_nulls():
                return pl.select(wall=wall, offset=pl.lit(None, pl.Int64), clocked=bool(clock))
    return None


def _split(text: pl.Series) -> pl.DataFrame:
    """Cuts "Fri, 31 Jan 2020 9:30 PM" into the `date` "31 jan 2020" and the `clock` "9:30 pm"."""
    tidy = pl.col("text").str.to_lowercase().str.replace_all(r"\s{2,}|[^\S ]", " ")
    tidy = (
        tidy.str.strip_chars().str.replace(_WEEKDAY, "").str.replace_all(" de ", " ", literal=True)
    )
    frame = text.to_frame("text").select(tidy)
    frame = frame.with_columns(pl.col("text").str.extract_groups(_DATE_AND_CLOCK).struct.unnest())
    return frame.select(date=pl.coalesce("date", "text"), clock=pl.coalesce("clock", "compact"))


def _days(dates: pl.Series, order: Order | None) -> pl.Series:
    """Days since 1970, by the first layout that fits."""
    days = pl.repeat(None, len(dates), dtype=pl.Int64, eager=True)
    if order:
        days = dates.str.extract_groups(_NUMERIC).struct.unnest().select(_numeric_days(order))[:, 0]
    for layout in _LAYOUTS:
        if not days.has_nulls():
            break
        fields = dates.str.extract_groups(f"^{layout}$").struct.unnest()
        days = days.fill_null(fields.select(_layout_days(fields.columns)).to_series())
    return days


def _numeric_days(order: Order) -> pl.Expr:
    """Days since 1970, from the fields `a`, `b` and `c` of `_NUMERIC`, taken in this order."""
    day, month, year = (pl.col("abc"[order.index(field)]) for field in "dmy")
    is_short = pl.col("c").str.len_bytes() == 2
    days = _to_days(_year(year), _number(month), _number(day))
    return pl.when(is_short).then(days) if order == "ymd" else days


def _layout_days(fields: list[str]) -> pl.Expr:
    """Days since 1970, from the fields of one of `_LAYOUTS`. An absent month or day is 1."""
    year, one = _year(pl.col("year")), pl.lit(1)
    if "week" in fields:
        weekday = pl.col("weekday").fill_null("1")
        return _strptime_days(pl.format("{}-{}-{}", year, "week", weekday), "%G-%V-%u")
    month = one
    if "month" in fields:
        month = _number(pl.col("month")).fill_null(0)
    elif "name" in fields:
        month = pl.col("name").replace_strict(_MONTHS, default=0, return_dtype=pl.Int64)
    elif "quarter" in fields:
        month = _number(pl.col("quarter")) * 3 - 2
    return _to_days(year, month, _number(pl.col("day")).fill_null(1) if "day" in fields else one)


def _year(text: pl.Expr) -> pl.Expr:
    digits = text.str.strip_prefix("'")
    year, length = _number(digits), digits.str.len_bytes()
    century = pl.when(year >= FIRST_SHORT_YEAR).then(1900).otherwise(2000)
    return pl.when(length == 2).then(year + century).when(year >= 1000).then(year)


def _to_days(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
    # Unlike `pl.date`, parsing gives null for the 30th of February instead of failing.
    return _strptime_days(pl.format("{}-{}-{}", year, month, day), "%Y-%m-%d")


def _strptime_days(text: pl.Expr, pattern: str) -> pl.Expr:
    return text.str.to_date(pattern, strict=False).cast(pl.Int64)


def _clocks(clocks: pl.Series) -> pl.DataFrame:
    """For each `clock`, microseconds `since_midnight` (null if it is no clock) and its `offset`."""
    fields = clocks.str.extract_groups(_CLOCK).struct.unnest().with_columns(clock=clocks)
    hour, half = _number(pl.col("hour")), pl.col("half")
    minute = _number(pl.coalesce("minute", "short_minute")).fill_null(0)
    second = _number(pl.coalesce("second", "short_second")).fill_null(0)
    micros = _number(pl.col("fraction").str.pad_end(6, "0").str.head(6)).fill_null(0)
    hour_24 = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "p"))
    since_midnight = ((hour_24 * 60 + minute) * 60 + second) * SECOND + micros

    named = pl.col("zone").replace_strict(_ZONE_HOURS, default=None, return_dtype=pl.Int64) * 3600
    zone_hour, zone_minute = _number(pl.col("zone_hour")), _number(pl.col("zone_minute"))
    written = zone_hour * 3600 + zone_minute.fill_null(0) * 60
    offset = pl.coalesce(pl.when(pl.col("sign") == "-").then(-written).otherwise(written), named)
    valid = pl.all_horizontal(
        since_midnight <= DAY,  # 24:00 ends a day.
        minute < 60,
        second < 60,
        half.is_null() | (hour <= 12),
        pl.col("zone").is_null() | named.is_not_null(),
        zone_hour.fill_null(0) <= 14,
        zone_minute.fill_null(0) < 60,
    )
    return fields.select("clock", since_midnight=pl.when(valid).then(since_midnight), offset=offset)


def _number(text: pl.Expr) -> pl.Expr:
    return text.cast(pl.Int64)
