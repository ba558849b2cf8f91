"""The `profile` command."""

import tempfile
from json import dumps
from pathlib import Path

from keras_datamodule.cli.setup import Setup
from keras_datamodule.module.text_tables import as_text, show
from keras_datamodule.training.profiling import profile_model, profile_pipeline


def main(setup: Setup, steps: int, model: bool, json: bool) -> None:
    """Prints how fast batches come alone, where their time goes, and how long the model waits."""
    with tempfile.TemporaryDirectory() as demo_folder:
        data = setup.build_data(Path(demo_folder))
        report = profile_pipeline(data, steps)
        if model and setup.fields["model"]:
            report["with_the_model"] = profile_model(setup.build_model(data), data, steps)
    if json:
        print(dumps(report, indent=2))
        return
    sections = [
        (
            [title.replace("_", " ").capitalize(), ""],
            [[name.replace("_", " "), _shown(name, value)] for name, value in figures.items()],
        )
        for title, figures in report.items()
    ]
    print(as_text(sections))


def _shown(name: str, value: float) -> str:
    if name.endswith("share"):
        return f"{value:.1%}"
    return show(round(value)) if value >= 1000 else f"{value:.3g}"
