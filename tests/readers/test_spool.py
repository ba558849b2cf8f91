"""Chunks that wait on disk, and chunks that are encoded side by side, give the same results."""

import numpy as np
import polars as pl
import pytest

import keras_datamodule as kdm
from keras_datamodule.kind.rows import kind
from keras_datamodule.readers import spool
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.memory import reader


@pytest.mark.parametrize("columns", [None, [], ["list", "word"], ["vector", "enum", "*"]])
def test_chunks_come_back_from_disk_with_their_places(columns, tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_MEMORY_BYTES", 0)
    monkeypatch.setattr(spool, "_CHUNK_BYTES", 1)
    frame = pl.DataFrame(
        {
            "word": ["a word too long to be held inline", None, "b"],
            "enum": pl.Series(["x", "y", None], dtype=pl.Enum(["y", "x"])),
            "category": pl.Series(["x", "y", None], dtype=pl.Categorical),
            "list": [["a"], None, []],
            "vector": np.eye(3),
            "*": [1, 2, None],
        }
    )
    chunks = [
        Chunk.at(frame, "a.csv", "line", 2),
        Chunk.at(frame, "b.csv", "line", np.array([2, 5, 6]), source=1),
        Chunk.across(frame, [("c", np.array([1])), ("d", np.array([2, 3]))], "record", 2),
    ]
    keep = np.arange(9) != 4
    whole = Chunk.concat(chunks).filter(keep)
    found = Chunk.concat(list(spool.Spool(chunks, tmp_path).select(columns, keep)))
    assert found.places.equals(whole.places)
    names = frame.columns if columns is None else columns
    assert [c.to_list() for c in found.frame] == [whole.frame[n].to_list() for n in names]


def test_chunks_that_are_encoded_side_by_side_keep_their_order_and_counts(monkeypatch):
    monkeypatch.setattr(spool, "_CHUNK_BYTES", 1)
    monkeypatch.setattr(reader, "_CHUNK_BYTES", 4000)
    towns = ["Oslo"] * 1000 + ["oslo"] + ["Rome"] * 1000 + ["ROME", None]
    frame = pl.DataFrame({"town": towns, "n": np.arange(len(towns), dtype=float)}).lazy()

    def prepared():
        data = kdm.RecordDataModule(frame, batch_size=len(towns), shuffle=False)
        return next(data.train_dataset().as_numpy_iterator()), str(data.describe())

    one_by_one = prepared()
    monkeypatch.setattr(kind, "_MANY_ROWS", 0)
    np.testing.assert_equal(prepared(), one_by_one)
    assert one_by_one[1].count("near-identical") == 1
