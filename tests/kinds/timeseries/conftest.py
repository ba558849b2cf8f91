import numpy as np
import pytest
import tensorflow as tf

from keras_datamodule.module.core import Core


@pytest.fixture(scope="session")
def joined():
    """Joins the batches of a dataset into one, as NumPy arrays."""

    def join(dataset):
        return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *dataset)

    return join


@pytest.fixture(scope="session")
def gathered():
    """All the examples of a split as one `Batch`, without the cost of building a dataset."""

    def gather(data, split="train"):
        examples = Core(data).stored().examples[split]
        return examples.sample(len(examples))

    return gather


class Function:
    """Stands in for a model, without the cost of tracing one."""

    def __init__(self, function):
        self.predict_on_batch = function

    def predict(self, dataset, verbose=0):
        return np.concatenate(list(map(self.predict_on_batch, dataset.as_numpy_iterator())))


@pytest.fixture(scope="session")
def model_of():
    """Makes a model of a function of a NumPy `x`."""
    return Function


@pytest.fixture(scope="session")
def repeating():
    """Makes the model that repeats the last `season` steps of a module's targets."""

    def make(data, season=1):
        steps, targets = np.arange(data.horizon or 1) % season - season, len(data.channels["y"])
        return Function(lambda x: (x["past"] if isinstance(x, dict) else x)[:, steps, :targets])

    return make
