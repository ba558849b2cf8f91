"""Counts the parts of serialised Examples, to find those that TensorFlow reads only in part.

Protocol buffers may write a list in several runs, and a SequenceExample has lists beside its
features. TensorFlow's fast parser takes the first run only and passes over those lists, silently.
"""

from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


class WireCounts(NamedTuple):
    """What some records hold together.

    Attributes:
        features: Empty ones too.
        runs: Of values. A feature that is written as usual has one, or none if it is empty.
        has_lists: Whether any record has the field in which a SequenceExample keeps its lists.
    """

    features: int
    runs: int
    has_lists: bool


def _outline_message() -> Any:
    """An Example in which all features merge into one, so that its keys and runs pile up."""
    fields = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="outline.proto")
    members: dict[str, dict[str, str | None]] = {  # Numbered from 1. None is repeated bytes.
        "Outline": {"features": "Features", "lists": None},
        "Features": {"entry": "Entry"},
        "Entry": {"keys": None, "feature": "Feature"},
        "Feature": {"texts": None, "floats": "Numbers", "ints": "Numbers"},
        "Numbers": {"runs": None},
    }
    for name, own in members.items():
        message = file.message_type.add(name=name)
        for number, (member, inner) in enumerate(own.items(), 1):
            label = fields.LABEL_OPTIONAL if inner else fields.LABEL_REPEATED
            kind = fields.TYPE_MESSAGE if inner else fields.TYPE_BYTES
            message.field.add(name=member, number=number, label=label, type=kind, type_name=inner)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Outline"))


_Outline = _outline_message()


def count_parts(joined: bytes) -> WireCounts:
    """Counts over records that were joined end to end, in one call."""
    outline = _Outline.FromString(joined)
    entry = outline.features.entry
    runs = len(entry.feature.texts) + len(entry.feature.floats.runs) + len(entry.feature.ints.runs)
    return WireCounts(len(entry.keys), runs, bool(outline.lists))
