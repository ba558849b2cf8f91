"""Each way of writing the times of a file gives the windows of its clean twin."""

import numpy as np
import pandas as pd
import pytest

import keras_datamodule as kdm
from keras_datamodule import TimeSeriesDataModule as Series

HOURS = pd.date_range("2021-01-12 05:00", periods=40, freq="h")
MONTHS = pd.date_range("1998-01-01", periods=40, freq="MS")
QUARTERS = pd.date_range("1998-01-01", periods=40, freq="QS")
YEARS = pd.date_range("1980-01-01", periods=40, freq="YS")
SPRING = pd.date_range("2021-03-27 10:00", periods=40, freq="h", tz="Europe/Paris")
AUTUMN = pd.date_range("2021-10-31", periods=40, freq="15min", tz="Europe/Paris")
DAYS = pd.date_range("2021-10-10", periods=40, freq="D", tz="Europe/Paris")
PARIS = {"timezone": "Europe/Paris"}

VARIATIONS = {
    "ISO": (HOURS, "t", "{:%Y-%m-%dT%H:%M:%S}".format, {}),
    "ISO in UTC": (HOURS, "t", "{:%Y-%m-%dT%H:%M:%S}.000Z".format, {}),
    "day first": (HOURS, "t", "{:%d/%m/%Y %H:%M}".format, {}),
    "month first": (HOURS, "t", "{0.month}/{0.day}/{0:%y} {0.hour}:00".format, {}),
    "month name": (HOURS, "t", "{:%b %d %Y %I:%M %p}".format, {}),
    "epoch seconds": (HOURS, "t", lambda t: t.value // 10**9, {}),
    "epoch milliseconds": (HOURS, "t", lambda t: t.value // 10**6, {}),
    "serial numbers": (HOURS, "t", lambda t: t.value / 86400e9 + 25569, {"time_format": "excel"}),
    "date and time": (HOURS, "date,time", "{:%d/%m/%Y,%H:%M:%S}".format, {}),
    "time with dots": (HOURS, "date,time", "{:%d.%m.%Y,%H.%M.%S}".format, {}),
    "time with one dot": (HOURS, "date,time", "{:%d.%m.%Y,%H.%M}".format, {}),
    "four columns": (
        HOURS,
        "year,month,day,hour",
        "{0.year},{0.month},{0.day},{0.hour}".format,
        {},
    ),
    "year and month": (MONTHS, "t", "{:%Y-%m}".format, {}),
    "packed month": (MONTHS, "t", "{:%Y%m}".format, {}),
    "dotted month": (MONTHS, "t", "{:%Y.%m}".format, {"time_format": "%Y.%m"}),
    "given order": (MONTHS, "t", "{:%d/%m/%Y}".format, {"time_format": "%d/%m/%Y"}),
    "quarters": (QUARTERS, "t", "{0.year} Q{0.quarter}".format, {}),
    "years": (YEARS, "t", "{:%Y}".format, {}),
    "offsets in spring": (SPRING, "t", pd.Timestamp.isoformat, {}),
    "offsets in autumn": (AUTUMN, "t", pd.Timestamp.isoformat, {}),
    "offsets of days": (DAYS, "t", pd.Timestamp.isoformat, {}),
    "zone in spring": (SPRING, "t", "{:%Y-%m-%d %H:%M}".format, PARIS),
    "zone in autumn": (AUTUMN, "t", "{:%Y-%m-%d %H:%M}".format, PARIS),
    "UTC shown in a zone": (DAYS, "t", lambda t: t.tz_convert("UTC").isoformat(), PARIS),
}


def write(path, header, cells, newest_first=False):
    lines = [f"{cell},{index}" for index, cell in enumerate(cells)]
    path.write_text("\n".join([f"{header},v", *(lines[::-1] if newest_first else lines)]))
    return path


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("name", VARIATIONS)
def test_a_variation_gives_the_clean_windows(tmp_path, gathered, name, newest_first):
    times, header, spell, options = VARIATIONS[name]
    path = write(tmp_path / "f.csv", header, map(spell, times), newest_first)
    calendar = ["hour", "day_of_year"]
    clean = pd.DataFrame({"t": times, "v": range(40)})

    found = gathered(Series(path, window=3, time=header.split(","), calendar=calendar, **options))

    assert found.y.ravel().tolist() == list(range(3, 40))
    expected = gathered(Series(clean, window=3, time="t", calendar=calendar))
    np.testing.assert_array_equal(found.x["future"], expected.x["future"])


def test_a_repeated_hour_without_a_zone_points_to_the_option(tmp_path):
    path = write(tmp_path / "f.csv", "t", AUTUMN.strftime("%Y-%m-%d %H:%M"))
    with pytest.raises(kdm.DataError, match="comes twice.*timezone="):
        Series(path, window=3, time="t").prepare()


@pytest.mark.parametrize(
    ("order", "guessed"),
    [([0, 1, 2, 3, 4, 5], []), ([5, 4, 3, 2, 1, 0], []), ([5, 3, 0, 1, 2, 4], [4])],
)
def test_a_repeated_hour_that_the_order_cannot_settle_is_reported(order, guessed):
    hours = pd.date_range("2021-10-31", periods=6, freq="h", tz="Europe/Paris").tz_localize(None)
    frame = pd.DataFrame({"t": hours[order].repeat(2), "id": ["a", "b"] * 6, "v": 1.0})
    data = Series(frame, window=1, time="t", series="id", **PARIS)
    notes = data.describe().splits["train"]["notes"]
    assert [count for what, count in notes.items() if "maybe swapped" in what] == guessed


def test_a_gap_in_the_repeated_hour_stays_where_it_is(gathered):
    kept = np.delete(np.arange(40), 11)  # The first 02:45.
    columns = {"t": list(AUTUMN[kept].strftime("%Y-%m-%d %H:%M")), "v": kept}
    y = gathered(Series(columns, window=1, time="t", **PARIS)).y
    assert y.ravel().tolist() == [*range(1, 11), *range(13, 40)]


def test_business_days_have_no_gaps_but_holidays(gathered):
    days = pd.DataFrame({"t": pd.bdate_range("2024-12-16", periods=10), "v": range(10)}).drop(7)
    assert gathered(Series(days, window=1, time="t")).y.ravel().tolist() == [1, 2, 3, 4, 5, 6, 9]
    assert len(gathered(Series(days, window=1, time="t", freq="D")).y) == 6
    with pytest.raises(kdm.DataError, match="2021-10-10.*weekend"):
        Series({"t": DAYS, "v": range(40)}, window=1, time="t", freq="B").prepare()


def test_a_saved_module_reads_later_dates_in_the_same_order(tmp_path):
    days = pd.date_range("2021-01-01", periods=20).strftime("%m/%d/%Y")
    Series(write(tmp_path / "f.csv", "t", days), window=2, time="t").save(tmp_path / "saved")
    (tmp_path / "f.csv").unlink()
    later = write(tmp_path / "later.csv", "t", ["03/01/2021", "03/02/2021"])
    assert next(iter(kdm.load(tmp_path / "saved").predict_dataset(later))).numpy().tolist() == [
        [[0], [1]]
    ]


def test_rows_without_a_time_or_a_key_can_be_skipped(gathered):
    columns = {"id": ["a", "a", None, "a"], "t": ["2020-01-01", "?", "2020-01-02", "2020-01-02"]}
    data = Series({**columns, "v": [1, 2, 3, 4]}, window=1, time="t", series="id", on_error="skip")
    with pytest.warns(UserWarning, match="Skipped 2"):
        assert gathered(data).y.tolist() == [[4]]


def test_one_gap_over_a_weekend_does_not_make_business_days():
    days = {"t": [f"2020-01-0{day}" for day in (1, 2, 3, 7, 8, 9)], "v": range(6)}
    assert Series(days, window=1, time="t").describe().detected["train"]["step"] == "1 day"
