"""What the engine must know about a split: which examples it has, and how to fetch them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from keras_datamodule.engine.arrays import Batch, offsets_of
from keras_datamodule.engine.plan.buckets import Buckets

Ids = np.ndarray | range  # A range saves memory: 100 million int64 ids would take 800 MB.


@dataclass(frozen=True)
class Selection:
    """What to gather: one batch, or several of the same widths at once.

    Attributes:
        ids: Members of `Examples.ids`, as int64. The same id may appear more than once.
        widths: The padded width of each free axis.
        key: In training, the epoch's key for `randomness.uniform`; otherwise None. Draw by
            an example's id, never by its index in `ids`, which depends on the sharding.
    """

    ids: np.ndarray
    widths: Mapping[str, int] = field(default_factory=dict)
    key: int | None = None


@dataclass(frozen=True)
class Examples:
    """The examples of one split.

    Attributes:
        ids: The number by which `gather` finds each example, in input order.
        gather: Returns a `Batch` of arrays, `SparseArray`s and dicts of them, each with a row per
            id. Its shapes may depend on the number of ids and on the widths, and on nothing else.
        widths: The free axes, those whose size the data decides, each with a width that fits all
            of this split. `keras_inputs()` leaves them open; a width that the user fixed isn't one.
        row_widths: For some free axes, the width that each id needs. A batch takes its widest.
        buckets: Narrower widths for some free axes, batch by batch.
        batch_tokens: Replaces the batch size: rows times the widest bucketed axis (without
            buckets, the widest of `widths`) stays within it.
        most_rows: Caps the batch size, for examples so large that a usual batch wouldn't fit.
        multiple: Makes the rows of each training batch a multiple of this.
        sources: How many of `ids` belong to each source of a mixture, in turn.
        weight_rank: Filler rows need weights. If `gather` gives none, 1 makes [B], and 2 [B, 1].
        token_weights: Whether the weights are a 0/1 mask of tokens. Filler rows that are added
            to reach `multiple` then leave the other rows' weights as they are.
        notes: What was left out or filled in, with counts, for `describe()` and the log.
    """

    ids: Ids
    gather: Callable[[Selection], Batch]
    widths: Mapping[str, int] = field(default_factory=dict)
    buckets: Buckets | None = None
    batch_tokens: int | None = None
    multiple: int = 1
    sources: tuple[int, ...] | None = None
    weight_rank: int = 1
    token_weights: bool = False
    notes: Mapping[str, Any] = field(default_factory=dict)
    row_widths: Mapping[str, np.ndarray] = field(default_factory=dict)
    most_rows: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.ids, list | tuple):
            object.__setattr__(self, "ids", np.array(self.ids, np.int64))

    def __len__(self) -> int:
        return len(self.ids)

    def subset(self, positions: np.ndarray) -> "Examples":
        """Only the examples at the given ascending positions."""
        buckets = self.buckets and replace(self.buckets, of=self.buckets.of[positions])
        sources = self.sources and sizes_by_source(positions, self.sources)
        return replace(self, ids=at(self.ids, positions), buckets=buckets, sources=sources)

    def sample(self, count: int) -> Batch:
        """Gathers up to `count` examples, spread evenly over the split."""
        return self.gather(Selection(self.sample_ids(count), self.widths))

    def sample_ids(self, count: int) -> np.ndarray:
        """The ids that `sample` gathers."""
        return at(self.ids, np.linspace(0, len(self) - 1, min(count, len(self))).astype(np.int64))


def at(ids: Ids, positions: np.ndarray) -> np.ndarray:
    """`ids[positions]`, as int64."""
    if isinstance(ids, range):
        return positions * ids.step + ids.start
    return ids[positions].astype(np.int64, copy=False)


def pick(values: np.ndarray, ids: Ids) -> np.ndarray:
    """`values[ids]`, without turning a range into an array."""
    return values[ids.start : ids.stop : ids.step] if isinstance(ids, range) else values[ids]


def as_array(ids: Ids) -> np.ndarray:
    """The ids as an array, even if they are a range."""
    return np.arange(ids.start, ids.stop, ids.step) if isinstance(ids, range) else ids


def sizes_by_source(ids: Ids, source_sizes: tuple[int, ...]) -> tuple[int, ...]:
    """Counts the ascending `ids` in each source: ids [0, 1, 4] and sizes (3, 2) -> (2, 1)."""
    bounds = np.searchsorted(as_array(ids), offsets_of(np.array(source_sizes)))
    return tuple(np.diff(bounds).tolist())
