import datetime
import decimal
import gzip
import io
import zipfile
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter

import keras_datamodule as kdm
from keras_datamodule.errors import DataError
from keras_datamodule.ledger import BAD_RECORDS
from keras_datamodule.readers.files.access import gfile
from keras_datamodule.readers.limits import Limits

COLUMNS = {
    "id": ["007", "é"],
    "x": [0.1234567890123456, 1e-12],
    "n": [1, None],
    "ok": [True, False],
}


def written(method, columns=COLUMNS):
    file = io.BytesIO()
    getattr(pl.DataFrame(columns), method)(file)
    return file.getvalue()


def workbook(**sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for i, row in enumerate(rows):
                sheet.write_row(i, 0, row)
    return file.getvalue()


WRITERS = ["write_csv", "write_ndjson", "write_parquet", "write_excel"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("method", WRITERS)
def test_a_format_is_detected_by_content(table, method, pack):
    assert table(pack(written(method))).columns == COLUMNS


@pytest.mark.parametrize("method", WRITERS)
def test_remote_files_are_read(table, method):
    with gfile().GFile(f"ram://tables/{method}", "wb") as file:
        file.write(written(method))
    assert table(Path(f"ram://tables/{method}")).columns == COLUMNS


def test_formats_can_be_mixed_and_keep_their_order(table):
    assert table([written(method) for method in WRITERS]).columns == {
        name: values * 4 for name, values in COLUMNS.items()
    }


@pytest.mark.parametrize("method", ["write_parquet", "write_excel"])
def test_a_truncated_binary_file_is_refused(table, method):
    with pytest.raises(DataError, match="file1: the .* is damaged"):
        table(written(method)[:-40])


class TestParquet:
    def test_types_are_kept_or_simplified(self, table):
        columns = {
            "day": [datetime.date(2020, 1, 1)],
            "kind": pl.Series(["NA"], dtype=pl.Categorical),
            "price": [decimal.Decimal("1.50")],
            "small": pl.Series([3], dtype=pl.UInt8),
            "user": [{"age": 3}],
            "v": [[1.0, 2.0]],
        }
        result = table(written("write_parquet", columns))
        assert result.frame.row(0) == (datetime.date(2020, 1, 1), "NA", 1.5, 3, 3, [1, 2])
        assert result.types == {
            "day": "time",
            "kind": "string",
            "price": "float",
            "small": "number",
            "user.age": "number",
            "v": "vector",
        }

    def test_a_fault_names_its_row(self, table):
        with pytest.raises(DataError, match='file1, row 3001, column "x": "inf" is infinite'):
            table(written("write_parquet", {"x": [0.0] * 3000 + [float("inf")]}))

    def test_a_name_with_brackets_is_no_pattern(self, table, tmp_path):
        (tmp_path / "x[1].parquet").write_bytes(written("write_parquet"))
        assert table(tmp_path / "x[1].parquet").columns == COLUMNS


class TestJsonLines:
    def test_keys_may_be_absent_nested_or_in_any_order(self, table):
        result = table('{"a": 1, "u": {"v": "x"}}\r\n\r\n {"b": [1], "a": 2.5}\n{"b": [], "A": 3}')
        assert result.columns == {"a": [1, 2.5, 3], "u.v": ["x", None, None], "b": [None, [1], []]}
        assert result.lines == [1, 3, 4]

    def test_missing_numbers_may_be_spelled(self, table):
        assert table('{"a": 1}\n{"a": NaN}\n').columns == {"a": [1, None]}
        assert table('{"a": 1}\n{"a": "NA"}\n').columns == {"a": [1, None]}

    def test_quoted_integers_are_strings_and_quoted_decimals_numbers(self, table):
        assert table('{"zip": "12345", "x": "1.5"}\n').columns == {"zip": ["12345"], "x": [1.5]}

    @pytest.mark.parametrize(
        "line",
        [b'{"a": 2', b"[2]", b"null", b'{"a": "2x"}', b'{"a": 1e999}', b'{"a": "\xc3\xa9\xff"}'],
    )
    def test_a_bad_line_is_refused_or_skipped(self, table, line):
        content = b'{"a": 1}\n\n' + line + b'\n{"a": 3}\n'
        with pytest.raises(DataError, match="file1, line 3"):
            table(content)
        result = table(content, skip=True)
        assert (result.columns, result.ledger.counts) == ({"a": [1, 3]}, {BAD_RECORDS: 1})

    def test_a_list_among_numbers_is_refused_unless_unused(self, table):
        content = '{"a": 1, "b": 1}\n{"a": [2], "b": 2}\n'
        with pytest.raises(DataError, match=r'line 2, column "a": "\[2\]" is a list'):
            table(content)
        assert table(content, columns=["b"], others=False).columns == {"b": [1, 2]}

    @pytest.mark.usefixtures("small_blocks")
    def test_a_key_may_first_appear_late(self, table):
        result = table('{"a": [1]}\n' * 500 + '{"a": [2.5, 3], "b": "x"}\n', columns=["b"])
        assert result.columns == {"a": [[1]] * 500 + [[2.5, 3]], "b": [None] * 500 + ["x"]}

    def test_a_key_that_no_line_has_is_refused(self, table):
        with pytest.raises(DataError, match='no column "lable". Did you mean "label"'):
            table('{"label": 1}\n', columns=["lable"])

    def test_deep_nesting_is_refused_but_brackets_in_text_are_not(self, table):
        with pytest.raises(DataError, match="line 1: .*nesting="):
            table('{"a": ' + "[" * 100_000 + "]" * 100_000 + "}\n")
        assert table('{"a": "' + "[" * 99 + '"}\n').columns == {"a": ["[" * 99]}


class TestWorkbooks:
    def test_a_title_empty_rows_and_times_are_handled(self, table):
        day, hour = datetime.date(2020, 1, 2), datetime.time(18, 30)
        rows = [
            [],
            ["Report"],
            [],
            [None, "day", "hour", "v"],
            [None, day, hour, 1],
            [],
            [None, day, hour, "NA"],
        ]
        result = table(workbook(Data=rows))
        assert result.columns == {
            "day": ["2020-01-02"] * 2,
            "hour": ["18:30:00"] * 2,
            "v": [1, None],
        }
        assert result.lines == [5, 7]

    def test_the_sheet_is_the_first_that_has_the_columns_or_the_one_named(self, table):
        content = workbook(About=[["Read me"]], Old=[["a", "b"], [1, 2]], New=[["a", "c"], [3, 4]])
        assert table(content).ledger.detected["sheet"] == "Old"
        assert table(content, columns=["c"]).columns["a"] == [3]
        assert table(content, sheet="New").columns["a"] == [3]
        assert table(content, sheet=1).columns["a"] == [1]
        with pytest.raises(DataError, match='no sheet "Neww". Did you mean "New"'):
            table(content, sheet="Neww")

    @pytest.mark.parametrize(
        ("row", "message"),
        [
            (["c", "3x"], "is not a number"),
            (["c", 3, 4], "too many cells"),
            (["Source: us"], "footer"),
        ],
    )
    def test_a_fault_names_sheet_and_row(self, table, row, message):
        content = workbook(Data=[["k", "v"], ["a", 1], ["b", 2], row])
        with pytest.raises(DataError, match=f'file1, sheet "Data", row 4.*{message}'):
            table(content)
        assert table(content, skip_footer=1).columns["v"] == [1, 2]

    def test_a_sheet_too_large_to_load_is_refused_beforehand(self, table):
        with pytest.raises(DataError, match="cell B2.*dense_bytes="):
            table(workbook(Data=[["a", "b"], [1, 2]]), limits=Limits(dense_bytes=100))

    def test_another_archive_or_one_that_expands_too_much_is_refused(self, table):
        for name, size, message in ("a.csv", 1, "zip archive"), ("xl/a", 65 << 20, "expansion="):
            file = io.BytesIO()
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                archive.writestr(name, bytes(size))
                archive.writestr("b.csv", b"")
            with pytest.raises(DataError, match=message):
                table(file.getvalue(), limits=Limits(expansion=10))


def test_a_tsf_name_with_damaged_bytes_is_refused(tmp_path):
    (path := tmp_path / "a.tsf").write_bytes(
        b"@attribute name string\n@data\nT\xff:1,2\nT\xfe:3,4\n"
    )
    with pytest.raises(kdm.DataError, match="line 3: it isn't valid text"):
        kdm.TimeSeriesDataModule(path, window=1, encoding="utf-8").prepare()
