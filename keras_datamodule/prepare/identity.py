"""Fingerprints: which cached store serves a module, and whether its files have changed."""

import hashlib
import json
import os
import pickle
import re
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from keras_datamodule.errors import DataError
from keras_datamodule.kind import Kind
from keras_datamodule.prepare.recipe import Sources
from keras_datamodule.readers.files.access import stamp
from keras_datamodule.readers.files.fingerprint import data_checksum, file_checksum

# Raise it when a fix changes the examples that some source gives. Caches then rebuild, and older
# checkpoints may resume with another length of epoch.
REVISION = 2

_STORED_COLUMNS = 2  # Raise it when a kind stores other columns. Only caches rebuild.
_UNREADABLE = [0]


class Origin:
    """The sources of a store, and the state in which their files were found."""

    def __init__(self, kind: Kind, sources: Sources) -> None:
        self.sources = sources
        self._files = {s: [p for one in own for p in kind.files(one)] for s, own in sources.items()}
        self.stamps = {path: _stamp(path) for paths in self._files.values() for path in paths}

    def size(self, split: str) -> int:
        """The bytes of a source's files."""
        return sum(self.stamps[path][0] for path in self._files[split])

    def refuse_changes(self, when: str) -> None:
        """Raises if a file is no longer as it was found."""
        for path, before in self.stamps.items():
            if _stamp(path) != before:
                raise DataError(f"{path} changed {when}. Run again once it is completely written.")

    def checksums(self) -> dict[str, Any]:
        """For each source, a checksum of each file and of its data in memory."""
        self.refuse_changes("after it was prepared")
        found: dict[str, Any] = {}
        for split, own in self.sources.items():
            files = [path for path in self._files[split] if self.stamps[path] != _UNREADABLE]
            in_memory = [data_checksum(source.data) for source in own if source.data is not None]
            found[f"{split} data"] = [*map(file_checksum, files), *in_memory]
        return found


def _stamp(path: str) -> list[int]:
    try:
        return stamp(path)
    except DataError:  # Its reader will say so, or skip the file under on_error="skip".
        return _UNREADABLE


def store_name(cls: type, settings: Mapping[str, Any], origin: Origin) -> tuple[str, str]:
    """Names a store by its recipe (class, settings and sources) and the edition of its files."""
    described = {
        split: [
            [
                [path if "://" in path else os.path.abspath(path) for path in source.paths],
                list(source.data) if isinstance(source.data, dict) else None,
                data_checksum(source.data),
            ]
            for source in own
        ]
        for split, own in origin.sources.items()
    }
    recipe = _digest([cls.__module__, cls.__qualname__, settings, described])
    # A setting may name a file too: a vocabulary, a tokenizer.
    named = {text: stamp(text) for text in strings_in(settings) if _is_local_file(text)}
    readable = re.sub(r"\W", "", cls.__name__)
    edition = [list(origin.stamps.values()), named, REVISION, _STORED_COLUMNS]
    return f"{readable}-{recipe}", _digest(edition)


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


def strings_in(value: Any) -> Iterator[str]:
    """Every string among the values of some JSON."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def _is_local_file(text: str) -> bool:
    return "://" not in text and os.path.isfile(text) and os.access(text, os.R_OK)
