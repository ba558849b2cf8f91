"""Delimited files as other programs write them: R, pandas, instruments and data archives."""

import io

import numpy as np
import pandas as pd
import pytest

import keras_datamodule as kdm
from keras_datamodule.errors import DataError
from keras_datamodule.ledger import BAD_RECORDS

NUMBERS = " 2001   1   370.25\n 2001   2   371.50\n 2001  12   372.75\n"
ROWS = [(2001, 1, 370.25), (2001, 2, 371.5), (2001, 12, 372.75)]


class TestBlanks:
    @pytest.mark.parametrize("columns", [(), ["column_2"]])
    @pytest.mark.parametrize(
        "comment",
        ["# monthly means", "#means", "% means", "# NOAA, 2020; free | as is\n#\n# in ppm\n"],
    )
    def test_comments_above_numbers_are_left_out(self, table, comment, columns):
        result = table(f"{comment}\n{NUMBERS}", columns=columns)
        assert result.frame.rows() == ROWS
        assert result.frame.columns == ["column_0", "column_1", "column_2"]
        assert result.lines[0] == comment.count("\n") + 2

    @pytest.mark.parametrize(
        "top",
        [
            "# Gas at sea\n# year month ppm",
            "# Gas at sea\nyear month ppm",
            "Gas at sea, by month\nyear\tmonth\tppm",
        ],
    )
    def test_the_last_line_above_the_numbers_may_name_them(self, table, top):
        frame = table(f"{top}\n{NUMBERS}").frame
        assert (frame.columns, frame.rows()) == (["year", "month", "ppm"], ROWS)

    @pytest.mark.parametrize("content", ["# a b\n1.5 2\n3 4\n", "# by a, b\n1.5,2\n3,4\n"])
    def test_a_comment_names_no_columns_if_they_are_asked_for_by_position(self, table, content):
        assert table(content, columns=["column_1"]).frame.rows() == [(1.5, 2), (3, 4)]

    @pytest.mark.parametrize("header", ["#,a,b", "% of items,a,b", "% fat,a,2020"])
    def test_a_header_may_start_like_a_comment(self, table, header):
        assert table(f"{header}\n1,2,\n3,4,5\n6,7,8\n").frame.columns == header.split(",")

    def test_a_row_that_starts_like_a_comment_is_data_among_words(self, table):
        content = "#fun,1\nrain,0\nsun,1\n"
        assert table(content, header=False).columns["column_0"] == ["#fun", "rain", "sun"]

    @pytest.mark.parametrize("separator", [None, r"\s+"])
    def test_spaces_and_tabs_may_be_mixed(self, table, separator):
        content = '18.0   8   307.\t"ford, torino"\n15.5   4   ?\t"vw  rabbit"\n'
        assert table(content, separator=separator).frame.rows() == [
            (18.0, 8, 307.0, "ford, torino"),
            (15.5, 4, None, "vw  rabbit"),
        ]

    def test_numbers_that_stay_in_one_cell_get_a_warning(self, table, caplog):
        table("18.0   8\tford gran torino\n15.5   4\tvw\n", types={"column_0": "string"})
        assert "several numbers in one cell" in caplog.text

    def test_aligned_columns_may_hold_words(self, table):
        assert table("A1  0.5  0.6  MIT\nB2  0.4  0.7  NUC\n").frame.row(1) == (
            "B2",
            0.4,
            0.7,
            "NUC",
        )

    @pytest.mark.parametrize(
        ("content", "cells"),
        [
            ("ids\n1 2 3\n4 5 6\n", ["1 2 3", "4 5 6"]),
            ("1 2 3\t0\n4 5 6\t1\n", ["1 2 3", "4 5 6"]),
            ("1 234.5\t0\n4 567.5\t1\n", [1234.5, 4567.5]),
            ("day\n1 Jan 2020\n2 Jan 2020\n", ["1 Jan 2020", "2 Jan 2020"]),
            ("2020-01-01 08:00\n2020-01-01 09:00\n", ["2020-01-01 08:00", "2020-01-01 09:00"]),
        ],
    )
    def test_spaces_inside_cells_split_nothing(self, table, caplog, content, cells):
        assert table(content).frame.to_series().to_list() == cells
        assert not caplog.text


class TestLongSeparators:
    @pytest.mark.parametrize("separator", ["::", "||", " | ", "~|~", "§", "<SEP>", "\t\t"])
    def test_any_separator_can_be_given_and_quoted(self, table, separator):
        rows = [["n", '"a#b"'], ["1", "x: y"], ["2", '"p#q"']]
        content = "".join("#".join(row) + "\n" for row in rows).replace("#", separator)
        assert table(content, separator=separator).columns == {
            "n": [1, 2],
            f"a{separator}b": ["x: y", f"p{separator}q"],
        }

    @pytest.mark.parametrize("separator", ["::", "~", "^", "~|~"])
    def test_a_rare_one_is_detected_and_the_first_row_kept(self, table, separator):
        rows = [(1, "Up, Up: Away", "Kids|Fun"), (2, "Heat", "Crime"), (3, "Big", "Fun|Kids")]
        result = table("".join(separator.join(map(str, row)) + "\n" for row in rows))
        assert (result.frame.rows(), result.ledger.detected["separator"]) == (rows, separator)

    def test_two_columns_are_enough_for_double_colons(self, table):
        assert table("1::7\n2::9\n").frame.rows() == [(1, 7), (2, 9)]

    @pytest.mark.parametrize("cell", ["fe80::1", "10~20", "a::b::3"])
    def test_a_mark_inside_cells_is_no_separator(self, table, cell):
        assert table(f"k,n\n{cell},1\n{cell},2\n").columns["k"] == [cell] * 2
        assert table(f"k\n{cell}\n{cell}\n").columns["k"] == [cell] * 2

    @pytest.mark.usefixtures("small_blocks")
    def test_a_late_fault_has_its_line(self, table):
        with pytest.raises(DataError, match="line 901: the row has too many cells"):
            table("1::2::3\n" * 900 + "1::2::3::4\n")

    def test_the_character_that_stands_in_for_it_is_refused(self, table):
        with pytest.raises(DataError, match="0x1E"):
            table("a::b\n1::x\x1ey\n", separator="::")


class TestTabsWithoutQuoting:
    TEXTS = ('"Stop," she said.', '"Go on"', 'a 5" nail', '""')

    @pytest.mark.parametrize("end", ["\n", "\r\n"])
    def test_quotes_around_a_whole_cell_stay(self, table, end):
        content = f"n\ttext{end}" + "".join(f"1\t{text}{end}" for text in self.TEXTS)
        assert table(content, types={"text": "text"}).columns["text"] == list(self.TEXTS)

    @pytest.mark.usefixtures("small_blocks")
    def test_they_stay_far_below_the_cell_that_showed_it(self, table):
        texts = ['5" nail', *['"Go on"', "so"] * 900]
        assert table("text\tn\n" + "\t1\n".join(texts) + "\t1\n").columns["text"] == texts

    @pytest.mark.parametrize(
        ("rows", "texts"),
        [
            (['"Go on"', '"5"" nail"'], ["Go on", '5" nail']),
            (['"Go on"', '"a\tb"', '5" nail'], ["Go on", "a\tb", '5" nail']),
            (['"Go on"', '"a\nb"', '5" nail'], ["Go on", "a\nb", '5" nail']),
        ],
    )
    def test_a_file_that_does_quote_loses_them(self, table, rows, texts):
        assert table("n\ttext\n" + "".join(f"1\t{row}\n" for row in rows)).columns["text"] == texts


class TestR:
    @pytest.mark.parametrize("columns", [(), ["len"]])
    @pytest.mark.parametrize("separator", [" ", "\t", ",", ";"])
    def test_row_numbers_are_left_out(self, table, separator, columns):
        content = '"len" "supp" "ok"\n"1" 4.5 "VC" TRUE\n"2" NA "OJ" FALSE\n'
        assert table(content.replace(" ", separator), columns=columns).columns == {
            "len": [4.5, None],
            "supp": ["VC", "OJ"],
            "ok": [True, False],
        }

    def test_row_names_are_a_column(self, table):
        assert table('"mpg" "cyl"\n"Mazda RX4" 21 6\n"Fiat 128" 32.4 4\n').columns == {
            "column_0": ["Mazda RX4", "Fiat 128"],
            "mpg": [21, 32.4],
            "cyl": [6, 4],
        }

    def test_decimal_commas_are_not_taken_for_row_names(self, table):
        with pytest.raises(DataError, match="too many cells"):
            table('"k","v"\n"a",1,5\n"b",2,5\n')


def quotes(tickers, method="to_csv"):
    pairs = [(price, ticker) for price in ("Close", "Volume") for ticker in tickers]
    names = pd.MultiIndex.from_tuples(pairs, names=["Price", "Ticker"])
    days = pd.Index(["2024-03-04", "2024-03-05", "2024-03-06"], name="Date")
    frame, file = pd.DataFrame(np.arange(3 * len(pairs)).reshape(3, -1), days, names), io.BytesIO()
    getattr(frame, method)(file)
    return file.getvalue()


class TestHeadersOfSeveralLines:
    @pytest.mark.parametrize("method", ["to_csv", "to_excel"])
    @pytest.mark.parametrize("header", [None, [0, 1], [0, 1, 2]])
    def test_the_levels_of_pandas_give_one_name_each(self, table, header, method):
        one = table(quotes(["A"], method=method), header=header)
        assert (one.frame.columns, one.lines) == (["Date", "Close", "Volume"], [4, 5, 6])
        two = table(quotes(["A", "B"], method=method), header=header, columns=["Close.B"])
        assert two.frame.columns == ["Date", "Close.A", "Close.B", "Volume.A", "Volume.B"]
        assert two.columns["Close.B"] == [1, 5, 9]

    def test_files_of_different_tickers_join(self, table):
        assert table([quotes(["A"]), quotes(["B"])]).columns["Close"] == [0, 2, 4] * 2

    @pytest.mark.parametrize(
        "units", [",,kg", ",UTC,kg", "-,-,[kg]", "name,ISO,m3/s", ",Jan,", ",,-", ",,$"]
    )
    def test_a_row_of_units_is_named_with_the_way_to_skip_it(self, table, units):
        content = f"Title\nk,t,v\n{units}\na,2020-01-01,1\na,2020-01-02,2\n"
        with pytest.raises(DataError, match=r"line 3: .*row of units.*header=\[1, 2\]"):
            table(content, columns=["v"])
        columns = {"k": ["a", "a"], "t": ["2020-01-01", "2020-01-02"], "v": [1, 2]}
        assert table(content, header=[1, 2]).columns == columns
        skipped = table([content, content], columns=["v"], skip=True)
        assert (skipped.columns["v"], skipped.ledger.counts) == ([1, 2, 1, 2], {BAD_RECORDS: 2})

    def test_a_row_that_looks_like_units_can_be_declared_data(self, table):
        types = {"a": "string", "b": "string"}
        assert table("a,b\nx,y\n1,2\n3,4\n", header=[0], types=types).lines == [2, 3, 4]

    @pytest.mark.parametrize("row", ["Ann,,", "Ann,NA,?", "Ann,gone,gone", "k,a,b"])
    def test_gaps_and_a_repeated_header_are_no_units(self, table, row):
        assert table(f"k,a,b\n{row}\nBo,1,2\nCy,3,4\n", na_values=["gone"]).lines[-2:] == [3, 4]

    def test_a_module_keeps_its_header_lines_when_saved(self, tmp_path):
        path = tmp_path / "a.csv"
        path.write_text("s,t,v\n,day,kg\n" + "".join(f"a,{t},{t}.5\n" for t in range(6)))
        options = {"series": "s", "time": "t", "window": 2}
        with pytest.raises(DataError, match="row of units"):
            kdm.TimeSeriesDataModule(path, **options).prepare()
        kdm.TimeSeriesDataModule(path, header=[0, 1], **options).save(tmp_path / "saved")
        [x] = kdm.load(tmp_path / "saved").predict_dataset(path).as_numpy_iterator()
        assert x.ravel().tolist() == [4.5, 5.5]
