"""A long log keeps its times in a scratch file. All data is synthetic."""

import errno
import io
import os
import tempfile

import numpy as np
import pytest

import keras_datamodule as kdm
from keras_datamodule.kind import scratch

ROWS = 1000
LOG = {"user": np.zeros(ROWS, int), "item": np.arange(ROWS), "time": np.arange(ROWS)[::-1]}


class NearlyFullDisk(io.FileIO):
    """Has room for 100 bytes. As on a real disk, a hole in a file takes none."""

    room = 100

    def write(self, data):
        self.room -= len(data)
        if self.room < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return super().write(data)


@pytest.fixture
def data(monkeypatch):
    monkeypatch.setattr(scratch, "_MEMORY_BYTES", 0)
    return kdm.InteractionDataModule(LOG, user="user", item="item", time="time", test_size=1)


def test_times_in_a_scratch_file_order_the_log(data):
    _, y = next(data.test_dataset().as_numpy_iterator())
    assert data.item_names[y].to_list() == [0]


def test_no_room_for_the_times_is_an_error(data, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir: NearlyFullDisk(tmp_path / "t", "w+"))
    with pytest.raises(OSError, match="No space left"):
        data.test_dataset()
