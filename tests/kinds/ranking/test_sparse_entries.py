"""Batches of a sparse feature come in few shapes, and hold the same numbers as dense ones."""

import numpy as np
import pytest
import tensorflow as tf

import keras_datamodule as kdm


@pytest.mark.parametrize("size", [12, 1000])
def test_sparse_batches_have_few_numbers_of_entries(tmp_path, size):
    random = np.random.default_rng(0)
    indices = (np.sort(random.permutation(size)[: random.integers(3, 12)]) for _ in range(240))
    lines = (
        f"1 qid:{n // 3} " + " ".join(f"{i + 1}:{n + 1}" for i in own)
        for n, own in enumerate(indices)
    )
    (path := tmp_path / "a.txt").write_text("\n".join(lines))
    sparse, dense = (
        kdm.RankingDataModule(path, features=kdm.Sparse(size, layout), batch_size=2).train_dataset()
        for layout in ("sparse", "dense")
    )
    counts = set()
    for (x, _), (wanted, _) in zip(sparse, dense, strict=True):
        counts.add(len(x["features"].values))
        # `to_dense` also refuses indices that are repeated or out of order.
        np.testing.assert_array_equal(tf.sparse.to_dense(x["features"]), wanted["features"])
    assert counts <= {32, 64}
