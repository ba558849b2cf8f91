"""A patch lasts only for the call that needs it."""

import pytest
import tensorflow as tf

from keras_datamodule.compat import patches


def test_a_strategy_gets_its_own_reduce_back_even_after_an_error():
    strategy = tf.distribute.OneDeviceStrategy("CPU")
    with pytest.raises(KeyError), patches.lenient_reduce(strategy):
        assert strategy.reduce("SUM", tf.constant(2.0), axis=0) == 2
        raise KeyError
    assert "reduce" not in vars(strategy)


def test_a_dataset_gets_its_own_length_back():
    dataset = tf.data.Dataset.range(3)
    with patches.with_length(dataset, 7):
        assert dataset.cardinality() == 7
    assert dataset.cardinality() == 3
