"""The `predict` command."""

import os
from pathlib import Path
from typing import Any

from keras_datamodule.cli.output import check_suffix, write_frame
from keras_datamodule.cli.run_folder import read_run
from keras_datamodule.evaluation.predict import predict
from keras_datamodule.readers.files.access import find_files


def main(workdir: str, input: list[str], output: str, custom: list[str]) -> None:
    """Writes the predictions of a saved run. With no `--input`, for the module's own source."""
    target = Path(output)
    check_suffix("output", output)
    source = _source(input)
    patterns = source.values() if isinstance(source, dict) else input
    paths = [path for text in patterns for path in find_files(text)] if target.exists() else input
    if any(target.resolve() == Path(path).resolve() for path in paths):
        raise ValueError(f"--output={output} would overwrite the input. Name another file.")
    write_frame(predict(*read_run(Path(workdir), custom), source), output)


def _source(inputs: list[str]) -> Any:
    """Files, or `COLUMN=FILE` pairs for files of one value per line."""
    pairs = [text.partition("=") for text in inputs if not os.path.exists(text)]
    if inputs and len(pairs) == len(inputs) and all(n.isidentifier() and f for n, _, f in pairs):
        return {name: file for name, _, file in pairs}
    return inputs or None
