"""Imports the package anew with each private name of TensorFlow hidden, and compares batches.

TensorFlow needs these names itself. So, as after a renaming, they are missing only for our code.
"""

import builtins
import importlib
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.eager.polymorphic_function import attributes


def is_ours(namespace):
    return (namespace or {}).get("__name__", "").startswith("keras_datamodule")


def without_import(module, name=None):
    stock = builtins.__import__

    def guarded(wanted, globals=None, locals=None, fromlist=(), level=0):
        is_hidden = wanted == f"tensorflow.python.{module}" and name in (None, *(fromlist or ()))
        if is_hidden and is_ours(globals):
            raise ImportError(wanted)
        return stock(wanted, globals, locals, fromlist, level)

    return mock.patch.object(builtins, "__import__", guarded)


def without_member(owner, name):
    stock = vars(owner)[name]

    class Hidden:
        def __get__(self, instance, kind):
            if is_ours(sys._getframe(1).f_globals):
                raise AttributeError(name)
            return stock.__get__(instance, kind)

    return mock.patch.object(owner, name, Hidden())


def batches(kdm, records):
    """Two epochs from a store, and two from a shuffled stream that is cut into shards."""
    options = {"label": "y", "batch_size": 4}
    stored = kdm.RecordDataModule(records, **options)
    streamed = kdm.RecordDataModule(records, streaming=True, num_shards=2, shard_index=1, **options)
    datasets = [stored.train_dataset(), streamed.train_dataset()]
    epochs = [list(dataset.as_numpy_iterator()) for dataset in datasets for _ in range(2)]
    assert [len(epoch) for epoch in epochs] == [3] * 4 and repr(epochs[0]) != repr(epochs[1])
    return repr(epochs), type(iter(datasets[0]))


records = str(Path(sys.argv[1]) / "rows.tfrecord")
with tf.io.TFRecordWriter(records) as writer:
    for row in np.arange(12):
        fields = {"x": {"float_list": {"value": [row]}}, "y": {"int64_list": {"value": [row % 2]}}}
        writer.write(tf.train.Example(features={"feature": fields}).SerializeToString())

allowed = attributes.POLYMORPHIC_FUNCTION_ALLOWLIST - {"experimental_ints_on_device"}
CASES = {
    "nothing": without_import("nothing"),
    "the module iterator_ops": without_import("data.ops.iterator_ops"),
    "the module context": without_import("eager.context"),
    "the module execute": without_import("eager.execute"),
    "OwnedIterator": without_import("data.ops.iterator_ops", "OwnedIterator"),
    "context": without_import("eager.context", "context"),
    "execute": without_import("eager.execute", "execute"),
    "the iterator's constructor": without_member(OwnedIterator, "__init__"),
    "_flat_structure": without_member(tf.data.Dataset, "_flat_structure"),
    "_inputs": without_member(tf.data.Dataset, "_inputs"),
    "the function attribute": mock.patch.object(
        attributes, "POLYMORPHIC_FUNCTION_ALLOWLIST", allowed
    ),
}
expected = None
for case, hiding in CASES.items():
    for name in [name for name in sys.modules if name.startswith("keras_datamodule")]:
        del sys.modules[name]
    with hiding:
        found, iterator = batches(importlib.import_module("keras_datamodule"), records)
        numbers = tf.data.Dataset.range(1)
        made = sys.modules["keras_datamodule.compat.datasets"].flat_map(numbers, numbers.repeat)
    expected = expected or found
    ops, loop = ("quick" if "compat" in t.__module__ else "stock" for t in (type(made), iterator))
    print(f"{case}: {ops} ops, {loop} iterator, {'same' if found == expected else 'other'} batches")
