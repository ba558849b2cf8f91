import gzip
import itertools
import zlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_datamodule.errors import DataError
from keras_datamodule.ledger import BAD_RECORDS, Ledger
from keras_datamodule.readers.limits import Limits
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.tfrecord.framing import RECORD, holds_records, read_records

THREE = [b"first", b"second", b"third"]
PACKERS = [bytes, gzip.compress, zlib.compress]


def framed(records):
    """The bytes that TensorFlow's own writer gives."""
    with tf.io.TFRecordWriter("ram://framing/file") as writer:
        for record in records:
            writer.write(record)
    content = tf.io.gfile.GFile("ram://framing/file", "rb").read()
    tf.io.gfile.remove("ram://framing/file")
    return content


def read(folder, *contents, skip=False, **limits):
    paths = [folder / f"part-{i}" for i in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    reading = Reading(folder, limits=Limits(**limits), ledger=Ledger(skip))
    chunks = list(read_records(list(map(str, paths)), reading))
    records = [record for chunk in chunks for record in chunk.frame[RECORD]]
    return records, chunks, reading.ledger


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("records")


@given(st.lists(st.binary(max_size=70), min_size=1), st.sampled_from(PACKERS))
def test_reads_what_tensorflow_wrote(folder, records, pack):
    assert read(folder, pack(framed(records)))[0] == records
    assert holds_records(str(folder / "part-0"))


@pytest.mark.parametrize("pack", PACKERS)
def test_records_can_straddle_blocks_and_exceed_them(folder, pack):
    rng = np.random.default_rng(0)
    records = [rng.bytes(size) for size in [700_001, 700_002, 0, 3_000_003, 5, 900_000, 1]]
    found, chunks, _ = read(folder, pack(framed(records)))
    assert found == records
    assert len(chunks) > 1
    assert [n for chunk in chunks for n in chunk.places["number"]] == [1, 2, 3, 4, 5, 6, 7]


def test_small_files_share_a_chunk_and_keep_their_places(folder):
    _, [chunk], ledger = read(folder, framed(THREE), b"", framed(THREE))
    assert chunk.where(2).endswith("part-0, record 3")
    assert chunk.where(3).endswith("part-2, record 1")
    assert ledger.counts == {"empty files": 1}


def test_reads_remote_files(folder):
    with tf.io.TFRecordWriter("ram://remote/file", "GZIP") as writer:
        writer.write(b"far")
    [chunk] = read_records(["ram://remote/file"], Reading(folder))
    assert chunk.frame[RECORD].to_list() == [b"far"]


def test_a_truncated_file_is_named_or_skipped(folder):
    contents = framed(THREE), gzip.compress(framed(THREE)), framed(THREE)[:-5]
    with pytest.raises(DataError, match="part-2, record 3: the record is truncated"):
        read(folder, *contents)
    records, _, ledger = read(folder, *contents, skip=True)
    assert records == THREE + THREE + THREE[:2]
    assert ledger.counts == {BAD_RECORDS: 1}


@pytest.mark.parametrize(
    ("content", "message"), [(b"", "no records"), (b"a,b\n1,2\n3,4\n5,6\n", "not a TFRecord file")]
)
@pytest.mark.parametrize("skip", [False, True])
def test_a_file_without_records_is_an_error(folder, content, message, skip):
    with pytest.raises(DataError, match=f"part-0.*{message}"):
        read(folder, content, skip=skip)


def test_a_wrong_gzip_trailer_costs_no_record(folder):
    records, _, ledger = read(folder, gzip.compress(framed(THREE))[:-8] + bytes(8), skip=True)
    assert records == THREE
    assert "compressed data is cut short or corrupt" in ledger.first_fault


def test_a_record_beyond_the_limit_is_refused(folder):
    with pytest.raises(DataError, match="record 2: has 6 bytes.*record_bytes"):
        read(folder, framed(THREE), record_bytes=5)


@given(st.data(), st.sampled_from(["flip", "delete", "insert"]))
def test_damage_costs_only_the_record_that_it_hits(folder, data, damage):
    records = [bytes([65 + i]) * size for i, size in enumerate([3, 40, 0, 17, 300, 1])]
    content = bytearray(framed(records))
    ends = list(itertools.accumulate(len(record) + 16 for record in records))
    at = data.draw(st.integers(1, len(content) - 1).filter(lambda at: at not in ends))
    hit = sum(end <= at for end in ends)
    if damage == "flip":
        content[at] ^= data.draw(st.integers(1, 255))
    else:
        content[at : at + (damage == "delete")] = b"" if damage == "delete" else b"\xfe\xfd"
    with pytest.raises(DataError, match=f"part-0, record {hit + 1}:"):
        read(folder, content)
    found, [chunk], ledger = read(folder, content, skip=True)
    assert found == records[:hit] + records[hit + 1 :]
    assert chunk.places["number"].to_list() == [n for n in range(1, 7) if n != hit + 1]
    assert ledger.counts == {BAD_RECORDS: 1}


@given(st.sets(st.integers(0, 7), max_size=7))
def test_any_number_of_corrupt_records_are_counted_one_by_one(folder, corrupt):
    records = [b"record %d" % i for i in range(8)]
    content = framed(records)
    for i in corrupt:
        content = content.replace(records[i], records[i].upper())
    found, [chunk], ledger = read(folder, content, skip=True)
    sound = [i for i in range(8) if i not in corrupt]
    assert found == [records[i] for i in sound]
    assert chunk.places["number"].to_list() == [i + 1 for i in sound]
    assert ledger.counts.get(BAD_RECORDS, 0) == len(corrupt)


@given(st.data(), st.sampled_from(PACKERS))
def test_a_mutated_file_gives_true_records_and_reports_any_loss(folder, data, pack):
    records = [b"%d" % (i**9) for i in range(40)]
    content = bytearray(pack(framed(records)))
    for _ in range(data.draw(st.integers(1, 4))):
        at = data.draw(st.integers(0, len(content) - 1))
        content[at : at + data.draw(st.integers(0, 9))] = data.draw(st.binary(max_size=9))
    found, _, ledger = read(folder, framed([b"sound"]), content, skip=True)
    assert found[1:] == [record for record in records if record in found]
    assert found[1:] == records or ledger.counts[BAD_RECORDS]
