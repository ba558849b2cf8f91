import numpy as np
import pytest
import tensorflow as tf


def _feature(values):
    values = np.ravel(np.asarray(values, object)).tolist()
    if not values:
        return tf.train.Feature()
    if isinstance(values[0], str):
        return tf.train.Feature(bytes_list={"value": [value.encode() for value in values]})
    kind = "int64_list" if isinstance(values[0], int) else "float_list"
    return tf.train.Feature(**{kind: {"value": values}})


def _features(fields):
    return tf.train.Features(feature={name: _feature(values) for name, values in fields.items()})


def _example(fields):
    return tf.train.Example(features=_features(fields)).SerializeToString()


def _elwc(context, documents):
    # Field 1 of a BytesList is laid out as ELWC's examples are, and a retagged one as its context.
    listed = tf.train.BytesList(value=map(_example, documents)).SerializeToString()
    return listed + b"\x12" + tf.train.BytesList(value=[_example(context)]).SerializeToString()[1:]


def _sequence_example(context, documents):
    names = {name for document in documents for name in document}
    lists = {n: {"feature": [_feature(one.get(n, [])) for one in documents]} for n in names}
    message = tf.train.SequenceExample(
        context=_features(context), feature_lists={"feature_list": lists}
    )
    return message.SerializeToString()


def _example_in_example(context, documents):
    parts = {
        "serialized_context": {"bytes_list": {"value": [_example(context)]}},
        "serialized_examples": {"bytes_list": {"value": [*map(_example, documents)]}},
    }
    return tf.train.Example(features={"feature": parts}).SerializeToString()


def _detext(context, documents):
    fields = {}
    for document in documents:
        for name, values in document.items():
            fields.setdefault(name, []).extend(np.ravel(np.asarray(values, object)))
    return _example(context | fields)


_WRITERS = {
    "elwc": _elwc,
    "sequence_example": _sequence_example,
    "example_in_example": _example_in_example,
    "detext": _detext,
}


@pytest.fixture(params=_WRITERS)
def record_format(request):
    return request.param


@pytest.fixture
def write_lists(tmp_path):
    """Writes (context, documents) pairs in a TFRecord format. Bytes are written as they are."""

    def write(format, lists, name="lists.tfrecord", options=None):
        with tf.io.TFRecordWriter(str(tmp_path / name), options) as writer:
            for one in lists:
                writer.write(one if isinstance(one, bytes) else _WRITERS[format](*one))
        return str(tmp_path / name)

    return write


@pytest.fixture
def write_text(tmp_path):
    def write(content, name="data.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / name)

    return write
