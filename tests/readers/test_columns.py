import numpy as np
import polars as pl
import pytest

from keras_datamodule.errors import DataError
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.types.columns import numbers


def chunk(values):
    return Chunk.at(pl.DataFrame({"v": values}), "a.csv", "line", 2)


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([1, None], "float32", [1, np.nan]),
        (["01", "NA"], "float64", [1, np.nan]),
        ([True, False], "int32", [1, 0]),
        ([2.0, 3.0], "int64", [2, 3]),
        ([2**53 + 1], "int64", [2**53 + 1]),
        ([[1, 2], None, [3, None]], "float32", [[1, 2], [np.nan, np.nan], [3, np.nan]]),
    ],
)
def test_a_column_becomes_an_array(values, dtype, expected):
    np.testing.assert_array_equal(
        numbers(chunk(values), "v", dtype), np.array(expected, dtype), strict=True
    )


@pytest.mark.parametrize(
    ("values", "dtype", "message"),
    [
        (["1", "x"], "float32", '"x" is not a number'),
        ([1.0, 1e39], "float32", "beyond the range of float32"),
        ([[1.0, 2.0], [3.0, np.inf]], "float32", "infinite"),
        ([1.0, 3.5], "int32", '"3.5" is not an integer'),
        ([1, 2**31], "int32", "beyond the range of int32"),
        ([1.0, 2.0**63], "int64", "beyond the range of int64"),
        ([1, None], "int32", "missing"),
        ([[1, 2], [3]], "float32", "has 1 values"),
    ],
)
def test_what_the_type_cannot_hold_is_refused_with_its_place(values, dtype, message):
    with pytest.raises(DataError, match=f'a.csv, line 3, column "v": .*{message}'):
        numbers(chunk(values), "v", dtype)
