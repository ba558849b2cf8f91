import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import polars as pl
import pytest
import zstandard

from keras_datamodule.errors import DataError
from keras_datamodule.readers import libsvm, parquet
from keras_datamodule.readers.files import access
from keras_datamodule.readers.files.lines import read_lines
from keras_datamodule.readers.formats import is_named_as_table
from keras_datamodule.readers.limits import Limits
from keras_datamodule.readers.reading import Reading


def zipped(content, *names):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names or ("data/", "data/a.csv", "__MACOSX/data/._a.csv"):
            archive.writestr(name, b"" if name.endswith("/") else content)
    return file.getvalue()


STREAMS = [zstandard.compress, bz2.compress, lzma.compress]
NAMES = ["zstd", "bzip2", "xz"]
NUMBERS = np.random.default_rng(0).integers(0, 10**9, 3000).tolist()
CSV = "".join(f"{cell}\n" for cell in ["a", *NUMBERS]).encode()


@pytest.mark.parametrize("pack", [*STREAMS, zipped], ids=[*NAMES, "zip"])
def test_tables_and_lines_are_unpacked(table, pack, tmp_path, small_blocks):
    assert table(pack(CSV)).columns == {"a": NUMBERS}
    pl.DataFrame({"a": [1, 2]}).write_parquet(file := io.BytesIO())
    assert table(pack(file.getvalue())).columns == {"a": [1, 2]}
    (tmp_path / "a").write_bytes(pack(b"one\ntwo\n"))
    [chunk] = read_lines([str(tmp_path / "a")], "text", Reading(tmp_path))
    assert chunk.frame["text"].to_list() == ["one", "two"]
    with pytest.raises(DataError, match="TensorFlow can't stream"):
        access.compression_of(str(tmp_path / "a"))


@pytest.mark.parametrize("pack", STREAMS, ids=NAMES)
def test_joined_streams_are_all_read_and_damage_never_passes_for_the_end(table, pack):
    first, second = pack(CSV[:9000]), pack(CSV[9000:])
    assert table(first + second).columns == {"a": NUMBERS}
    with pytest.raises(DataError, match="file1: the compressed data is cut short"):
        table(first + second[:-9])
    with pytest.raises(DataError, match="file1: the compressed data can't be unpacked"):
        table(first + b"?" + second[1:])


@pytest.mark.parametrize("pack", STREAMS, ids=NAMES)
def test_the_limit_on_expansion_holds(table, pack):
    with pytest.raises(DataError, match="expansion="):
        table(pack(b"1,2\n" * (1 << 18)) * 70, limits=Limits(expansion=10))


def test_a_zip_archive_is_bounded_and_holds_one_sound_file(table):
    with pytest.raises(DataError, match="expansion="):
        table(zipped(b"1,2\n" * (17 << 20), "a.csv"), limits=Limits(expansion=10))
    with pytest.raises(DataError, match="file1: this is a zip archive of several files"):
        table(zipped(CSV, "a.csv", "b.csv"))
    with pytest.raises(DataError, match="file1: .*archive is damaged"):
        table(zipped(CSV)[:-30])


def test_a_table_is_named_by_what_is_inside_the_packing(tmp_path):
    (tmp_path / "table.zip").write_bytes(zipped(CSV))
    (tmp_path / "prose.zip").write_bytes(zipped(CSV, "a.txt"))
    names = ["table.zip", "a.JSONL.zst", "a.arrow", "prose.zip", "a.txt.xz"]
    assert [is_named_as_table(str(tmp_path / name)) for name in names] == [1, 1, 1, 0, 0]


def test_a_libsvm_bomb_is_refused_before_any_of_it_is_parsed(tmp_path, monkeypatch):
    (tmp_path / "a").write_bytes(gzip.compress(b"1 qid:1 1:1\n" * (1 << 18)) * 100)
    monkeypatch.setattr(libsvm, "_split_lines", lambda chunk: pytest.fail("It was parsed."))
    with pytest.raises(DataError, match="expansion="):
        list(
            libsvm.read_libsvm([str(tmp_path / "a")], Reading(tmp_path, limits=Limits(expansion=9)))
        )


def test_a_parquet_bomb_is_refused_before_its_rows_are_read(table, tmp_path, monkeypatch):
    rows = pl.select(a=pl.repeat(True, 40_000_000))
    rows.write_parquet(tmp_path / "rows", row_group_size=10_000_000)
    rows.head(5000).with_columns(a=pl.lit("x" * 20_000)).write_parquet(tmp_path / "long")
    with pytest.raises(DataError, match="long: .*expansion="):
        table(tmp_path / "long")
    monkeypatch.setattr(parquet, "lazy_frames", lambda *_: pytest.fail("It was read."))
    with pytest.raises(DataError, match="rows: .*expansion="):
        table(tmp_path / "rows")
