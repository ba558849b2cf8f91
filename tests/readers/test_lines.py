import codecs
import gzip
import re
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_datamodule.errors import DataError
from keras_datamodule.ledger import BAD_RECORDS, Ledger
from keras_datamodule.readers.files.lines import read_lines
from keras_datamodule.readers.limits import Limits
from keras_datamodule.readers.reading import Reading, TableOptions

LINES = ["größe 1", "", "  spaces  ", '"quoted", too', "# no comment", "NA"]
CLEAN = "".join(line + "\n" for line in LINES)


def read(folder, content, encoding=None, **reading):
    path = folder / "lines.txt"
    path.write_bytes(content)
    reading = Reading(folder, TableOptions(encoding=encoding), **reading)
    chunks = list(read_lines([str(path)], "text", reading))
    lines = [line for chunk in chunks for line in chunk.frame["text"]]
    numbers = [number for chunk in chunks for number in chunk.places["number"]]
    assert numbers == list(range(1, len(lines) + 1))
    return lines


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (CLEAN.encode(), None),
        (CLEAN.encode()[:-1], None),
        (CLEAN.replace("\n", "\r\n").encode(), None),
        (CLEAN.encode("utf-8-sig"), None),
        (CLEAN.encode("utf-8-sig"), "utf8"),
        (CLEAN.encode("utf-16"), None),
        (codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"), None),
        (CLEAN.encode("utf-16-le"), "utf-16"),
        (CLEAN.encode("utf-32"), None),
        (CLEAN.encode("cp1252"), "cp1252"),
        (gzip.compress(CLEAN.encode(), mtime=0), None),
        (zlib.compress(CLEAN.encode("utf-16")), None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ordinary_variations_read_as_the_clean_file(tmp_path, content, encoding):
    assert read(tmp_path, content, encoding) == LINES


def test_only_lf_and_crlf_end_a_line(tmp_path):
    lines = ["a\0b", "a\rb", "a\u2028b\x85c\x0cd", "\r", "", "last\r"]
    assert read(tmp_path, "\r\n".join(lines).encode()) == lines


@pytest.mark.parametrize(
    ("content", "lines"), [(b"", []), (codecs.BOM_UTF8, []), (b"\n", [""]), (b"\n\n", ["", ""])]
)
def test_blank_lines_are_data(tmp_path, content, lines):
    assert read(tmp_path, content) == lines


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_lines_and_characters_survive_the_borders_of_blocks(tmp_path, encoding):
    lines = [f"{i} " + "𝄞é" * (i % 7) for i in range(150_000)] + ["x" * 2_500_000, "end"]
    assert read(tmp_path, "\r\n".join(lines).encode(encoding)) == lines


def test_invalid_bytes_name_their_line(tmp_path):
    with pytest.raises(DataError, match='lines.txt, line 300001: .*UTF-8 after "caf".*encoding='):
        read(tmp_path, b"fine\n" * 300_000 + b"caf\xe9\n")
    with pytest.raises(DataError, match="line 2: .*CP1252"):
        read(tmp_path, b"fine\n\x81\n", "cp1252")


def test_a_skipped_line_keeps_its_place_as_null(tmp_path):
    ledger = Ledger(skip_faults=True)
    assert read(tmp_path, b"a\n\xff\nc\n", ledger=ledger) == ["a", None, "c"]
    assert ledger.counts == {BAD_RECORDS: 1}


def test_utf16_without_a_mark_is_refused_rather_than_read_as_nuls(tmp_path):
    with pytest.raises(DataError, match='encoding="utf-16-be"'):
        read(tmp_path, CLEAN.encode("utf-16-be"))


def test_a_cut_compressed_file_never_gives_half_a_line(tmp_path):
    lines = [f"line {i} ends" for i in range(5000)]
    cut = gzip.compress("\n".join(lines).encode())[:-2000]
    with pytest.raises(DataError, match="cut short"):
        read(tmp_path, cut)
    kept = read(tmp_path, cut, ledger=Ledger(skip_faults=True))
    assert len(kept) > 1000
    assert kept == lines[: len(kept)]


@pytest.mark.parametrize("ending", [b"", b"\nmore\n"])
def test_a_line_beyond_the_limit_is_refused(tmp_path, ending):
    limits = Limits(line_bytes=10)
    assert read(tmp_path, b"0123456789\r\n", limits=limits) == ["0123456789"]
    with pytest.raises(DataError, match="line 2: .*line_bytes"):
        read(tmp_path, b"short\n" + b"x" * 11 + ending, limits=limits)


PIECES = [b"a", b" ", b"\n", b"\r", b"\r\n", "é".encode(), "\u2028".encode(), b"\xc3", b"\xff"]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map(b"".join))
def test_any_bytes_give_the_right_lines_or_a_data_error(tmp_path_factory, content):
    folder = tmp_path_factory.getbasetemp()
    try:
        expected = re.split("\r?\n", content.decode())
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        with pytest.raises(DataError, match=f"line {line}:"):
            read(folder, content)
    else:
        assert read(folder, content) == (expected if expected[-1] else expected[:-1])
