"""Prepares the folds of a source. It is read once, and then learnt from and encoded for each."""

import copy
import dataclasses
from collections.abc import Sequence

from keras_datamodule.engine.store.cache import temporary_store
from keras_datamodule.engine.store.columns import StoreWriter
from keras_datamodule.kind import Part
from keras_datamodule.prepare import identity, steps
from keras_datamodule.prepare.learnt import Learnt
from keras_datamodule.prepare.recipe import Recipe
from keras_datamodule.prepare.stored import Stored
from keras_datamodule.readers.files.sources import Source


def prepare_folds(recipes: Sequence[Recipe], train: Sequence[Source]) -> list[Stored]:
    """The recipes differ only in which fold their `sizes` name."""
    kind = recipes[0].kind
    origin = identity.Origin(kind, {"train": train})
    learnt: list[Learnt] = []
    parts: list[Part] = []

    def read(shared: StoreWriter) -> None:
        first = recipes[0].job("train", train, shared, None)
        loaded = steps.load(kind, first, None, origin.size("train"))
        for recipe in recipes:

            def encode(writer: StoreWriter, recipe: Recipe = recipe) -> None:
                job = recipe.job("train", train, writer, None)
                job.part.info.update(copy.deepcopy(first.part.info))
                reading = dataclasses.replace(
                    job.reading, ledger=copy.deepcopy(first.reading.ledger)
                )
                job = dataclasses.replace(job, reading=reading)
                learnt.append(steps.learn_and_encode(kind, loaded, job, None))

            parts.append(temporary_store(encode).parts["train"])
        origin.refuse_changes("while it was read")

    common = temporary_store(read).parts["train"]  # Whatever `load` itself has stored.
    return [
        Stored(recipe, own, {"train": Part(common | part, part.info)}, origin)
        for recipe, own, part in zip(recipes, learnt, parts, strict=True)
    ]
