"""Plans against a naive oracle. None of this needs TensorFlow."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_datamodule.engine.plan.buckets import Buckets
from keras_datamodule.engine.plan.examples import Examples
from keras_datamodule.engine.plan.order import BLOCKS_AT_ONCE, Sampling
from keras_datamodule.engine.plan.randomness import Permutation
from keras_datamodule.engine.plan.steps import Batching, Plan, Shard
from keras_datamodule.errors import DataError


def plan_of(count, size, *, examples=None, shard=None, drop=False, shift=None, **sampling):
    batching = Batching(size, True, drop, shift, shard or Shard())
    return Plan(Examples(range(count), None, **examples or {}), batching, Sampling(**sampling))


def batches(plan, epoch=0, start=0):
    """The real rows of each batch."""
    steps = plan.take(epoch, start, plan.steps)
    real = np.ones(len(steps.ids), bool) if steps.scale is None else steps.scale > 0
    cuts = np.cumsum(steps.sizes)[:-1]
    pairs = zip(np.split(steps.ids, cuts), np.split(real, cuts), strict=True)
    return [ids[keep].tolist() for ids, keep in pairs]


def joined(lists):
    return [item for items in lists for item in items]


@given(st.integers(1, 60), st.integers(1, 9), st.integers(1, 9), st.booleans())
def test_unshuffled_batches_are_those_of_a_plain_loop(count, size, shift, drop):
    shift = min(shift, size)
    expected = []
    for start in range(0, count, shift):
        expected.append(list(range(start, min(start + size, count))))
        if start + size >= count:
            break
    expected = [batch for batch in expected if len(batch) == size or not drop]
    plan = plan_of(count, size, shift=shift, drop=drop)
    assert plan.steps == len(expected)
    assert plan.left_out == count - len(set(joined(expected)))
    if expected:
        assert batches(plan) == expected
        assert plan.sizes == set(map(len, expected))


@given(st.integers(1, 300), st.integers(1, 9), st.sampled_from([None, 1, 3]), st.integers(0, 9))
def test_an_epoch_has_each_example_once_and_can_start_at_any_step(count, size, block, epoch):
    plan = plan_of(count, size, shuffle=True, shuffle_block=block)
    whole = batches(plan, epoch)
    assert sorted(joined(whole)) == list(range(count))
    for step in range(0, plan.steps, 7):
        assert batches(plan, epoch, step) == whole[step:]


lengths = st.lists(st.integers(1, 100), min_size=1, max_size=150).map(np.array)


@given(lengths, st.integers(1, 4), st.integers(1, 3), st.booleans())
def test_shards_rebuild_the_global_batches(lengths, count, devices, bucketed):
    examples = (
        {"buckets": Buckets.by_length({"t": lengths}), "batch_tokens": 300} if bucketed else {}
    )
    options = {"examples": examples, "shuffle": True}
    plans = [
        plan_of(len(lengths), 12, shard=Shard(count, i, devices), **options) for i in range(count)
    ]
    rebuilt = [joined(parts) for parts in zip(*map(batches, plans), strict=True)]
    assert rebuilt == batches(plan_of(len(lengths), 12, **options))
    sizes = np.array([plan.take(0, 0, plan.steps).sizes for plan in plans])
    assert (sizes == sizes[0]).all()
    assert not (sizes % devices).any()


@given(lengths, st.sampled_from([1, 4]), st.booleans())
def test_bucketed_batches_keep_to_the_budget_and_lose_at_most_remainders(lengths, multiple, drop):
    examples = {
        "buckets": Buckets.by_length({"t": lengths}),
        "batch_tokens": 512,
        "multiple": multiple,
    }
    plan = plan_of(len(lengths), 1, examples=examples, shuffle=True, drop=drop and multiple > 1)
    for epoch in range(2 if plan.steps else 0):
        steps, seen = plan.take(epoch, 0, plan.steps), batches(plan, epoch)
        assert (steps.sizes * steps.widths["t"] <= 512).all()
        assert not (steps.sizes % multiple).any()
        assert len(set(steps.widths["t"])) <= 16
        assert all(lengths[ids].max() <= w for ids, w in zip(seen, steps.widths["t"], strict=True))
        assert len(set(joined(seen))) == len(joined(seen)) == len(lengths) - plan.left_out
    assert plan.left_out <= (16 * (multiple - 1) if drop else 0)


def test_dropping_remainders_lets_no_length_vanish():
    lengths = np.array([1] * 8 + [5] + [9] * 8 + [50])
    examples = {"buckets": Buckets.by_length({"t": lengths})}
    plan = plan_of(len(lengths), 4, examples=examples, shuffle=True, drop=True)
    assert set(joined(joined(batches(plan, epoch) for epoch in range(20)))) == set(range(18))


def test_bucket_edges_leave_the_least_padding():
    lengths = np.array([1, 2, 3, 10, 11, 12, 40])
    assert Buckets.by_length({"t": lengths}, most=3).widths["t"].tolist() == [3, 12, 40]


def test_an_example_beyond_the_budget_is_reported():
    examples = {"buckets": Buckets.by_length({"t": np.array([3, 70])}), "batch_tokens": 64}
    with pytest.raises(DataError, match="batch_tokens=64.*70"):
        plan_of(2, 1, examples=examples)


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 5)), min_size=2, max_size=4))
def test_a_mixture_follows_its_weights_evenly_and_favours_no_row(sources):
    sizes, weights = zip(*sources, strict=True)
    options = {"examples": {"sources": sizes}, "weights": weights, "epoch_size": 120}
    plan = plan_of(sum(sizes), 8, shuffle=True, **options)
    seen = np.array(joined(joined(batches(plan, epoch) for epoch in range(3))))
    source = np.searchsorted(np.cumsum(sizes), seen, side="right")
    for index, weight in enumerate(weights):
        share = np.arange(1, 121) * weight / sum(weights)
        assert np.abs(np.cumsum(source[:120] == index) - share).max() < 3
        times = np.bincount(seen[source == index] - sum(sizes[:index]), minlength=sizes[index])
        assert np.ptp(times) <= 1


@pytest.mark.parametrize("size", [16_385, 50_001, 65_536])
def test_a_large_permutation_is_one_and_looks_random(size):
    order = Permutation(size, 7)[np.arange(size)]
    assert np.array_equal(np.sort(order), np.arange(size))
    assert abs(np.corrcoef(order, np.arange(size))[0, 1]) < 0.03
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.03
    assert max(Counter(np.diff(order)).values()) < 12


def test_orders_never_change_since_checkpoints_rely_on_them():
    assert batches(plan_of(8, 8, shuffle=True, seed=1), 2) == [[6, 7, 3, 0, 4, 5, 1, 2]]
    assert plan_of(10**8, 4, shuffle=True).take(3, 10**7, 10**7 + 1).ids.tolist() == [
        13047285,
        21857279,
        65697950,
        54196626,
    ]


def test_a_block_shuffle_reads_few_blocks_at_a_time():
    span = 10 * BLOCKS_AT_ONCE
    first = batches(plan_of(100_000, span, shuffle=True, shuffle_block=10))[0]
    assert (np.diff(np.sort(first)) > 1).sum() <= BLOCKS_AT_ONCE
    assert np.ptp(first) > 50_000
    assert (np.diff(first) == 1).mean() < 0.05
