"""A module's folds: twins of it that hold out other rows, and learn from their own train."""

import copy
import dataclasses
from typing import Any

from keras_datamodule import checks
from keras_datamodule.engine.tfdata.feed import Counter
from keras_datamodule.module.core import Core
from keras_datamodule.prepare.folds import prepare_folds
from keras_datamodule.prepare.recipe import Streaming


def folds_of(core: Core, count: int) -> list[Any]:
    """Returns the prepared modules."""
    count = checks.integer("folds", count, 2)
    if core.held.sizes.fold:
        raise ValueError(
            "This module is a fold already, and folds of it would train on its eval. Take the "
            "folds of the module that it came from."
        )
    if isinstance(core.kind, Streaming):
        raise ValueError("Folds need stored data. Leave out streaming=True.")
    if core.hooks() and not (core.has_source("train") and core.can_read()):
        raise ValueError(
            f"{type(core.module).__name__} makes its own datasets, so there are no rows to divide "
            "into folds. Override `read` instead."
        )
    if core.overrides("prepare"):
        core.module.prepare()  # A subclass may fetch its files there.
    twins = [Core(copy.copy(core.module)) for _ in range(count)]
    for index, twin in enumerate(twins):
        make_fold(twin, (index, count))
    prepared = prepare_folds([twin.recipe() for twin in twins], core.find("train"))
    for twin, stored in zip(twins, prepared, strict=True):
        twin.held.prepared, twin.held.learnt = stored, stored.learnt
    return [twin.module for twin in twins]


def make_fold(core: Core, fold: tuple[int, int]) -> None:
    """Turns a module into one of its folds, which has yet to be prepared."""
    held = core.held
    held.sizes = dataclasses.replace(held.sizes, fold=fold)
    held.sources = held.sources | {"eval": None, "test": None}
    held.prepared = held.learnt = held.saved_inputs = held.class_weights = None
    held.epochs = Counter()
