import tracemalloc
from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_datamodule as kdm
from keras_datamodule import TimeSeriesDataModule as Series
from keras_datamodule.kind import scratch
from keras_datamodule.kinds.timeseries import rows as sorting
from keras_datamodule.kinds.timeseries import values

NAN = float("nan")


def pairs(batch):
    return list(zip(batch.x[..., 0].tolist(), batch.y[..., 0].tolist(), strict=True))


def notes(data, split="train"):
    return data.describe().splits[split]["notes"]


def test_windows_slide_to_the_end_and_prediction_takes_the_latest(joined):
    data = Series(np.arange(10), window=3, horizon=2, shuffle=False)
    x, y = joined(data.train_dataset())
    assert x[..., 0].tolist() == [[i, i + 1, i + 2] for i in range(6)]
    assert y[..., 0].tolist() == [[i + 3, i + 4] for i in range(6)]
    assert joined(data.predict_dataset()).tolist() == [[[7], [8], [9]]]


def test_without_a_horizon_y_is_the_next_step(joined):
    _, y = joined(Series(np.arange(10), window=3, shuffle=False).train_dataset())
    assert y.tolist() == [[3], [4], [5], [6], [7], [8], [9]]


def test_no_window_mixes_series(gathered):
    rows = [("A", t, t) for t in range(5)] + [("B", t, 100 + t) for t in range(4)]
    frame = pl.DataFrame(rows, ["id", "t", "v"], orient="row").sample(9, shuffle=True, seed=1)
    assert pairs(gathered(Series(frame, window=2, horizon=1, time="t", series="id"))) == [
        ([start, start + 1], [start + 2]) for start in (0, 1, 2, 100, 101)
    ]


def test_windows_that_touch_a_gap_are_left_out_and_counted(gathered):
    times = [1, 2, 3, 7, 8, 9]
    data = Series({"t": times, "v": times}, window=2, horizon=1, time="t")
    assert pairs(gathered(data)) == [([1, 2], [3]), ([7, 8], [9])]
    assert notes(data) == {"windows left out for missing data": 5}


def test_a_duplicate_names_its_series_time_and_lines(tmp_path):
    path = tmp_path / "f.csv"
    path.write_text("id,t,v\nA,1,1\nA,2,2\nB,2,2\nA,2,9\n")
    with pytest.raises(kdm.DataError, match=r'line 5.*time 2 comes twice in series "A".*line 3'):
        Series(path, window=1, time="t", series="id").prepare()
    with pytest.raises(kdm.DataError, match='"id" tells series apart'):
        Series(path, window=1, time="t").prepare()


@pytest.mark.parametrize(("how", "value"), [("first", 2), ("last", 6), ("mean", 4)])
def test_duplicates_can_be_merged(gathered, how, value):
    data = Series({"t": [2, 1, 2, 3], "v": [2, 1, 6, 3]}, window=2, time="t", duplicates=how)
    assert pairs(gathered(data)) == [([1, value], 3)]


def test_a_given_step_resamples(gathered):
    times = pd.date_range("2020-01-01", periods=9, freq="20min")
    frame = pd.DataFrame({"t": times, "v": [1, 2, 3, 4, NAN, 6, 7, 8, 9]})
    data = Series(frame, window=2, time="t", freq="h", duplicates="mean")
    assert pairs(gathered(data)) == [([2, 5], 8)]


def test_a_time_between_steps_is_refused_unless_rows_are_consecutive(gathered):
    columns = {"t": [0, 10, 20, 30, 40, 44, 50], "v": list(range(7))}
    with pytest.raises(kdm.DataError, match='row 6.*44 follows 40.*freq="rows"'):
        Series(columns, window=2, time="t").prepare()
    assert len(gathered(Series(columns, window=2, time="t", freq="rows")).y) == 5


@pytest.mark.parametrize("held_out", [1000, 9999])
def test_held_out_values_reach_no_scaler(gathered, held_out):
    steps = np.array([*range(1, 9), held_out, held_out])
    data = Series(steps, window=2, horizon=1, eval_size=2, scale="standard")
    assert data.inverse_transform([0]) == [4.5]
    expected = (np.arange(3, 9) - 4.5) / np.arange(1, 9).std()
    assert gathered(data).y.ravel() == pytest.approx(expected)
    inputs = (np.arange(1, 7)[:, None] + [0, 1] - 4.5) / np.arange(1, 9).std()
    assert gathered(data).x[..., 0] == pytest.approx(inputs)


def test_columns_are_matched_by_name_in_a_source_to_predict(joined):
    data = Series({"z": [1] * 4, "a": [10] * 4}, window=2)
    x = joined(data.predict_dataset({"a": [10] * 3, "z": [1] * 3}))
    assert (x[..., 0] - x[..., 1]).tolist() == [[-9, -9]]


@pytest.mark.parametrize(("last", "expected"), [(NAN, [4]), (1, [])])
def test_a_split_without_a_real_target_is_reported(last, expected):
    steps = np.array([*range(15), *[NAN] * 4, last])
    data = Series(steps, window=2, horizon=2, eval_size=5, missing="fill")
    assert [n for what, n in notes(data, "eval").items() if "real target" in what] == expected
    assert not any("real target" in what for what in notes(data))


@pytest.mark.parametrize("time", ["2021-01-15", date(2021, 1, 15)])
def test_a_time_for_a_size_points_to_the_argument_that_takes_it(time):
    with pytest.raises(ValueError, match="`test_size`.*a time goes in `test_start`"):
        Series(np.arange(9), window=2, test_size=time)


def test_an_empty_path_is_called_empty():
    with pytest.raises(kdm.DataError, match="path is empty"):
        Series("", window=2).prepare()


def test_held_out_categories_are_unknown(gathered):
    columns = {"v": [1, 2, 3, 4], "wind": ["N", "N", "S", "E"]}
    data = Series(columns, window=1, future="wind", eval_size=1, scale="minmax")
    assert gathered(data).x["future"][..., 0].tolist() == [[2, 2], [2, 3]]
    assert gathered(data, "eval").x["future"][..., 0].tolist() == [[3, 1]]
    assert data.vocab_sizes == {"wind": 4}


@pytest.mark.parametrize(
    ("scale", "expected"),
    [("minmax", [0, 0.25, 0.5, 0.75]), ("robust", [-1, -0.5, 0, 0.5])],
)
def test_each_series_can_have_its_own_scale(gathered, scale, expected):
    ramp = np.array([0, 1, 2, 3, 4, 50])
    columns = {"id": ["a"] * 6 + ["b"] * 6, "v": [*ramp, *(1e9 + ramp)], "flat": [7] * 12}
    data = Series(columns, window=4, series="id", eval_size=1, scale=scale, scale_per_series=True)
    assert gathered(data).x.tolist() == [[[value, 0] for value in expected]] * 2
    assert data.inverse_transform(gathered(data, "eval").y[1], "b").tolist() == [1e9 + 50, 7]
    with pytest.raises(ValueError, match="`series`"):
        data.inverse_transform([0, 0])


def test_too_short_is_an_error_with_both_lengths_or_a_note():
    columns = {"id": [*"aaaa", *"bb"], "v": list(range(6))}
    with pytest.raises(kdm.DataError, match="needs 7 steps.*longest series has 4"):
        Series(columns, window=5, horizon=2, series="id").prepare()
    with pytest.raises(kdm.DataError, match="eval split.*longest such span has 1"):
        Series(np.arange(20), window=2, horizon=2, eval_size=1).prepare()
    found = notes(Series(columns, window=2, series="id"))
    assert found == {"series too short for a window": 1, "among them": '"b"'}


def test_splits_can_start_at_times(gathered):
    frame = pl.DataFrame({"day": pl.date_range(date(2020, 1, 1), date(2020, 1, 12), eager=True)})
    data = Series(
        frame.with_columns(v=pl.col("day").dt.day()),
        window=2,
        horizon=2,
        time="day",
        end=datetime(2020, 1, 11),
        eval_start="2020-01-06",
        test_start=date(2020, 1, 9),
    )
    assert pairs(gathered(data)) == [([1, 2], [3, 4]), ([2, 3], [4, 5])]
    assert pairs(gathered(data, "eval")) == [([4, 5], [6, 7]), ([5, 6], [7, 8])]
    assert pairs(gathered(data, "test")) == [([7, 8], [9, 10])]


def test_a_separate_source_is_windowed_alone_and_scaled_as_train(gathered):
    data = Series(np.array([0, 5, 10]), eval=np.array([20, 30, 40]), window=1, scale="minmax")
    assert pairs(gathered(data, "eval")) == [([2], 3), ([3], 4)]


def test_covariates_have_their_places(joined):
    days = pd.date_range("2024-01-05", periods=4)  # From a Friday.
    frame = pd.DataFrame({"day": days, "promo": [5, 6, 7, 8], "rain": True, "v": [1, 2, 3, 4]})
    data = Series(
        frame.assign(shop="x", area=80),
        window=2,
        horizon=1,
        lead=1,
        time="day",
        series="shop",
        past="rain",
        future="promo",
        calendar="is_weekend",
        static=["area", "shop"],
    )
    x, y = joined(data.train_dataset())
    assert {name: part[0].tolist() for name, part in x.items()} == {
        "past": [[1, 1], [2, 1]],
        "future": [[5, 0], [6, 1], [8, 0]],
        "static": [80, 2],
    }
    assert y.tolist() == [[[4]]]
    assert data.channels["future"] == ["promo", "is_weekend"]


def test_a_static_column_may_not_change():
    with pytest.raises(kdm.DataError, match='row 3, column "s".*`static`'):
        Series({"v": [1, 2, 3], "s": [1, None, 2]}, window=1, static="s").prepare()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"t": [1, 2, 5], "v": [1, 2, 3]}, "row 3.*2 step.*between 2 and 5"),
        ({"t": [3, 1, 2], "v": [None, 2, 3]}, 'row 1, column "v": the value is missing'),
    ],
)
def test_missing_data_can_be_refused(columns, message):
    with pytest.raises(kdm.DataError, match=message):
        Series(columns, window=1, time="t", missing="error").prepare()


def test_an_absent_step_has_its_own_calendar(gathered):
    days = {"day": ["2024-01-04", "2024-01-05", "2024-01-08"], "v": [1, 2, 3]}
    data = Series(days, window=4, time="day", freq="D", missing="fill", calendar="is_weekend")
    assert gathered(data).x["future"].ravel().tolist() == [0, 0, 1, 1, 0]


@pytest.mark.parametrize(("missing", "count"), [("skip", 2), ("fill", 6)])
def test_a_huge_gap_costs_nothing(missing, count):
    times = [0, 1, 2, 10**15, 10**15 + 1, 10**15 + 2]
    data = Series({"t": times, "v": [1] * 6}, window=2, time="t", freq=1, missing=missing)
    tracemalloc.start()
    examples, peak = data.num_examples(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert examples == count and peak < 20e6


def test_the_shape_of_windows_causes_no_rebuild(tmp_path):
    reads = []

    class Counting(Series):
        def read(self, path):
            reads.append(path)
            yield {"v": np.loadtxt(path)}

    np.savetxt(path := tmp_path / "steps.txt", np.arange(30))
    shapes = [{"window": 3}, {"window": 5, "horizon": 2, "stride": 2, "lead": 1, "as_dict": True}]
    modules = [Counting(path, cache_dir=tmp_path / "cache", eval_size=5, **s) for s in shapes]
    assert [data.num_examples() for data in modules] == [22, 9]
    assert len(reads) == 1


def test_a_mixture_keeps_its_sources_apart(joined):
    mixture = kdm.Mixture([np.zeros(19), np.ones(3)], weights=[1, 1])
    x, y = joined(Series(mixture, window=1).train_dataset())
    assert x.ravel().tolist() == y.ravel().tolist()
    assert (len(y), y.sum()) == (20, 10)


def test_every_kind_of_source_gives_the_same_windows(tmp_path, gathered):
    steps = np.arange(12, dtype="float32").reshape(6, 2)
    frame = pl.DataFrame(steps)
    frame.write_csv(tmp_path / "f.csv")
    frame.write_parquet(tmp_path / "f.parquet")
    sources = [steps, frame, pd.DataFrame(steps), tf.data.Dataset.from_tensor_slices(steps)]
    for source in [*sources, *tmp_path.iterdir()]:
        assert gathered(Series(source, window=2)).y.tolist() == steps[2:].tolist()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"window": 0}, "window"),
        ({"missing": "drop"}, "missing"),
        ({"scale": "zscore"}, "scale"),
        ({"targets": "v", "past": "v"}, "targets.*past"),
        ({"calendar": True}, "calendar.*time"),
        ({"eval_start": 3, "eval_size": 2}, "eval_start"),
        ({"timezone": "Mars"}, "timezone"),
        ({"horizn": 2}, 'Did you mean "horizon"'),
    ],
)
def test_a_wrong_argument_is_named(arguments, named):
    with pytest.raises((ValueError, TypeError), match=named):
        Series("unread.csv", **{"window": 2, **arguments})


CELL = st.sampled_from([True] * 7 + [False])
STEPS = st.lists(st.tuples(CELL, CELL, CELL, CELL), min_size=4, max_size=16)


def naive_windows(rows, split, *, window, horizon, lead, stride, missing, eval_size):
    """Windows of (past, future, y, weights), from {series: {time: [target, past, future]}}."""
    found = []
    for steps in rows.values():
        first = min(steps)
        end = max((t + 1 for t, cells in steps.items() if cells[0] is not None), default=first)
        cut = max(first, end - eval_size)
        low, high = (first, cut) if split == "train" else (cut, end)

        def cell(time, column, steps=steps):
            earlier = [t for t in steps if t == time or (t < time and missing == "fill")]
            known = [t for t in earlier if steps[t][column] is not None]
            return steps[max(known)][column] if known else None

        starts = range(max(first, low - window - lead), high - window - lead - horizon + 1, stride)
        for start in starts:
            inputs = range(start, start + window)
            outputs = range(start + window + lead, start + window + lead + horizon)
            past = [[cell(t, 0), cell(t, 1)] for t in inputs]
            future, y = [cell(t, 2) for t in (*inputs, *outputs)], [cell(t, 0) for t in outputs]
            weights = [float(steps.get(t, [None])[0] is not None) for t in outputs]
            if None not in (*sum(past, []), *future, *y):  # noqa: RUF017
                found.append((past, future, y, weights))
    return found


@settings(max_examples=120)
@given(
    series=st.lists(STEPS, min_size=1, max_size=3),
    shape=st.fixed_dictionaries(
        {
            **{name: st.integers(1, 2) for name in ("window", "horizon", "stride")},
            "lead": st.integers(0, 2),
            "missing": st.sampled_from(["skip", "fill"]),
            "eval_size": st.sampled_from([0, 3]),
        }
    ),
    random=st.randoms(use_true_random=False),
)
def test_windows_are_those_of_a_naive_loop(gathered, series, shape, random):
    rows = {
        key: {
            time: [1000 * key + 10 * time + i if has else None for i, has in enumerate(cells)]
            for time, (exists, *cells) in enumerate(steps)
            if exists or not time
        }
        for key, steps in enumerate(series)
    }
    table = [(key, time, *cells) for key, steps in rows.items() for time, cells in steps.items()]
    random.shuffle(table)
    frame = pl.DataFrame(table, dict.fromkeys(["id", "t", "v", "p", "f"], pl.Int64), orient="row")
    roles = {"series": "id", "time": "t", "targets": "v", "past": "p", "future": "f"}
    data = Series(frame, freq=1, **roles, **shape)
    splits = ["train", "eval"] if shape["eval_size"] else ["train"]
    expected = {split: naive_windows(rows, split, **shape) for split in splits}

    with pytest.MonkeyPatch.context() as patch:  # Tiny blocks put borders everywhere.
        patch.setattr(sorting, "_BLOCK_ROWS", 3)
        patch.setattr(values, "_BLOCK_CELLS", 30)
        patch.setattr(scratch, "_MEMORY_BYTES", 100)
        if not all(expected.values()):
            with pytest.raises(kdm.DataError, match="has no windows"):
                data.prepare()
            return
        data.prepare()
    for split in splits:
        x, y, weights = gathered(data, split)
        weights = np.ones(y.shape[:2]) if weights is None else weights
        parts = (x["past"], x["future"][..., 0], y[..., 0], weights)
        assert list(zip(*(part.tolist() for part in parts), strict=True)) == expected[split]
