"""What a run leaves in its `--workdir`. `config.json` carries the format version of the whole."""

import json
import shutil
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_datamodule.errors import MissingExtraError
from keras_datamodule.kind import pictures
from keras_datamodule.module.arguments import import_name
from keras_datamodule.module.base import DataModule
from keras_datamodule.module.serialization import name_of, serialize
from keras_datamodule.serving.runs import FORMAT_VERSION, open_run
from keras_datamodule.writing import replacing


def write_run(
    folder: Path,
    fields: Mapping[str, Any],
    data: DataModule,
    model: keras.Model,
    metrics: Mapping[str, Any],
    history: Mapping[str, list[float]],
) -> None:
    """Saves a finished run."""
    with tempfile.TemporaryDirectory() as scratch, replacing(folder / "model.keras") as file:
        model.save(saved := Path(scratch, "model.keras"))  # Keras writes only to such a name.
        with saved.open("rb") as content:
            shutil.copyfileobj(content, file)
    config = {"format_version": FORMAT_VERSION, **serialize(fields), "data": data.get_config()}
    for name, values in {"config": config, "metrics": metrics, "history": history}.items():
        with replacing(folder / f"{name}.json") as file:
            file.write(json.dumps(values, indent=2, default=_plain).encode() + b"\n")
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


def read_run(folder: Path, custom: Sequence[str]) -> tuple[keras.Model, DataModule]:
    """Opens the model and the module of a finished run. `custom` names the user's objects."""
    return open_run(folder, {name_of(found): found for found in map(import_name, custom)})


def _plain(value: Any) -> Any:
    is_small = hasattr(value, "__array__") and np.size(value) <= 100
    return np.asarray(value).tolist() if is_small else name_of(value)
