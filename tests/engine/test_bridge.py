"""The datasets against batches gathered one by one, and the facts of the platform behind them."""

import numpy as np
import pytest
import tensorflow as tf

from keras_datamodule.engine.arrays import Batch, SparseArray
from keras_datamodule.engine.plan.buckets import Buckets
from keras_datamodule.engine.plan.examples import Examples
from keras_datamodule.engine.plan.order import Sampling
from keras_datamodule.engine.plan.steps import Batching, Plan
from keras_datamodule.engine.tfdata import bridge
from keras_datamodule.engine.tfdata.feed import Tail

LENGTHS = np.arange(47) % 9 + 1


def gather(selection):
    ids, width = selection.ids, selection.widths["t"]
    x = {"wide": np.repeat(ids[:, None], width, 1), "name": ids.astype("S").astype(object)}
    return Batch(x, ids)


def gather_sparse(selection):
    ids = selection.ids
    indices = np.column_stack([np.arange(len(ids)), ids])
    return Batch({**gather(selection).x, "hot": SparseArray(indices, ids + 1, (len(ids), 47))}, ids)


@pytest.mark.parametrize("arrays", [1, 13, 128])
@pytest.mark.parametrize("gather", [gather, gather_sparse])
@pytest.mark.parametrize("buckets", [None, Buckets.by_length({"t": LENGTHS}, width=3)])
def test_blocks_of_any_size_give_the_plans_batches(monkeypatch, arrays, gather, buckets):
    monkeypatch.setattr(bridge, "_BLOCK_ARRAYS", arrays)
    examples = Examples(range(47), gather, {"t": 9}, buckets)
    plan = Plan(examples, Batching(4, training=True), Sampling(shuffle=True))
    dataset = Tail().endless(bridge.StoredFeed(plan), epoch=1, start=3)
    assert dataset.element_spec[0]["wide"].shape.as_list() == [None, None if buckets else 9]

    places = [(1, step) for step in range(3, plan.steps)] + [(2, 0), (2, 1)]
    for (epoch, step), (x, y) in zip(places, dataset.take(len(places)), strict=True):
        expected = plan.take(epoch, step, step + 1)
        assert y.numpy().tolist() == list(map(int, x["name"].numpy())) == expected.ids.tolist()
        assert x["wide"].numpy().tolist() == [[i] * expected.widths["t"][0] for i in expected.ids]
        if "hot" in x:
            hot = np.eye(47)[expected.ids] * (expected.ids[:, None] + 1)
            np.testing.assert_array_equal(tf.sparse.to_dense(x["hot"]), hot)


@pytest.mark.parametrize(
    ("start", "sizes"), [(0, [1, 4, 4, 3]), (3, [1, 4, 4]), (11, [1]), (12, [])]
)
def test_the_first_batch_of_a_long_pass_waits_for_no_other(monkeypatch, start, sizes):
    monkeypatch.setattr(bridge, "_BLOCK_BATCHES", 4)
    monkeypatch.setattr(bridge, "_MANY_CALLS", 2)
    gathered = []
    examples = Examples(range(12), lambda chosen: gathered.append(chosen.ids) or Batch(chosen.ids))
    feed = bridge.StoredFeed(Plan(examples, Batching(1), Sampling()))
    gathered.clear()
    batches = feed.epoch(tf.constant(0, tf.int64), tf.constant(start, tf.int64))
    assert [batch.numpy().item() for batch in batches] == list(range(start, 12))
    assert list(map(len, gathered)) == sizes


def test_an_exception_in_a_numpy_function_loses_its_type_so_faults_are_raised_earlier():
    class OwnError(ValueError):
        pass

    def fail():
        raise OwnError

    dataset = tf.data.Dataset.range(1).map(lambda _: tf.numpy_function(fail, [], tf.int64))
    with pytest.raises(tf.errors.OpError):
        list(dataset)


@pytest.mark.parametrize(("batch_bytes", "depth"), [(8, 64), (1 << 20, 24), (20 << 20, 2)])
def test_larger_batches_are_prefetched_less_deeply(batch_bytes, depth):
    examples = Examples(range(64), lambda _: Batch(np.zeros((1, batch_bytes), np.uint8)))
    feed = bridge.StoredFeed(Plan(examples, Batching(1), Sampling()))
    dataset = Tail().once(feed)
    while not hasattr(dataset, "_buffer_size"):
        [dataset] = dataset._inputs()
    assert 2 <= int(dataset._buffer_size) <= depth
