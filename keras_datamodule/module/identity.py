"""Fingerprints: which cached store serves a module, and whether its files have changed."""

import hashlib
import json
import os
import pickle
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from keras_datamodule.errors import DataError
from keras_datamodule.module.serialization import serialize
from keras_datamodule.readers.files.access import stamp
from keras_datamodule.readers.files.fingerprint import data_checksum
from keras_datamodule.readers.files.sources import Source

Stamps = dict[str, list[int]]

# Raise it when a fix changes the examples that some source gives. Caches then rebuild, and older
# checkpoints may resume with another length of epoch.
REVISION = 2


def stamp_files(paths: Sequence[str]) -> Stamps:
    """Notes the state of each file."""
    return {path: stamp(path) for path in paths}


def refuse_changes(stamps: Stamps, when: str) -> None:
    """Raises if a file is no longer as `stamps` has it."""
    for path, before in stamps.items():
        if stamp(path) != before:
            raise DataError(f"{path} changed {when}. Run again once it is completely written.")


def store_name(
    cls: type,
    settings: Mapping[str, Any],
    sources: Mapping[str, Sequence[Source]],
    stamps: Stamps,
) -> tuple[str, str]:
    """Names a store by its recipe (class, settings and sources) and the edition of its files."""
    settings = serialize(settings)
    described = {
        split: [
            [
                [path if "://" in path else os.path.abspath(path) for path in source.paths],
                list(source.data) if isinstance(source.data, dict) else None,
                data_checksum(source.data),
            ]
            for source in parts
        ]
        for split, parts in sources.items()
    }
    recipe = _digest([cls.__module__, cls.__qualname__, settings, described])
    # A setting may name a file too: a vocabulary, a tokenizer.
    named = stamp_files([text for text in _strings(settings) if _is_local_file(text)])
    readable = re.sub(r"\W", "", cls.__name__)
    return f"{readable}-{recipe}", _digest([list(stamps.values()), named, REVISION])


def _digest(value: Any) -> str:
    text = json.dumps(value, default=_describe_object)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _describe_object(value: Any) -> Any:
    """What identifies a setting that has no JSON form. Failing all else, the store is rebuilt."""
    if code := getattr(value, "__code__", None):
        constants = [item for item in code.co_consts if not hasattr(item, "co_code")]
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        state = data_checksum([constants, captured, value.__defaults__, code.co_names])
        return [value.__qualname__, code.co_code.hex(), state, repr(getattr(value, "__self__", ""))]
    if re.search(r" at 0x[0-9a-f]+", repr(value)):  # The next object may get the same address.
        try:
            return hashlib.sha256(pickle.dumps(value)).hexdigest()
        except Exception:  # Whatever an object's own pickling raises.
            return uuid.uuid4().hex
    return data_checksum(value)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _is_local_file(text: str) -> bool:
    return "://" not in text and os.path.isfile(text) and os.access(text, os.R_OK)
