"""From a config and its overrides to a module and a model."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
from ml_collections import ConfigDict

import keras_datamodule
from keras_datamodule import checks
from keras_datamodule.cli.config import new_config
from keras_datamodule.cli.overrides import parse_source, parse_value, refuse_unknown, set_nested
from keras_datamodule.errors import DataError
from keras_datamodule.module.arguments import import_name, parameters_of
from keras_datamodule.module.base import DataModule

_WAYS_TO_HOLD_OUT = [(split, f"{split}_size", f"{split}_start") for split in ("eval", "test")]


@dataclass(frozen=True)
class Setup:
    """A config with its overrides applied.

    Attributes:
        fields: As `cli.config.new_config` lists them.
        flagged: The module's arguments that flags have set.
        model_flags: The flags that set the model's arguments, as they were given.
    """

    fields: dict[str, Any]
    flagged: frozenset[str]
    model_flags: tuple[str, ...]

    @classmethod
    def of(cls, config: Any, overrides: Mapping[str, str]) -> "Setup":
        """Applies the flags, refusing any that names no field or argument."""
        if not isinstance(config, ConfigDict | Mapping):
            raise TypeError(f"`get_config()` must return a ConfigDict. Received: {config!r}")
        values: dict[tuple[str, ...], Any] = {}
        # `module` and `model` go first: they say which arguments exist.
        for name, text in sorted(overrides.items(), key=lambda item: "." in item[0]):
            path = tuple(name.split("."))
            values[path] = _parse_override(_fields_of(config, values), path, text)
            _set_reference(config, path, values[path])
        fields = _fields_of(config, values)
        flagged = {path[1] for path in values if path[0] == "data" and len(path) > 1}
        checks.integer("config.epochs", fields["epochs"])
        checks.integer("config.seed", fields["seed"], 0)
        checks.optional_integer("config.patience", fields["patience"], 0)
        checks.optional_integer("config.checkpoint_every", fields["checkpoint_every"])
        checks.optional_integer("config.folds", fields["folds"], 2)
        if isinstance(fields["metrics"], str):
            fields["metrics"] = fields["metrics"].strip("[]").split(",")
        model_flags = [
            f"--config.{name}={text}"
            for name, text in overrides.items()
            if name.startswith("model_args")
        ]
        return cls(fields, frozenset(flagged), tuple(model_flags))

    def build_data(self, demo_folder: Path) -> DataModule:
        """Builds the module. With no `train`, it first writes the demo data into `demo_folder`."""
        module, arguments = _find(self.fields, "module"), dict(self.fields["data"])
        if arguments.get("train") is None:
            arguments.pop("train", None)
            if self.fields["demo"]:
                print("No --config.data.train: using synthetic demo data.", file=sys.stderr)
                demo_folder.mkdir(parents=True, exist_ok=True)
                demo = _find(self.fields, "demo")(demo_folder)
                arguments |= {name: v for name, v in demo.items() if name not in self.flagged}
        for ways in _WAYS_TO_HOLD_OUT:  # A flag for one way replaces the config's other ways.
            if any(arguments.get(way) is not None for way in self.flagged.intersection(ways)):
                arguments = {
                    n: v for n, v in arguments.items() if n in self.flagged or n not in ways
                }
        if "seed" in parameters_of(module):
            arguments.setdefault("seed", self.fields["seed"])
        return module(**arguments)

    def build_model(self, data: DataModule) -> keras.Model:
        """Builds the compiled model, with seeded weights."""
        keras.utils.set_random_seed(self.fields["seed"])
        build = _find(self.fields, "model")
        try:
            model = build(data, **self.fields["model_args"])
        except (ValueError, TypeError) as error:
            if isinstance(error, DataError) or not self.model_flags:
                raise
            flags = " ".join(self.model_flags)
            raise ValueError(f"The model can't be built with {flags}: {error}") from error
        if not getattr(model, "compiled", False):
            raise TypeError(f"`config.model` must return a compiled model. Received: {model!r}")
        return model


def _fields_of(config: Any, values: Mapping[tuple[str, ...], Any]) -> dict[str, Any]:
    """The defaults, then the config, then the flags' values."""
    fields = new_config("", "", data={}, epochs=1).to_dict()
    fields |= config.to_dict() if isinstance(config, ConfigDict) else config
    for path, value in values.items():
        set_nested(fields, path, value)
    for name in ("data", "model_args"):
        fields[name] = fields[name] or {}
        if not isinstance(fields[name], Mapping):
            raise TypeError(checks.expected(f"config.{name}", "a dict of arguments", fields[name]))
    return fields


def _set_reference(config: Any, path: Sequence[str], value: Any) -> None:
    """Sets a field that the config has, so that those made from its `get_ref` follow."""
    for name in path[:-1]:
        config = config.get(name) if isinstance(config, ConfigDict) else None
    if type(config) is ConfigDict and path[-1] in config:
        with config.ignore_type():
            config[path[-1]] = value


def _parse_override(fields: Mapping[str, Any], path: Sequence[str], text: str) -> Any:
    flag, (field, *inner) = "--config." + ".".join(path), path
    refuse_unknown(flag, field, fields, "the config")
    if not inner:
        return parse_value(text)
    if field not in ("data", "model_args"):
        nested = fields[field] if isinstance(fields[field], dict) else {}
        refuse_unknown(flag, inner[0], nested, f"config.{field}")
        return parse_value(text)
    owner = _find(fields, "module" if field == "data" else "model")
    parameters = parameters_of(owner) if field == "data" else _options_of(owner)
    refuse_unknown(flag, inner[0], [*parameters, *fields[field]], owner.__name__)
    if field == "data" and inner[0] in ("train", "eval", "test", "predict"):
        return parse_source(text)
    parameter = parameters.get(inner[0]) if len(inner) == 1 else None
    return parse_value(text, parameter.annotation if parameter else Any)


def _options_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    return dict(list(inspect.signature(function).parameters.items())[1:])


def _find(fields: Mapping[str, Any], field: str) -> Any:
    """What a field names, or the class or function that it holds."""
    if callable(value := fields[field]):
        return value
    if not value or not isinstance(value, str):
        raise ValueError(f'The config needs `{field}`, as "package.module:name".')
    if field == "module" and ":" not in value:
        modules = [name for name in keras_datamodule.__all__ if name.endswith("DataModule")]
        refuse_unknown("config.module", value, modules, "keras_datamodule")
        return getattr(keras_datamodule, value)
    return import_name(value)
