"""Files as pandas, Spark and databases leave them, and input that could grow out of bounds."""

import datetime
import gzip
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import keras_datamodule as kdm
from keras_datamodule.errors import DataError
from keras_datamodule.readers import json_lines
from keras_datamodule.readers.files import access
from keras_datamodule.readers.limits import Limits

IDS = [10**17 + i for i in range(4)]


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([7, 2, 3]),
        pd.Index(["a", "b", "c"]),
        pd.Index([7, 2, 3], name="key"),
        pd.DatetimeIndex(["2020-01-01", "2020-01-02", "2020-01-05"]),
        pd.MultiIndex.from_tuples([(1, 2), (1, 3), (2, 2)], names=["shop", None]),
    ],
)
def test_a_saved_pandas_frame_has_the_columns_of_the_frame(table, tmp_path, index):
    frame = pd.DataFrame({"v": [1, 2, 3]}, index)
    frame.to_parquet(tmp_path / "a")
    assert table(tmp_path / "a").columns == table(frame).columns


def test_the_pandas_index_is_reported_or_read_if_named(table, tmp_path):
    pd.DataFrame({"v": [1, 2, 3]}, [7, 2, 3]).to_parquet(path := tmp_path / "a")
    name = "__index_level_0__"
    assert table(path).ledger.detected["pandas index, left out"] == name
    assert table(path, columns=[name]).columns[name] == [7, 2, 3]


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        (IDS, pl.Decimal(38, 0), IDS),
        (IDS, pl.Decimal(38, 10), IDS),
        ([1, None, 10**30 + 1], pl.Decimal(38, 0), ["1", None, str(10**30 + 1)]),
        ([IDS], pl.List(pl.Decimal(38, 0)), [IDS]),
        ([[10**30 + 1]], pl.List(pl.Decimal(38, 0)), [[str(10**30 + 1)]]),
    ],
)
def test_whole_decimals_keep_every_digit(table, tmp_path, values, dtype, expected):
    def exact(value):
        return list(map(exact, value)) if isinstance(value, list) else value and Decimal(value)

    frame = pl.DataFrame({"id": pl.Series(exact(values), dtype=dtype)})
    frame.write_parquet(tmp_path / "a")
    assert table(tmp_path / "a").columns == table(frame).columns == {"id": expected}


def test_decimal_query_ids_stay_apart(tmp_path):
    queries = pl.Series([Decimal(n) for n in IDS for _ in range(2)], dtype=pl.Decimal(38, 0))
    pl.DataFrame({"query": queries, "label": [0, 1] * 4, "f": 0.5}).write_parquet(tmp_path / "a")
    assert kdm.RankingDataModule(tmp_path / "a").num_examples("train") == 4


@pytest.mark.parametrize("years", [[1500, 2000], [2000, 9999], [2000, 2001]])
def test_int96_times_keep_their_year(table, tmp_path, years):
    times = [datetime.datetime(year, 1, 2, 3, 4, 5, 6) for year in years]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table({"t": times, "v": [1, 2]}), tmp_path / "a", **options)
    assert table(tmp_path / "a").columns == {"t": times, "v": [1, 2]}


@pytest.mark.parametrize("method", ["write_parquet", "write_csv", "write_ndjson"])
class TestFolders:
    @pytest.fixture
    def folder(self, tmp_path, method):
        for n, name in enumerate(["a%20b/year=2020", "c/year=__HIVE_DEFAULT_PARTITION__"]):
            (part := tmp_path / f"store={name}").mkdir(parents=True)
            getattr(pl.DataFrame({"v": [n, n], "w": [5, 6]}), method)(part / "part-0")
        return tmp_path

    def test_their_columns_are_there_when_named(self, table, folder):
        assert table(folder, columns=["Store", "v"], optional=["year"], others=False).columns == {
            "v": [0, 0, 1, 1],
            "Store": ["a b", "a b", "c", "c"],
            "year": [2020, 2020, None, None],
        }

    def test_they_are_listed_otherwise(self, table, folder):
        result = table(folder)
        assert result.frame.columns == ["v", "w"]
        assert result.ledger.detected["in folder names, and read only if named"] == "store and year"

    def test_a_file_outside_them_lacks_the_column(self, table, folder, method):
        getattr(pl.DataFrame({"v": [2], "w": [7]}), method)(folder / "z")
        with pytest.raises(DataError, match='z.*no column "store"'):
            table(folder, columns=["store"])

    def test_a_column_of_the_file_comes_first(self, table, tmp_path, method):
        (tmp_path / "v=9").mkdir()
        getattr(pl.DataFrame({"v": [1], "w": [2]}), method)(tmp_path / "v=9" / "a")
        assert table(tmp_path, columns=["v"]).columns == {"v": [1], "w": [2]}

    def test_empty_parts_are_counted(self, table, tmp_path, method):
        frame = pl.DataFrame({"v": [1], "w": [2]})
        (tmp_path / "part-0").write_bytes(b"")
        (tmp_path / "part-1.gz").write_bytes(gzip.compress(b""))
        getattr(frame, method)(tmp_path / "part-2")
        result = table(tmp_path / "*", columns=["v"])
        assert (result.frame.rows(), result.ledger.counts) == ([(1, 2)], {"empty files": 2})
        getattr(frame.clear(), method)(tmp_path / "part-0")
        assert table(tmp_path / "*", columns=["v"]).frame.rows() == [(1, 2)]


def test_parts_that_are_all_empty_or_cut_short_are_refused(table):
    with pytest.raises(DataError, match="no rows"):
        table([b"", b""])
    with pytest.raises(DataError, match="file2: .*cut short"):
        table(["a,b\n1,2\n", gzip.compress(b"a,b\n1,2\n")[:10]])


@pytest.mark.parametrize("first", [1, float("nan")], ids=["by Polars", "line by line"])
def test_unused_json_keys_are_never_built(table, monkeypatch, first):
    records = [{"a": first, "m": {"k": 0}}]
    records += [{"a": 1, "m": {"K": i, f"k{i}": 1}, f"t{i}": [{f"u{i}": 1}]} for i in range(300)]
    built = []
    merge = json_lines._merge_spellings
    monkeypatch.setattr(
        json_lines, "_merge_spellings", lambda f, kept: built.extend(f.columns) or merge(f, kept)
    )
    content = "".join(json.dumps(record) + "\n" for record in records)
    result = table(content, columns=["a", "m.k"], others=False)
    assert result.columns["m.k"] == [0, *range(300)]
    assert sorted(built) == ["a", "m.K", "m.k"]


def test_a_file_that_unpacks_past_the_limit_is_refused_before_most_of_it_is_parsed(tmp_path):
    (tmp_path / "a").write_bytes(gzip.compress(b"1,2\n" * (1 << 20)) * 100)
    given = 0
    with pytest.raises(DataError, match="expansion="):
        for block in access.read_blocks(str(tmp_path / "a"), Limits()):
            given += len(block)
    assert given < 8 << 20
    assert sum(map(len, access.read_blocks(str(tmp_path / "a"), Limits(expansion=2000)))) == (
        400 << 20
    )


MASKED = np.ma.masked_equal([[1, -999], [3, 4]], -999)
TIMES = np.ma.array(np.array(["2020-01-01", "1970-01-01"], "M8[ns]"), mask=[0, 1])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (MASKED, [[1, None], [3, 4]]),
        (list(MASKED), [[1, None], [3, 4]]),
        (list(MASKED[0]), [1, None]),
        (TIMES, [datetime.datetime(2020, 1, 1), None]),
    ],
)
def test_masked_means_missing(table, values, expected):
    assert table({"v": values}).columns == {"v": expected}
