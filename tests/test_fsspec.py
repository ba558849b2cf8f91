"""Schemes that TensorFlow lacks, tried on fsspec's file system in memory."""

import gzip
from pathlib import Path

import fsspec
import keras
import numpy as np
import polars as pl
import pytest
from fsspec.registry import known_implementations

import keras_datamodule as kdm
from keras_datamodule.cli import output
from keras_datamodule.readers.files import access, named
from keras_datamodule.training import checkpoints


@pytest.fixture
def memory():
    system = fsspec.filesystem("memory")
    system.pipe("/b/data/1.csv", b"v,y\n1,0\n2,1\n")
    system.pipe("/b/data/more/2.csv.gz", gzip.compress(b"v,y\n3,1\n"))
    system.pipe("/b/data/_SUCCESS", b"")
    yield system
    system.rm("/b", recursive=True)


def test_folders_and_globs_are_found_and_a_change_is_seen(memory, tmp_path):
    files = ["memory://b/data/1.csv", "memory://b/data/more/2.csv.gz"]
    for pattern in ("memory://b/data", Path("memory://b/data"), "memory://b/**/*.csv*"):
        assert access.find_files(pattern) == files
    with pytest.raises(kdm.DataError, match="memory://b/absent: no such file"):
        access.find_files("memory://b/absent")
    for rows in (3, 4):
        data = kdm.RecordDataModule("memory://b/data", label="y", cache_dir=tmp_path)
        assert data.num_examples("train") == rows
        memory.pipe("/b/data/1.csv", b"v,y\n1,0\n2,1\n4,0\n")


def test_two_readers_of_one_file_keep_their_own_places(memory):
    with access.open_raw("memory://b/data/1.csv") as first:
        first.read(4)
        assert access.read_head("memory://b/data/1.csv", 3) == b"v,y"
        assert first.read(3) == b"1,0"


def test_a_run_is_checkpointed_profiled_and_saved(memory):
    data = kdm.RecordDataModule("memory://b/data", label="y", as_matrix=True)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    callbacks = [kdm.DataProfiler(Path("memory://b/logs"))]
    kdm.fit(model, data, epochs=5, checkpoint_dir="memory://b/run", callbacks=callbacks, verbose=0)
    assert checkpoints.read_latest("memory://b/run").epoch == 5
    assert len(memory.ls("/b/run")) == checkpoints.KEPT
    assert sum(b"data/step_ms" in one for one in memory.cat("/b/logs/*").values()) == 5
    data.save("memory://b/module")
    found = kdm.predict(model, kdm.load("memory://b/module"), "memory://b/data")
    assert found.equals(kdm.predict(model, data, {"v": np.array([1, 2, 3])}))
    output.write_frame(pl.DataFrame({"a": [1]}), "memory://b/out.csv")
    assert memory.cat("/b/out.csv") == b"a\n1\n"


def test_a_missing_driver_is_named_before_any_work(monkeypatch):
    driver = {"class": "absent_driver.Files", "err": "Install absent_driver"}
    monkeypatch.setitem(known_implementations, "absent", driver)
    for call in (access.find_files, kdm.DataProfiler, lambda p: output.check_suffix("output", p)):
        with pytest.raises(kdm.DataError, match="absent://b/a.csv: .*Install absent_driver"):
            call("absent://b/a.csv")


def test_a_setting_is_looked_up_only_on_storage(memory, monkeypatch):
    driver = {"class": "fsspec.implementations.memory.MemoryFileSystem"}
    monkeypatch.setitem(known_implementations, "hub", driver)
    monkeypatch.setattr(named, "is_file", lambda path: True)
    assert named.file_at("memory://b/data/1.csv") == "memory://b/data/1.csv"
    assert named.file_at("hub://b/data/1.csv") is None


def test_the_profiler_expands_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert kdm.DataProfiler("~/logs").log_dir == str(tmp_path / "logs")
