"""The plan: from (seed, epoch, step) to the ids of a batch, by arithmetic alone."""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from keras_datamodule.engine.arrays import offsets_of, spans
from keras_datamodule.engine.plan.examples import Examples, Ids, at
from keras_datamodule.engine.plan.order import Lookup, Order, Sampling
from keras_datamodule.engine.plan.randomness import Permutation, key_of
from keras_datamodule.errors import DataError


@dataclass(frozen=True)
class Shard:
    """Process `index` of `count`. It gets a slice of every batch, which its `devices` share."""

    count: int = 1
    index: int = 0
    devices: int = 1

    @property
    def replicas(self) -> int:
        """What the rows of a global batch must be a multiple of."""
        return self.count * self.devices


@dataclass(frozen=True)
class Batching:
    """How an order is cut into batches.

    Attributes:
        token_shards: Batches of `batch_tokens` are cut so that this many shards need no fillers.
    """

    size: int
    training: bool = False
    drop_remainder: bool = False
    shift: int | None = None
    shard: Shard = field(default_factory=Shard)
    token_shards: int = 1

    def rows_within(self, budget: int, lengths: np.ndarray, multiple: int = 1) -> np.ndarray:
        """The rows of a batch of each length: 64 tokens hold 4 rows of 14, or 3 over 3 shards."""
        rows, unit = budget // lengths, np.lcm(multiple, self.token_shards)
        return rows - rows % np.where(rows >= unit, unit, multiple)

    def cut(self, total: int) -> tuple[int, list[int]]:
        """The number of batches, and their distinct sizes; the final batch's comes last.

        With a size of 4, a `total` of 10 examples gives (3, [4, 2]).
        """
        rows = np.array(self.size)
        full, last = self.cut_lanes(np.array(total), rows, rows)
        return int(full + (last > 0)), [self.size] * bool(full) + [int(last)] * bool(last)

    def cut_lanes(
        self, totals: np.ndarray, rows: np.ndarray, unit: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each lane (see `Plan`), the number of full batches, and the size of a short one.

        That size is 0 if there is none. `drop_remainder` rounds it down to a multiple of `unit`.
        """
        stride = self.stride(rows)
        full = np.maximum(0, (totals - rows) // stride + 1)
        last = totals - full * stride
        if self.drop_remainder:
            last -= last % unit
        # Where batches overlap, the last full one may hold all of the short one's examples already.
        is_new = (full == 0) | (last > rows - stride)
        return full, last * is_new

    def stride(self, rows: np.ndarray) -> np.ndarray:
        """The distance between the starts of consecutive batches. Below `rows`, they overlap."""
        return np.minimum(self.shift or rows, rows)


@dataclass(frozen=True)
class Steps:
    """This shard's part of some consecutive batches."""

    ids: np.ndarray  # [rows], batch after batch
    sizes: np.ndarray  # [batches]
    widths: Mapping[str, np.ndarray]  # [batches] for each free axis
    scale: np.ndarray | None  # [rows] What to multiply weights by; 0 marks a filler row.


class Plan:
    """The batches of one split, in every epoch.

    A lane is the examples that may share a batch: one bucket's, or else all of them. Each lane has
    its own order and batch size. An epoch takes the batches of all lanes in a random order.

    Attributes:
        steps: The batches in an epoch.
        left_out: The examples that `drop_remainder` leaves out of each epoch.
        sizes: The distinct numbers of rows in this shard's batches.
        widths: The distinct widths of each free axis.
        has_fillers: Whether any batch is filled up with rows of weight 0.
    """

    def __init__(self, examples: Examples, batching: Batching, sampling: Sampling) -> None:
        self.examples, self.batching, self.sampling = examples, batching, sampling
        self._multiple = examples.multiple if batching.training else 1
        self._buckets = buckets = examples.buckets
        self._grouped = buckets is not None and buckets.grouped
        self._rows = self._rows_by_lane()
        unit = np.full_like(self._rows, self._multiple) if self._multiple > 1 else self._rows
        if buckets is not None and self._grouped and batching.drop_remainder:
            self._buckets = buckets.merge_smaller_than(unit)
        self._orders = self._make_orders()
        self._stride = batching.stride(self._rows)

        drawn = np.array([len(order) for order in self._orders])
        full, last = batching.cut_lanes(drawn, self._rows, unit)
        has_last = last > 0
        covered = np.where(full > 0, (full - 1) * self._stride + self._rows, 0)
        self._ends = np.where(has_last, full * self._stride + last, covered)
        self._first_steps = offsets_of(full + has_last)

        self.steps = int(self._first_steps[-1])
        self.left_out = int((drawn - self._ends).sum())
        real = np.concatenate([self._rows[full > 0], last[has_last]])
        self.sizes = set((self._filled(real) // batching.shard.count).tolist())
        self.has_fillers = bool((self._filled(real) > real).any())
        self.widths = {axis: {width} for axis, width in examples.widths.items()}
        if buckets is not None:
            self.widths |= {axis: set(widths.tolist()) for axis, widths in buckets.widths.items()}
        for axis, by_id in examples.row_widths.items():
            self.widths[axis] = set(np.flatnonzero(np.bincount(by_id)).tolist())
        self._epoch = functools.lru_cache(maxsize=2)(self._make_epoch)

    def key(self, epoch: int) -> int | None:
        """The `Selection.key` of an epoch."""
        return key_of(self.sampling.seed, "gather", epoch) if self.batching.training else None

    def take(self, epoch: int, start: int, stop: int) -> Steps:
        """The batches from step `start` of an epoch up to `stop`."""
        batch_order, lookups = self._epoch(epoch)
        slots = np.arange(start, min(stop, self.steps))
        if batch_order is not None:
            slots = batch_order[slots]
        lanes = np.searchsorted(self._first_steps, slots, side="right") - 1
        starts = (slots - self._first_steps[lanes]) * self._stride[lanes]
        real = np.minimum(self._rows[lanes], self._ends[lanes] - starts)

        positions = spans(starts, real)
        if self._grouped:
            lane_of_row = np.repeat(lanes, real)
            for lane in np.unique(lanes).tolist():
                mine = lane_of_row == lane
                positions[mine] = lookups[lane](positions[mine])
        else:
            positions = lookups[0](positions)

        widths = {axis: np.full(len(slots), width) for axis, width in self.examples.widths.items()}
        if (buckets := self._buckets) is not None:
            widest = np.maximum.reduceat(buckets.of[positions], offsets_of(real)[:-1])
            widths |= {axis: by_bucket[widest] for axis, by_bucket in buckets.widths.items()}
        ids = at(self.examples.ids, positions)
        for axis, by_id in self.examples.row_widths.items():
            widths[axis] = np.maximum.reduceat(by_id[ids], offsets_of(real)[:-1])
        return self._slice(ids, real, widths)

    def _slice(self, ids: np.ndarray, real: np.ndarray, widths: dict[str, np.ndarray]) -> Steps:
        """Adds filler rows until each global batch divides evenly, and keeps this shard's rows."""
        shard = self.batching.shard
        if shard.count == 1 and not self.has_fillers:
            return Steps(ids, real, widths, None)
        filled = self._filled(real)
        sizes = filled // shard.count
        rows = spans(sizes * shard.index, sizes)  # Counted from the start of each global batch.
        last_real = np.repeat(real - 1, sizes)
        ids = ids[np.repeat(offsets_of(real)[:-1], sizes) + np.minimum(rows, last_real)]
        if not self.has_fillers:
            return Steps(ids, sizes, widths, None)
        scale = rows <= last_real
        if self.batching.training:
            # Keras divides a batch's loss by its rows, fillers included. This undoes that.
            counted = _round_up(real, self._multiple) if self.examples.token_weights else real
            scale = scale * np.repeat(filled / counted, sizes)
        return Steps(ids, sizes, widths, scale.astype(np.float32))

    def _filled(self, real: np.ndarray) -> np.ndarray:
        return _round_up(real, np.lcm(self._multiple, self.batching.shard.replicas))

    def _rows_by_lane(self) -> np.ndarray:
        examples, multiple = self.examples, self._multiple
        if examples.buckets is None:
            longest = np.array([max(examples.widths.values(), default=1)])
        else:
            longest = examples.buckets.longest[slice(None) if self._grouped else slice(-1, None)]
        if examples.batch_tokens is None:
            size = min(self.batching.size, examples.most_rows or self.batching.size)
            return np.full(len(longest), max(multiple, size // multiple * multiple))
        rows = self.batching.rows_within(examples.batch_tokens, longest, multiple)
        if not rows.all():
            raise DataError(
                f"batch_tokens={examples.batch_tokens} has no room for {multiple} example(s) of "
                f"length {longest.max()}. Make it {multiple * longest.max()}, or shorten it."
            )
        return rows

    def _make_orders(self) -> list[Order]:
        bounds = offsets_of(np.array(self.examples.sources or [len(self.examples)]))
        pools: list[list[Ids]] = [[range(*pair) for pair in itertools.pairwise(bounds.tolist())]]
        if self._buckets is not None and self._grouped:
            of = self._buckets.of
            counts = np.bincount(of, minlength=len(self._rows))
            lanes = np.split(np.argsort(of, kind="stable"), np.cumsum(counts)[:-1])
            pools = [[*np.split(lane, np.searchsorted(lane, bounds[1:-1]))] for lane in lanes]
        quotas = self.sampling.quotas(np.array([[len(pool) for pool in lane] for lane in pools]))
        return [
            Order(lane, quotas[index].tolist(), self.sampling, key_of(self.sampling.seed, index))
            for index, lane in enumerate(pools)
        ]

    def _make_epoch(self, epoch: int) -> tuple[Permutation | None, list[Lookup]]:
        mixes_lanes = self._grouped and self.sampling.shuffle
        key = key_of(self.sampling.seed, "batches", epoch)
        batch_order = Permutation(self.steps, key) if mixes_lanes else None
        return batch_order, [order.in_epoch(epoch) for order in self._orders]


def _round_up(counts: np.ndarray, multiple: int) -> np.ndarray:
    return -(-counts // multiple) * multiple
