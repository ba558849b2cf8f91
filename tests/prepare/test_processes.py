"""Real workers, in processes of their own, some of which die."""

import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import pytest

import keras_datamodule as kdm
from keras_datamodule.cli.main import main

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Said by a worker")]

OPTIONS = {"label": "y", "scale": "standard", "eval_size": 0.2}


@pytest.fixture
def crashing(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    return importlib.import_module("crashing").Crashing


@pytest.fixture
def files(tmp_path):
    for file in range(3):
        rows = (f"{file * row}.5,{'ab'[row % 2]}\n" for row in range(10, 30))
        (tmp_path / f"{file}.csv").write_text("v,y\n" + "".join(rows))
    (tmp_path / "2.csv.crash").touch()
    return str(tmp_path / "?.csv")


def test_dask_redoes_a_dead_workers_piece(crashing, files, tmp_path, assert_alike, capsys):
    distributed = pytest.importorskip("distributed")
    cache = tmp_path / "cache"
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        with pytest.warns(UserWarning, match="Said by a worker"):
            data = crashing(files, cache_dir=cache, **OPTIONS).prepare(client.get_executor())
        assert not (tmp_path / "2.csv.crash").exists()
        assert_alike(data, crashing(files, **OPTIONS))

        (bad := tmp_path / "bad.csv").write_text("v,y\n" + "1.5,a\n" * 400 + "oops,b\n1,b\n")
        with pytest.raises(kdm.DataError, match=r'bad\.csv, line 402, column "v"'):
            kdm.RecordDataModule(bad, label="y", cache_dir=cache).prepare(client.get_executor())

        flags = ["--config=records", f"--scheduler={cluster.scheduler_address}"]
        with distributed.get_task_stream(client) as stream:
            assert main(["prepare", *flags, f"--config.data.cache_dir={tmp_path / 'cli'}"]) == 0
        assert stream.data and "train" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_broken_process_pool_says_so_and_a_new_one_goes_on(
    crashing, files, tmp_path, assert_alike
):
    def prepare(method):
        with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            return crashing(files, cache_dir=tmp_path / "cache", **OPTIONS).prepare(pool)

    with pytest.raises(BrokenProcessPool, match="Finished pieces are kept"):
        prepare("spawn")
    data = prepare(multiprocessing.get_all_start_methods()[0])  # The default: on Linux, a fork.
    assert (tmp_path / "1.csv.reads").read_text() == "x"
    assert_alike(data, crashing(files, **OPTIONS))


def test_the_command_needs_a_folder(capsys):
    assert main(["prepare", "--config=records"]) == 1
    assert "--config.data.cache_dir" in capsys.readouterr().err
