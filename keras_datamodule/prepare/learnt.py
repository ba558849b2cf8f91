"""What was learnt from train, in its stored form and ready for use."""

import base64
import io
import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from keras_datamodule.kind import Json, Kind

_ARRAY = "__npy__"  # {"__npy__": "..."} is an array: its `.npy` file in Base64.


@dataclass(frozen=True)
class Learnt:
    """The one value that training, evaluation and prediction all encode through.

    Attributes:
        stored: Plain JSON, as caches and saved modules hold it.
        values: The same, with its NumPy arrays unpacked.
        state: What the kind's `restore` made of that.
        is_frozen: Whether `kdm.load` brought it. A model was built for it, so it can't change.
    """

    stored: Json
    values: Json
    state: Any
    is_frozen: bool = False

    @classmethod
    def of(cls, kind: Kind, learnt: Json, is_frozen: bool = False) -> Self:
        """Passes it through JSON first, so that this run finds it just as a later one will."""
        text = json.dumps(learnt, default=_to_json)
        stored = json.loads(text)
        values = json.loads(text, object_hook=_from_json) if _ARRAY in text else stored
        return cls(stored, values, kind.restore(values), is_frozen)

    def amended(self, kind: Kind, entries: Json | None) -> Self:
        """With the entries that a kind's `encode` returned."""
        plain = json.loads(json.dumps(entries or {}, default=_to_json))
        if self.is_frozen or all(self.stored.get(key) == plain[key] for key in plain):
            return self
        return self.of(kind, self.stored | plain)


def _to_json(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_):
        return value.item()
    if not isinstance(value, np.ndarray) or value.dtype.hasobject:
        raise TypeError(
            f"What is learnt from train must be JSON and NumPy arrays, so that it can be saved. "
            f"Received: {value!r:.200}. Keep its numbers instead."
        )
    np.save(file := io.BytesIO(), value, allow_pickle=False)
    return {_ARRAY: base64.b64encode(file.getvalue()).decode()}


def _from_json(value: Json) -> Any:
    if value.keys() != {_ARRAY}:
        return value
    return np.load(io.BytesIO(base64.b64decode(value[_ARRAY])), allow_pickle=False)
