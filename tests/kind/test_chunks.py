"""Chunks as users really make them are read right, or refused with the cause."""

import enum

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import keras_datamodule as kdm
from tests.kind.test_arrays import Fixed, batches, from_chunks, in_a_folder, write  # noqa: F401

HOUSES = {"rooms": [1.0, 2.0], "floor": [3.0, 4.0], "price": [5.0, 6.0]}


def ids_of(data):
    return kdm.predict(Fixed(np.zeros(data.num_examples("train"))), data, "a.txt")["id"].to_list()


@pytest.mark.parametrize("dtype", [">i2", ">f4"])
def test_big_endian_numbers_keep_their_values(dtype):
    numbers = np.array([1, 2, 3], dtype)
    rows = kdm.Ragged.from_lengths(numbers, np.ones(3, int))
    data = from_chunks({"x": {"a": numbers, "b": rows}, "y": numbers, "id": numbers})
    [(x, y)] = batches(data.train_dataset())
    assert [x["a"].tolist(), x["b"][:, 0].tolist(), y.tolist(), ids_of(data)] == [[1, 2, 3]] * 4
    np.save("big.npy", numbers)
    assert batches(kdm.DataModule("big.npy", shuffle=False).train_dataset())[0].tolist() == [
        1,
        2,
        3,
    ]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
class TestFrames:
    def test_a_frame_of_labels_is_its_values(self, make):
        frame = make(HOUSES)
        data = from_chunks({"x": frame[["rooms"]], "y": frame[["floor", "price"]]})
        assert batches(data.train_dataset())[0][1].tolist() == [[3, 5], [4, 6]]
        assert data.class_names is None

    def test_columns_are_joined_by_name_also_after_loading(self, make):
        chunks = [{"x": make(HOUSES)[names]} for names in (["rooms", "floor"], ["floor", "rooms"])]
        data = from_chunks(*chunks)
        assert batches(data.train_dataset())[0].tolist() == [[1, 3], [2, 4]] * 2
        data.save("saved")
        loaded = kdm.load("saved", {"Given": type(data)})
        assert batches(loaded.predict_dataset(chunks[1]))[0].tolist() == [[1, 3], [2, 4]]

    def test_learning_gets_an_array_where_rows_are_held_out(self, make):
        class Summed(kdm.DataModule):
            def learn_from_train(self, chunks):
                return {"total": sum(float(chunk["x"][:, 0].sum()) for chunk in chunks)}

        data = Summed({"x": make({"a": 2.0 ** np.arange(8)})}, eval_size=3)
        assert data.learnt["total"] == batches(data.train_dataset())[0].sum()


class TestIds:
    def test_a_buffer_that_read_fills_again_changes_no_earlier_id(self):
        class Reusing(kdm.DataModule):
            def read(self, path):
                buffer = np.zeros(2, np.int64)
                for number in range(3):
                    buffer[:] = number
                    yield {"x": buffer, "id": buffer}

        assert ids_of(Reusing(write("a.txt", [0]))) == [0, 0, 1, 1, 2, 2]

    @pytest.mark.parametrize("make", [pl.Series, lambda ids: pd.Series(pd.array(ids, "Int64"))])
    def test_long_integers_beside_a_missing_one_stay_exact(self, make):
        ids = [2**60 + 1, None, 2**60 + 2]
        assert ids_of(from_chunks({"x": [1, 2, 3], "id": make(ids)})) == ids

    def test_numpy_strings_of_any_length_are_ids(self):
        ids = np.array(["a", "bb"], np.dtypes.StringDType())
        assert ids_of(from_chunks({"x": [1, 2], "id": ids})) == ["a", "bb"]

    def test_a_nullable_column_without_gaps_keeps_its_type(self):
        data = from_chunks({"x": [1, 2], "id": pd.Series([7, 8], dtype="Int16")})
        assert kdm.predict(Fixed(np.zeros(2)), data, "a.txt")["id"].dtype == pl.Int16

    def test_a_digest_is_refused_with_a_remedy(self):
        with pytest.raises(kdm.DataError, match=r'"id".*\.hex\(\)'):
            from_chunks({"x": [1], "id": [b"\xff\xfe"]}).prepare()


def test_an_arrow_table_is_an_array():
    data = from_chunks({"x": pa.table(HOUSES)})
    assert batches(data.train_dataset())[0].tolist() == [[1, 3, 5], [2, 4, 6]]


def test_an_enum_of_strings_gives_class_names():
    pet = enum.StrEnum("pet", ["cat", "dog"])
    assert from_chunks({"x": [1, 2], "y": [pet.dog, pet.cat]}).class_names == ["cat", "dog"]


class TestRagged:
    @pytest.mark.parametrize("lengths", [[2, 3], [5, -1]])
    def test_lengths_that_do_not_fit_the_values_are_refused(self, lengths):
        rows = kdm.Ragged.from_lengths(np.arange(4), np.array(lengths))
        with pytest.raises(ValueError, match="4 values"):
            from_chunks({"x": rows}).prepare()

    def test_rows_may_be_a_part_of_the_values(self):
        data = from_chunks({"x": kdm.Ragged(np.arange(6), np.array([1, 3, 5]))})
        assert batches(data.train_dataset())[0]["values"].tolist() == [[1, 2], [3, 4]]

    def test_a_mask_is_not_stripped(self):
        with pytest.raises(ValueError, match="masked"):
            kdm.Ragged.from_rows([np.ma.masked_equal([1, -999], -999)])

    def test_a_slice_is_ragged(self):
        rows = kdm.Ragged.from_rows([[1, 2], [3], [4, 5]])[1:]
        assert [row.tolist() for row in rows] == [[3], [4, 5]]


class TestEncodeChunk:
    def encoded_by(self, hook):
        class Own(kdm.DataModule):
            def learn_from_train(self, chunks):
                return {"words": {}}

            def encode_chunk(self, chunk, learnt):
                return hook(chunk, learnt)

        return Own({"x": [1, 2], "y": [3, 4], "id": ["a", "b"]}, shuffle=False)

    @pytest.mark.parametrize(
        ("hook", "complaint"),
        [
            (lambda chunk, _: chunk | {"group": [0, 0]}, 'set or reordered "group"'),
            (lambda chunk, _: {k: v[::-1] for k, v in chunk.items()}, 'reordered "id"'),
            (lambda chunk, learnt: learnt["words"].update(new=1) or chunk, "changed `learnt"),
        ],
    )
    def test_what_would_be_lost_is_warned_of(self, hook, complaint):
        with pytest.warns(UserWarning, match=complaint):
            self.encoded_by(hook).prepare()

    @pytest.mark.filterwarnings("error::UserWarning")
    def test_a_copy_of_the_ids_is_no_change(self):
        data = self.encoded_by(lambda chunk, _: {k: np.array(v) for k, v in chunk.items()})
        assert data.num_examples("train") == 2

    def test_labels_may_be_dropped_and_ids_need_not_be_returned(self):
        data = self.encoded_by(lambda chunk, _: {"x": chunk["x"]})
        assert batches(data.train_dataset())[0].tolist() == [1, 2]
        assert kdm.predict(Fixed(np.zeros(2)), data, split="train")["id"].to_list() == ["a", "b"]


def test_a_file_of_another_shape_is_skipped_before_learning_sees_it():
    class Counting(kdm.DataModule):
        def read(self, path):
            yield {"x": np.loadtxt(path, ndmin=2).T}

        def learn_from_train(self, chunks):
            return {"rows": sum(len(chunk["x"]) for chunk in chunks)}

    files = [write("a.txt", [1]), write("wide.txt", [1, 2]), write("c.txt", [3])]
    with pytest.warns(UserWarning, match="Skipped 1 .*wide.txt"):
        data = Counting(files, on_error="skip").prepare()
    assert (data.learnt, data.num_examples("train")) == ({"rows": 2}, 2)


def test_an_array_that_bypasses_read_only_when_predicting_is_warned_of():
    class Scaled(kdm.DataModule):
        def read(self, pixels):
            yield {"x": pixels / 255}

    with pytest.warns(UserWarning, match="an array to predict doesn't"):
        Scaled(np.ones((2, 1))).predict_dataset(np.ones((2, 1)))


def test_a_method_that_an_argument_hides_is_warned_of():
    own = type("Own", (kdm.DataModule,), {"augment": lambda self, x: x})
    with pytest.warns(UserWarning, match="a method `augment`"):
        own({"x": [1]})
