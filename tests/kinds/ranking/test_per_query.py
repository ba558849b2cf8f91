"""Per-query scaling of a source that doesn't stay in memory. All data is synthetic."""

import numpy as np

import keras_datamodule as kdm
from keras_datamodule.kind import scratch


def test_scattered_lists_are_scaled_through_a_scratch_file(monkeypatch, tmp_path):
    monkeypatch.setattr(scratch, "_MEMORY_BYTES", 0)
    (tmp_path / "a.csv").write_text("query,f,g,label\nx,1,5,1\ny,30,2,0\n")
    (tmp_path / "b.csv").write_text("query,f,g,label\nx,3,5,0\ny,10,4,1\n")
    data = kdm.RankingDataModule(str(tmp_path / "*.csv"), scale="per_query", shuffle=False)
    x, _ = next(data.train_dataset().as_numpy_iterator())
    np.testing.assert_array_equal(x["features"], [[[-1, 0], [1, 0]], [[1, -1], [-1, 1]]])
