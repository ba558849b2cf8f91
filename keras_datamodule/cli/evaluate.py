"""The `evaluate` command."""

import json
from pathlib import Path

import polars as pl

from keras_datamodule.cli.output import check_suffix, write_frame
from keras_datamodule.cli.run_folder import read_run
from keras_datamodule.errors import DataError
from keras_datamodule.evaluation.evaluate import Scoring, default_split
from keras_datamodule.module.core import Core
from keras_datamodule.module.text_tables import as_text, show
from keras_datamodule.training import checkpoints


def main(
    workdir: str,
    split: str,
    by: list[str],
    metrics: list[str],
    output: str,
    predictions: str,
    custom: list[str],
) -> None:
    """Scores a saved run on a split of its own sources, which are read again."""
    targets = {"output": output, "predictions": predictions}
    for flag in filter(targets.get, targets):
        check_suffix(flag, targets[flag])
    model, data = read_run(Path(workdir), custom)
    config = json.loads(Path(workdir, "config.json").read_text("utf-8"))
    scoring = Scoring.of(metrics or config.get("metrics"), by, False, config.get("quantiles"))
    core = Core(data)
    split = split or default_split(core)
    _check_sources(core, workdir, split, list(filter(None, targets.values())))
    frame, scores = scoring.run(model, core, split)
    print(f"Scores on {split}, in original units:\n{as_table(scores)}")
    for path, table in (output, scores), (predictions, frame):
        if path:
            write_frame(table, path)


def as_table(scores: pl.DataFrame) -> str:
    """Scores as plain text."""
    return as_text([(list(map(show, scores.columns)), [list(map(show, r)) for r in scores.rows()])])


def _check_sources(core: Core, workdir: str, split: str, targets: list[str]) -> None:
    """Refuses to write over a source, or to hold rows out of a train that has changed.

    Other rows would then be held out, some of which the model was trained on.
    """
    given = [name for name in core.splits() if core.has_source(name)]  # This prepares the module.
    if (prepared := core.held.prepared) is None:
        return
    sources = [source for name in given for source in core.find(name)]
    paths = {Path(path).resolve() for source in sources for path in source.paths}
    for target in targets:
        if Path(target).resolve() in paths:
            raise ValueError(f"Writing {target} would overwrite the run's data. Name another file.")
    if not core.has_source(split) and (saved := checkpoints.read_latest(f"{workdir}/checkpoints")):
        before = saved.state["identity"].get("train data")
        if before != prepared.identity().get("train data"):
            raise DataError(
                f"`train` has changed since the run in {workdir}, so its {split} split is no "
                "longer the one that was held out. Restore the files, or train again."
            )
