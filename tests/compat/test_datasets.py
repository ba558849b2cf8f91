import collections
import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from keras_datamodule.compat.datasets import fast_iterating, flat_map, interleave, scan

Pair = collections.namedtuple("Pair", "left right")

STRUCTURES = {
    "a tensor": lambda i: i,
    "unsorted keys": lambda i: ({"b": tf.range(i), "a": tf.as_string(i), "c": {"d": -i}}, i > 2),
    "a tuple of one": lambda i: (i,),
    "a named tuple": lambda i: Pair(i, -i),
    "no label": lambda i: (i, None, tf.cast(i, tf.float32)),
    "sparse": lambda i: {"s": tf.sparse.from_dense(tf.range(i + 1))},
    "ragged": lambda i: tf.ragged.range([i, 1]),
    "an unknown rank": lambda i: tf.io.parse_tensor(tf.io.serialize_tensor(i), tf.int64),
}


@pytest.mark.parametrize("make", STRUCTURES.values(), ids=STRUCTURES)
def test_a_loop_gets_what_the_stock_iterator_gives(make):
    stock = tf.data.Dataset.range(5).map(make)
    ours = fast_iterating(stock)
    assert repr(list(ours)) == repr(list(stock))  # Types, key order, shapes and values.
    assert (ours.element_spec, len(ours)) == (stock.element_spec, 5)


def test_one_iterator_serves_python_and_graphs_in_turn():
    iterator = iter(fast_iterating(tf.data.Dataset.range(5).map(lambda i: {"x": i})))
    taken = [
        next(iterator),
        tf.function(lambda given: next(given))(iterator),
        tf.function(lambda: next(iterator))(),
        iterator.get_next_as_optional().get_value(),
        next(iterator),
    ]
    assert [int(element["x"]) for element in taken] == [0, 1, 2, 3, 4]
    assert list(iterator) == []


def test_a_loop_does_not_rebuild_the_structure_through_tensorflow(monkeypatch):
    iterator = iter(fast_iterating(tf.data.Dataset.range(3).map(lambda i: (i, i))))
    monkeypatch.setattr(type(iterator), "_next_internal", None)
    assert len(list(iterator)) == 3


def test_a_failing_op_is_an_error_and_not_the_end():
    failing = tf.data.Dataset.from_tensor_slices(["1", "x"]).map(tf.strings.to_number)
    with pytest.raises(tf.errors.InvalidArgumentError):
        list(fast_iterating(failing))


def test_options_and_checkpoints_pass_through(tmp_path):
    options = tf.data.Options()
    options.deterministic = False
    dataset = fast_iterating(tf.data.Dataset.range(4).with_options(options))
    assert dataset.options().deterministic is False
    first, second = iter(dataset), iter(dataset)
    next(first)
    tf.train.Checkpoint(at=second).read(tf.train.Checkpoint(at=first).write(f"{tmp_path}/at"))
    assert list(map(int, second)) == [1, 2, 3]


@pytest.mark.parametrize("threads", [0, 2])
def test_nested_flat_maps_keep_order_captures_and_python_functions(threads):
    offset = tf.constant(100, tf.int64)

    def outer(i):
        def inner(j):
            square = tf.numpy_function(lambda n: n * n, [j], tf.int64)
            return tf.data.Dataset.from_tensors({"i": i + offset, "j": square}).repeat(2)

        return flat_map(tf.data.Dataset.range(i), inner, threads)

    dataset = flat_map(tf.data.Dataset.range(5), outer).map(lambda element: element)
    gc.collect()
    expected = [{"i": 100 + i, "j": j * j} for i in range(5) for j in range(i) for _ in range(2)]
    np.testing.assert_equal(list(dataset.as_numpy_iterator()), expected)


@pytest.mark.parametrize("make", STRUCTURES.values(), ids=STRUCTURES)
def test_interleaved_windows_are_those_of_the_stock_interleave(make):
    windows = tf.data.Dataset.range(11).window(3)
    stock = windows.interleave(lambda window: window.map(make), 2, 2)
    ours = interleave(windows, lambda window: window.map(make), threads=2, run=2)
    assert (repr(list(ours)), ours.element_spec) == (repr(list(stock)), stock.element_spec)


def test_a_scan_with_a_growing_state_is_the_stock_scan():
    def step(state, element):
        seen = tf.concat([state.left, [element["i"]]], 0)
        return Pair(seen, state.right + 1), {"seen": seen, "before": state.right}

    numbers = tf.data.Dataset.range(4).map(lambda i: {"i": i})
    first = Pair(tf.zeros([0], tf.int64), tf.constant(10))
    ours, stock = scan(numbers, first, step), numbers.scan(first, step)
    np.testing.assert_equal(list(ours.as_numpy_iterator()), list(stock.as_numpy_iterator()))
    assert (ours.element_spec, len(ours)) == (stock.element_spec, 4)


@pytest.mark.slow
def test_a_missing_private_name_gives_the_same_batches_on_stock_tf_data(tmp_path):
    program = Path(__file__).with_name("hide_private_names.py")
    run = subprocess.run([sys.executable, program, tmp_path], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert run.stdout.splitlines() == [
        "nothing: quick ops, quick iterator, same batches",
        "the module iterator_ops: quick ops, stock iterator, same batches",
        "the module context: quick ops, stock iterator, same batches",
        "the module execute: quick ops, stock iterator, same batches",
        "OwnedIterator: quick ops, stock iterator, same batches",
        "context: quick ops, stock iterator, same batches",
        "execute: quick ops, stock iterator, same batches",
        "the iterator's constructor: quick ops, stock iterator, same batches",
        "_flat_structure: stock ops, quick iterator, same batches",
        "_inputs: stock ops, stock iterator, same batches",
        "the function attribute: stock ops, quick iterator, same batches",
    ]
