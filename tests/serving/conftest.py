import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_datamodule as kdm
from keras_datamodule.kind.request import Extras
from keras_datamodule.module.core import Core
from keras_datamodule.serving import requests


def flat(x):
    leaves = keras.tree.flatten_with_path(x)
    return {
        path: np.asarray(tf.sparse.to_dense(leaf) if isinstance(leaf, tf.SparseTensor) else leaf)
        for path, leaf in leaves
    }


@pytest.fixture(scope="session")
def assert_same_x():
    def check(x, other, tolerance=0):
        x, other = flat(x), flat(other)
        assert x.keys() == other.keys()
        for path, ours in x.items():
            assert (ours.dtype, ours.shape) == (other[path].dtype, other[path].shape), path
            if tolerance and ours.dtype.kind == "f":
                np.testing.assert_allclose(ours, other[path], tolerance, tolerance, err_msg=path)
            else:
                np.testing.assert_array_equal(ours, other[path], err_msg=path)

    return check


@pytest.fixture(scope="session")
def assert_all_agree(assert_same_x):
    """`predict_dataset`, `preprocess` and an export's graph make the same `x` of some rows."""
    traced = {}

    def check(data, rows=None):
        if data not in traced:
            graph = Core(data).kind.graph(None, Core(data).state(), Extras())

            def encode(*columns):
                return graph.encode(requests.fields_from_columns(graph.inputs, columns))[0]

            specs = list(map(requests.spec_of, graph.inputs.values()))
            traced[data] = graph, tf.function(encode, specs, autograph=False)
        graph, encode = traced[data]
        rows = rows or {name: list(column.sample) for name, column in graph.inputs.items()}
        source = graph.as_source(rows)
        [expected] = data.predict_dataset(source)
        assert_same_x(data.preprocess(source), expected)
        assert_same_x(encode(*requests.as_arrays(graph.inputs, rows).values()), expected, 1e-5)

    return check


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """Exports, and returns `serving_default` as a function from lists to lists."""

    def export(model, data, **options):
        kdm.export(model, data, path := tmp_path_factory.mktemp("export"), **options)
        loaded = tf.saved_model.load(str(path))

        def serve(**columns):
            signature = loaded.signatures["serving_default"]
            specs = signature.structured_input_signature[1]
            outputs = signature(**{n: tf.constant(v, specs[n].dtype) for n, v in columns.items()})
            return {
                name: (
                    own.numpy().astype(bytes).astype(str) if own.dtype == tf.string else own.numpy()
                ).tolist()
                for name, own in outputs.items()
            }

        serve.path, serve.loaded = path, loaded
        return serve

    return export
