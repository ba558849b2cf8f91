import datetime

import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from keras_datamodule.errors import DataError
from keras_datamodule.ledger import BAD_RECORDS
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.delimited import row_parsing
from keras_datamodule.readers.files import access as files
from keras_datamodule.readers.marks import Marks
from keras_datamodule.readers.reading import Reading, TableOptions
from keras_datamodule.readers.tables import table_from


def csv(cells, separator=","):
    """A file whose column "v" has these cells."""
    return "".join(
        f'{key}{separator}"{cell}"\n' for key, cell in [("k", "v"), *((1, c) for c in cells)]
    )


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["1", "-2", "+3"], "number", [1, -2, 3]),
        (["9007199254740993", ""], "number", [2**53 + 1, None]),
        (["1", "2.5", "1e3", ".5"], "float", [1, 2.5, 1000, 0.5]),
        (["1", "NA", "n/a", "NaN", "null", "None", "-", "?", "#N/A"], "number", [1] + [None] * 8),
        (
            ["1,234.5", "12,34,567", "1 000", "1'000", "\u22122"],
            "float",
            [1234.5, 1234567, 1000, 1000, -2],
        ),
        (["1.234,5", "2,5", "1.000"], "float", [1234.5, 2.5, 1000]),
        (["1,234", "987"], "number", [1234, 987]),
        (["1.234", "2.345"], "float", [1.234, 2.345]),
        (["True", "FALSE", ""], "bool", [True, False, None]),
        (["a", "NA", " b ", "None", "-"], "string", ["a", None, "b", "None", "-"]),
    ],
)
def test_a_column_is_typed_by_its_cells(table, cells, kind, values):
    result = table(csv(cells))
    assert (result.types["v"], result.columns["v"]) == (kind, values)


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "12"],
        ["12345678901234567890123", "1"],
        ["18.00.00", "19.00.00"],
        ["01.02.2020", "13.02.2020"],
        ["01.2020", "10.2020"],
        ["2020-03", "2020-04"],
        ["1998 Q1", "1998 Q2"],
        ["10.0.0.1", "192.168.100.200", "10.0.0.2"],
        ["A/5 21171", "PC 17599", "113803", "373450", "330877", "PP 9549", "C 7076", "17463"],
        ["0", "1", "2", "3+"] * 5,
        ["inf", "sup", "max"],
    ],
)
def test_codes_and_times_stay_as_written(table, cells):
    assert table(csv(cells)).columns["v"] == cells


@pytest.mark.parametrize(
    ("cells", "value"),
    [
        (["1.5", "n/a?"], "n/a\\?"),
        (["1", "12x", "3"], "12x"),
        (["0.5", "T", "T", "T", "1.5", "T"], "T"),
        (["1.5", "2,5", "3.5"], "2,5"),
        (["1.234", "2,5", "3.456"], "2,5"),
        (["1,234", "2,50", "3,456"], "2,50"),
        (["", "$5", "$6"], r"\$5"),
        (["", "5%", "6%"], "5%"),
    ],
)
def test_a_stray_mark_does_not_make_numbers_categories(table, cells, value):
    with pytest.raises(DataError, match=f'line 3, column "v": "{value}" is not a number'):
        table(csv(cells))


def test_a_stray_mark_is_harmless_if_declared_or_unused(table):
    content = csv(["1.50", "x", "2"])
    assert table(content, na_values=["x"]).columns["v"] == [1.5, None, 2]
    assert table(content, types={"v": "string"}).columns["v"] == ["1.50", "x", "2"]
    assert table(content, columns=["k"], others=False).columns == {"k": [1, 1, 1]}


@pytest.mark.parametrize(("cell", "separator"), [("1.234", ";"), ("1,234", "\t")])
def test_a_number_that_fits_both_marks_is_refused_until_something_settles_it(
    table, cell, separator
):
    content = csv(["5", cell], separator)
    with pytest.raises(DataError, match=f'line 3, column "v": "{cell}" is ambiguous.*decimal='):
        table(content, skip=True)
    mark, other = (".", ",") if "." in cell else (",", ".")
    assert table(content, decimal=mark).columns["v"] == [5, 1.234]
    assert table(content, decimal=other).columns["v"] == [5, 1234]


@pytest.mark.parametrize("separator", [";", "\t"])
def test_a_neighbouring_column_settles_the_decimal_mark(table, separator):
    assert table("a;b\n1.234;2.5\n".replace(";", separator)).frame.row(0) == (1.234, 2.5)
    result = table("a;b\n1.234;2,5\n".replace(";", separator))
    assert (result.frame.row(0), result.types["a"]) == ((1234, 2.5), "number")


@pytest.mark.parametrize(
    ("train", "later", "number"),
    [
        (csv(["2,5"]), csv(["1,234"]), 1.234),
        (csv(["2,5"], "\t"), csv(["1.234"], "\t"), 1234),
        (csv(["2,5"], ";"), csv(["1.234"], ";"), 1234),
        (csv(["2.5"], ";"), csv(["1,234"], ";"), 1234),
        (csv(["2,5"], ";"), "v\n1.234\n", 1234),
        (csv(["2,5"], ";"), {"v": ["1,234"]}, 1.234),
        ("k;v\n1.5;2,5\n", "k;v\n1.5;1,234\n", 1.234),
        # The later source shows that something else wrote it.
        (csv(["2,5"], ";"), "k;v\n1.5;1.234\n", 1.234),
        (csv(["2,5"], "\t"), "v\n1.234\n2.5\n", 1.234),
        (csv(["2,5"], ";"), csv(["1.234"]), 1.234),
        (csv(["2,5"]), '{"v": "1.234"}\n', 1.234),
        (csv(["2,5"], ";"), {"v": ["1.234"]}, 1.234),
    ],
)
def test_the_marks_of_train_settle_what_a_later_source_leaves_open(table, train, later, number):
    known = table(train)
    assert table(later, types=known.types, marks=known.marks).columns["v"][0] == number


def test_a_workbook_takes_no_decimal_comma_from_train(table, tmp_path):
    pl.DataFrame({"k": [1], "v": [1.234]}).write_excel(tmp_path / "later.xlsx")
    assert table(tmp_path / "later.xlsx", marks=table(csv(["2,5"])).marks).columns["v"] == [1.234]


def test_the_given_decimal_mark_holds_for_strings_in_memory(table):
    assert table({"v": ["1,234"]}, types={"v": "float"}, decimal=",").columns == {"v": [1.234]}


@pytest.mark.parametrize("mark", ["{}*", "<{}", "{}-", "{} p", "\N{EN DASH}{}", "▲{}"])
def test_marks_on_many_measurements_do_not_make_them_categories(table, mark):
    with pytest.raises(DataError, match=r'line 2, column "v": .* is not a number'):
        table(csv([(mark if i % 3 == 0 else "{}").format(i + 0.5) for i in range(30)]))
    assert table(csv(["1", "2", mark.format(3)] * 10)).types["v"] == "string"


def test_skip_footer_is_suggested_only_at_the_end_of_a_file(table):
    for source, at_end in [
        (csv([1.5, "x", 2.5]), False),
        (csv([1.5, 2.5, "x"]), True),
        ([csv([1.5, 2.5, "x"]), csv([3.5])], True),
    ]:
        with pytest.raises(DataError, match="is not a number") as caught:
            table(source)
        assert ("skip_footer" in str(caught.value)) == at_end


@pytest.mark.parametrize("cell", ["[1.0, 2.0]", "[ 1.  -2e-3]", "(1, 2)", "0.5 1.5 2.5"])
def test_a_vector_written_as_text_is_called_that(table, cell):
    with pytest.raises(DataError, match=r'line 2, column "v": .* written as text.*Parquet'):
        table(csv([cell]), types={"v": "float"})


def test_one_file_does_not_lend_its_decimal_mark_to_another_dialect(table):
    assert table(["a,b\n1.5,2.5\n", "a;b\n1.234;2,5\n"]).columns["a"] == [1.5, 1234]


def test_na_is_a_value_in_ids_and_text_or_on_request(table):
    content = csv(["NA", " 007 ", ""])
    assert table(content, types={"v": "id"}).columns["v"] == ["NA", "007", None]
    assert table(content, types={"v": "text"}).columns["v"] == ["NA", " 007 ", ""]
    assert table(csv(["NA", "EU"]), na_values=[]).columns["v"] == ["NA", "EU"]


def test_a_number_can_stand_for_missing_in_any_source(table):
    assert table(csv(["1", "-999.0", "NA"]), na_values=[-999]).columns["v"] == [1, None, None]
    assert table({"v": [1, -999]}, na_values=["-999"]).columns["v"] == [1, None]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("first", "later", "values"),
    [
        ("1", ["2.5", "", "NA"], [1.0, 2.5, None, None]),
        ("", ["a"], [None, "a"]),
        ("", ["2.5"], [None, 2.5]),
        ("7", ["007"], ["7", "007"]),
        ("1.50", [f"x{i}" for i in range(900)], ["1.50"] + [f"x{i}" for i in range(900)]),
        ("1.234", ["1.234,5"], [1234, 1234.5]),
    ],
)
def test_a_type_is_settled_over_all_rows_and_files(table, first, later, values):
    expected = [values[0]] * 600 + values[1:]
    for source in csv([first] * 600 + later), [csv([first] * 600), csv(later)]:
        assert table(source).columns["v"] == expected


SPELLINGS = {
    "whole": "{}".format,
    "point": "{}.5".format,
    "comma": "{},5".format,
    "either point": "{}.250".format,
    "either comma": "{},250".format,
    "grouped": "{}.250,5".format,
    "padded": "0{}".format,
    "late month": lambda i: f"{10 + i % 3}.2019",
    "early month": lambda i: f"0{1 + i % 9}.2020",
    "word": lambda i: f"w{i % 9}",
    "missing": lambda _: "NA",
}
RUNS = st.tuples(st.sampled_from(sorted(SPELLINGS)), st.sampled_from([1, 40, 300]))


@settings(max_examples=100)
@given(st.lists(RUNS, min_size=2, max_size=3), st.sampled_from(",;\t"))
@example([("late month", 300), ("early month", 40)], ";")
@example([("comma", 1), ("whole", 300), ("either point", 300)], "\t")
@example([("either comma", 300), ("whole", 300), ("point", 1)], ";")
@example([("comma", 300), ("whole", 300), ("point", 300)], ";")
@example([("either point", 40), ("either comma", 1)], ",")
@example([("comma", 40), ("early month", 40)], ",")
@example([("either point", 40), ("either comma", 1)], ";")
@example([("either point", 1), ("padded", 40)], ";")
@example([("word", 1200), ("point", 12_000)], ",")
def test_where_a_file_is_cut_into_chunks_changes_nothing(table, runs, separator):
    cells = [SPELLINGS[name](1 + i % 900) for name, count in runs for i in range(count)]

    def outcome(size):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(row_parsing, "_FIRST_BYTES", size)
            patch.setattr(row_parsing, "_BATCH_BYTES", size)
            patch.setattr(files, "_BLOCK", size)
            try:
                result = table(csv(cells, separator))
            except DataError as error:
                return str(error).partition(". ")[0]
        return result.types, result.columns

    assert outcome(300 if len(cells) < 1000 else 8000) == outcome(1 << 20)


@pytest.mark.parametrize("separator", [";", "\t"])
def test_one_point_among_three_decimals_is_judged_by_neighbours_and_train(table, separator):
    def beside(cell):
        return f"k;v\n{cell};1,250\n{cell};2,375\n{cell};2.5\n".replace(";", separator)

    commas, points = (table(csv([cell], separator)).marks for cell in ("2,5", "2.5"))
    for source, marks in (beside("0,5"), None), (beside("1"), commas):
        with pytest.raises(DataError, match=r'line 4, column "v": "2.5" is not .*decimal="\."'):
            table(source, marks=marks)
        assert table(source, marks=marks, skip=True).columns["v"] == [1.25, 2.375]
    for source, marks in (beside("0.5"), None), (beside("1"), points):
        assert table(source, marks=marks).columns["v"] == [1250, 2375, 2.5]


def test_with_nothing_to_judge_it_by_one_point_is_in_doubt_only_beside_semicolons(table):
    cells = ["1,250", "2,375", "980.5"]
    with pytest.raises(DataError, match='line 2, column "v": "1,250" is ambiguous'):
        table(csv(cells, ";"), skip=True)
    for separator in ",\t|":
        result = table(csv(cells, separator))
        assert result.columns["v"] == [1250, 2375, 980.5]
        assert table(csv(["1,250"], separator), marks=result.marks).columns["v"] == [1250]


@pytest.mark.parametrize(
    "cells",
    [
        ["a", "b"] + ["#REF!"] * 30,
        [f"{i / 10}{kind}" for i in range(10, 30) for kind in ("", " TDI", " TSI", " GTI")],
    ],
)
def test_categories_that_resemble_marked_numbers_stay_categories(table, cells):
    assert table(csv(cells)).columns["v"] == cells


def test_two_decimal_marks_in_equal_parts_do_not_make_categories(table):
    with pytest.raises(DataError, match='line 22, column "v": "0,5" is not a number'):
        table(csv([f"{i}{mark}5" for mark in ".," for i in range(20)], ";"))


def test_formula_errors_do_not_make_measurements_categories_however_many(table):
    cells = [cell for i in range(20) for cell in (i, "#DIV/0!", "#VALUE!", "#REF!", "#NUM!")]
    with pytest.raises(DataError, match='line 3, column "v": "#DIV/0!" is not a number'):
        table(csv(cells))


@pytest.mark.usefixtures("small_blocks")
def test_reading_again_counts_a_fault_once(table):
    result = table("k,v\n1,2,3\n" + "1,7\n" * 900 + "1,007\n", skip=True)
    assert result.ledger.counts == {BAD_RECORDS: 1}


def test_a_later_file_is_read_by_the_saved_types(table):
    types = table("id,n,x,ok\n007,1,1.5,true\n").types
    later = table("OK,X,N,ID\n0,2,2.5,12\n", types=types)
    assert later.columns == {"ok": [False], "x": [2.0], "n": [2.5], "id": ["12"]}
    assert later.frame.schema["x"] == pl.Float64
    with pytest.raises(DataError, match='line 2, column "n": "many" is not a number'):
        table("id,n,x,ok\n1,many,1,true\n", types=types)


def test_keys_match_between_a_file_and_a_frame(table):
    assert table({"v": [7.0, None]}, types={"v": "id"}).columns["v"] == ["7", None]


def test_float64_allows_what_float32_cannot_hold(table):
    assert table(csv(["1e300"]), types={"v": "float64"}).columns["v"] == [1e300]


def test_names_match_despite_case_and_spacing(table):
    result = table(
        " Unit  Price ,Größe (cm),x\n1,2,3\n",
        columns=["unit_price"],
        optional=["größe (CM)", "absent"],
        others=False,
    )
    assert result.columns == {"unit_price": [1], "größe (CM)": [2]}


def test_an_exact_name_wins_and_two_near_ones_are_refused(table):
    assert table("a,A\n1,2\n", columns=["A"], others=False).columns == {"A": [2]}
    with pytest.raises(DataError, match='"ab" could mean column "AB" or "a b"'):
        table("AB,a b\n1,2\n", columns=["ab"])


def test_an_unknown_name_suggests_the_nearest(table):
    with pytest.raises(DataError, match='line 1: there is no column "prise". Did you mean "price"'):
        table("day,price\n1,2\n", columns=["prise"])


def test_files_must_agree_on_the_columns_that_are_kept(table):
    contents = ["a,b\n1,2\n", "a,c\n3,4\n"]
    with pytest.raises(DataError, match='file2, line 1: there is no column "b", though .*file1'):
        table(contents)
    result = table(contents, columns=["a"], optional=["b"], others=False)
    assert result.columns == {"a": [1, 3], "b": [2, None]}


def test_chunks_from_elsewhere_get_one_schema(tmp_path):
    day = datetime.date(2020, 1, 1)
    frames = [pl.DataFrame({"A": [1], "t": [day]}), pl.DataFrame({"t": [None], "A": [2.5]})]
    chunks = (Chunk.at(frame, "mine", "row", 1) for frame in frames)
    result = table_from(chunks, Reading(tmp_path), columns=["a"])
    assert result.types == {"a": "float", "t": "time"}
    assert pl.concat(chunk.frame for chunk in result.chunks).rows() == [(1.0, day), (2.5, None)]


def test_chunks_from_elsewhere_are_not_lost_when_their_decimal_mark_shows_late(tmp_path):
    frames = [pl.DataFrame({"a": ["1.234"]}), pl.DataFrame({"a": ["1,5"]})]
    chunks = (Chunk.at(frame, "mine", "row", 1) for frame in frames)
    reading = Reading(tmp_path, marks=Marks({";": ","}))
    result = table_from(chunks, reading, types={"a": "float"})
    assert [row for chunk in result.chunks for row in chunk.frame["a"]] == [1234, 1.5]


@pytest.mark.parametrize(
    "option",
    [
        {"separator": ""},
        {"header": [0, 2]},
        {"header": []},
        {"separator": '"'},
        {"decimal": ";"},
        {"encoding": "klingon"},
        {"header": -1},
        {"header": "yes"},
        {"na_values": [None]},
        {"time_format": 3},
        {"timezone": "Mars/Olympus"},
        {"skip_footer": -1},
        {"sheet": 1.5},
    ],
    ids=str,
)
def test_a_wrong_option_is_named(option):
    with pytest.raises((TypeError, ValueError), match=f"Expected `{next(iter(option))}`"):
        TableOptions(**option)
