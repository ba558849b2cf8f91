"""Opens the model and the module in a run's folder."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from keras_datamodule.errors import refuse_newer_format
from keras_datamodule.module.base import DataModule
from keras_datamodule.module.loading import load

FORMAT_VERSION = 1  # Of the whole folder. Its `config.json` carries it.


def open_run(
    folder: Path, custom_objects: Mapping[str, Any] | None
) -> tuple[keras.Model, DataModule]:
    """The model, without its optimizer, and the module of a finished run."""
    if not (folder / "model.keras").is_file():
        raise FileNotFoundError(
            f"{folder} has no model.keras. Pass the --workdir of a finished run."
        )
    if (config := folder / "config.json").is_file():
        version = json.loads(config.read_text("utf-8"))["format_version"]
        refuse_newer_format(folder, version, FORMAT_VERSION)
    data = load(folder / "datamodule", custom_objects)
    model = keras.saving.load_model(folder / "model.keras", custom_objects, compile=False)
    return model, data
