"""Tells whether serialised Examples are written in the one way that TensorFlow reads in full.

Protocol buffers may write a list in several runs, and may carry fields that an Example lacks.
TensorFlow's fast parser takes the first run only, and passes over such fields, without a word.
"""

from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# A record starts with a tag and its length. Entry n is the longest whose start takes n bytes.
_LONGEST = np.array([0, 0, *(2 ** (7 * size) + size for size in range(1, 5))])


def _outline_message() -> Any:
    """An Example that keeps all features when records are joined, but one run of each list."""
    fields = descriptor_pb2.FieldDescriptorProto
    once, repeated = fields.LABEL_OPTIONAL, fields.LABEL_REPEATED
    file = descriptor_pb2.FileDescriptorProto(name="outline.proto")
    for name, members in {  # Fields that aren't listed are kept as they are written.
        "Outline": [("features", 1, once, "Features")],
        "Features": [("entries", 1, repeated, "Entry")],
        "Entry": [("feature", 2, once, "Feature")],
        "Feature": [("texts", 1, once, None), ("floats", 2, once, "Run"), ("ints", 3, once, "Run")],
        "Run": [("packed", 1, once, None)],
    }.items():
        message = file.message_type.add(name=name)
        for member, number, label, inner in members:
            kind = fields.TYPE_MESSAGE if inner else fields.TYPE_BYTES
            message.field.add(name=member, number=number, label=label, type=kind, type_name=inner)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Outline"))


_Outline = _outline_message()


def is_plainly_written(records: list[bytes]) -> bool:
    """Whether the features, with one run for each list, account for every byte of the records."""
    sizes = np.fromiter(map(len, records), np.int64, len(records))
    starts = np.searchsorted(_LONGEST, sizes)
    return _Outline.FromString(b"".join(records)).features.ByteSize() == int((sizes - starts).sum())
