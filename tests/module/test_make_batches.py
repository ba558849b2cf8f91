import numpy as np
import pytest
import tensorflow as tf

import keras_datamodule as kdm


class Hooked(kdm.DataModule):
    def __init__(self, examples, batching=None, **options):
        super().__init__(**options)
        self.examples, self.batching = examples, batching or {}

    def train_dataset(self):
        return self.make_batches(self.examples, training=True, **self.batching)

    def eval_dataset(self):
        return self.make_batches(self.examples, training=False, **self.batching)


def pairs(count):
    return tf.data.Dataset.range(count).map(lambda n: (n[None], n))


def labels(dataset):
    return [batch[1].numpy().tolist() for batch in dataset]


def members(dataset):
    return [label for batch in labels(dataset) for label in batch]


def test_training_is_reshuffled_and_eval_is_not():
    data = Hooked(pairs(10), batch_size=4)
    train = data.train_dataset()
    first, second = members(train), members(train)
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second
    assert labels(data.eval_dataset()) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert (len(train), data.steps_per_epoch, data.num_examples("eval")) == (3, 3, 10)
    assert data.splits == ("train", "eval")


def test_the_order_ignores_the_global_seed():
    def order(global_seed):
        tf.random.set_seed(global_seed)
        return members(Hooked(pairs(20)).train_dataset())

    assert order(1) == order(2)


def test_shards_of_a_dataset_of_unknown_length_take_equal_steps():
    examples = pairs(20).filter(lambda x, y: y < 7)
    shards = [
        list(Hooked(examples, batch_size=6, num_shards=3, shard_index=i).train_dataset())
        for i in range(3)
    ]
    assert [len(shard) for shard in shards] == [2, 2, 2]
    real = [y[w > 0] for shard in shards for _, y, w in shard]
    assert sorted(np.concatenate(real)) == list(range(7))


def test_keep_rate_and_batch_shift_keep_the_length_known():
    half = Hooked(pairs(40), keep_rate=0.5, batch_size=4).train_dataset()
    first, second = members(half), members(half)
    assert (len(half), len(set(first)), len(set(second))) == (5, 20, 20)
    assert set(first) != set(second)
    shifted = Hooked(pairs(6), batch_size=4, batch_shift=2, shuffle=False).train_dataset()
    assert labels(shifted) == [[0, 1, 2, 3], [2, 3, 4, 5]]


def test_sparse_tensors_batch_beside_padded_ones():
    def example(n):
        sparse = tf.SparseTensor([[n]], [1.0], [5])
        return {"ids": tf.range(n + 1), "sparse": sparse}, n

    examples = tf.data.Dataset.range(3).map(example)
    [(x, _)] = Hooked(examples, {"padding_values": ({"ids": -1}, 0)}).eval_dataset()
    assert x["ids"].numpy().tolist() == [[0, -1, -1], [0, 1, -1], [0, 1, 2]]
    np.testing.assert_array_equal(tf.sparse.to_dense(x["sparse"]), np.eye(3, 5))


def test_a_token_budget_is_never_exceeded_and_loses_nothing():
    examples = tf.data.Dataset.range(1, 101).map(lambda n: (tf.range(n), n))
    batching = {"length_fn": lambda x, y: tf.size(x), "batch_tokens": 256}
    batches = list(Hooked(examples, batching).train_dataset())
    assert max(int(tf.size(x)) for x, _ in batches) <= 256
    assert sorted(members(batches)) == list(range(1, 101))


def test_what_a_hook_cannot_give_is_refused():
    with pytest.raises(ValueError, match="addressed by step"):
        Hooked(pairs(4)).train_dataset_from(1)
    with pytest.raises(ValueError, match="eval_size"):
        Hooked(pairs(4), eval_size=1).train_dataset()
    with pytest.raises(kdm.DataError, match="no examples"):
        Hooked(pairs(0)).train_dataset()


def test_a_hook_may_read_train_in_its_own_way():
    class Own(kdm.DataModule):
        def train_dataset(self):
            return self.make_batches(pairs(len(self.train)), training=True)

    assert Own("no-file", batch_size=4).describe().splits["train"]["batches"] == 2


@pytest.mark.parametrize(
    "batching", [{"length_fn": lambda x, y: tf.size(y)}, {"batch_tokens": 600}]
)
def test_buckets_have_few_widths_and_none_beyond_the_longest_example(batching):
    examples = tf.data.Dataset.range(600).map(
        lambda n: (tf.range(n % 128 + 2), tf.range(n % 128 + 1))
    )
    data = Hooked(examples, {"padding_values": -1, **batching}, batch_size=4)
    batches = list(data.train_dataset().as_numpy_iterator())
    widths = {y.shape[1] for _, y in batches}
    assert len(widths) <= (16 if "length_fn" in batching else 17)  # A budget merges none.
    assert max(widths) == 128
    assert all(x.shape[1] == y.shape[1] + 1 for x, y in batches)
    rows = sorted(row[row >= 0].tolist() for _, y in batches for row in y)
    assert rows == sorted(list(range(n % 128 + 1)) for n in range(600))
