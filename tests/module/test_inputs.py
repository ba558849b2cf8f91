import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_datamodule as kdm

IMAGES = {"x": np.ones((8, 32, 32, 3), "float32"), "y": np.ones(8, "float32")}


def crop(batch, seed):
    return batch._replace(x=batch.x[:, 4:28, 4:28])


def crop_by_chance(batch, seed):
    size = tf.random.stateless_uniform([], seed, 20, 30, tf.int32)
    return batch._replace(x=batch.x[:, :size, :size])


def lose_the_sizes(batch, seed):
    return batch._replace(x=tf.numpy_function(np.negative, [batch.x], tf.float32))


class Hooked(kdm.DataModule):
    def train_dataset(self):
        examples = tf.data.Dataset.from_tensor_slices(tuple(IMAGES.values()))
        return self.make_batches(examples, training=True)

    def eval_dataset(self):
        examples = tf.data.Dataset.from_tensor_slices(tuple(IMAGES.values()))
        return self.make_batches(examples, training=False)


@pytest.mark.parametrize(
    ("augment", "size"), [(crop, None), (crop_by_chance, None), (lose_the_sizes, 32)]
)
def test_inputs_leave_open_only_the_sizes_that_augment_changes(augment, size):
    data = kdm.DataModule(IMAGES, eval_size=2, augment=[augment])
    assert data.keras_inputs().shape == (None, size, size, 3)


@pytest.mark.parametrize(
    "data", [kdm.DataModule(IMAGES, eval=IMAGES, augment=[crop]), Hooked(augment=[crop])]
)
def test_a_model_trains_on_crops_and_validates_on_whole_images(data):
    layers = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(1)]
    model = keras.Sequential([data.keras_inputs(), *layers])
    model.compile("sgd", "mse")
    assert np.isfinite(kdm.fit(model, data, epochs=1, verbose=0).history["val_loss"]).all()
