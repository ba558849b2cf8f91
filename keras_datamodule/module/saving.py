"""Saved modules: one JSON file with the class's name, its arguments and what it learnt."""

import json
import os
from typing import Any

from keras_datamodule.module.arguments import import_name, own_parameters
from keras_datamodule.module.core import Core
from keras_datamodule.module.fingerprint import settings_in
from keras_datamodule.module.serialization import (
    name_of,
    serialize,
    serialize_exactly,
    serialize_source,
    stand_in,
)
from keras_datamodule.module.watching import is_ours
from keras_datamodule.writing import replacing

FORMAT_VERSION = 1

FILE = "datamodule.json"
OUR_PREFIX = "keras_datamodule>"


def config_of(core: Core, keep_data: bool) -> dict[str, Any]:
    """The arguments of the outermost constructor, serialised."""
    arguments = core.held.calls[0]
    settings, own = settings_in(core.held, arguments), own_parameters(type(core.module))
    config = {}
    for name, value in arguments.items():
        if name in own and (name in settings or isinstance(value, os.PathLike)):
            config[name] = serialize_exactly(value)
        else:
            config[name] = (
                serialize(value) if name in settings else serialize_source(value, keep_data)
            )
    return config


def save(core: Core, path: str) -> None:
    """Writes the file. If that fails, an earlier save is still there."""
    module, learnt = core.module, core.learnt()
    config = config_of(core, keep_data=False)
    for name in config.keys() & {"transforms", "augment"}:
        config[name] = list(getattr(module, name))  # As functions: loading imports no name.
    for name in core.kind.function_arguments:
        if isinstance(config.get(name), str):
            config[name] = import_name(config[name])
    if any(name_of(function) == "<lambda>" for function in config.get("transforms", ())):
        raise ValueError(
            "A lambda in `transforms` can't be saved, since it has no name to be found by. Use "
            "`def`, and register it with Keras or pass it to `kdm.load` in `custom_objects`."
        )
    saved = {
        "format_version": FORMAT_VERSION,
        "class": OUR_PREFIX + type(module).__name__
        if is_ours(type(module))
        else name_of(type(module)),
        "config": config,
        "inputs": serialize(core.input_spec()),
        "learnt": learnt and learnt.stored,
    }
    text = json.dumps(saved, indent=1, default=stand_in) + "\n"
    try:
        with replacing(os.path.join(path, FILE)) as file:
            file.write(text.encode())
    except OSError as error:
        raise OSError(f"Can't save the module in {path}: {error}") from error
