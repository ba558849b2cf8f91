"""Generated and damaged files give the right rows or a `DataError`, and nothing else."""

import contextlib
import csv
import gzip
import io
import json

import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from keras_datamodule.errors import DataError

many = settings(max_examples=150)

ROWS = [(i, f"w{i}" + ', "x"\ny' * (i % 4 == 1), i * 1.25) for i in range(1, 13)]
NAMES = ["n", "text", "x"]
INSERTS = [
    b'"',
    b",",
    b";",
    b"\t",
    b"\n",
    b"\r",
    b" ",
    b"\0",
    b"\xff",
    b"\xc3",
    b"{",
    b"[",
    b"}",
    b"\\",
    b"0",
    b".",
    b"e999",
    b"NA",
]
edits = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 6), st.sampled_from([b"", *INSERTS])),
    min_size=1,
    max_size=4,
)


def mutate(content, changes):
    for share, removed, inserted in changes:
        at = int(share * len(content))
        content = content[:at] + inserted + content[at + removed :]
    return content


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def sample(method, **options):
    file = io.BytesIO()
    getattr(pl.DataFrame(ROWS, NAMES, orient="row"), method)(file, **options)
    return file.getvalue()


@many
@given(
    rows=st.lists(
        st.tuples(
            st.integers(-(2**63), 2**63 - 1),
            st.text('ab é€,;|\t"\n0.', max_size=8),
            st.floats(width=32, allow_nan=False, allow_infinity=False),
        ),
        min_size=1,
        max_size=8,
    ),
    delimiter=st.sampled_from(",;|\t"),
    end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_what_pythons_csv_module_writes_is_read_back(
    table, rows, delimiter, end, quoting, encoding
):
    # With tabs and a line break in one cell, each of its lines can pass for a whole row.
    assume(delimiter != "\t" or not any({"\t", "\n"} <= set(row[1]) for row in rows))
    text = as_csv([NAMES, *rows], delimiter=delimiter, lineterminator=end, quoting=quoting)
    # These bytes of Windows-1252 are also a letter in UTF-8, so only the user can tell.
    told = {"encoding": encoding} if encoding == "cp1252" and "é€€" in text else {}
    content = text.encode(encoding)
    result = table(content, columns=NAMES, types={"text": "text"}, decimal=".", **told)
    assert result.frame.rows() == rows


@many
@given(changes=edits)
def test_a_damaged_csv_is_refused_or_read_as_pythons_csv_module_reads_it(table, changes):
    content = b"n,text,x\n" + mutate(as_csv(ROWS, lineterminator="\n").encode(), changes)
    try:
        result = table(content, columns=NAMES, types=dict.fromkeys(NAMES, "id"), encoding="utf-8")
    except DataError:
        return
    # Python ends a row at a lone CR, and drops the quotes of `"a" b`: neither is a loss of data.
    text = io.StringIO(content.decode().replace("\r", " "))
    rows = [row for row in csv.reader(text, skipinitialspace=True) if "".join(row).strip()]

    def bare(row):
        return ["".join((cell or "").replace('"', "").split()) for cell in [*row, "", ""][:3]]

    assert list(map(bare, result.frame.rows())) == list(map(bare, rows[1:]))


@many
@given(changes=edits)
def test_damaged_json_lines_are_refused_or_read_as_pythons_json_module_reads_them(table, changes):
    content = mutate(sample("write_ndjson"), changes)
    try:
        result = table(content, columns=NAMES, others=False, encoding="utf-8")
    except DataError:
        return
    records = [json.loads(line) for line in content.split(b"\n") if line.strip()]
    records = [{key.replace(" ", ""): value for key, value in r.items()} for r in records]
    assert result.columns == {name: [record.get(name) for record in records] for name in NAMES}


@pytest.mark.parametrize(
    "content",
    [
        sample("write_csv"),
        sample("write_csv", separator="\t", include_header=False),
        sample("write_csv", separator=";", decimal_comma=True).decode().encode("utf-16"),
        gzip.compress(sample("write_csv"), mtime=0),
        sample("write_ndjson"),
        sample("write_parquet"),
        sample("write_excel"),
    ],
    ids=["csv", "tsv", "utf-16", "gzip", "jsonl", "parquet", "xlsx"],
)
@settings(max_examples=60)
@given(changes=edits, skip=st.booleans())
def test_no_damage_raises_another_error_or_yields_an_infinity(table, content, changes, skip):
    with contextlib.suppress(DataError):
        result = table(mutate(content, changes), skip=skip)
        assert result.lines == sorted(set(result.lines))
        assert all(values.is_finite().all() for values in result.frame if values.dtype.is_float())
