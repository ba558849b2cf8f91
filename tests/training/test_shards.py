import types

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.src.trainers.data_adapters.tf_dataset_adapter import TFDatasetAdapter

import keras_datamodule as kdm
from keras_datamodule.engine.plan.steps import Shard
from keras_datamodule.training.distribution import _StrategyPlacement

Y = np.arange(1, 8, dtype="float32")
ROWS = {"x": Y[:, None], "y": Y, "weight": Y % 3 + 1}


class Hooked(kdm.DataModule):
    def train_dataset(self):
        return self._batches(training=True)

    def eval_dataset(self):
        return self._batches(training=False)

    def _batches(self, training):
        examples = tf.data.Dataset.from_tensor_slices(tuple(ROWS.values()))
        return self.make_batches(examples, training=training)


def batch_then_parse(records, parse, size):
    return records.batch(size).map(parse)


def parse_rows(lines):
    y = tf.strings.to_number(lines)
    return y[:, None], y, y % 3 + 1


@pytest.fixture(params=["stored", "make_batches", "streamed", "dataset_fn"])
def make(request, tmp_path):
    """Builds a module of `ROWS` on each of the paths that shard."""
    np.savetxt(file := tmp_path / "rows.txt", Y)
    if request.param == "stored":
        return lambda **options: kdm.DataModule(ROWS, eval=ROWS, **options)
    if request.param == "make_batches":
        return Hooked
    own = {"reader": tf.data.TextLineDataset, "parse_fn": parse_rows, "streaming": True}
    own["dataset_fn"] = batch_then_parse if request.param == "dataset_fn" else None
    return lambda **options: kdm.RecordDataModule(file, eval=file, **own, **options)


def test_eval_shards_keep_real_weights_and_give_fillers_none(make):
    shards = [make(batch_size=6, num_shards=3, shard_index=i).eval_dataset() for i in range(3)]
    _, y, weights = map(np.concatenate, zip(*(b for shard in shards for b in shard), strict=True))
    assert len(y) == 9
    real = sorted(zip(y[weights > 0], weights[weights > 0], strict=True))
    assert real == list(zip(Y, ROWS["weight"], strict=True))


def test_fit_validates_a_shard_on_the_whole_split():
    data = kdm.DataModule(ROWS, eval=ROWS, batch_size=6, num_shards=2, shard_index=1)
    model = keras.Sequential(
        [data.keras_inputs(), keras.layers.Dense(1, kernel_initializer="zeros")]
    )
    model.compile(keras.optimizers.SGD(0.0), "mae", metrics=["mae"])
    logs = kdm.fit(model, data, epochs=1, verbose=0).history
    assert logs["val_loss"] == [pytest.approx((Y * ROWS["weight"]).mean())]
    assert logs["val_mae"] == [pytest.approx(4)]


def test_each_shard_has_noise_of_its_own_and_the_first_that_of_no_shards():
    def noise(batch, seed):
        return batch._replace(x=tf.random.stateless_normal([1, 1], seed))

    def draws(**options):
        data = kdm.DataModule(ROWS, batch_size=6, augment=[noise], **options)
        return [batch[0].numpy().item() for batch in data.train_dataset()]

    shards = [draws(num_shards=3, shard_index=i) for i in range(3)]
    assert len(np.unique(shards)) == 6
    assert shards[0] == draws()


class Sequences(kdm.DataModule):
    def train_dataset(self):
        return self._batches(training=True)

    def eval_dataset(self):
        return self._batches(training=False)

    def _batches(self, training):
        examples = tf.data.Dataset.range(8).map(lambda n: ({"token_ids": tf.range(14 + n * 0)}, n))
        return self.make_batches(examples, training=training, batch_tokens=64)


def texts(**options):
    rows = {"text": [" ".join("abcdefghijklmn")] * 8, "label": [0, 1] * 4}
    return kdm.TextDataModule(rows, eval=rows, batch_tokens=64, **options)


@pytest.mark.parametrize("module", [texts, Sequences])
@pytest.mark.parametrize("split", ["train", "eval"])
def test_a_token_budget_holds_over_all_shards(module, split):
    options = {"batch_size": 3, "num_shards": 3, "drop_remainder": split == "train"}
    shards = [getattr(module(shard_index=i, **options), f"{split}_dataset")() for i in range(3)]
    tokens = [[int(tf.size(batch[0]["token_ids"])) for batch in shard] for shard in shards]
    assert np.sum(tokens, axis=0).tolist() == [42] * (2 if split == "train" else 3)


def test_plain_fit_over_processes_says_to_use_ours_if_batches_differ_in_size():
    def shared(rows):
        distribution = keras.distribution.DataParallel(devices=["cpu:0", "cpu:1"])
        distribution._num_processes, distribution._is_multi_process = 2, True
        batches = kdm.DataModule({"x": np.arange(rows)}, batch_size=8).train_dataset()
        return TFDatasetAdapter(batches, distribution=distribution).get_tf_dataset()

    assert [len(batch) for batch in shared(32)] == [4] * 4
    with pytest.raises(ValueError, match="kdm.fit"):
        shared(30)


def test_a_tpu_on_another_host_is_refused():
    class Pod(tf.distribute.TPUStrategy):
        extended = types.SimpleNamespace(worker_devices=["/job:worker/task:0/device:TPU:0"])

    with pytest.raises(ValueError, match="reads its input on other hosts"):
        _StrategyPlacement(object.__new__(Pod), kdm.DataModule(ROWS))


def test_a_strategy_that_would_give_two_hosts_the_same_rows_is_refused():
    class TwoHosts(tf.distribute.OneDeviceStrategy):
        def distribute_datasets_from_function(self, make):
            return [make(tf.distribute.InputContext(2, host, 2)) for host in range(2)]

    placement = _StrategyPlacement(TwoHosts("CPU:0"), data := kdm.DataModule(ROWS))
    assert placement.shard == Shard()
    with pytest.raises(ValueError, match="reads its input on other hosts"):
        placement.for_training(data.train_dataset())
