"""The `inspect` command."""

import dataclasses
import reprlib
import tempfile
from json import dumps
from pathlib import Path

from keras_datamodule.cli.setup import Setup
from keras_datamodule.errors import printable
from keras_datamodule.module.description import Description
from keras_datamodule.module.inspection import inspect
from keras_datamodule.module.text_tables import as_text, show


def main(setup: Setup, json: bool) -> None:
    """Prints what the module holds."""
    with tempfile.TemporaryDirectory() as demo_folder:
        data = setup.build_data(Path(demo_folder))
        report = inspect(data)
        if json:
            print(dumps(report, indent=2, default=str))
            return
    print(Description(*(report[field.name] for field in dataclasses.fields(Description))))
    statistics = [
        [show(name), split, *map(show, fields[name].values())]
        for name in report["statistics"]["train"]
        for split, fields in report["statistics"].items()
        if name in fields
    ]
    brief = reprlib.Repr()
    brief.maxlist, brief.maxstring = 4, 100
    batch = [[show(name), brief.repr(values)] for name, values in report["batch"].items()]
    header = ["Field", "Split", "Mean", "Std", "Min", "Max"]
    print(as_text([(header, statistics), (["Field", "A decoded batch"], batch)]), end="\n\n")
    print("\n".join(f"Warning: {printable(text)}" for text in report["warnings"]) or "No warnings.")
