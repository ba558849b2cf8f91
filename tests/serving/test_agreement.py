"""`predict_dataset`, `preprocess` and the graph of an export make the same inputs."""

import datetime
import functools
import zoneinfo

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_datamodule as kdm

RNG = np.random.default_rng(0)
ALL = {"eval_batch_size": 1000}
WORDS = [
    "the",
    "Cat",
    "don't",
    "ΟΔΟΣ",
    "οδος",
    "İz",
    "नमस्ते",
    "世界",
    "مرحبا",
    "👍🏽",
    "👩‍💻",
    "Été",
    "<pad>",
]
texts = st.lists(
    st.sampled_from([*WORDS, " ", " ", "\u3000", "\n", "’", "\u0301"]) | st.text(max_size=4),
    max_size=10,
).map("".join)
numbers = st.none() | st.floats(-1e6, 1e6) | st.integers(-100, 100)
cities = st.sampled_from(["Oslo", "Zürich", "東京", "oslo", "never seen", "", None])


def columns(most=5, **strategies):
    rows = st.lists(st.fixed_dictionaries(strategies), min_size=1, max_size=most)
    return rows.map(lambda rows: {name: [row[name] for row in rows] for name in strategies})


@functools.cache
def records():
    train = {
        "size": RNG.normal(50, 9, 13),
        "count": np.arange(13),
        "city": (["Oslo", "Zürich", "東京"] * 5)[:13],
        "tags": [["a", "b"], ["c"]] * 6 + [[]],
        "point": RNG.normal(size=(13, 2)),
        "title": WORDS,
        "y": ["no", "yes"] * 6 + ["no"],
    }
    features = {
        "size": kdm.Numeric(scale="robust"),
        "count": kdm.Numeric(dtype="int32"),
        "city": None,
        "tags": kdm.Categorical(shape=(None,), hash_buckets=50),
        "point": kdm.Numeric((2,), scale="log1p"),
        "title": kdm.Text(lowercase=True),
    }
    return kdm.RecordDataModule(train, features=features, label="y", **ALL)


@settings(max_examples=25)
@given(
    columns(
        size=numbers,
        count=st.none() | st.integers(-9, 9),
        city=cities,
        tags=st.lists(st.sampled_from("abcz"), max_size=20),
        point=st.none() | st.lists(st.floats(-9, 9), min_size=2, max_size=2),
        title=texts,
    )
)
def test_records(assert_all_agree, rows):
    assert_all_agree(records(), rows)


@functools.cache
def classifier(variant):
    options = {
        "word": {"lowercase": True},
        "cased": {"max_length": 5, "add_markers": True, "truncate": "start"},
        "whitespace": {"tokenizer": "whitespace", "max_length": 4, "pad_to_max_length": True},
        "char": {"tokenizer": "char", "lowercase": True},
        "given": {"vocabulary": ["the", "<pad>", "Cat", "[UNK]"]},
        "pair": {"pair": "other", "max_length": 8, "add_markers": True},
    }[variant]
    train = {"text": WORDS, "other": WORDS[::-1], "label": [0, 1] * 6 + [0]}
    return kdm.TextDataModule(pl.DataFrame(train), **options, **ALL)


@pytest.mark.parametrize("variant", ["word", "cased", "whitespace", "char", "given", "pair"])
@settings(max_examples=12)
@given(columns(text=texts, other=texts))
def test_text_in_several_scripts(assert_all_agree, variant, rows):
    assert_all_agree(classifier(variant), rows)


PARIS = zoneinfo.ZoneInfo("Europe/Paris")


def hours(start, count):
    first = datetime.datetime.fromisoformat(start).replace(tzinfo=datetime.UTC)
    return [(first + datetime.timedelta(hours=i)).astimezone(PARIS) for i in range(count)]


@functools.cache
def hourly(scale):
    train = {
        "shop": ["a"] * 40 + ["b"] * 40,
        "at": [time.isoformat() for time in hours("2023-01-01", 40)] * 2,
        "load": np.r_[RNG.normal(5, 1, 40), RNG.normal(500, 50, 40)],
        "sky": ["sun", "rain"] * 40,
    }
    calendar = ["hour", "day_of_week", "day_of_month", "day_of_year", "week_of_year", "quarter"]
    return kdm.TimeSeriesDataModule(
        train,
        time="at",
        series="shop",
        targets="load",
        past="sky",
        static="shop",
        window=4,
        horizon=3,
        lags=[2],
        calendar=[*calendar, "is_weekend"],
        scale=scale,
        scale_per_series=True,
        missing="fill",
        timezone="Europe/Paris",
    )


@pytest.mark.parametrize("scale", ["standard", "robust"])
@settings(max_examples=15)
@given(
    start=st.sampled_from(["2024-03-30T18", "2024-10-26T18", "2020-12-31T15", "2024-02-28T17"]),
    shops=st.lists(st.sampled_from(["a", "b", "new"]), min_size=1, unique=True),
    has_offsets=st.booleans(),
    data=st.data(),
)
def test_series_across_daylight_saving(assert_all_agree, scale, start, shops, has_offsets, data):
    rows = []
    for shop in shops:
        times = hours(start, data.draw(st.integers(3, 12)))
        del times[data.draw(st.integers(0, 2))]
        for time in times:
            load = data.draw(st.none() | st.integers(0, 600))
            sky = data.draw(st.sampled_from(["sun", "rain", "snow", None]))
            rows.append(
                (shop, (time if has_offsets else time.replace(tzinfo=None)).isoformat(), load, sky)
            )
    rows = data.draw(st.permutations(rows)) if has_offsets else rows
    names = ("shop", "at", "load", "sky")
    assert_all_agree(
        hourly(scale), dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
    )


DAYS = np.datetime64("2020-01-01") + np.arange(60)
MONTH_ENDS = (np.datetime64("2015-02") + np.arange(60)).astype("M8[D]") - 1
NOONS = [f"{day}T12:00:00" for day in DAYS]
SERIES = {
    "days": (DAYS, {"calendar": True, "scale_per_window": True, "lags": [1, 7]}),
    "business days": (np.busday_offset(DAYS[0], np.arange(60)), {"calendar": True}),
    "month ends": (MONTH_ENDS, {"calendar": True, "scale": "minmax", "scale_per_series": True}),
    "last weekdays": (np.busday_offset(MONTH_ENDS, 0, "backward"), {"calendar": ["day"]}),
    "local days": (NOONS, {"calendar": ["hour", "day"], "timezone": "Europe/Paris"}),
    "offsets": ([f"{noon}+05:30" for noon in NOONS], {"calendar": ["hour"]}),
    "pattern": ([day.strftime("%Y_%j") for day in DAYS.tolist()], {"time_format": "%Y_%j"}),
    "years": (np.arange(1950, 2010), {"time_format": "year"}),
    "epoch": (1_700_000_000 + 60 * np.arange(60), {"time_format": "epoch_s", "calendar": True}),
    "halves": (np.arange(60) / 2, {"scale": {"y": "log1p", "price": "standard"}}),
    "future": (DAYS, {"future": "price", "lead": 1, "scale": "standard"}),
    "fill_value": (DAYS, {"missing": "fill", "fill_value": {"y": 0}, "past": "price"}),
}


def series(times, module=kdm.TimeSeriesDataModule, **options):
    train = {"t": times, "y": RNG.normal(9, 2, 60), "price": RNG.random(60)}
    return module(train, time="t", window=5, **options)


@pytest.mark.parametrize("name", SERIES)
def test_every_kind_of_step(assert_all_agree, name):
    times, options = SERIES[name]
    roles = {"targets": "y"} if options.keys() & {"past", "future"} else {}
    assert_all_agree(series(times, horizon=2, **roles, **options))


@pytest.mark.parametrize("duplicates", ["first", "last", "mean"])
def test_rows_of_the_same_step_are_merged_alike(assert_all_agree, duplicates):
    rows = {"t": [3, 1, 3, 2, 3], "y": [1.0, 2.0, 4.0, 8.0, None], "price": [1.0] * 5}
    assert_all_agree(series(np.arange(60), duplicates=duplicates), rows)


@pytest.mark.parametrize("names", [[f"d_{i}" for i in range(20)], list(map(str, DAYS[:20]))])
def test_a_wide_table_is_served_by_step(assert_all_agree, names):
    train = {"id": ["a", "b"]} | {name: RNG.random(2) for name in names}
    assert_all_agree(kdm.TimeSeriesDataModule(train, layout="wide", series="id", window=5))


@pytest.mark.parametrize("stride", [1, 3])
def test_windows_skip_long_gaps_alike(assert_all_agree, stride):
    data = series(np.arange(60), kdm.WindowDataModule, stride=stride, scale_per_window=True, **ALL)
    times = [0, 1, 2, 3, 11, 12, 5000, 5001, 5002, 5003, 5004, 5005]
    assert_all_agree(data, {"t": times, "y": RNG.random(12).tolist(), "price": [None] * 11 + [2.0]})


@functools.cache
def lists(variant):
    train = {
        "query": [0, 0, 1, 1, 1, 2],
        "label": [0, 1] * 3,
        "a": RNG.random(6),
        "b": RNG.random(6),
        "title": WORDS[:6],
        "city": ["Oslo"] * 5 + ["東京"],
    }
    options = {
        "stacked": {"features": ["a", "b"], "scale": "per_query"},
        "named": {"features": {"a": kdm.Numeric(), "title": kdm.Text()}, "context": ["city"]},
    }[variant]
    return kdm.RankingDataModule(train, **options, **ALL)


@pytest.mark.parametrize("variant", ["stacked", "named"])
@settings(max_examples=12)
@given(columns(9, query=st.sampled_from("xyz"), a=numbers, b=numbers, title=texts))
def test_ranking(assert_all_agree, variant, rows):
    cities = [{"x": "Oslo", "y": "Rome", "z": None}[query] for query in rows["query"]]
    assert_all_agree(lists(variant), rows | {"city": cities})
