import os

import numpy as np
import pytest

import keras_datamodule as kdm

READS = []


class Counted(kdm.DataModule):
    def __init__(self, train, factor=1, **options):
        super().__init__(train, shuffle=False, **options)
        self.factor = factor

    def read(self, path):
        READS.append(path)
        yield {"x": np.loadtxt(path) * self.factor}


@pytest.fixture
def values(tmp_path):
    READS.clear()
    (tmp_path / "a.txt").write_text("1\n2\n3\n")

    def read(**options):
        data = Counted(tmp_path / "a.txt", cache_dir=tmp_path / "cache", **options)
        return np.concatenate(list(data.train_dataset())).tolist()

    return read


def test_batch_size_and_seed_reuse_the_store(values):
    assert values() == values(batch_size=2, seed=3) == [1, 2, 3]
    assert len(READS) == 1


def test_an_edit_that_keeps_size_and_time_is_seen(values, tmp_path):
    values()
    before = (tmp_path / "a.txt").stat()
    (tmp_path / "a.txt").write_text("1\n7\n3\n")
    os.utime(tmp_path / "a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert values() == [1, 7, 3]


def test_an_argument_of_the_subclass_or_its_version_rebuilds(values, monkeypatch):
    values()
    assert values(factor=2) == [2, 4, 6]
    monkeypatch.setattr(Counted, "version", 2)
    values()
    assert len(READS) == 3


def test_data_in_memory_is_keyed_by_content(tmp_path):
    for value in (1, 2):
        data = kdm.DataModule({"x": np.array([value])}, cache_dir=tmp_path)
        assert next(iter(data.train_dataset())) == [value]


def test_a_file_that_changes_while_it_is_read_is_refused_and_nothing_is_cached(tmp_path):
    class Racing(kdm.DataModule):
        def read(self, path):
            yield {"x": np.loadtxt(path)}
            with open(path, "a") as file:
                file.write("4\n")

    (tmp_path / "a.txt").write_text("1\n2\n")
    with pytest.raises(kdm.DataError, match="a.txt changed while it was read"):
        Racing(tmp_path / "a.txt", cache_dir=tmp_path / "cache").prepare()
    assert not any(path.is_dir() for path in (tmp_path / "cache").iterdir())
