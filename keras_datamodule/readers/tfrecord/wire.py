"""Counts the parts of serialised Examples, to find those that TensorFlow reads only in part.

Protocol buffers may write a list in several runs: [1, 2, 3] as [1, 2] and then [3]. TensorFlow's
fast parser silently takes the first run only. It also ignores a SequenceExample's feature lists.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


class WireCounts(NamedTuple):
    """What some records hold together.

    Attributes:
        features: The number of features, empty ones too.
        runs: The number of runs of values. Usually a feature has one, or none if it is empty.
        has_lists: Whether any record has the field in which a SequenceExample keeps its lists.
    """

    features: int
    runs: int
    has_lists: bool


def message_class(messages: Mapping[str, Mapping[str, str]]) -> Any:
    """Defines protocol buffer messages without a .proto file, and returns the first one's class.

    Each message maps its fields, which are numbered from 1, to "bytes", to "repeated bytes" or to
    the name of another message.
    """
    proto = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="messages.proto")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, (field, holds) in enumerate(fields.items(), 1):
            label = proto.LABEL_REPEATED if holds == "repeated bytes" else proto.LABEL_OPTIONAL
            inner = holds if holds in messages else None
            kind = proto.TYPE_MESSAGE if inner else proto.TYPE_BYTES
            message.field.add(name=field, number=number, label=label, type=kind, type_name=inner)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(next(iter(messages))))


# An Example, but with one `entry` in place of its map of features. The parser merges a message that
# occurs again and appends to its repeated fields, so that entry collects every key and every run.
_Outline = message_class(
    {
        "Outline": {"features": "Features", "lists": "repeated bytes"},
        "Features": {"entry": "Entry"},
        "Entry": {"keys": "repeated bytes", "feature": "Feature"},
        "Feature": {"texts": "repeated bytes", "floats": "Numbers", "ints": "Numbers"},
        "Numbers": {"runs": "repeated bytes"},
    }
)


def count_parts(joined: bytes) -> WireCounts:
    """Counts over records that were joined end to end, in one call."""
    outline = _Outline.FromString(joined)
    entry = outline.features.entry
    runs = len(entry.feature.texts) + len(entry.feature.floats.runs) + len(entry.feature.ints.runs)
    return WireCounts(len(entry.keys), runs, bool(outline.lists))
