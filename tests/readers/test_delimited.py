import csv
import gzip
import sys
import warnings
import zlib

import pytest

from keras_datamodule.errors import DataError
from keras_datamodule.ledger import BAD_RECORDS
from keras_datamodule.readers.limits import Limits

CLEAN = "name,size,count\ncafé,1.5,1\nb,2.25,2\nc,-3.0,\n"
COLUMNS = {"name": ["café", "b", "c"], "size": [1.5, 2.25, -3.0], "count": [1, 2, None]}
SAME_TABLE = {
    "semicolons": CLEAN.replace(",", ";"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "a rule as sqlcmd prints it": CLEAN.replace("\n", "\n----,----,-----\n", 1),
    "a rule as psql prints it": CLEAN.replace(",", " | ").replace("\n", "\n-----+------+---\n", 1),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no final newline": CLEAN.rstrip(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without BOM": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "Latin-1": CLEAN.encode("latin-1"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "zlib of UTF-16": zlib.compress(CLEAN.encode("utf-16")),
    "title": "Sizes\n" + CLEAN,
    "title with a comma": "Sizes, all years\n\n" + CLEAN,
    "title as wide as the table": "Sizes, all years, by name\n\n" + CLEAN,
    "title with a year": "Sizes, by name, 2020\n" + CLEAN,
    "padded title": "Sizes,,\n,,\n" + CLEAN,
    "title that is a column's name": "Size\n" + CLEAN,
    "comments": "# by a, b, c and d\n# on 1, 2, 3\n" + CLEAN,
    "metadata": "Station,Berlin\nYear,2020\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n") + "  \n",
    "bare separators": CLEAN.replace("\nb", "\n,,\n , ,,,\nb") + ",,\n",
    "empty trailing columns": CLEAN.replace("\n", ",,\n"),
    "trailing separator below the header": CLEAN.replace("1\n", "1,\n").replace("2\n", "2,\n"),
    "empty first column": "," + CLEAN.replace("\n", "\n,"),
    "row numbers": ",name,size,count\n0,café,1.5,1\n1,b,2.25,2\n2,c,-3.0,\n",
    "omitted trailing cell": CLEAN.replace(",\n", "\n"),
    "spaces around cells": CLEAN.replace(",", " , ").replace("\n", " \n "),
    "all quoted": '"' + CLEAN.rstrip().replace(",", '","').replace("\n", '"\n"') + '"',
    "spaces around quotes": CLEAN.replace("b,2.25", ' "b" , "2.25"'),
    "repeated header": CLEAN.replace("\nb", "\nname,size,count\nb"),
}


@pytest.mark.parametrize("columns", [(), ["size"]], ids=["unasked", "asked"])
@pytest.mark.parametrize("content", SAME_TABLE.values(), ids=SAME_TABLE)
def test_ordinary_variations_give_the_clean_table(table, content, columns):
    result = table(content, columns=columns)
    assert result.columns == COLUMNS
    assert result.types == {"name": "string", "size": "float", "count": "number"}


def test_what_was_detected_is_reported(table):
    result = table("Title\n\na;b\né;1,5\n;\n".encode("cp1252"))
    assert result.ledger.detected == {
        "format": "delimited text",
        "encoding": "cp1252",
        "header": "line 3",
        "separator": "semicolon",
        "decimal": ",",
        "column types": {"a": "string", "b": "float"},
    }
    assert result.ledger.counts == {"empty rows ignored": 1}


def test_quoted_commas_quotes_and_line_breaks_stay_intact_and_lines_are_physical(table):
    result = table('\ufefftext,n\r\n"a, ""b""",1\r\n"c\r\n\r\nd",2\r\n\r\ne,3\r\n')
    assert result.columns == {"text": ['a, "b"', "c\r\n\r\nd", "e"], "n": [1, 2, 3]}
    assert result.lines == [2, 3, 7]


def test_a_quote_inside_a_cell_is_a_character(table):
    result = table('text,n\n5" nail,1\n"Hi" she said,2\n6" nail,3\n')
    assert result.columns["text"] == ['5" nail', '"Hi" she said', '6" nail']


def test_tabs_without_quoting_lose_no_row_between_two_quotes(table):
    result = table('text\tn\n"Hello\t1\nthere\t2\nbye"\t3\n')
    assert result.columns == {"text": ['"Hello', "there", 'bye"'], "n": [1, 2, 3]}


def test_a_lone_return_in_a_cell_ends_no_row(table):
    assert table("text,n\na\rb,1\nc,2\n").columns == {"text": ["a\rb", "c"], "n": [1, 2]}


@pytest.mark.parametrize("columns", [(), ["text"]])
def test_one_column_of_text_may_hold_commas(table, columns):
    rows = ["well, yes", "no", "a, b, c", "fine; good"]
    assert table("\n".join(["text", *rows]), columns=columns).columns == {"text": rows}


def test_one_column_may_have_decimal_commas(table):
    assert table("v\n1,5\n2\n3,25\n").columns == {"v": [1.5, 2, 3.25]}
    assert table("1,5\n3,25\n", decimal=",").columns == {"column_0": [1.5, 3.25]}


def test_in_one_column_a_quoted_empty_cell_is_missing_and_a_blank_line_is_no_row(table):
    assert table('v\n1\n""\n\n3\n').columns == {"v": [1, None, 3]}


def test_a_separator_inside_a_column_does_not_mislead(table):
    assert table("film,genres\nA,x|y\nB,x|z\n").columns["genres"] == ["x|y", "x|z"]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("1,2\n3,4\n", [(1, 2), (3, 4)]),
        ("0,1,2\n3,4,5\n", [(0, 1, 2), (3, 4, 5)]),
        ("Title\n1,2.5\n3,4\n", [(1, 2.5), (3, 4)]),
        ("1,5;2,5\n3,5;4,5\n", [(1.5, 2.5), (3.5, 4.5)]),
        ("2020-01-01,NA\n2020-01-02,4\n", [("2020-01-01", None), ("2020-01-02", 4)]),
        ("a,1.5\nb,2.5\n", [("a", 1.5), ("b", 2.5)]),
        ("1\n1,2\n3,4\n", [(1, None), (1, 2), (3, 4)]),
        ("1.0e+00  2.5\n 3.0e+00 4.5\n", [(1, 2.5), (3, 4.5)]),
        ("7\n8\n", [(7,), (8,)]),
    ],
)
def test_a_file_without_a_header_keeps_its_first_row(table, content, rows):
    frame = table(content).frame
    assert frame.rows() == rows
    assert frame.columns == [f"column_{i}" for i in range(len(rows[0]))]


@pytest.mark.parametrize(
    "content",
    [
        "land,2019,2020\na,5,6\n",
        "0,1\n0.5,1.5\n2.5,3.5\n",
        "date,0,1\n2020-01-01,5,7\n",
        "a,b\nc,d\n",
    ],
)
def test_a_header_need_not_be_words_above_numbers(table, content):
    assert table(content).frame.columns == content.split("\n")[0].split(",")


def test_asking_for_a_position_says_that_words_are_no_header(table):
    assert table("a,b\nc,d\n", columns=["column_1"]).columns["column_1"] == ["b", "d"]


def test_the_header_of_savetxt_loses_its_mark(table):
    assert table("# a b\n1.5 2\n3 4\n").columns == {"a": [1.5, 3], "b": [2, 4]}


@pytest.mark.parametrize("header", ["a,b\n", '"a","b"\n'])
def test_joined_files_may_each_have_a_byte_order_mark(table, header):
    content = f"\ufeff{header}x,p\n\ufeff{header}z,q\n"
    assert table(content).columns == {"a": ["x", "z"], "b": ["p", "q"]}


@pytest.mark.parametrize("total", [",Total,3", "Total sales,,3"])
def test_a_total_below_numbered_rows_may_be_indented_or_say_more(table, total):
    with pytest.raises(DataError, match=r'line 4: "Total.* footer'):
        table(f"id,k,v\n1,x,1\n2,z,2\n{total}\n", columns=["v"], others=False)


def test_words_in_the_place_of_a_date_are_a_header_above_and_a_footer_below(table):
    content = "Sales, final, net\nday,a,b\n2020-01-01,1,2\nFrom our tills, 2020\n"
    with pytest.raises(DataError, match=r"line 4: .*footer"):
        table(content)
    assert table(content, skip_footer=1).columns == {"day": ["2020-01-01"], "a": [1], "b": [2]}


def test_a_cell_that_spells_a_wanted_name_makes_no_header(table):
    with pytest.raises(DataError, match='no column "x"'):
        table("kind,n\na,1\nb,2\nx,3\nc,4\n", columns=["x"])


def test_the_names_find_a_header_below_lines_that_look_like_a_table(table):
    content = "a,1\nb,2\nc,3\nd,4\n\nkind,note\nx,y\n"
    assert table(content, columns=["kind"]).columns == {"kind": ["x"], "note": ["y"]}


def test_options_override_detection(table):
    assert table("5,7\n3,4\n", header=True).columns == {"5": [3], "7": [4]}
    assert table("5,7\n3,4\n", header=0).columns == {"5": [3], "7": [4]}
    assert table("x,y\n\na,b\n3,4\n", header=2).columns == {"a": [3], "b": [4]}
    assert table("a,b\nc,d\n", header=False).frame.height == 2
    assert table("a:b,c\n1:2\n", separator=":").columns == {"a": [1], "b,c": [2]}
    assert table("a,b\nПривет,1\n".encode("cp1251"), encoding="cp1251").columns["a"] == ["Привет"]


def test_an_unnamed_column_with_data_is_named_by_its_position(table):
    assert table(",v\n2020-01-01,1\n").columns == {"column_0": ["2020-01-01"], "v": [1]}
    assert table(",v\n0,1\n", columns=["column_0"]).columns == {"column_0": [0], "v": [1]}


BAD_ROWS = {
    "too many cells": (b"c,3,4", r'line 5: the row has too many cells: 3, where .* 2\..*"4"'),
    "stray mark": (b"c,3*", r'line 5, column "n": "3\*" is not a number.*na_values=\["3\*"\]'),
    "infinity": (b"c,-inf", 'line 5, column "n": "-inf" is infinite'),
    "overflow": (b"c,1e39", r'line 5, column "n": "1e\+39" is beyond the range of float32'),
    "open quote": (b'"c,3', 'line 5: the quote that opens the cell ""c" is not closed'),
    "undoubled quotes": (b'"c "d" e",3', "line 5: the quote that opens the cell"),
    "bad bytes": (b"c\xff,3", 'line 5: the bytes after "c" are not valid.*encoding='),
}


@pytest.mark.parametrize(("row", "message"), BAD_ROWS.values(), ids=BAD_ROWS)
def test_a_bad_row_is_refused_with_its_place_or_skipped_and_counted(table, row, message):
    content = 'text,n\n"é\né",1\nb,2\n'.encode() + row + b"\nd,4\n"
    with pytest.raises(DataError, match="file1, " + message):
        table(content)
    result = table(content, skip=True)
    assert result.columns == {"text": ["é\né", "b", "d"], "n": [1, 2, 4]}
    assert result.lines == [2, 4, 6]
    assert result.ledger.counts == {BAD_RECORDS: 1}


def test_too_many_cells_are_refused_even_in_every_row_or_in_an_unused_column(table):
    with pytest.raises(DataError, match="line 2: the row has too many cells"):
        table("a,b\n1,2,5\n3,4,5\n")
    with pytest.raises(DataError, match="line 3: the row has too many cells"):
        table("a,b\n1,2\n3,4,5\n6,7\n", columns=["a"], others=False)


@pytest.mark.parametrize(
    ("footer", "count"),
    [
        ("Source: a survey\n", 1),
        ("Source: a survey,,\n", 1),
        ("\nAll figures are provisional\n\nAsk us for more\n\n", 2),
        ("Total,0.75,3\n", 1),
        ("(3 rows)", 1),
        ("-----\n", 1),
    ],
)
def test_a_footer_is_refused_until_it_is_skipped(table, footer, count):
    with pytest.raises(DataError, match=f"line [56]: .* footer.*skip_footer={count}"):
        table(CLEAN + footer)
    assert table(CLEAN + footer, skip_footer=count).columns == COLUMNS
    assert table(CLEAN + footer, skip=True).columns == COLUMNS
    assert table(CLEAN + footer, skip_footer=0).frame.height == 3 + count


@pytest.mark.parametrize(
    "keys", [["2020-01-01"] * 3, ["1998", "1999", "2000"], ["A1", "B7", "A20"]]
)
@pytest.mark.parametrize("labels", [["Average"], ["mean:"], ["Total", "Avg"], ["Min", "Max"]])
def test_statistics_below_times_or_numbered_ids_are_a_footer(table, keys, labels):
    content = "k,v\n" + "".join(f"{key},1.5\n" for key in keys + labels)
    with pytest.raises(DataError, match=f"line 5: .* footer.*skip_footer={len(labels)}"):
        table(content, columns=["v"], others=False)
    assert table(content, skip_footer=len(labels)).frame.height == 3


@pytest.mark.parametrize(
    "keys", [["Good", "Poor", "Average"], ["Ann", "Bo", "Max"], ["L1", "L2", "L1", "Max"]]
)
def test_the_name_of_a_statistic_is_data_among_names_and_categories(table, keys):
    assert table("k,v\n" + "".join(f"{key},1\n" for key in keys)).columns["k"] == keys


@pytest.mark.parametrize(
    "content",
    [
        "day,v\nJan 1 2000,1\nFeb 1 2000,2\nMar 1 2000\n",
        "kind,v\na,1\nb,2\na,3\nb\n",
        "text,label\nso good,1\nnot so good,0\nwho knows?,\n",
    ],
)
def test_a_last_row_with_only_its_first_cell_is_no_footer(table, content):
    assert table(content).frame.height == content.count("\n") - 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "file1: the file is empty"),
        ("\n \n", "file1: the file is empty"),
        ("a,b\n", "file1: there are no rows"),
        ("a,b,a\n1,2,3\n", 'line 1: columns 1 and 3 have the duplicate name "a"'),
        ("a,b\nПривет,1\n".encode("cp1251"), "neither UTF-8 nor Windows-1252.*encoding="),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0", "not text"),
        (b"\x93NUMPY\x01\0", "NumPy file"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", r"Save it as \.xlsx"),
        ("<!DOCTYPE html>\n<html>", "HTML"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short"),
    ],
)
def test_what_is_no_table_is_refused(table, content, message):
    with pytest.raises(DataError, match=message):
        table(content)


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        ("a,b\n1,2\n" + "x" * 60 + ",3\n", "line 3: .*line_bytes"),
        ("x" * 60, "line 1: .*line_bytes"),
        ("a,b,c,d\n1,2,3,4\n", "line 1: has 4 columns.*columns="),
    ],
)
def test_limits_are_enforced_and_named(table, content, limit):
    with pytest.raises(DataError, match=limit):
        table(content, limits=Limits(line_bytes=50, columns=3))


@pytest.mark.usefixtures("small_blocks")
class TestLargeFiles:
    def test_quoted_line_breaks_may_cross_blocks(self, table):
        texts = [f'"{i}",\n' * (i % 7 if i != 200 else 900) + "end" for i in range(400)]
        rows = ['"' + text.replace('"', '""') + f'",{i}\n' for i, text in enumerate(texts)]
        result = table("text,n\n" + "".join(rows))
        assert result.columns == {"text": texts, "n": list(range(400))}
        assert result.lines == [2 + "".join(rows[:i]).count("\n") for i in range(400)]

    def test_a_quote_that_never_closes_is_refused_without_reading_on(self, table):
        with pytest.raises(DataError, match="line 3: a quote opens.*line_bytes"):
            table('a,b\n1,2\n"3,4\n' + "5,6\n" * 5000, limits=Limits(line_bytes=4000))

    def test_the_encoding_may_show_late(self, table):
        content = "a,b\n" + "x,1\n" * 2000 + "€ é,2\n"
        assert table(content.encode("cp1252")).columns["a"][-1] == "€ é"

    def test_a_late_fault_has_its_line(self, table):
        with pytest.raises(DataError, match='line 2002, column "b": "2x"'):
            table("a,b\n" + "1,1.5\n" * 2000 + "1,2x\n" + "1,1.5\n" * 2000)

    def test_late_empty_rows_and_a_footer_are_found(self, table):
        content = "a,b\n" + "1,1.5\n" * 2000 + ",\n\n2,NaN\n" + "A long remark\n" * 150
        assert table(content, skip_footer=150).columns["a"] == [1] * 2000 + [2]

    def test_what_precedes_the_damage_in_a_compressed_file_can_be_kept(self, table):
        content = gzip.compress(("n\n" + "".join(f"{i}\n" for i in range(9000))).encode())
        result = table(content[:-500], skip=True)
        assert result.columns["n"] == list(range(result.frame.height))
        assert 8000 < result.frame.height < 9000
        assert result.ledger.counts == {BAD_RECORDS: 1}


def test_files_may_differ_in_dialect_order_and_spelling(table):
    result = table(
        ["z,Unit Price\n1,2.5\n", "z,Unit Price\n3,4", "z,Unit Price\n", "unit_price;Z\n6,5;5\n"]
    )
    assert result.columns == {"z": [1, 3, 5], "Unit Price": [2.5, 4, 6.5]}
    assert [origin[-11:] for origin in result.places["origin"]] == [
        f"file{i}, line" for i in (1, 2, 4)
    ]


def test_a_fault_among_many_small_files_names_its_own(table):
    contents = ["a,b\n1,2\n3,4\n"] * 40
    contents[30] = "a,b\n1,2\n3,x\n"
    with pytest.raises(DataError, match='file31, line 3, column "b"'):
        table(contents)


def test_real_files_are_read_whole(table, data_dir):
    penguins = table(data_dir / "tabular" / "penguins_raw.csv").frame
    assert penguins.shape == (344, 17)
    assert penguins["Delta 15 N (o/oo)"].null_count() == 14
    assert penguins["Sex"].null_count() == 11
    banking = table(data_dir / "text" / "banking77" / "train.csv", types={"text": "text"})
    assert (banking.frame.height, banking.lines[-1]) == (10_003, 10_017)


def test_short_dashes_under_the_header_are_a_rule_only_if_as_long_as_the_names(table):
    ruled = table("a,b\n-,-\n1,2\n")
    assert (ruled.lines, ruled.ledger.detected["rule of dashes, left out"]) == ([3], "line 2")
    assert table("size,count\n-,-\n1,2\n").columns["size"] == [None, 1]


@pytest.mark.parametrize("rule", ["----,----", "----+----", "----,----\r"])
@pytest.mark.parametrize("order", [1, -1])
def test_each_file_has_its_own_rule_or_none(table, rule, order):
    files = ["name,kind\na,x\n", f"name,kind\n{rule}\nb,y\n"]
    assert table(files[::order]).columns["name"] == ["a", "b"][::order]


def test_a_quote_left_open_over_the_whole_sample_is_named(table):
    with pytest.raises(DataError, match="line 2: the quote that opens"):
        table('a,b\n"' + ("x" * 30_000 + "\n") * 7)  # More than the csv module takes as a cell.


@pytest.mark.parametrize(("last", "is_suspected"), [("Fiat\t2.5\t3", True), ("2.5\t3", False)])
def test_row_names_are_suspected_where_every_row_has_one_cell_too_many(table, last, is_suspected):
    with pytest.raises(DataError, match="line 2: the row has too many cells") as caught:
        table(f"size\tcount\nMazda\t1.5\t2\n{last}\n", columns=["size"])
    assert ("as R writes" in str(caught.value)) == is_suspected


def test_cells_far_down_in_a_nameless_column_are_counted(table):
    result = table("v,,y\n" + "1,,0\n" * 400 + "2,5,1\n")
    assert result.ledger.counts == {"cells ignored in the unnamed column_1": 1}


def test_a_first_row_may_hold_a_huge_cell(table):
    cell = "a, " * 100_000 + "z"
    assert table(f'1,0,"{cell}"\n2,1,b\n', header=False).columns["column_2"] == [cell, "b"]


@pytest.mark.parametrize(
    ("word", "written", "taken"),
    [("Łódź", "cp1250", "cp1252"), ("£5", "cp1252", "cp1252"), ("é", "utf-16-le", "utf-16-le")],
)
def test_a_guessed_encoding_is_told_once_with_the_way_to_name_it(table, word, written, taken):
    content = ("city,y\n" + f"{word},1\n" * 2000).encode(written)
    with pytest.warns(UserWarning, match=f"file1: .* read as {taken}.*encoding=") as caught:
        result = table([content, content], types={"city": "string"})
    assert len(caught) == 1
    assert set(result.columns["city"]) == {word.encode(written).decode(taken)}


@pytest.mark.parametrize(
    ("written", "given"),
    [("utf-8", None), ("utf-8-sig", None), ("utf-16", None), ("utf-32", None), ("cp1250",) * 2],
)
def test_an_encoding_that_is_no_guess_gets_no_warning(table, written, given):
    with warnings.catch_warnings(action="error"):
        result = table("city,y\nŁódź,1\n".encode(written), encoding=given)
    assert result.columns["city"] == ["Łódź"]


@pytest.mark.parametrize(
    ("cell", "encoding"),
    [("a\x01\x02é", "cp1252"), ("é " * 20 + "\x81", "latin-1"), ("a\0b", "utf-8")],
)
def test_control_codes_in_a_cell_do_not_change_the_encoding(table, cell, encoding):
    assert table(f"v,y\n{cell},1\n".encode(encoding)).columns["v"] == [cell]


def test_short_words_in_shift_jis_are_not_taken_for_western(table):
    content = ("v,y\n" + "男,0\n女,1\n" * 9).encode("shift_jis")
    with pytest.raises(DataError, match="neither UTF-8 nor Windows-1252"):
        table(content)
    assert table(content, encoding="shift_jis").columns["v"][:2] == ["男", "女"]


@pytest.mark.usefixtures("small_blocks")
def test_utf8_far_below_western_text_is_not_garbled(table):
    content = "v,y\ncafé,0\n".encode("cp1252") + b"tea,1\n" * 900 + "café,0\n".encode()
    with pytest.raises(DataError, match="begins as Windows-1252 and goes on as UTF-8"):
        table(content)


def test_a_header_that_was_not_split_suggests_the_separator(table):
    content = "v s y\nb a 0\n"
    with pytest.raises(DataError, match='no column "y".*pass separator='):
        table(content, columns=["y"])
    assert table(content, columns=["y"], separator=" ").columns["y"] == [0]


@pytest.mark.parametrize("word", ["合計", "总计", "Итого", "Totale"])
def test_a_total_in_another_language_is_a_footer(table, word):
    with pytest.raises(DataError, match="line 4.*skip_footer=1"):
        table(f"k,v\na,1\nb,3\n{word},4\n")


@pytest.mark.parametrize(
    "content",
    ["v,w\n---,---\n1,2\n3,4\n", "x,y\n-,-\n+,-\n-,+\n", "v,w\n--+,-+-\n+++,-++\n-+-,+\n"],
)
def test_dashes_that_are_values_are_no_rule(table, content):
    assert table(content, na_values=["---"]).lines == [2, 3, 4]


def test_western_text_may_end_in_bytes_that_happen_to_be_utf8(table):
    content = "v,y\nGenève,0\nZürich,1\nJOSÉ’S,0".encode("cp1252")
    assert table(content).columns["v"] == ["Genève", "Zürich", "JOSÉ’S"]


def test_the_csv_modules_own_limit_is_left_as_the_program_set_it(table):
    usual = csv.field_size_limit(sys.maxsize)
    try:
        assert table(CLEAN).columns == COLUMNS
    finally:
        assert csv.field_size_limit(usual) == sys.maxsize
