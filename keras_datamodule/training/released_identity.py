"""A run as checkpoints of format 1 describe it. Changing a result here strands those.

Later checkpoints are compared by fingerprint, and keep these values only to show them in errors.
"""

import json
import os
from collections.abc import Mapping
from typing import Any

from keras_datamodule.module.core import Core
from keras_datamodule.module.serialization import name_of, serialize
from keras_datamodule.readers.files.fingerprint import data_checksum, file_checksum

_LONGEST = 200


def outline(value: Any) -> Any:
    """JSON for a setting, with objects reduced to their names and local files to checksums."""
    return _portable(serialize(value))


def _portable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _portable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_portable, value)) if len(value) <= _LONGEST else data_checksum(value)
    # A bare word is more likely a column's name than a path.
    if isinstance(value, str) and (os.sep in value or "." in value) and os.path.isfile(value):
        return f"a file with checksum {file_checksum(value)}"
    if isinstance(value, str) and os.sep in value and os.path.isdir(value):
        return "a folder"
    if isinstance(value, str | int | float | None):
        return value
    return data_checksum(value) if hasattr(value, "__array__") else name_of(value)


def differing(saved: Mapping[str, Any], now: Mapping[str, Any], core: Core) -> list[str]:
    """The names in `saved` whose values have changed."""
    names = []
    for name, before in saved.items():
        after = now.get(name, None if name.endswith(" data") else before)
        if (split := name.removesuffix(" data")) != name and after:
            memory = [data_checksum(s.data) for s in core.find(split) if s.data is not None]
            after = [*after[: len(after) - len(memory)], *memory]
            # A file that was matched twice was also read twice.
            before = after if list(dict.fromkeys(before)) == after else before
        is_ordered = name == "features"  # The order of the columns in a matrix.
        texts = (json.dumps(v, sort_keys=not is_ordered) for v in (before, _as_of(before, after)))
        if len(set(texts)) > 1:
            names.append(name)
    return names


def _as_of(before: Any, after: Any) -> Any:
    """`after` without the unset fields that a spec, such as `kdm.Text`, has gained since."""
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return after
    if "__kdm__" in after and all(isinstance(v.get("value"), dict) for v in (before, after)):
        fields = after["value"].items()
        return after | {"value": {n: v for n, v in fields if v or n in before["value"]}}
    return {key: _as_of(before.get(key), item) for key, item in after.items()}
