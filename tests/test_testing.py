import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_datamodule as kdm

X = np.arange(1, 41, dtype="float32").reshape(20, 2)


def examples(rows):
    return tf.data.Dataset.from_tensor_slices((X[rows], X[rows, 0]))


class Reads(kdm.DataModule):
    def read(self, path):
        rows = np.load(path)
        yield {"x": rows, "y": rows[:, 0]}


class Hooks(kdm.DataModule):
    def train_dataset(self):
        return self.make_batches(examples(slice(15)), training=True)

    def eval_dataset(self):
        return self.make_batches(examples(slice(15, 20)), training=False)


class Leaks(Hooks):
    def eval_dataset(self):
        return self.make_batches(examples(slice(14, 20)), training=False)


class Repeats(Hooks):
    def train_dataset(self):
        return self.make_batches(examples([*range(15), 3]), training=True)


class LiesAboutLength(Hooks):
    def train_dataset(self):
        return super().train_dataset().apply(tf.data.experimental.assert_cardinality(9))


class ShufflesEval(Hooks):
    def eval_dataset(self):
        return examples(slice(15, 20)).shuffle(5, seed=1).batch(4)


class NeverReshuffles(Hooks):
    def train_dataset(self):
        return self.make_batches(examples(slice(15)), training=False)


class IgnoresShards(Hooks):
    def train_dataset(self):
        return examples(slice(15)).shuffle(15, seed=0).batch(4)


class DropsABatch(Reads):
    def train_dataset(self):
        return super().train_dataset().skip(1)


class ReadsAtRandom(Reads):
    def read(self, path):
        yield {"x": np.load(path) + np.random.default_rng().random(), "y": X[:, 0]}


class ReordersPredictions(Reads):
    def predict_dataset(self, source=None):
        return super().predict_dataset(source).map(lambda x: x[::-1])


class YieldsNan(Reads):
    def read(self, path):
        yield {"x": np.load(path), "y": np.full(20, np.nan)}


@pytest.fixture
def build(tmp_path):
    np.save(tmp_path / "x.npy", X)

    def build(cls):
        sources = {"train": tmp_path / "x.npy", "eval_size": 5} if issubclass(cls, Reads) else {}
        return cls(batch_size=4, **sources)

    return build


@pytest.mark.parametrize("cls", [Reads, Hooks])
def test_a_sound_module_passes(build, cls):
    data = build(cls)
    assert kdm.testing.check_datamodule(data) is None
    first, fresh = (next(iter(module.train_dataset()))[1] for module in (data, build(cls)))
    np.testing.assert_array_equal(first, fresh)  # The check used up no epoch.


@pytest.mark.parametrize(
    ("cls", "complaint"),
    [
        (Leaks, "disjoint"),
        (Repeats, "more than once"),
        (LiesAboutLength, "length"),
        (ShufflesEval, "order of eval"),
        (NeverReshuffles, "same order"),
        (IgnoresShards, "shards"),
        (DropsABatch, "11 of 15"),
        (ReadsAtRandom, "order of prediction"),
        (ReordersPredictions, "input order"),
        (YieldsNan, "NaN"),
    ],
)
def test_a_broken_module_is_caught(build, cls, complaint):
    with pytest.raises(AssertionError, match=complaint):
        kdm.testing.check_datamodule(build(cls))


def test_bytes_that_reach_another_backend_are_named(monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    data = kdm.DataModule({"x": [b"a", b"b", b"c", b"d"]}, shuffle=False)
    with pytest.raises(AssertionError, match="Decode them in `transforms`"):
        kdm.testing.check_datamodule(data)
