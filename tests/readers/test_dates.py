import contextlib
import dataclasses
import json
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_datamodule.errors import DataError
from keras_datamodule.ledger import BAD_RECORDS, Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.dates.times import TimeFormat, check_options
from keras_datamodule.readers.reading import TableOptions
from keras_datamodule.readers.spool import Spool


def read(cells, known=None, ledger=None, **options):
    frame = pl.DataFrame(cells if isinstance(cells, dict) else {"t": cells})
    chunk = Chunk.at(frame, "f.csv", "line", 2)
    format = TimeFormat.detect(
        Spool([chunk], Path()), frame.columns, TableOptions(**options), known
    )
    return format, format.read(chunk, frame.columns, ledger or Ledger())[1]


def moments(cells, **options):
    return read(cells, **options)[1].instants.astype("M8[us]").tolist()


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2020-03-15", "2020-03-15"),
        (" 2020-3-5 ", "2020-03-05"),
        ("2020/03/15", "2020-03-15"),
        ("2020.03.15", "2020-03-15"),
        ("2020. 3. 15.", "2020-03-15"),
        ("2020年3月15日", "2020-03-15"),
        ("20200315", "2020-03-15"),
        ("20200315T1830", "2020-03-15 18:30"),
        ("2020-03-15T18", "2020-03-15 18:00"),
        ("2020-03-15T18:30:05", "2020-03-15 18:30:05"),
        ("2020-03-15 18:30:05.25", "2020-03-15 18:30:05.25"),
        ("2020-03-15 18:30:05,123456789", "2020-03-15 18:30:05.123456"),
        ("2020-03-15  8:3:5", "2020-03-15 08:03:05"),
        ("2020-03-15 24:00", "2020-03-16"),
        ("2020-03-15T18:30:05Z", "2020-03-15 18:30:05"),
        ("2020-03-15 18:30:05 UTC", "2020-03-15 18:30:05"),
        ("2020-03-15 18:30+05:30", "2020-03-15 13:00"),
        ("2020-03-15 18:30:00 -0400", "2020-03-15 22:30"),
        ("2020-03-15 18:30:00+01", "2020-03-15 17:30"),
        ("2020-03-15 18:30 CEST", "2020-03-15 16:30"),
        ("15/03/2020", "2020-03-15"),
        ("3/15/2020", "2020-03-15"),
        ("3/15/20", "2020-03-15"),
        ("99-03-15", "1999-03-15"),
        ("15.03.2020 18.30.05", "2020-03-15 18:30:05"),
        ("15.03.2020, 18:30", "2020-03-15 18:30"),
        ("3/15/2020 12:05 AM", "2020-03-15 00:05"),
        ("3/15/2020 12:05:00 PM", "2020-03-15 12:05"),
        ("3/15/2020 6\u202fp.m.", "2020-03-15 18:00"),
        ("Jan 1 2000", "2000-01-01"),
        ("March 15th, 2020", "2020-03-15"),
        ("Sept. 5, 2020 at 6:30 PM", "2020-09-05 18:30"),
        ("15 Mar 2020", "2020-03-15"),
        ("15-MAR-20", "2020-03-15"),
        ("15MAR2020", "2020-03-15"),
        ("15. März 2020", "2020-03-15"),
        ("13 de enero de 2020", "2020-01-13"),
        ("Sun, 15 Mar 2020 18:30:05 GMT", "2020-03-15 18:30:05"),
        ("2020-Mar-15", "2020-03-15"),
        ("March 2020", "2020-03-01"),
        ("Mar-20", "2020-03-01"),
        ("2020 Mar", "2020-03-01"),
        ("2020-03", "2020-03-01"),
        ("2020M03", "2020-03-01"),
        ("03/2020", "2020-03-01"),
        ("1998 Q1", "1998-01-01"),
        ("1998Q4", "1998-10-01"),
        ("Q2 1998", "1998-04-01"),
        ("3Q98", "1998-07-01"),
        ("2020-W53", "2020-12-28"),
        ("2020-W01-3", "2020-01-01"),
        ("1998", "1998-01-01"),
        (1998, "1998-01-01"),
        (1998.0, "1998-01-01"),
        (202003, "2020-03-01"),
        (20200315, "2020-03-15"),
        (2020031518, "2020-03-15 18:00"),
        (202003151830, "2020-03-15 18:30"),
        (1584297005, "2020-03-15 18:30:05"),
        (1584297005.5, "2020-03-15 18:30:05.5"),
        (1584297005250, "2020-03-15 18:30:05.25"),
        (1584297005000001, "2020-03-15 18:30:05.000001"),
        (1584297005000001000, "2020-03-15 18:30:05.000001"),
        (date(2020, 3, 15), "2020-03-15"),
        (datetime(2020, 3, 15, 18, 30), "2020-03-15 18:30"),
        (datetime(2020, 3, 15, 18, 30, tzinfo=UTC), "2020-03-15 18:30"),
    ],
)
def test_a_time_is_read_as_written(cell, expected):
    assert moments([cell]) == [datetime.fromisoformat(expected)]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"Date": "15/03/2020", "Time": "18.30.00"}, "2020-03-15 18:30"),
        ({"Date": "15/03/2020", "Time": "18.30"}, "2020-03-15 18:30"),
        ({"Time": "8:30", "Date": "2020-03-15"}, "2020-03-15 08:30"),
        ({"date": date(2020, 3, 15), "time": time(18, 30)}, "2020-03-15 18:30"),
        ({"date": datetime(2020, 3, 15), "time": datetime(1899, 12, 31)}, "2020-03-15"),
        ({"date": "2020-03-15", "since": timedelta(hours=7)}, "2020-03-15 07:00"),
        ({"date": "2020-03-15", "hour": 7}, "2020-03-15 07:00"),
        ({"date": 20200315, "hhmm": 930}, "2020-03-15 09:30"),
        ({"date": "2020-03-15", "hour": 24}, "2020-03-16"),
        ({"date": "2020-03-15", "hour": 7, "minute": 5}, "2020-03-15 07:05"),
        ({"year": 2020, "month": 3, "day": 15, "hour": 7}, "2020-03-15 07:00"),
        ({"Day": 5, "Month": 3, "Year": 2020}, "2020-03-05"),
        ({"a": 2020, "b": 3.0, "c": 5}, "2020-03-05"),
        ({"year": 2020, "month": "March"}, "2020-03-01"),
        ({"year": 2020, "quarter": 3}, "2020-07-01"),
        ({"year": 2020, "period": "Q3"}, "2020-07-01"),
        ({"year": 2020, "week": 2}, "2020-01-06"),
        ({"year": 2020, "day": 61}, "2020-03-01"),
    ],
)
def test_a_time_may_be_spread_over_columns(columns, expected):
    cells = {name: [cell] for name, cell in columns.items()}
    assert moments(cells) == [datetime.fromisoformat(expected)]


def test_hours_and_minutes_without_a_colon_are_told_by_the_whole_column():
    cells = {"date": ["2020-03-15"] * 3, "time": [0, 15, 100]}
    assert [moment.time() for moment in moments(cells)] == [time(0), time(0, 15), time(1)]


@pytest.mark.parametrize(
    ("cell", "pattern", "expected"),
    [
        ("01/02/2020", "%d/%m/%Y", "2020-02-01"),
        ("01/02/2020", "%m/%d/%Y", "2020-01-02"),
        ("01/02/2020 18:30", "%d/%m/%Y", "2020-02-01 18:30"),
        ("01/02/20", "%y/%m/%d", "2001-02-20"),
        ("2020.10", "%Y.%m", "2020-10-01"),
        ("2020-02-01 05h", "%Y-%m-%d %Hh", "2020-02-01 05:00"),
        ("2020-02-01 05:00:00.25", "%Y-%m-%d %H:%M:%S.%f", "2020-02-01 05:00:00.25"),
        ("01.02.2020 05:00 +0100", "%d.%m.%Y %H:%M %z", "2020-02-01 04:00"),
        (43831.75, "excel", "2020-01-01 18:00"),
        (86_400, "epoch_s", "1970-01-02"),
        (1200, "year", "1200-01-01"),
    ],
)
def test_time_format_says_how_to_read(cell, pattern, expected):
    assert moments([cell], time_format=pattern) == [datetime.fromisoformat(expected)]


def test_one_late_date_settles_the_order_of_the_whole_column():
    chunks = [
        Chunk.at(pl.DataFrame({"t": [cell], cell: [0]}), "f.csv", "line", 2)
        for cell in ("01/02/2020", "01/13/2020")
    ]
    assert TimeFormat.detect(Spool(chunks, Path()), ["t"], TableOptions()).order == "mdy"


def test_midnights_may_omit_their_clock():
    assert moments(["2020-01-01", "2020-01-01 12:00"])[1] == datetime(2020, 1, 1, 12)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (
            ["01/01/2020", "01/02/2020"],
            r'line 3, column "t": "01/02/2020" is ambiguous.*"%d/%m/%Y" or time_format="%m/%d/%Y"',
        ),
        (["20-01-30", "20-01-31"], "day first or year first"),
        (["13/01/2020", "14/01/2020", "01/15/2020"], r"line 4.*month first.*line 2"),
        (["31/12/68", "01/01/69"], "four digits"),
        (["2020-01-01", "2020-02-30"], r'line 3, column "t": "2020-02-30" is not a date'),
        (["2020-01-01", "2020-01-02 25:00"], "line 3"),
        (["2020-01-01", "Total"], '"Total" is not a date'),
        (["2020-01-01", None], "line 3.*missing"),
        (["Jan 20"], "not a date"),
        (["12:30"], "not a date"),
        (["2020-01-01 00:00Z", "2020-01-01 01:00"], "line 3.*no offset.*`timezone`"),
        ([1.0, float("inf")], "line 3"),
        ([True], "can't be a time"),
    ],
)
def test_doubtful_times_are_refused_with_their_place(cells, message):
    with pytest.raises(DataError, match=message):
        read(cells)


def test_a_short_year_does_not_pass_for_a_long_one():
    with pytest.raises(DataError, match="01/02/20"):
        read(["01/02/20 10:00"], time_format="%d/%m/%Y %H:%M")


def test_bad_times_can_be_skipped_and_are_counted():
    ledger = Ledger(skip_faults=True)
    assert moments(["x", "2020-01-02", None], ledger=ledger) == [datetime(2020, 1, 2)]
    assert ledger.counts == {BAD_RECORDS: 2}


def test_plain_numbers_stay_numbers():
    format, times = read([0.1, 0.2, 0.1 + 0.2])
    assert format.column("t", times.instants).to_list() == [0.1, 0.2, 0.3]
    format, times = read([-3, 2**60])
    assert format.column("t", times.instants).to_list() == [-3, 2**60]


def test_a_kept_format_settles_later_files():
    format, _ = read(["13/01/2020"])
    kept = TimeFormat(**json.loads(json.dumps(dataclasses.asdict(format))))
    assert moments(["01/02/2020"], known=kept) == [datetime(2020, 2, 1)]
    assert moments(["2020-02-01"], known=kept) == [datetime(2020, 2, 1)]
    with pytest.raises(DataError, match="01/13/2020"):
        read(["01/13/2020"], known=kept)
    with pytest.raises(DataError, match="training data has dates"):
        read([1, 2], known=kept)


def test_steps_that_reach_the_range_of_years_stay_steps():
    assert read([2000, 2001], known=read([0, 1])[0])[1].instants.tolist() == [2000, 2001]


def test_timezone_places_local_times():
    cells = ["2021-10-31 01:30", "2021-10-31 02:30", "2021-10-31 03:30", "2021-10-31 05:30Z"]
    _, times = read(cells, timezone="Europe/Paris")
    assert ((times.instants - times.instants[0]) // 3_600_000_000).tolist() == [0, 1, 3, 6]
    assert times.offsets.tolist() == [7200, 7200, 3600, 3600]
    assert times.repeats.tolist() == [0, 3600, 0, 0]
    with pytest.raises(DataError, match="doesn't exist in Europe/Paris"):
        read(["2021-03-28 02:30"], timezone="Europe/Paris")


@pytest.mark.parametrize(
    "value", ["2020-03-01", "2020-03", date(2020, 3, 1), np.datetime64("2020-03-01")]
)
@pytest.mark.parametrize("cells", [["13/01/2020"], [1584297005], [1998], [20200315]])
def test_an_argument_may_be_iso_whatever_the_column_is(cells, value):
    assert read(cells)[0].moment("end", value).instants.astype("M8[us]") == datetime(2020, 3, 1)


@pytest.mark.parametrize("options", [{"timezone": "Paris"}, {"time_format": "dd/mm/yyyy"}])
def test_unusable_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        check_options(TableOptions(**options))


PATTERNS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S+00:00",
    "%d/%m/%Y %H.%M.%S",
    "%m/%d/%Y %I:%M:%S %p",
    "%d %B %Y %H:%M:%S",
    "%a, %b %d, %Y %H:%M:%S",
]
SECONDS = st.datetimes(datetime(1700, 1, 1), datetime(2199, 1, 1)).map(
    lambda moment: moment.replace(microsecond=0)
)


@given(st.lists(SECONDS, max_size=5), st.sampled_from(PATTERNS))
def test_written_times_are_read_back(times, pattern):
    times = [*times, datetime(2020, 1, 31)]
    assert moments([moment.strftime(pattern) for moment in times]) == times


@settings(max_examples=80)
@given(SECONDS, st.sampled_from(PATTERNS), st.data())
def test_a_mutated_cell_is_refused_or_harms_no_other(moment, pattern, data):
    text = moment.strftime(pattern)
    start = data.draw(st.integers(0, len(text)))
    stray = data.draw(st.text("0123456789 -/.:+TZq'é٣\0\n", max_size=3))
    mutated = text[:start] + stray + text[start + data.draw(st.integers(0, 3)) :]
    with contextlib.suppress(DataError):
        first, second = moments([datetime(2020, 1, 31).strftime(pattern), mutated])
        assert first == datetime(2020, 1, 31)
        with contextlib.suppress(ValueError):  # Where Python can read it too, both agree.
            assert second == datetime.strptime(mutated, pattern)


def test_serial_numbers_are_dates_only_in_a_column_that_says_so():
    assert moments({"Order date": [43831]}) == [datetime(2020, 1, 1)]
    assert not read({"step": [43831]})[0].is_dated


def test_dates_without_dashes_and_with_the_year_last_are_refused_until_told():
    cells = ["31012020", "01022020"]
    with pytest.raises(DataError, match='line 2, column "t": .* time_format="%d%m%Y", or'):
        read(cells)
    assert moments(cells, time_format="%d%m%Y") == [datetime(2020, 1, 31), datetime(2020, 2, 1)]
    assert not read(cells, time_format="number")[0].is_dated
    assert not read([1012020, 1012021])[0].is_dated


def test_epoch_seconds_do_not_pass_for_an_hour_of_the_year_1601():
    assert moments([1601011200]) == [datetime(2020, 9, 25, 5, 20)]
