"""Wide lists are copied in runs, into memory that is used again. All data is synthetic."""

import numpy as np
import pytest

import keras_datamodule as kdm
from keras_datamodule.engine import recycled
from keras_datamodule.features import cells


@pytest.mark.parametrize(
    "rows",
    [[7, 8, 9, -1, -1, 2, 3], [-1, -1, 0, 1, 2, 3], [0, 1, -1, 0, 1, 2], [4, 5, 5, 6, 7], [-1] * 3],
)
def test_runs_of_rows_and_of_padding_are_copied_exactly(rows):
    column = np.arange(1, 30_001, dtype=np.float32).reshape(10, 3000)
    expected = [column[row] if row >= 0 else np.zeros(3000) for row in rows]
    np.testing.assert_array_equal(cells.take(column, np.array(rows)), expected)


@pytest.mark.parametrize("options", [{}, {"list_size": 30}, {"bucket_width": 20}])
@pytest.mark.parametrize("scattered", [False, True])
def test_batches_hold_their_documents_while_later_ones_are_gathered(options, scattered):
    rng = np.random.default_rng(0)
    query = np.repeat(np.arange(64), rng.integers(1, 60, 64))
    features = rng.random((len(query), 512), np.float32)
    table = {"query": rng.permutation(query) if scattered else query, "f": features}
    data = kdm.RankingDataModule(table | {"label": np.arange(len(query))}, batch_size=8, **options)

    kept = [
        batch for step, batch in enumerate(data.train_dataset_from(0).take(96)) if step % 13 < 1
    ]
    for x, y in kept:
        rows = y.numpy().astype(int)
        np.testing.assert_array_equal(x["features"], features[rows] * (rows >= 0)[..., None])


def test_memory_is_used_again_only_when_no_view_of_it_is_left():
    def fresh():
        return recycled.empty((1024, 1024), np.dtype(np.float32))

    view = fresh()[:1]
    address, other = view.ctypes.data, fresh()
    assert address % 64 == 0 and not np.shares_memory(view, other)
    view[:] = 7
    del view
    again = fresh()
    assert again.ctypes.data == address and (again[0] == 7).all()
