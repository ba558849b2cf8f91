"""What a run leaves in its `--workdir`. `config.json` carries the format version of the whole."""

import contextlib
import json
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_datamodule.errors import MissingExtraError
from keras_datamodule.kind import pictures
from keras_datamodule.module.base import DataModule
from keras_datamodule.module.saving import load
from keras_datamodule.module.serialization import name_of, serialize

FORMAT_VERSION = 1


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft to write, which takes the place of `path` only once it is complete."""
    draft = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_run(
    folder: Path,
    fields: Mapping[str, Any],
    data: DataModule,
    model: keras.Model,
    metrics: Mapping[str, Any],
    history: Mapping[str, list[float]],
) -> None:
    """Saves a finished run."""
    with replacing(folder / "model.keras") as draft:
        model.save(draft)
    config = {"format_version": FORMAT_VERSION, **serialize(fields), "data": data.get_config()}
    for name, content in {"config": config, "metrics": metrics, "history": history}.items():
        with replacing(folder / f"{name}.json") as draft:
            draft.write_text(json.dumps(content, indent=2, default=_plain) + "\n", "utf-8")
    data.save(folder / "datamodule")
    try:
        figure = pictures.draw(lambda figure: pictures.draw_curves(figure, history))
        figure.savefig(folder / "curves.png", dpi=120)
    except MissingExtraError as missing:
        print(f"No learning curves. {missing}")


def warn_of_other_model(folder: Path, fields: Mapping[str, Any]) -> None:
    """Warns where a run goes on with other `model_args`, which its checkpoint may override."""
    if not ((folder / "config.json").is_file() and (folder / "checkpoints").is_dir()):
        return
    before = json.loads((folder / "config.json").read_text("utf-8")).get("model_args")
    now = json.loads(json.dumps(serialize(fields["model_args"]), default=_plain))
    if before != now:
        warnings.warn(
            f"The run in {folder} had model_args={before}, and now has {now}. It goes on from its "
            "own weights and learning rate; for a new run, name another --workdir.",
            stacklevel=2,
        )


def read_run(folder: Path, custom_objects: Mapping[str, Any]) -> tuple[keras.Model, DataModule]:
    """Opens the model and the module of a finished run."""
    if not (folder / "model.keras").is_file():
        raise FileNotFoundError(
            f"{folder} has no model.keras. Pass the --workdir of a finished run."
        )
    version = json.loads((folder / "config.json").read_text("utf-8"))["format_version"]
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{folder} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade keras_datamodule."
        )
    data = load(folder / "datamodule", custom_objects)
    model = keras.saving.load_model(folder / "model.keras", dict(custom_objects), compile=False)
    return model, data


def _plain(value: Any) -> Any:
    is_small = hasattr(value, "__array__") and np.size(value) <= 100
    return np.asarray(value).tolist() if is_small else name_of(value)
