"""Kills, exits and several workers, with real processes on 127.0.0.1."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.programs.kinds import KINDS

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def start(*arguments, backend="tensorflow", **options):
    environment = {**os.environ, "KERAS_BACKEND": backend}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, env=environment, text=True, **options)


def finish(*processes):
    try:
        return [process.wait(timeout=600) for process in processes]
    finally:
        for process in processes:
            process.kill()


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return ",".join(str(server.getsockname()[1]) for server in servers)


def run_workers(engine, count, folder, last_step=0):
    arguments = ("-m", "tests.programs.worker", engine, folder)
    ports = free_ports(count)
    assert finish(*(start(*arguments, i, ports, last_step) for i in range(count))) == [0] * count
    return [json.loads(Path(f"{folder}-{index}.json").read_text()) for index in range(count)]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return run_workers("alone", 1, tmp_path_factory.mktemp("alone") / "run")[0]


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_every_kind_resumes_bit_for_bit_after_kill_9(tmp_path, backend):
    for expected in [-signal.SIGKILL] * len(KINDS) + [0]:
        assert finish(start("-m", "tests.programs.killed", tmp_path, backend=backend)) == [expected]
    for kind in KINDS:
        unbroken, broken = (np.load(tmp_path / f"{kind}-{n}.npz") for n in ("unbroken", "broken"))
        assert np.isfinite(unbroken["loss"]).all()
        for name in unbroken:
            np.testing.assert_array_equal(broken[name], unbroken[name], f"{kind}: {name}")
        assert len(os.listdir(tmp_path / f"{kind}-broken")) == 3


@pytest.mark.parametrize(
    ("engine", "count"), [("mirrored", 1), ("multi_worker", 2), ("jax_devices", 1), ("jax", 2)]
)
def test_two_replicas_train_and_evaluate_as_one_does(alone, tmp_path, engine, count):
    for result in run_workers(engine, count, tmp_path / "run"):
        assert set(result) == {"weights", "val_loss", "val_mae", "val_weighted_mae"}
        for name, values in alone.items():
            np.testing.assert_allclose(result[name], values, atol=1e-5, rtol=0, err_msg=name)


@pytest.mark.parametrize("engine", ["multi_worker", "jax"])
def test_a_run_goes_from_two_workers_to_three_to_one(alone, tmp_path, engine):
    run_workers(engine, 2, tmp_path / "run", last_step=5)
    run_workers(engine, 3, tmp_path / "run", last_step=10)
    [result] = run_workers("alone" if engine == "multi_worker" else engine, 1, tmp_path / "run")
    for name, values in alone.items():
        np.testing.assert_allclose(result[name], values, atol=1e-5, rtol=0, err_msg=name)


EVERY_KIND = """
import sys, numpy, keras_datamodule as kdm
from tests.programs.kinds import KINDS, AnyKindModel, new_module
for kind in KINDS:
    data, model = new_module(kind, sys.argv[1]), AnyKindModel()
    model.fit(data.train_dataset(), epochs=2, shuffle=False, verbose=0)
    assert int(model.optimizer.iterations) == 2 * len(list(data.train_dataset())), kind
    assert numpy.isfinite(model.history.history["loss"]).all(), kind
for epochs in (1, 2):
    kdm.fit(model := AnyKindModel(), data, epochs=epochs, checkpoint_dir=sys.argv[1] + "/run",
            callbacks=[kdm.DataProfiler()], verbose=0)
assert int(model.optimizer.iterations) == 2 * data.steps_per_epoch
assert 0 < model.history.history["data_wait_share"][-1] < 1
"""


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_every_kind_feeds_plain_fit_on_the_other_backends(tmp_path, backend):
    assert finish(start("-c", EVERY_KIND, tmp_path, backend=backend)) == [0]


SEVERAL_STEPS = """
import keras, keras_datamodule as kdm
rows = {"text": ["a " * (1 + n // 4) for n in range(64)], "label": [0, 1] * 32}
data = kdm.TextDataModule(rows, eval=rows, batch_size=8, shuffle=False)
inputs = data.keras_inputs()
summed = keras.ops.sum(keras.layers.Embedding(9, 1)(inputs["token_ids"]), axis=1)
model = keras.Model(inputs, summed)
model.compile("sgd", "mse", steps_per_execution=4)
model.fit(data.train_dataset(), validation_data=data.eval_dataset(), shuffle=False, verbose=0)
kdm.fit(model, data, epochs=1, verbose=0)
assert int(model.optimizer.iterations) == 16
assert len(model.predict(data.predict_dataset(rows), verbose=0)) == 64
"""


def test_jax_takes_several_steps_at_once_over_batches_of_differing_width():
    assert finish(start("-c", SEVERAL_STEPS, backend="jax")) == [0]


HALF_READ = """
import time, numpy, keras_datamodule as kdm
data = kdm.DataModule({"x": numpy.zeros((4096, 4096), "float32")}, batch_size=256, prefetch=10_000)
batches = iter(data.train_dataset_from(0).take(100))
next(batches)
print("reading", flush=True)
"""


@pytest.mark.parametrize(
    ("ending", "code"),
    [("", 0), ("raise ValueError", 1), ("while True: time.sleep(0.01)", -signal.SIGINT)],
)
def test_the_process_exits_while_prefetch_is_busy(ending, code):
    with start("-c", HALF_READ + ending, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == "reading\n"
        if code < 0:
            process.send_signal(signal.SIGINT)
        assert finish(process) == [code]


ENDLESS_PREFETCH = """
import atexit, numpy
@atexit.register  # Before the package's own hook, so it runs after that.
def read_on():
    try:
        while True: assert next(batches).numpy().tolist() == [next(numbers) % 8]
    except tf.errors.InvalidArgumentError as error:
        print(error.message)
import itertools, tensorflow as tf, keras_datamodule as kdm
data = kdm.DataModule({"x": numpy.arange(8)}, batch_size=1, shuffle=False, prefetch=1 << 30)
batches, numbers = iter(data.train_dataset_from(0)), itertools.count(1)
next(batches)
"""


def test_a_prefetch_that_never_fills_neither_delays_the_exit_nor_makes_up_batches():
    with start("-c", ENDLESS_PREFETCH, stdout=subprocess.PIPE) as process:
        assert finish(process) == [0]
        assert "The process is exiting" in process.stdout.read()


UNUSUAL_USES = """
import numpy, tensorflow as tf, keras_datamodule as kdm
data = kdm.DataModule({"x": numpy.arange(40_000)}, batch_size=2)
with tf.Graph().as_default():
    in_graph = kdm.DataModule({"x": numpy.arange(8)}).train_dataset()
batches = iter(data.train_dataset_from(0).ignore_errors().prefetch(100))
next(batches)
"""


def test_the_process_exits_quietly_behind_ignore_errors_and_after_graph_mode():
    with start("-c", UNUSUAL_USES, stderr=subprocess.PIPE) as process:
        assert finish(process) == [0]
        assert "Traceback" not in process.stderr.read()
