"""Gathers the batches of a plan, several at a time, in NumPy."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from keras import tree

from keras_datamodule.engine.arrays import Batch, offsets_of, spans
from keras_datamodule.engine.plan.examples import Examples, Selection
from keras_datamodule.engine.plan.steps import Plan


def gather(examples: Examples, selection: Selection, scale: np.ndarray | None) -> Batch:
    """Gathers rows, and multiplies their weights by `scale`, making weights if there are none."""
    if not isinstance(batch := examples.gather(selection), Batch):
        raise TypeError(f"Expected `gather` to return a kdm.Batch. Received: {type(batch)}")
    if scale is None:
        return batch
    weights = batch.sample_weight
    if weights is None:
        weights = np.ones((len(scale),) + (1,) * (examples.weight_rank - 1), np.float32)
    scaled = tree.map_structure(lambda w: (w.T * scale).T.astype(w.dtype, copy=False), weights)
    return batch._replace(sample_weight=scaled)


def gather_alike(
    plan: Plan, epoch: int, start: int, stop: int, join: bool
) -> Iterator[tuple[Batch, dict[int, slice]]]:
    """Gathers some steps' batches. With `join`, those of the same widths come as one.

    Each comes with the rows of its steps, counted from `start`: {0: slice(0, 4), 2: slice(4, 8)}.
    """
    steps, key = plan.take(epoch, start, stop), plan.key(epoch)
    sizes, firsts = steps.sizes, offsets_of(steps.sizes)
    by_axis = [widths.tolist() for widths in steps.widths.values()]
    groups: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for step, *widths in zip(range(len(sizes)), *by_axis, strict=True):
        groups[0 if join else step, *widths].append(step)
    for (_, *widths), members in groups.items():
        rows = spans(firsts[members], sizes[members]) if len(groups) > 1 else slice(None)
        selection = Selection(steps.ids[rows], dict(zip(steps.widths, widths, strict=True)), key)
        scale = None if steps.scale is None else steps.scale[rows]
        cuts = itertools.starmap(slice, itertools.pairwise(offsets_of(sizes[members]).tolist()))
        yield gather(plan.examples, selection, scale), dict(zip(members, cuts, strict=True))
