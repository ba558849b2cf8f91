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
