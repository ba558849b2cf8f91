"""Constructor arguments to JSON and back. Reading imports nothing that the JSON names."""

import dataclasses
import datetime
import enum
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_datamodule.features import categorical, numeric, raw, sparse, text
from keras_datamodule.features.spec import Spec
from keras_datamodule.readers.files.sources import Mixture, is_path, is_paths
from keras_datamodule.readers.limits import Limits

_TAG = "__kdm__"
_LARGEST_ARRAY = 10_000  # A larger one is data rather than a setting.
_PLAIN: dict[str, Any] = {
    "Path": Path,
    "tuple": tuple,
    "set": set,
    "ndarray": lambda value: np.array(*value),
    "bytes": bytes.fromhex,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "datetime64": np.datetime64,
    "timedelta": lambda microseconds: datetime.timedelta(microseconds=microseconds),
    "timedelta64": lambda value: np.timedelta64(*value),
    "dtype": tf.as_dtype,
    "TensorSpec": lambda value: tf.TensorSpec(*value),
    "SparseTensorSpec": lambda value: tf.SparseTensorSpec(*value),
}
_SPECS = (numeric.Numeric, categorical.Categorical, text.Text, sparse.Sparse, raw.Raw)
_TF_FEATURES = (
    tf.io.FixedLenFeature,
    tf.io.VarLenFeature,
    tf.io.FixedLenSequenceFeature,
    tf.io.SparseFeature,
)


def serialize(value: Any) -> Any:
    """Returns JSON. What has no such form, such as a function or a frame, is left as it is."""
    if isinstance(value, np.datetime64):
        return _tagged("datetime64", str(value))
    if isinstance(value, np.timedelta64):
        steps, (unit, multiple) = int(value.astype(np.int64)), np.datetime_data(value.dtype)
        return _tagged("timedelta64", [steps * multiple, unit])
    if isinstance(value, np.ndarray) and value.size > _LARGEST_ARRAY and value.dtype.kind in "biuf":
        return value
    if isinstance(value, np.generic | np.ndarray):
        return serialize(value.tolist())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, bytes):
        return _tagged("bytes", value.hex())
    if isinstance(value, datetime.date):
        name = "datetime" if isinstance(value, datetime.datetime) else "date"
        return _tagged(name, value.isoformat())
    if isinstance(value, datetime.timedelta):
        return _tagged("timedelta", value // datetime.timedelta(microseconds=1))
    if isinstance(value, tf.DType):
        return _tagged("dtype", value.name)
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    if isinstance(value, tf.TensorSpec | tf.SparseTensorSpec):
        return _tagged(type(value).__name__, [serialize(value.shape), value.dtype.name])
    if isinstance(value, _TF_FEATURES):
        return _tagged(type(value).__name__, serialize(value._asdict()))
    if isinstance(value, Spec | Limits):
        fields = [field.name for field in dataclasses.fields(value) if field.init]  # type: ignore[arg-type]
        return _tagged(type(value).__name__, {f: serialize(getattr(value, f)) for f in fields})
    if isinstance(value, Mapping):
        if _has_plain_keys(value):
            return {key: serialize(item) for key, item in value.items()}
        return _tagged("dict", serialize(list(value.items())))
    if isinstance(value, list | tuple | range | tf.TensorShape):
        return [serialize(item) for item in value]
    return value


def serialize_exactly(value: Any) -> Any:
    """As `serialize`, for a user's constructor, which may need a tuple or a `Path` to stay one."""
    if isinstance(value, Path):
        return _tagged("Path", str(value))
    if isinstance(value, np.ndarray):
        return value
    if type(value) is list:
        return list(map(serialize_exactly, value))
    if type(value) in (tuple, set):
        items = sorted(value, key=repr) if type(value) is set else value
        return _tagged(type(value).__name__, list(map(serialize_exactly, items)))
    if type(value) is dict:
        items = {key: serialize_exactly(item) for key, item in value.items()}
        pairs = [[serialize_exactly(key), item] for key, item in items.items()]
        return items if _has_plain_keys(items) else _tagged("dict", pairs)
    return serialize(value)


def _has_plain_keys(mapping: Mapping[Any, Any]) -> bool:
    return all(isinstance(key, str) and key != _TAG for key in mapping)


def lossy_part(value: Any) -> Any:
    """A part of a user's own argument that would come back as something less, or None."""
    if isinstance(value, np.ndarray):
        return value if np.ma.is_masked(value) or value.dtype.names else None
    if isinstance(value, _TF_FEATURES) or not isinstance(value, Mapping | list | tuple | set):
        is_rebuilt = dataclasses.is_dataclass(value) and not isinstance(value, type | Spec)
        return lossy_part(getattr(value, "__dict__", None)) if is_rebuilt else None
    if hasattr(value, "_fields") or hasattr(value, "__missing__"):  # namedtuple, defaultdict
        return value
    parts = map(lossy_part, value.values() if isinstance(value, Mapping) else value)
    return next((part for part in parts if part is not None), None)


def serialize_source(source: Any, keep_data: bool) -> Any:
    """As `serialize`. A source that holds data in memory is kept as it is, or becomes None."""
    if isinstance(source, Mixture):
        sources = [serialize_source(part, keep_data) for part in source.sources]
        if any(part is None for part in sources):
            return None
        options = {"weights": source.weights, "epoch_size": source.epoch_size}
        return _tagged("Mixture", {"sources": sources, **options})
    if is_paths(source):
        return serialize(source)
    if isinstance(source, Mapping) and all(map(_is_line_files, source.values())):
        return {
            name: os.fspath(files) if is_path(files) else [_tagged("Path", str(f)) for f in files]
            for name, files in source.items()
        }
    return source if keep_data else None


def _is_line_files(column: Any) -> bool:
    is_list = isinstance(column, list | tuple) and len(column) > 0
    return is_path(column) or (is_list and all(isinstance(item, os.PathLike) for item in column))


def stand_in(value: Any) -> dict[str, Any]:
    """JSON for what `serialize` left. A user's class or function must be given again to read it."""
    if isinstance(value, np.ndarray):
        return _tagged("ndarray", [serialize(value.tolist()), value.dtype.str])
    if hasattr(value, "__name__"):
        return _tagged("custom", name_of(value))
    config = None
    if hasattr(value, "get_config"):
        config = value.get_config()
    elif dataclasses.is_dataclass(value):
        config = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    elif isinstance(value, enum.Enum):
        config = {"value": value.value}
    return _tagged("object", {"class": name_of(value), "config": serialize_exactly(config)})


def name_of(value: Any) -> str:
    """The name under which Keras knows a class or a function, or an object's class."""
    return keras.saving.get_registered_name(value if hasattr(value, "__name__") else type(value))


def find_custom(name: str, custom_objects: Mapping[str, Any] | None) -> Any:
    """Looks a user's class or function up in `custom_objects` and in Keras's registry."""
    given = custom_objects or {}
    found = given.get(name) or keras.saving.get_registered_object(name)
    if found := found or given.get(name.rpartition(">")[2]):
        return found
    raise ValueError(
        f'The saved module uses "{name}", which isn\'t known here. Pass custom_objects='
        f'{{"{name}": ...}}, or decorate it with @keras.saving.register_keras_serializable() '
        "and import it first. The `predict` command takes --custom=package.module:name."
    )


def deserialize(value: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """The inverse of `serialize`, except that tuples come back as lists."""
    if type(value) is list:
        return [deserialize(item, custom_objects) for item in value]
    if type(value) is not dict:
        return value
    if _TAG not in value:
        return {key: deserialize(item, custom_objects) for key, item in value.items()}
    tag, content = value[_TAG], deserialize(value["value"], custom_objects)
    if tag == "custom":
        return find_custom(content, custom_objects)
    if tag == "object":
        return _rebuild(content["class"], content["config"], custom_objects)
    if tag == "dict":
        return dict(content)
    if tag in _PLAIN:
        return _PLAIN[tag](content)
    classes = {cls.__name__: cls for cls in (Mixture, Limits, *_TF_FEATURES, *_SPECS)}
    if not isinstance(found := classes.get(tag) or find_custom(tag, custom_objects), type):
        raise TypeError(f'"{tag}" is no class')  # A function would be run.
    return found(**content)


def _rebuild(name: str, config: Any, custom_objects: Mapping[str, Any] | None) -> Any:
    if not isinstance(found := find_custom(name, custom_objects), type):
        return found  # The object itself.
    if config is None:
        raise ValueError(
            f'The saved module uses an object of class "{name}", which has no `get_config` to be '
            f'rebuilt by. Pass the object itself: custom_objects={{"{name}": {name}(...)}}.'
        )
    return found.from_config(config) if hasattr(found, "from_config") else found(**config)


def _tagged(tag: str, content: Any) -> dict[str, Any]:
    return {_TAG: tag, "value": content}
