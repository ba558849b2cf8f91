"""The `export` command."""

from pathlib import Path

from keras_datamodule.cli.run_folder import read_run
from keras_datamodule.serving.export import DESCRIPTION, EXTRAS, export


def main(workdir: str, output: str, custom: list[str]) -> None:
    """Writes a saved run as a SavedModel."""
    export(*read_run(Path(workdir), custom), output)
    print(f"Wrote {output}. {Path(output, EXTRAS, DESCRIPTION)} describes its inputs.")
