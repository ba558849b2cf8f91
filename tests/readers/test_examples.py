import json

import polars as pl
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_datamodule.errors import DataError
from keras_datamodule.ledger import BAD_RECORDS, Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.sources import resolve
from keras_datamodule.readers.limits import Limits
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.tfrecord import examples
from keras_datamodule.readers.tfrecord.examples import (
    ExampleParser,
    Field,
    examples_from,
    read_examples,
)
from keras_datamodule.readers.tfrecord.framing import RECORD

LISTS = {int: "int64_list", float: "float_list", bytes: "bytes_list"}


def example(**features):
    message = tf.train.Example()
    for name, values in features.items():
        feature = message.features.feature[name]
        if values:
            getattr(feature, LISTS[type(values[0])]).value.extend(values)
    return message.SerializeToString(deterministic=True)


def chunk_of(records, name="a.tfrecord"):
    return Chunk.at(pl.Series(RECORD, records, pl.Binary).to_frame(), name, "record", 1)


def parse(*files, skip=False, limits=None, **options):
    reading = Reading(None, limits=limits or Limits(), ledger=Ledger(skip))
    chunks = [chunk_of(records, f"part-{i}") for i, records in enumerate(files)]
    table = examples_from(chunks, reading, **options)
    return pl.concat([chunk.frame for chunk in table.chunks]), table.types, reading.ledger


def test_infers_scalars_vectors_and_ragged_features():
    frame, types, _ = parse(
        [
            example(n=[2**62], v=[1.0, 2.0], s=[b"a\0"], r=[b"x"]),
            example(),
            example(n=[-1], v=[3.0, 4.0], s=[b""], r=[b"y", b"\xff"]),
        ]
    )
    assert dict(frame.schema) == {
        "n": pl.Int64,
        "r": pl.List(pl.Binary),
        "s": pl.Binary,
        "v": pl.Array(pl.Float32, 2),
    }
    assert frame.rows() == [
        (2**62, [b"x"], b"a\0", [1, 2]),
        (None, None, None, None),
        (-1, [b"y", b"\xff"], b"", [3, 4]),
    ]
    assert json.loads(json.dumps(types))["v"] == ["float", 2]


def test_late_features_and_late_lengths_are_kept():
    frame, _, _ = parse([example()], [example(a=[1])], [example(a=[2, 3], b=[0.5, 1.0])])
    assert frame.rows() == [(None, None), ([1], None), ([2, 3], [0.5, 1])]


def test_an_empty_feature_of_any_kind_is_absent():
    empty = tf.train.Example()
    empty.features.feature["a"].float_list.SetInParent()
    frame, _, _ = parse([example(a=[1]), empty.SerializeToString(), example(a=[])])
    assert frame["a"].to_list() == [1, None, None]


def test_reads_only_what_is_asked_for():
    records = [example(a=[1], b=[2], c=[3]), example(a=[1], c=[b"odd"])]
    types = {"y": ["int", 1], "tags": ["bytes", "ragged"]}
    frame, _, _ = parse(
        records, columns=["b", "tags"], optional=["a", "y"], others=False, types=types
    )
    assert frame.to_dict(as_series=False) == {"b": [2, None], "tags": [None, None], "a": [1, 1]}


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (example(y=[1]), ', feature "v": the record lacks this feature'),
        (example(v=[1.0], y=[1]), ', feature "v": has length 1, where 2 is expected'),
        (example(v=[1.0, 2.0], y=[1.0]), ', feature "y": has type float, where int is expected'),
        (b"\x0a\x7fnonsense", ": this is not a serialised tf.train.Example"),
    ],
)
@pytest.mark.parametrize("at", [0, 2])
def test_a_bad_record_is_named_or_skipped(bad, message, at):
    records = [example(v=[1.0, 2.0], y=[y]) for y in (7, 8)]
    records.insert(at, bad)
    options = {"columns": ["v"], "complete": ["v"], "types": {"v": Field(length=2)}}
    with pytest.raises(DataError, match=f"part-0, record {at + 1}{message}"):
        parse(records, **options)
    frame, _, ledger = parse(records, skip=True, **options)
    assert frame["y"].to_list() == [7, 8]
    assert ledger.counts == {BAD_RECORDS: 1}


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(DataError, match='part-0.*"lable".*Did you mean "label"'):
        parse([example(label=[1])], columns=["lable"], others=False)


def test_too_many_features_are_refused():
    with pytest.raises(DataError, match="Limits\\(columns"):
        parse([example(a=[1], b=[1], c=[1])], limits=Limits(columns=2))


def test_the_parser_says_which_rows_it_kept():
    parser = ExampleParser(Reading(None, ledger=Ledger(True)))
    chunk, good = parser.parse(chunk_of([example(a=[1]), b"\xff", example(a=[2, 3])]))
    assert good.tolist() == [True, False, True]
    assert chunk.frame["a"].to_list() == [[1], [2, 3]]


@given(st.data(), st.booleans())
def test_a_mutated_example_is_read_as_protobuf_reads_it_or_counted(data, known):
    sound = example(a=[1, 300], b=[0.5], c=[b"text"])
    mutated = bytearray(sound)
    at = data.draw(st.integers(0, len(sound) - 1))
    mutated[at : at + data.draw(st.integers(0, 3))] = data.draw(st.binary(max_size=3))
    schema = ("abc", {"a": "int", "b": "float", "c": "bytes"}) if known else ()
    parser = ExampleParser(reading := Reading(None, ledger=Ledger(True)), *schema)
    chunk, good = parser.parse(chunk_of([sound, bytes(mutated), sound]))
    assert good[[0, 2]].all()
    assert chunk.frame["a", "b", "c"].row(-1) == ([1, 300], [0.5], [b"text"])
    if good[1]:
        features = tf.train.Example.FromString(bytes(mutated)).features.feature
        for name in "abc":
            kind = features[name].WhichOneof("kind") or "int64_list"
            values = list(getattr(features[name], kind).value) or None
            assert repr(chunk.frame[name].to_list()[1]) == repr(values)
    else:
        assert reading.ledger.counts == {BAD_RECORDS: 1}


def test_reads_real_files(data_dir, tmp_path):
    sources = resolve("train", data_dir / "ranking/detext/multitask.tfrecord")
    table = read_examples(sources, Reading(tmp_path))
    assert table.chunks.rows == 50
    assert table.types["wide_ftrs"] == ("float", 100)
    assert table.chunks.column("label").arr.sum().sum() == 262


def wrapped(number, *parts):
    """A field of a protocol buffer, for contents below 128 bytes."""
    content = b"".join(parts)
    return bytes([number << 3 | 2, len(content)]) + content


@pytest.mark.parametrize(
    ("feature", "values"),
    [
        (wrapped(3, wrapped(1, b"\1\2"), wrapped(1, b"\3")), [1, 2, 3]),
        (wrapped(3, wrapped(1, b"\1\2")) + wrapped(3, wrapped(1, b"\3")), [1, 2, 3]),
        (wrapped(2, wrapped(1, b"\0\0\x80?"), wrapped(1, b"\0\0\0@")), [1.0, 2.0]),
        (wrapped(1, wrapped(1, b"a")) + wrapped(1, wrapped(1, b"b")), [b"a", b"b"]),
        (wrapped(3, b"\x08\1\x08\2"), [1, 2]),
    ],
)
def test_a_list_that_is_written_in_several_runs_is_read_whole(feature, values):
    record = wrapped(1, wrapped(1, wrapped(1, b"v"), wrapped(2, feature)))
    for others in (True, False):
        records = [example(v=values, w=[1]), record + example(w=[1]), example(v=values, w=[])]
        frame, _, _ = parse(records if others else records[:2], columns=["v"], others=others)
        assert frame["v"].to_list() == [values] * frame.height


@pytest.mark.parametrize("options", [{}, {"columns": ["n"], "others": False}])
def test_ordinary_records_are_not_written_anew(monkeypatch, options):
    monkeypatch.setattr(examples, "_plain", None)
    records = [example(n=[-1, 2], v=[0.5], s=[b"a", b"b"], e=[]), b"", example(n=[3])]
    assert parse(records, **options)[0]["n"].to_list() == [[-1, 2], None, [3]]


def test_a_sequence_example_is_refused_unless_only_its_context_is_used():
    message = tf.train.SequenceExample()
    message.context.feature["y"].int64_list.value.append(1)
    message.feature_lists.feature_list["steps"].feature.add().float_list.value.append(0.5)
    records = [example(y=[0]), message.SerializeToString()]
    with pytest.raises(DataError, match='record 2, feature "steps": this is a SequenceExample'):
        parse(records, columns=["y"])
    assert parse(records, columns=["y"], others=False)[0]["y"].to_list() == [0, 1]
