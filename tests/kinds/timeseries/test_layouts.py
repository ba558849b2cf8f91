from datetime import date, datetime

import numpy as np
import polars as pl
import pytest

import keras_datamodule as kdm
from keras_datamodule import TimeSeriesDataModule as Series


@pytest.fixture
def write(tmp_path):
    def write(name, *lines):
        (tmp_path / name).write_text("\n".join(lines) + "\n")
        return tmp_path / name

    return write


def pairs(batch):
    x = batch.x["past"] if isinstance(batch.x, dict) else batch.x
    return np.column_stack([x[:, :, 0], batch.y.reshape(len(x), -1)]).tolist()


def test_wide_columns_are_counted_and_a_series_ends_at_its_last_value(write, gathered, repeating):
    path = write("w.csv", "id,kind,d_1,d_2,d_3,d_4", "b,x,1,2,3,", "a,y,,20,30,40")
    data = Series(path, layout="wide", series="id", static="kind", window=2)
    assert pairs(gathered(data)) == [[20, 30, 40], [1, 2, 3]]
    assert data.channels == {"past": ["value"], "static": ["kind"], "y": ["value"]}
    frame = kdm.predict(repeating(data), data)
    assert frame.to_dict(as_series=False) == {"id": ["b", "a"], "step": [3, 4], "value": [3, 40]}
    with pytest.raises(kdm.DataError, match=r'line 2, column "kind".*`series` or `static`'):
        Series(path, layout="wide", series="id", window=2).prepare()


@pytest.mark.parametrize(
    ("names", "following"),
    [
        ("1/30/20,1/31/20,2/1/20", date(2020, 2, 2)),
        ("2019,2020,2021", 2022),
        ("2020-01,2020-02,2020-03", date(2020, 4, 1)),
        ("0,1,2", 3),
    ],
)
def test_wide_columns_named_after_times_are_the_only_steps(names, following, write, repeating):
    path = write(
        "w.csv", f"Province,Country,Lat,{names}", ",Chad,15.4,1,2,3", "Yukon,Canada,64.2,4,5,6"
    )
    data = Series(path, layout="wide", series=["Province", "Country"], window=2)
    assert kdm.predict(repeating(data), data).rows() == [
        ("", "Chad", following, 3),
        ("Yukon", "Canada", following, 6),
    ]
    assert data.describe().detected["train"]["columns with no role"] == ["Lat"]


def test_the_rows_of_a_wide_array_are_series_and_an_empty_cell_is_an_absent_step(gathered):
    rows = np.array([[1, np.nan, 3], [4, 5, np.nan]])
    assert pairs(gathered(Series(rows, layout="wide", window=1))) == [[4, 5]]
    zeros = Series(rows, layout="wide", window=1, missing="fill", fill_value={"value": 0})
    assert pairs(gathered(zeros)) == [[1, 0], [0, 3], [4, 5]]


def test_the_step_of_a_wide_table_is_that_of_its_columns(write, gathered):
    path = write("w.csv", "id," + ",".join(f"2020-01-0{n}" for n in range(1, 6)), "a,1,,3,,5")
    data = Series(
        path, layout="wide", series="id", window=4, missing="fill", fill_value={"value": 0}
    )
    assert pairs(gathered(data)) == [[1, 0, 3, 0, 5]]


def test_bad_wide_tables_are_refused_with_their_place(write):
    long = write("long.csv", "id,a,b", *(f"s{n},1,2" for n in range(5)), "t,1,2,3")
    with pytest.raises(kdm.DataError, match=r"long.csv, line 7"):
        Series(long, layout="wide", series="id", window=1).prepare()
    twice = write("twice.csv", "id,a,b", "s,1,2", "s,3,4")
    with pytest.raises(kdm.DataError, match=r"twice.csv, line 3.*comes twice"):
        Series(twice, layout="wide", series="id", window=1).prepare()
    with pytest.raises(ValueError, match="takes no `past`"):
        Series(twice, layout="wide", past="a", window=1)


@pytest.mark.parametrize("module", [Series, kdm.WindowDataModule])
@pytest.mark.parametrize("names", ["2021-03-01,2021-03-02", "1/22/20,1/23/20", "1960,1961"])
def test_a_column_for_each_date_is_not_windowed_in_silence(module, names, write, caplog):
    path = write("w.csv", f"place,{names}", "a,1.5,2", "b,3.5,4", "c,5.5,6")
    with pytest.warns(UserWarning, match='layout="wide"'):
        module(path, window=1, header=True).prepare()
    assert "columns named after times" in caplog.text


def test_a_target_of_text_points_to_the_window_module():
    table = {"v": [1, 2, 3], "state": ["ok", "ok", "worn"]}
    with pytest.raises(kdm.DataError, match=r'column "state": "ok".*WindowDataModule'):
        Series(table, targets="state", window=1).prepare()
    with pytest.raises(ValueError, match="WindowDataModule"):
        Series(table, targets=[], window=1)


def test_a_tsf_file_is_read_by_its_content(write, gathered, repeating):
    head = ["# Meters", "@relation meters", "@attribute series_name string"]
    data = Series(write("a.txt", *head, "@data", "T1:1,2,?,4", "T2:5,6"), window=1)
    assert pairs(gathered(data)) == [[1, 2], [5, 6]]
    head += ["@attribute start_timestamp date", "@frequency monthly", "@data"]
    data = Series(write("b.tsf", *head, "T1:2020-01-31 00-00-00:1,2,3"), window=1)
    assert kdm.predict(repeating(data), data).rows() == [("T1", datetime(2020, 4, 30), 3)]
    for line, problem in [
        ("T1:2020-01-31 00-00-00:1,x", '"x" is not a number'),
        ("T1:Monday:1,2", '"Monday" is not a time'),
        ("T1:1,2", "expected 2 attribute"),
    ]:
        with pytest.raises(kdm.DataError, match=f"c.tsf, line 7.*{problem}"):
            Series(write("c.tsf", *head, line), window=1).prepare()


def steps(start, stop, keys="ab"):
    times = np.arange(start, stop)
    return pl.concat(
        pl.DataFrame({"s": key, "t": times, "v": times + 100.0 * "abc".index(key)}) for key in keys
    )


@pytest.mark.parametrize("time", ["t", None])
def test_sources_that_continue_give_the_windows_of_one_table(time, gathered, repeating):
    options = {"series": "s", "time": time, "targets": "v", "window": 6, "horizon": 2, "lags": 2}
    options |= {"scale_per_series": True}
    whole = Series(steps(0, 20), eval_size=3, test_size=4, **options)
    parts = Series(
        steps(0, 13), eval=steps(13, 16, "ba"), test=steps(16, 20), continues=True, **options
    )
    for split in whole.splits:
        np.testing.assert_equal(gathered(parts, split), gathered(whole, split))
    for split in ("test", None):
        ours, expected = (kdm.predict(repeating(d), d, split=split) for d in (parts, whole))
        assert ours.equals(expected)


def test_a_wide_test_file_goes_on_from_each_series_own_end(write, repeating, tmp_path):
    train = write("train.csv", "V1,V2,V3,V4,V5", "a,1,2,3,4", "b,10,30,50,")
    test = write("test.csv", "V1,V2,V3", "b,60,70", "a,5,6")
    options = {"layout": "wide", "series": "V1", "window": 1, "horizon": 2, "continues": True}
    for _ in range(2):  # The second comes from the cache.
        data = Series(train, test=test, cache_dir=tmp_path / "cache", **options)
        frame = kdm.predict(repeating(data), data, split="test")
        assert frame.drop("cutoff", "lead").rows() == [
            *[("a", 4, 4, 5), ("a", 5, 4, 6)],
            *[("b", 3, 50, 60), ("b", 4, 50, 70)],
        ]
        assert kdm.evaluate(repeating(data), data, metrics="mase").item() == (1.5 + 0.75) / 2


@pytest.mark.parametrize(("start", "problem"), [(12, "a gap of 2 step"), (9, "overlap")])
def test_a_continuation_with_a_gap_or_an_overlap_is_refused(start, problem, tmp_path):
    steps(start, 20).write_csv(path := tmp_path / "test.csv")
    options = {"series": "s", "time": "t", "window": 2, "duplicates": "mean"}
    with pytest.raises(kdm.DataError, match=f'test.csv, line 2, column "t".*series "a".*{problem}'):
        Series(steps(0, 10), test=path, continues=True, **options).prepare()


def test_a_source_of_its_own_warns_of_overlap_and_counts_what_it_never_scores(caplog, recwarn):
    options = {"series": "s", "time": "t", "window": 3}
    Series(steps(0, 10), eval=steps(0, 10, "c"), test=steps(10, 20), **options).prepare()
    assert not recwarn.list
    assert "test: targets never scored (to score more, pass continues=True): 6" in caplog.text
    with pytest.warns(UserWarning, match='`test` overlaps `train` in time in series "a"'):
        Series(steps(0, 10), test=steps(9, 20), **options).prepare()
