"""Notices when a user's hook changes the module, which a reload or a cache hit would lose."""

import contextlib
import warnings
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from keras_datamodule.module.held import KEY, held_by

_DEPTH = 3  # Deep enough for `self.scaler.mean_`, and for a list in a dict.


@contextlib.contextmanager
def watching(module: Any) -> Iterator[None]:
    """Warns once of each attribute that differs after the block."""
    before, held = _attributes(module), held_by(module)
    yield
    after = _attributes(module)
    if changed := {n for n in after if after[n] != before.get(n, KEY)} - held.changed:
        held.changed |= changed
        warnings.warn(lost_state(module, changed), stacklevel=2)


def lost_state(module: Any, names: set[str]) -> str:
    """Says why these attributes are a fault, and how to mend it."""
    return (
        f"{type(module).__name__} changed {', '.join(f'`self.{name}`' for name in sorted(names))} "
        "while reading its data. That state has seen held-out rows, and is lost after `kdm.load` "
        "and on a cache hit. Return it from `learn_from_train`, and use it in `encode_chunk`."
    )


def _attributes(module: Any) -> dict[str, Any]:
    """A summary of each attribute of the module and of the user's classes, sources aside."""
    classes = [c for c in type(module).__mro__[-2::-1] if not is_ours(c)]
    found = {name: value for owner in (*classes, module) for name, value in vars(owner).items()}
    sources = {id(source) for source in held_by(module).sources.values() if source is not None}
    return {
        name: _summary(value, _DEPTH)
        for name, value in found.items()
        if name != KEY and not name.startswith("__") and id(value) not in sources
    }


def _summary(value: Any, depth: int) -> Any:
    if isinstance(value, str | bytes | int | None):
        return value
    if isinstance(value, np.ndarray | np.generic | float) and not np.asarray(value).dtype.hasobject:
        return zlib.crc32(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
    if depth and isinstance(value, Mapping):
        return {key: _summary(item, depth - 1) for key, item in value.items()}
    if depth and isinstance(value, list | tuple | set):
        return [_summary(item, depth - 1) for item in value]
    # Objects keep their caches under private names, such as a Keras model's compiled functions.
    fields = getattr(value, "__dict__", {}) if not (callable(value) or is_ours(type(value))) else {}
    public = {name: item for name, item in fields.items() if not name.startswith("_")}
    return id(value), _summary(public, depth - 1) if depth else None


def is_ours(cls: type) -> bool:
    """Whether a class comes with this package."""
    return cls.__module__.startswith("keras_datamodule.")
