"""Runs a kind's steps in order, to write one source into a store."""

import contextlib
import dataclasses
from typing import Any

import numpy as np

from keras_datamodule import progress
from keras_datamodule.engine.plan.split import EVAL, SPLITS, TRAIN
from keras_datamodule.engine.store import pooling
from keras_datamodule.engine.store.columns import PartWriter
from keras_datamodule.kind import Ids, Job, Kind, Part
from keras_datamodule.kind.job import MARKS, no_examples
from keras_datamodule.prepare.learnt import Learnt

_BLOCK_UNITS = 1 << 22  # Listed at a time, to bound memory.


def load(kind: Kind, job: Job, learnt: Learnt | None, size: int) -> Any:
    """Reads a source of `size` bytes, and refuses an empty one."""
    with progress.stage(f"Reading {job.split}", size or None):
        loaded = loaded_by(kind, job, learnt)
    for source, units in zip(job.sources, job.part.info["units"], strict=True):
        if not units:
            raise no_examples(source, job.reading.ledger)
    return loaded


def loaded_by(kind: Kind, job: Job, learnt: Learnt | None) -> Any:
    """Reads a source, or a piece of one, which may be empty."""
    loaded = kind.load(job, learnt and learnt.state)
    if "units" not in job.part.info:
        raise TypeError(f"{type(kind).__name__}.load must call `job.count_units`.")
    return loaded


def learn_and_encode(kind: Kind, loaded: Any, job: Job, learnt: Learnt | None) -> Learnt:
    """Splits and stores a loaded source. It learns from it if `learnt` is None."""
    is_piece = pooling.current() is not None  # Its driver shows the progress.
    with contextlib.nullcontext() if is_piece else progress.stage(f"Encoding {job.split}"):
        splits = _hold_out(kind, loaded, job) if job.split == "train" else None
        if job.sizes.fold and (splits is None or not (is_piece or EVAL in splits)):
            raise ValueError(f"{type(kind).__name__}.hold_out must heed `sizes.fold` for folds.")
        if splits is not None:
            _write_units(splits, job.part)
        if learnt is None:
            own = kind.learn(loaded, None if splits is None else splits == TRAIN)
            marks = job.part.info.get(MARKS)
            learnt = Learnt.of(kind, {MARKS: marks} | own if marks else own)
        entries = kind.encode(loaded, learnt.state, job)
    job.part.info["ledger"] = dataclasses.asdict(job.reading.ledger)
    return learnt if job.split == "predict" else learnt.amended(kind, entries)


def _hold_out(kind: Kind, loaded: Any, job: Job) -> np.ndarray | None:
    units = sum(job.part.info["units"])
    if (splits := kind.hold_out(loaded, job.sizes, units)) is None:
        return None
    splits = np.asarray(splits)
    if splits.dtype.kind not in "biuf" or splits.shape != (units,):
        raise TypeError(
            f"Expected {type(kind).__name__}.hold_out to return an integer for each of the "
            f"{units:,} units: 0 for train, 1 for eval and 2 for test. Received: {splits.dtype} of "
            f"shape {splits.shape}, {splits[:5] if splits.ndim else splits}"
        )
    return splits


def _write_units(splits: np.ndarray, part: PartWriter) -> None:
    """Splits [TRAIN, EVAL, TRAIN] give the columns "units of train", [0, 2], and of eval, [1]."""
    for code in np.flatnonzero([(splits == code).any() for code in range(len(SPLITS))]):
        for start in range(0, len(splits), _BLOCK_UNITS):
            units = start + np.flatnonzero(splits[start : start + _BLOCK_UNITS] == code)
            part.append({f"units of {SPLITS[code]}": units})


def lists_units(column: str) -> bool:
    """Whether a stored column holds the numbers of one split's units."""
    return column in (f"units of {split}" for split in SPLITS)


def units_by_split(source: str, part: Part) -> dict[str, Ids]:
    """The units of each split that a stored source holds."""
    held = {split: part[f"units of {split}"] for split in SPLITS if f"units of {split}" in part}
    return held if held and source == "train" else {source: range(sum(part.info["units"]))}
