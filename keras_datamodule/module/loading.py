"""Opens a saved module, without importing or running anything that it names."""

import json
import os
from collections.abc import Mapping
from typing import Any, NoReturn

import keras_datamodule
from keras_datamodule import paths
from keras_datamodule.errors import DataError, NewerFormatError, refuse_newer_format
from keras_datamodule.module.arguments import build, importing_only, spelled_in
from keras_datamodule.module.base import DataModule
from keras_datamodule.module.core import Core
from keras_datamodule.module.folds import make_fold
from keras_datamodule.module.saving import FILE, FORMAT_VERSION, OUR_PREFIX
from keras_datamodule.module.serialization import deserialize, find_custom
from keras_datamodule.prepare.learnt import Learnt


def load(
    path: str | os.PathLike[str], custom_objects: Mapping[str, Any] | None = None
) -> DataModule:
    """Opens a module that `save` wrote. It predicts without the training files.

    Nothing that the folder names is imported or run. Your own classes and functions are found in
    Keras's registry or in `custom_objects`.

    Args:
        path: The folder given to `save`.
        custom_objects: Your classes and functions, by name.

    Example:
        >>> data.save("preprocessing")
        >>> predictions = kdm.predict(model, kdm.load("preprocessing"), "birds.csv")
    """
    file = os.path.join(paths.saved_folder(path), FILE)
    saved = _read(file)
    cls = _find_class(saved["class"], custom_objects)
    with importing_only(spelled_in(cls)):
        try:
            config = dict(saved["config"])
            augment = config.pop("augment", None)
            config, inputs = deserialize(config, custom_objects), deserialize(saved["inputs"])
            if augment is not None:
                config["augment"] = [_for_training(entry, custom_objects) for entry in augment]
        except (KeyError, TypeError) as error:
            raise DataError(
                f"{file} is damaged, or doesn't fit your classes ({error!r}). Save it again."
            ) from error
        core = Core(build(cls, config))
        if fold := saved.get("fold"):
            make_fold(core, (fold[0], fold[1]))
        core.held.saved_inputs, kind = inputs, core.kind
        if saved["learnt"] is not None:
            core.held.learnt = Learnt.of(kind, saved["learnt"], is_frozen=True)
    return core.module


def _read(file: str) -> dict[str, Any]:
    if not paths.gfile(file).exists(file):
        raise FileNotFoundError(f"{file} doesn't exist. Pass the folder that `save` was given.")
    try:
        with paths.gfile(file).GFile(file, "rb") as stream:
            saved = json.loads(stream.read())
        refuse_newer_format(file, saved["format_version"], FORMAT_VERSION)
        return saved | {key: saved[key] for key in ("class", "config", "inputs", "learnt")}
    except NewerFormatError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"{file} is damaged ({error!r}). Save or copy it again.") from error


def _find_class(name: str, custom_objects: Mapping[str, Any] | None) -> Any:
    short = name.removeprefix(OUR_PREFIX)
    if name != short and short.endswith("DataModule") and short in keras_datamodule.__all__:
        return getattr(keras_datamodule, short)
    found = find_custom(name, custom_objects)
    if not (isinstance(found, type) and issubclass(found, DataModule)):
        raise TypeError(f'Expected "{name}" to be a subclass of DataModule. Received: {found!r}')
    return found


def _for_training(entry: Any, custom_objects: Mapping[str, Any] | None) -> Any:
    """Prediction needs no augmentation, so an unknown function fails only once it is used."""
    name = entry["value"]  # Never a bare name, which the constructor would import.
    try:
        return deserialize(entry, custom_objects)
    except ValueError as error:
        message = str(error)

    def unknown(*_: Any) -> NoReturn:
        raise ValueError(message)

    unknown.__name__ = name if isinstance(name, str) else name["class"]
    return unknown
