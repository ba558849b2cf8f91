"""Fingerprints: which cached store serves a module, and whether its files have changed."""

import os
import re
import warnings
from collections.abc import Mapping
from typing import Any

from keras_datamodule.errors import DataError, printable
from keras_datamodule.kind import Kind
from keras_datamodule.prepare.fingerprint import Fingerprint
from keras_datamodule.prepare.recipe import Sources
from keras_datamodule.readers.files.access import is_file, is_remote, same_file_key, stamp
from keras_datamodule.readers.files.fingerprint import file_checksum
from keras_datamodule.readers.files.saved_datasets import info_path
from keras_datamodule.readers.files.sources import LineFiles, Source

# Raise it when a fix changes the examples that some source gives. Caches then rebuild, and older
# checkpoints may resume with another length of epoch.
REVISION = 4

_STORED_COLUMNS = 3  # Raise it when a kind stores other columns. Only caches rebuild.
_UNREADABLE = [0]


class Origin:
    """The sources of a store, and the state in which their files were found.

    `sides` are the kind's `side_sources`, if it is about to learn from them.
    """

    def __init__(self, kind: Kind, sources: Sources, sides: Sources | None = None) -> None:
        self.sources, self.with_sides = sources, {**sources, **(sides or {})}
        self._files = {
            name: [path for one in own for path in kind.files(one)]
            for name, own in self.with_sides.items()
        }
        for files in self._files.values():  # A saved dataset keeps its class names beside its data.
            files += filter(is_file, filter(None, dict.fromkeys(map(info_path, files))))
        self.stamps = {path: _stamp(path) for paths in self._files.values() for path in paths}
        _warn_of_shared_files(sources)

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
            in_memory = [_digest_data(s, Fingerprint()) for s in own if s.data is not None]
            found[f"{split} data"] = [*map(file_checksum, files), *in_memory]
        return found


def _stamp(path: str) -> list[int]:
    try:
        return stamp(path)
    except DataError:  # Its reader will say so, or skip the file under on_error="skip".
        return _UNREADABLE


def _warn_of_shared_files(sources: Sources) -> None:
    """Warns if one file is in two sources, or twice in a column, as its rows may then leak."""
    first: dict[Any, str] = {}
    for source in (one for split, own in sources.items() if split != "predict" for one in own):
        columns = source.data if isinstance(source.data, dict) else {}
        lines = {name: own.paths for name, own in columns.items() if isinstance(own, LineFiles)}
        for column, paths in {None: source.files, **lines}.items():
            for path in paths:
                if (key := (column, same_file_key(path))) in first:
                    warnings.warn(
                        f"{printable(path)} is read for `{first[key]}` and again for "
                        f"`{source.name}`, so held-out rows may also be trained on. Name it once.",
                        stacklevel=2,
                    )
                    return
                first[key] = source.name


def _digest_data(source: Source, fingerprint: Fingerprint) -> str:
    """The digest of what a source holds in memory. Where its files lie is no part of it."""
    data = source.data
    if isinstance(data, dict):
        data = {n: len(own.paths) if isinstance(own, LineFiles) else own for n, own in data.items()}
    return fingerprint.of_data(data)


def store_name(cls: type, settings: Mapping[str, Any], origin: Origin) -> tuple[str, str] | None:
    """Names a store by its recipe (class, arguments, sources) and its edition (files and code).

    If something has no fingerprint, a cached store could be stale. It then warns and gives None.
    """
    fingerprint = Fingerprint()
    sources = {
        split: [
            [
                [path if is_remote(path) else os.path.abspath(path) for path in source.paths],
                _digest_data(source, fingerprint),
            ]
            for source in own
        ]
        for split, own in origin.with_sides.items()
    }
    if unknown := sorted({*settings["unknown"], *fingerprint.unknown}):
        warnings.warn(
            f"{cls.__name__} is not cached, since a change to these objects could not be seen: "
            f"{', '.join(unknown)}. To use `cache_dir`, make them inside the hook that needs "
            "them, from arguments such as a path.",
            stacklevel=2,
        )
        return None
    lasting = {name: value for name, value in settings.items() if name != "edition"}
    recipe = [cls.__module__, cls.__qualname__, lasting, sources]
    edition = [list(origin.stamps.values()), settings["edition"], REVISION, _STORED_COLUMNS]
    readable = re.sub(r"\W", "", cls.__name__)
    return f"{readable}-{fingerprint.of_data(recipe)[:16]}", fingerprint.of_data(edition)[:16]
