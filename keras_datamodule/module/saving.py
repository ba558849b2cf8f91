"""Saved modules: one JSON file with the class's name, its arguments and what it learnt."""

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

from keras_datamodule import paths
from keras_datamodule.module.arguments import (
    import_name,
    imported_names,
    own_parameters,
    spelled_in,
)
from keras_datamodule.module.core import Core
from keras_datamodule.module.fingerprint import settings_in
from keras_datamodule.module.serialization import (
    lossy_part,
    name_of,
    serialize,
    serialize_exactly,
    serialize_source,
    stand_in,
)
from keras_datamodule.module.watching import is_ours
from keras_datamodule.prepare.fingerprint import Fingerprint
from keras_datamodule.writing import replacing

FORMAT_VERSION = 2  # It adds "fold". A module that is no fold is still written as version 1.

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
        elif name in settings:
            config[name] = serialize(value)
        else:
            config[name] = serialize_source(value, keep_data)
    return config


def save(core: Core, path: str | os.PathLike[str]) -> None:
    """Writes the file. If that fails, an earlier save is still there."""
    path = paths.checked(path)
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
    _refuse_losses(core, config)
    # Two functions of one name are refused, except in `augment`, which predicting doesn't need.
    # It goes last, so that its function is the one that is renamed.
    names = _Names()
    config = {n: names.as_json(v, n) for n, v in sorted(config.items(), key=_is_augment)}
    cls = type(module)
    saved = {
        "format_version": 1,
        "class": OUR_PREFIX + cls.__name__ if is_ours(cls) else name_of(cls),
        "config": config,
        "inputs": serialize(core.input_spec()),
        "learnt": learnt and learnt.stored,
    }
    if fold := core.held.sizes.fold:
        saved |= {"format_version": FORMAT_VERSION, "fold": fold}
    text = json.dumps(saved, indent=1, default=stand_in) + "\n"
    try:
        with replacing(os.path.join(path, FILE)) as file:
            file.write(text.encode())
    except OSError as error:
        raise OSError(f"Can't save the module in {path}: {error}") from error


def _refuse_losses(core: Core, config: Mapping[str, Any]) -> None:
    """Refuses a subclass's own arguments if `kdm.load` couldn't give them back."""
    cls = type(core.module)
    for name in sorted(own_parameters(cls) & settings_in(core.held, core.held.calls[0]).keys()):
        if (part := lossy_part(core.held.calls[0][name])) is not None:
            raise ValueError(
                f"`{name}` can't be saved: its {type(part).__name__} would not come back as it is. "
                "Use a plain dict, tuple or array, or a dataclass."
            )
        if (texts := imported_names & {*_strings_in(config[name])}) and texts - spelled_in(cls):
            raise ValueError(
                f"`{name}` can't be saved: it names {min(texts)!r}, and loading imports nothing. "
                "Pass the function itself."
            )


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(item)


def _is_augment(item: tuple[str, Any]) -> bool:
    return item[0] == "augment"


class _Names:
    """Sees to it that each name in the file stands for one function or object."""

    def __init__(self) -> None:
        self._named: dict[str, Any] = {}

    def as_json(self, value: Any, argument: str) -> Any:
        return json.loads(json.dumps(value, default=lambda one: self._stand_in(one, argument)))

    def _stand_in(self, value: Any, argument: str) -> Any:
        entry = stand_in(value)
        content = entry["value"]
        if isinstance(content, list) or (
            isinstance(content, dict) and content["config"] is not None
        ):
            return entry  # It is rebuilt from what is saved.
        name = name_of(value)
        first = self._named.setdefault(name, value)
        if first is value or _are_equal(first, value):
            return entry
        if argument != "augment":
            raise ValueError(
                f'`{argument}` can\'t be saved: two different things are called "{name}", and '
                "would come back as one. Give each a `def` with a name of its own."
            )
        self._named[name := f"{name} {len(self._named) + 1}"] = value
        return entry | {"value": name if isinstance(content, str) else content | {"class": name}}


def _are_equal(first: Any, second: Any) -> bool:
    one, other = Fingerprint(), Fingerprint()
    is_same = (one.of(first), one.members()) == (other.of(second), other.members())
    return is_same and not one.unknown
