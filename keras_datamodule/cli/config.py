"""The schema of a run. A config file is a `get_config()` that fills in `new_config`.

Nothing here imports TensorFlow, so that a config loads at once.
"""

import inspect
import re
import runpy
import sys
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from keras_datamodule.errors import suggest

# A wheel has the configs inside the package, and a checkout beside it.
_FOLDERS = [Path(__file__).parents[up] / "configs" for up in (1, 2)]


def new_config(
    module: str,
    model: str,
    *,
    data: dict[str, Any],
    epochs: int,
    model_args: dict[str, Any] | None = None,
    patience: int | None = None,
    demo: str | None = None,
    metrics: list[str] | None = None,
) -> ConfigDict:
    """Returns a config with every field that a run reads.

    Args:
        module: A built-in module's name, or `"package.module:Class"`.
        model: `"package.module:function"`. It takes the module and `model_args`, and returns a
            compiled model.
        data: The module's arguments. Flags can set any that it takes, listed here or not.
        epochs: The most epochs to train for.
        model_args: Keywords for `model`. Flags can set any that it takes.
        patience: Stops after this many epochs without a better eval loss, and keeps the best
            weights.
        demo: `"package.module:function"`, for when `data.train` isn't set. It writes files into
            the folder that it is given, and returns the module's arguments for them.
        metrics: Those of `kdm.evaluate` to report, if not the usual ones for the kind of data.
    """
    return ConfigDict(
        {
            "module": module,
            "data": {"train": None, **data},
            "demo": demo,
            "model": model,
            "model_args": model_args or {},
            "epochs": epochs,
            "patience": patience,
            "seed": 0,  # Of the weights, and of the batches unless `data.seed` is set.
            "checkpoint_every": None,
            "distribution": None,
            "folds": None,  # Cross-validates, or backtests, before the run itself.
            "metrics": metrics,
            "quantiles": None,  # What the last axis of the model's output holds.
        },
        type_safe=False,
    )


def shipped_configs() -> dict[str, Path]:
    """The configs that come with the package, by name."""
    folder = next(filter(Path.is_dir, _FOLDERS))
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def split_variant(name: str) -> tuple[str, str | None]:
    """Takes ml_collections' argument off a config's name: "cfg.py:big" -> ("cfg.py", "big")."""
    for colon in re.finditer(":", name) if not Path(name).is_file() else ():
        if Path(file := name[: colon.start()]).is_file() or file in shipped_configs():
            return file, name[colon.end() :]
    return name, None


def find_config(name: str) -> Path:
    """The file that `--config` names."""
    shipped = shipped_configs()
    if path := Path(name) if Path(name).is_file() else shipped.get(name):
        return path
    hint = suggest(Path(name).stem, shipped) or f" Those are: {', '.join(shipped)}."
    raise ValueError(f"--config={name} is neither a file nor a shipped config.{hint}")


def read_config(path: Path, variant: str | None = None) -> Any:
    """Runs a config file, and returns what its `get_config()`, or `get_config(variant)`, does."""
    sys.path.append(str(path.resolve().parent))  # For the user's modules that lie beside it.
    defined = runpy.run_path(str(path), run_name=path.stem)
    if "get_config" not in defined:
        raise ValueError(f"{path} must define `get_config()`.")
    arguments = () if variant is None else (variant,)
    try:
        inspect.signature(defined["get_config"]).bind(*arguments)
    except TypeError as error:
        what = f'takes no variant, but got "{variant}"' if arguments else "needs a variant"
        usage = path if arguments else f"{path}:VARIANT"
        raise ValueError(f"`get_config` in {path} {what}. Pass --config={usage}.") from error
    return defined["get_config"](*arguments)
