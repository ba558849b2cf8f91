"""The entry point: flags, help, and errors as one clear message."""

import contextlib
import importlib
import logging
import os
import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from absl import flags

from keras_datamodule.cli.config import find_config, read_config, shipped_configs, split_variant
from keras_datamodule.cli.overrides import split_overrides
from keras_datamodule.errors import DataError, printable, suggest

HELP = """\
Usage: keras-datamodule COMMAND [FLAGS]

  train    Train, evaluate and save a run. Run again, it resumes.
             --config=NAME  --workdir=DIR  [--config.folds=N]
  evaluate Score a saved run on held-out data, in original units.
             --workdir=DIR  [--split=NAME]  [--by=COLUMN,...]  [--metrics=NAME,...]
             [--output=FILE]  [--predictions=FILE]  [--custom=package.module:name]
  predict  Predict with a saved run, into CSV or Parquet.
             --workdir=DIR  --input=FILE  --output=FILE  [--custom=package.module:name]
  export   Write a saved run as a SavedModel that takes raw columns.
             --workdir=DIR  --output=DIR  [--custom=package.module:name]
  prepare  Fill --config.data.cache_dir, here or on a Dask cluster.
             --config=NAME  [--scheduler=ADDRESS]
  inspect  Show splits, shapes, statistics, warnings and one decoded batch.
             --config=NAME  [--json]
  profile  Measure the pipeline, and how long the model waits for it.
             --config=NAME  [--steps=N]  [--nomodel]  [--json]

--config is a file, or one of: {configs}.
Set any of its fields, and any argument of its module, by flag:
  keras-datamodule train --config=timeseries --workdir=run --config.data.train=sales.csv

--config=FILE:VARIANT calls get_config(VARIANT). --flagfile=FILE reads flags, one a line.
--traceback shows where an error came from.
"""

_FLAGS_OF = {
    "train": ("config", "workdir"),
    "evaluate": ("workdir", "split", "by", "metrics", "output", "predictions", "custom"),
    "predict": ("workdir", "input", "output", "custom"),
    "export": ("workdir", "output", "custom"),
    "prepare": ("config", "scheduler"),
    "inspect": ("config", "json"),
    "profile": ("config", "steps", "model", "json"),
}
_PACKAGE = Path(__file__).parents[1]
_TRACED_FRAME = re.compile(
    r'File "(?P<file>.+)", line (?P<line>\d+), in (?P<name>\S+).*\n +(?P<code>.*)'
)


def run(command: str | None = None) -> NoReturn:
    """Runs the command line and exits. `train.py` names the command."""
    sys.path.append(os.getcwd())  # For the classes and functions that a config names.
    sys.exit(main([command, *sys.argv[1:]] if command else sys.argv[1:]))


def main(arguments: list[str]) -> int:
    """Runs a command, and returns the exit code."""
    if not arguments or {"--help", "-h", "--helpfull", "--helpshort"} & set(arguments):
        print(HELP.format(configs=", ".join(shipped_configs())), end="")
        return 0
    try:
        arguments = _with_flag_files(arguments)
        command, options, overrides = _parse(arguments)
        name, variant = split_variant(options.get("config", ""))
        config = find_config(name) if options.pop("config", None) is not None else None
        _start_quietly()
        if config is not None:
            from keras_datamodule.cli.setup import Setup

            options["setup"] = Setup.of(read_config(config, variant), overrides)
        with _plain_messages():
            importlib.import_module(f"keras_datamodule.cli.{command}").main(**options)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except Exception as error:
        if "--traceback" in arguments or (message := _message_of(error)) is None:
            raise
        print("Error: " + "\n".join(map(printable, message.splitlines())), file=sys.stderr)
        return 1
    return 0


def _with_flag_files(arguments: list[str]) -> list[str]:
    """Puts the lines of each `--flagfile` in its place."""
    try:
        return flags.FlagValues().read_flags_from_files(arguments)
    except flags.Error as error:
        raise ValueError(f"--flagfile: {error}") from error


def _parse(arguments: list[str]) -> tuple[str, dict, dict[str, str]]:
    values = flags.FlagValues()  # Our own, so that no flag leaks into a program that imports us.
    flags.DEFINE_string("config", None, "A config file or a shipped name.", flag_values=values)
    flags.DEFINE_string("workdir", None, "The run's folder.", flag_values=values)
    flags.DEFINE_multi_string("input", [], "FILE, or COLUMN=FILE.", flag_values=values)
    flags.DEFINE_string("output", None, "The file or folder to write.", flag_values=values)
    flags.DEFINE_string("scheduler", "", "A Dask scheduler's address.", flag_values=values)
    flags.DEFINE_string("split", "", "train, eval or test.", flag_values=values)
    flags.DEFINE_list("by", [], "Columns to score by.", flag_values=values)
    flags.DEFINE_list("metrics", [], "Names of metrics.", flag_values=values)
    flags.DEFINE_string("predictions", "", "A file for the scored rows.", flag_values=values)
    flags.DEFINE_multi_string("custom", [], "Your classes and functions.", flag_values=values)
    flags.DEFINE_integer("steps", 200, "Batches to measure.", lower_bound=2, flag_values=values)
    flags.DEFINE_bool("model", True, "Whether to measure with the model.", flag_values=values)
    flags.DEFINE_bool("json", False, "Print JSON.", flag_values=values)
    flags.DEFINE_bool("traceback", False, "Show tracebacks.", flag_values=values)

    rest, overrides = split_overrides(arguments)
    try:
        _, *words = values(["keras-datamodule", *rest])
    except flags.Error as error:
        hint = suggest(getattr(error, "flagname", ""), list(values))
        raise ValueError(f"{error}.{hint} See --help.") from error
    command, *extra = words or [""]
    if command not in _FLAGS_OF:
        hint = suggest(command, _FLAGS_OF)
        raise ValueError(f'"{command}" is not one of the commands, {", ".join(_FLAGS_OF)}.{hint}')
    own = _FLAGS_OF[command]
    extra += [
        f"--{name}" for name in values if values[name].present and name not in (*own, "traceback")
    ]
    extra += [f"--config.{name}" for name in overrides if "config" not in own]
    if extra:
        raise ValueError(f"`{command}` doesn't take {extra[0]}. See --help.")
    options = {name: values[name].value for name in own}
    if command == "evaluate":
        options["output"] = options["output"] or ""  # It prints the scores anyway.
    if missing := [name for name, value in options.items() if value is None]:
        raise ValueError(f"`{command}` needs --{missing[0]}. See --help.")
    return command, options, overrides


def _start_quietly() -> None:
    """Imports TensorFlow without its chatter, some of which comes before it reads its log level."""
    if "tensorflow" in sys.modules or "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    stderr = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        import tensorflow as tf

        tf.config.list_physical_devices()
        tf.get_logger().setLevel(logging.ERROR)
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


@contextlib.contextmanager
def _plain_messages() -> Iterator[None]:
    """Shows our log and Python's warnings as bare lines."""
    logger, handler = logging.getLogger("keras_datamodule"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.propagate = False
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: logger.warning("Warning: %s", message)
            yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


def _message_of(error: Exception) -> str | None:
    """The message of a fault in data, flags or the machine. A bug keeps its traceback."""
    if "in user code:\n" in (text := str(error)) and not hasattr(error, "error_code"):
        return _fault_in_tracing(text)
    if hasattr(error, "error_code"):  # A stream's fault, in TensorFlow's wrapping.
        return "\n".join(
            line.rpartition("}} ")[2].partition(" [Op:")[0]
            for line in getattr(error, "message", "").splitlines()
            if line.strip() and not line.startswith((" ", "\t"))
        )
    raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    is_ours = isinstance(error, ValueError | TypeError) and raised_in.is_relative_to(_PACKAGE)
    return str(error) if is_ours or isinstance(error, DataError | OSError | ImportError) else None


def _fault_in_tracing(text: str) -> str:
    """AutoGraph's account of an error in a transform or a parser, with only the user's frames."""
    frames = list(_TRACED_FRAME.finditer(text))
    cause = text[frames[-1].end() :] if frames else text
    cause = re.sub(r"outer_factory\.<locals>\.inner_factory\.<locals>\.tf__", "", cause.strip())
    places = [
        f"  {frame['file']}, line {frame['line']}, in {frame['name']}: {frame['code']}"
        for frame in frames
        if not Path(frame["file"]).is_relative_to(_PACKAGE)
    ]
    return "\n".join([f"A function that the config names failed. {cause}", *places])
