import numpy as np
import pytest

from keras_datamodule.engine import aligned
from keras_datamodule.engine.arrays import clear_rows, pad_runs, take_rows, take_runs

TABLE = np.arange(60_000, dtype="float32").reshape(-1, 3, 4)


@pytest.mark.parametrize("count", [0, 5, 20_000])
@pytest.mark.parametrize(
    "array", [TABLE, TABLE[:, ::2], TABLE[:, 0, 0]], ids=["whole", "strided", "1-D"]
)
def test_take_rows_is_plain_indexing(array, count):
    rows = np.arange(count) * 7919 % len(array)
    np.testing.assert_array_equal(take_rows(array, rows), array[rows], strict=True)


def test_a_large_take_is_aligned_for_tensorflow():
    assert take_rows(TABLE, np.arange(5000)).ctypes.data % 64 == 0


@pytest.mark.parametrize("array", [TABLE, TABLE[:, 0, 0], TABLE[:, :0], TABLE > 9])
def test_clear_rows_is_plain_assignment(array):
    rows = np.arange(len(array)) % 3 == 1
    ours, expected = array.copy(), array.copy()
    clear_rows(ours, rows)
    expected[rows] = 0
    np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("count", [0, 5, 3000], ids=["none", "few", "enough to align"])
@pytest.mark.parametrize(
    "array",
    [
        np.arange(50, dtype=np.uint8),
        np.arange(350, dtype=np.float32).reshape(50, 7),
        np.arange(350, dtype=np.float32).reshape(50, 7)[:, :2],
        np.zeros((50, 0), np.float32),
        np.array([b"%d" % i for i in range(50)], object),
    ],
    ids=["bytes", "rows", "some columns", "no columns", "strings"],
)
def test_runs_are_slices(array, count):
    starts = np.arange(count)[::-1] * 19 % 39
    expected = np.array([array[start : start + 12] for start in starts], array.dtype)
    taken = take_runs(array, starts, 12)
    np.testing.assert_array_equal(taken, expected.reshape(count, 12, *array.shape[1:]), strict=True)


@pytest.mark.parametrize("row_bytes", [1, 3, 16, 28, 64, 100])
def test_many_runs_are_aligned_for_tensorflow_wherever_numpy_puts_them(row_bytes):
    array = np.random.default_rng(0).integers(0, 256, (999, row_bytes), np.uint8)
    held = []  # So that each result lands at another address.
    for count in range(14_000, 14_012):
        starts = np.arange(count) * 7919 % 995
        held.append(taken := take_runs(array, starts, 5))
        assert taken.ctypes.data % 64 == 0 and taken.flags.writeable
        np.testing.assert_array_equal(taken, array[starts[:, None] + np.arange(5)], strict=True)


@pytest.mark.parametrize("first", [0, 1, 64], ids=["from the start", "near it", "with room"])
@pytest.mark.parametrize(("row_bytes", "length"), [(1, 513), (28, 24), (28, 96), (700, 1)])
def test_long_runs_are_right_and_aligned_whatever_address_was_expected(
    monkeypatch, row_bytes, length, first
):
    array = np.random.default_rng(0).integers(0, 256, (700, row_bytes), np.uint8)
    starts = np.random.default_rng(0).permutation(
        np.arange(first, len(array) - length + 1).repeat(2)
    )
    for address in range(64):
        monkeypatch.setattr(aligned, "_likely_address", lambda _, address=address: address)
        taken = take_runs(array, starts, length)
        assert taken.ctypes.data % 64 == 0
        assert np.array_equal(taken, array[starts[:, None] + np.arange(length)])


@pytest.mark.parametrize("width", [1, 4, 128, 129, 400])
@pytest.mark.parametrize("last", [20, 295], ids=["inside", "at the end"])
def test_padded_runs_are_slices_cut_or_filled(width, last):
    values, starts, lengths = np.arange(300), np.array([7, 0, last, 9]), np.array([150, 0, 5, 2])
    padded, mask = pad_runs(values, starts, lengths, width, -1)
    expected = [
        [*values[s : s + n], *[-1] * width][:width] for s, n in zip(starts, lengths, strict=True)
    ]
    assert padded.tolist() == expected
    assert mask.tolist() == [[value != -1 for value in row] for row in expected]
