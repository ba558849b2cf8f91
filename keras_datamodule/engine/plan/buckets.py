"""Groups examples by length, so that batches need little padding and come in few shapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

MOST_WIDTHS = 16  # Under XLA or JAX, each new shape costs seconds of compilation.
_CANDIDATES = 512


@dataclass(frozen=True)
class Buckets:
    """Each example's bucket, and each bucket's padded widths.

    Attributes:
        of: [examples] The bucket of each of `Examples.ids`.
        widths: For each padded axis, [buckets] widths that never decrease, so that a bucket has
            room for the members of every earlier one.
        grouped: Whether a batch is drawn from one bucket. If not, examples keep their order, and
            a batch is padded to the bucket of its longest.
    """

    of: np.ndarray
    widths: Mapping[str, np.ndarray]
    grouped: bool = True

    @classmethod
    def by_length(
        cls,
        lengths: Mapping[str, np.ndarray],
        *,
        width: int | None = None,
        boundaries: Sequence[int] | None = None,
        most: int = MOST_WIDTHS,
        grouped: bool = True,
    ) -> Self:
        """Buckets examples by their longest axis, and pads each bucket to its longest member.

        Args:
            lengths: For each axis to pad, each example's length.
            width: Makes buckets of equal range. With 8, they hold lengths 1-8, 9-16 and so on.
            boundaries: The greatest length of each bucket; longer examples share a last one.
            most: Without `width` or `boundaries`, how many buckets to fit to the lengths.
            grouped: See the class.
        """
        longest = np.maximum.reduce(list(lengths.values()))
        if boundaries is not None:
            edges = np.array(sorted(boundaries))
        elif width is not None:
            edges = np.arange(width, longest.max(initial=0) + width, width)
        else:
            edges = _best_edges(longest, most)
        of = np.searchsorted(edges, longest)
        occupied = np.bincount(of) > 0
        of = (np.cumsum(occupied) - 1).astype(np.int32)[of]
        widths = {}
        for axis, length in lengths.items():
            widest = np.ones(occupied.sum(), np.int64)
            np.maximum.at(widest, of, length.astype(np.int64))
            widths[axis] = np.maximum.accumulate(widest)
        return cls(of, widths, grouped)

    @property
    def longest(self) -> np.ndarray:
        """[buckets] The width of each bucket's widest axis."""
        return np.maximum.reduce(list(self.widths.values()))

    def merge_smaller_than(self, fewest: np.ndarray) -> "Buckets":
        """Merges each bucket that has fewer than `fewest[bucket]` examples into a wider one."""
        target = np.arange(len(fewest))
        first = previous = waiting = 0
        for bucket, count in enumerate(np.bincount(self.of, minlength=len(fewest))):
            waiting += count
            target[first : bucket + 1] = bucket
            if waiting >= fewest[bucket]:
                previous, first, waiting = first, bucket + 1, 0
        if waiting:  # The widest bucket is still too small, so the group before it moves up.
            target[previous:] = len(fewest) - 1
        return replace(self, of=target.astype(np.int32)[self.of])


def _best_edges(lengths: np.ndarray, most: int) -> np.ndarray:
    """The upper edges that minimise the padded total, by dynamic programming."""
    values, counts = np.unique(lengths, return_counts=True)
    if len(values) <= most:
        return values
    picked = np.unique(np.linspace(0, len(values) - 1, _CANDIDATES).astype(int))
    values, up_to = values[picked], np.cumsum(counts)[picked].astype(np.float64)
    # cost[i, j]: the padded size of a bucket that holds the lengths above values[i] up to values[j]
    cost = (up_to[None, :] - up_to[:, None]) * values[None, :]
    cost[np.tril_indices(len(values))] = np.inf
    best, previous = up_to * values, []
    for _ in range(most - 1):
        totals = best[:, None] + cost
        previous.append(totals.argmin(axis=0))
        best = totals.min(axis=0)
    edges = [len(values) - 1]
    for before in reversed(previous):
        edges.append(before[edges[-1]])
    return values[edges[::-1]]
