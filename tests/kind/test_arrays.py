"""What a subclass's `read`, `learn_from_train` and `encode_chunk` can do."""

import warnings
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_datamodule as kdm
from keras_datamodule.module.inspection import inspect


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, numbers):
    np.savetxt(name, numbers)
    return name


def batches(dataset):
    return list(dataset.as_numpy_iterator())


def from_chunks(*chunks, **options):
    class Given(kdm.DataModule):
        def read(self, path):
            yield from chunks

    return Given(write("a.txt", [0]), **{"shuffle": False, **options})


class Fixed:
    """A model that gives these outputs."""

    def __init__(self, outputs):
        self.outputs = outputs

    def predict(self, batches, **_):
        return self.outputs


class Centred(kdm.DataModule):
    def read(self, path):
        for part in np.array_split(np.loadtxt(path, ndmin=1), 3):
            yield {"x": part[:, None], "y": part}

    def learn_from_train(self, chunks):
        with open("learning.log", "a") as log:
            log.write("x")
        rows = sum(len(chunk["x"]) for chunk in chunks)
        return {"mean": sum(chunk["x"].sum(0) for chunk in chunks) / rows, "rows": np.int64(rows)}

    def encode_chunk(self, chunk, learnt):
        chunk["x"] -= learnt["mean"]
        return chunk


class TestLearning:
    def test_only_training_rows_are_learnt_from(self):
        data = Centred(write("a.txt", np.arange(20) ** 2), eval_size=5)
        [(x, y)], [(eval_x, eval_y)] = batches(data.train_dataset()), batches(data.eval_dataset())
        assert data.learnt == {"mean": pytest.approx([y.mean()]), "rows": 15}
        np.testing.assert_allclose(x[:, 0], y - y.mean())
        np.testing.assert_allclose(eval_x[:, 0], eval_y - y.mean())

    def test_it_survives_saving_and_the_cache_without_running_again(self):
        train, new = write("a.txt", np.arange(200)), write("b.txt", [500])
        Centred(train, cache_dir="cache").save("saved")
        for data in Centred(train, cache_dir="cache"), kdm.load("saved", {"Centred": Centred}):
            assert batches(data.predict_dataset(new))[0].tolist() == [[400.5]]
            assert data.learnt["mean"].dtype == np.float64
        assert Path("learning.log").read_text() == "x"

    def test_arrays_in_memory_pass_through_the_hooks_and_stay_as_they_were(self):
        x = np.array([[1.0], [3.0]])
        data = Centred({"x": x}, shuffle=False)
        assert batches(data.train_dataset())[0].tolist() == [[-1], [1]]
        assert batches(data.predict_dataset(x))[0].tolist() == [[-1], [1]]
        assert x.tolist() == [[1], [3]]

    @pytest.mark.parametrize("learnt", [None, {"ids": {1: 2}}, {"scaler": object()}])
    def test_what_could_not_come_back_is_refused(self, learnt):
        class Odd(kdm.DataModule):
            def learn_from_train(self, chunks):
                return learnt

        with pytest.raises(TypeError, match="JSON"):
            Odd({"x": np.ones(3)}).prepare()

    def test_encoding_may_not_drop_rows(self):
        class Dropping(kdm.DataModule):
            def encode_chunk(self, chunk, learnt):
                return {"x": chunk["x"][1:]}

        with pytest.raises(kdm.DataError, match=r"after `encode_chunk`: 3 row\(s\) became 2"):
            Dropping({"x": np.ones(3)}).prepare()

    def test_encoding_may_turn_anything_into_numbers_and_merge_classes(self):
        class Lengths(kdm.DataModule):
            def encode_chunk(self, chunk, learnt):
                return {"x": [len(text) for text in chunk["x"]], "y": [y[0] for y in chunk["y"]]}

        data = Lengths({"x": ["one", "three", "ab"], "y": ["ax", "b", "ay"]}, shuffle=False)
        np.testing.assert_equal(batches(data.train_dataset()), [([3, 5, 2], [0, 1, 0])])
        assert data.class_names == ["a", "b"]


class TestStateInRead:
    class Leaky(kdm.DataModule):
        mean = None

        def read(self, path):
            x = np.loadtxt(path, ndmin=2)
            self.mean = x.mean() if self.mean is None else self.mean
            yield {"x": x - self.mean, "y": x[:, 0]}

    def test_a_warning_points_to_the_hook(self):
        with pytest.warns(UserWarning, match="`self.mean`.*`learn_from_train`"):
            self.Leaky(write("a.txt", range(9))).prepare()

    @pytest.mark.filterwarnings("ignore:Leaky changed")
    def test_the_checker_fails_even_if_the_module_came_from_the_cache(self):
        self.Leaky(write("a.txt", range(9)), cache_dir="cache").prepare()
        with pytest.raises(AssertionError, match="`self.mean`"):
            kdm.testing.check_datamodule(self.Leaky("a.txt", cache_dir="cache"))

    def test_the_checker_finds_what_a_helper_learns_in_private(self):
        class Centre:
            _mean = None

            def __call__(self, x):
                self._mean = x.mean() if self._mean is None else self._mean
                return x - self._mean

        class Helped(kdm.DataModule):
            def __init__(self, train):
                super().__init__(train)
                self.centre = Centre()

            def read(self, path):
                yield {"x": self.centre(np.loadtxt(path))}

        data = Helped([write("a.txt", range(9)), write("b.txt", range(100, 109))])
        with pytest.raises(AssertionError, match="After save and load"):
            kdm.testing.check_datamodule(data)

    def test_the_checker_finds_state_that_no_attribute_shows(self):
        class Closed(kdm.DataModule):
            def __init__(self, train):
                super().__init__(train)
                seen = {}
                self.centre = lambda x: x - seen.setdefault("mean", x.mean())

            def read(self, path):
                yield {"x": self.centre(np.loadtxt(path))}

        data = Closed([write("a.txt", range(9)), write("b.txt", range(100, 109))])
        with pytest.raises(AssertionError, match="After save and load"):
            kdm.testing.check_datamodule(data)

    def test_a_change_inside_an_attribute_is_seen_and_mere_use_is_not(self):
        class Words(kdm.DataModule):
            def __init__(self, train, grows):
                super().__init__(train)
                self.grows, self.ids, self.table = grows, {"a": 0}, np.full(3, np.nan)

            def read(self, path):
                yield {"x": [self.ids.setdefault("b" if self.grows else "a", len(self.ids))]}

        with pytest.warns(UserWarning, match="changed `self.ids` while"):
            Words(write("a.txt", [0]), grows=True).prepare()
        with warnings.catch_warnings(action="error"):
            Words("a.txt", grows=False).prepare()


class TestRagged:
    ROWS = kdm.Ragged.from_rows([[1, 2, 3], [], [4]])

    def test_rows_come_back_as_they_went_in(self):
        assert [row.tolist() for row in self.ROWS] == [[1, 2, 3], [], [4]]
        assert (self.ROWS[-1].tolist(), self.ROWS.values.dtype.kind) == ([4], "i")
        with pytest.raises(ValueError, match="first axis alone"):
            kdm.Ragged.from_rows([np.ones((2, 3)), np.ones((2, 4))])

    def test_a_bare_x_gains_a_mask(self):
        [x] = batches(from_chunks({"x": self.ROWS}).train_dataset())
        assert x["values"].tolist() == [[1, 2, 3], [0, 0, 0], [4, 0, 0]]
        assert x["padding_mask"].sum(1).tolist() == [3, 0, 1]

    def test_a_ragged_label_is_weighed_by_step_and_predicted_without_padding(self):
        chunk = {"x": {"a": self.ROWS, "b": [7, 8, 9]}, "y": self.ROWS, "weight": [2, 1, 3]}
        data = from_chunks(chunk, eval_batch_size=2)
        [(x, y, weights)] = batches(data.train_dataset())
        assert sorted(x) == ["a", "a_mask", "b"]
        assert (y.shape, weights.tolist()) == ((3, 3), [[2, 2, 2], [0, 0, 0], [3, 0, 0]])
        inputs = data.keras_inputs()
        frame = kdm.predict(keras.Model(inputs, inputs["a"] * 2), data, "a.txt")
        assert frame["prediction"].to_list() == [[2, 4, 6], [], [8]]

    @pytest.mark.parametrize("options", [{}, {"bucket_width": 25}, {"batch_tokens": 400}])
    def test_every_row_comes_once_in_a_few_widths(self, options):
        rows = kdm.Ragged.from_rows([np.ones((n, 2), "float32") for n in range(1, 101)])
        data = from_chunks({"x": rows, "y": np.arange(1, 101)}, shuffle=True, **options)
        epoch = batches(data.train_dataset())
        assert sorted(np.concatenate([y for _, y in epoch])) == list(range(1, 101))
        assert all((x["padding_mask"].sum(1) == y).all() for x, y in epoch)
        assert len({x["values"].shape[1] for x, _ in epoch}) <= 16
        assert all(x["padding_mask"].size <= options.get("batch_tokens", 3200) for x, _ in epoch)
        assert all(np.ptp(y) < options.get("bucket_width", 100) for _, y in epoch)

    def test_buckets_need_ragged_rows(self):
        with pytest.raises(ValueError, match="kdm.Ragged"):
            kdm.DataModule({"x": np.ones(3)}, bucket_width=2).prepare()
        with pytest.raises(TypeError, match="batch_tokens"):
            kdm.RecordDataModule({"a": [1]}, batch_tokens=2)

    def test_a_mask_never_replaces_a_field(self):
        with pytest.raises(kdm.DataError, match="its mask"):
            from_chunks({"x": {"a": self.ROWS, "a_mask": [1, 2, 3]}}).prepare()


def test_bytes_reach_the_transforms_as_they_are():
    strings = [b"a\0\0", b"", b"\xff"]
    data = from_chunks({"x": strings, "y": [0, 1, 2]})
    assert batches(data.train_dataset())[0][0].tolist() == strings
    sized = from_chunks({"x": strings}, transforms=[lambda b: b._replace(x=tf.strings.length(b.x))])
    assert batches(sized.train_dataset())[0].tolist() == [3, 0, 1]
    assert inspect(data)["batch"]["x"][1] == ""


class TestClassNames:
    def test_they_are_numbered_stratified_weighed_and_given_back(self):
        labels = ["cat"] * 90 + ["ant"] * 10
        chunks = [{"x": np.ones((50, 1)), "y": labels[i : i + 50]} for i in (0, 50)]
        data = from_chunks(*chunks, eval_size=0.2, batch_size=100, class_weight={"ant": 9})
        assert (data.class_names, data.num_classes) == (["ant", "cat"], 2)
        assert np.bincount(batches(data.eval_dataset())[0][1]).tolist() == [2, 18]
        assert batches(data.train_dataset())[0][2].sum() == 8 * 9 + 72
        frame = kdm.predict(Fixed(np.array([[0.75, 0.25]])), data, np.ones((1, 1)))
        assert frame.rows() == [(0, "ant", 0.75)]

    def test_a_class_that_train_lacks_is_named(self):
        data = kdm.DataModule({"x": [1, 2], "y": ["cat", "dog"]}, eval={"x": [1], "y": ["dogs"]})
        with pytest.raises(kdm.DataError, match='eval.*"dogs" is not a class.*"dog"'):
            data.prepare()

    def test_a_missing_label_is_refused(self):
        with pytest.raises(kdm.DataError, match="missing"):
            kdm.DataModule({"x": [1, 2], "y": ["cat", None]}).prepare()


def test_groups_are_held_out_whole():
    crops = [{"x": np.full(4, n), "y": np.zeros(4), "group": [f"take {n}"] * 4} for n in range(20)]
    data = from_chunks(*crops, eval_size=0.25, batch_size=100)
    train, held = (batches(d)[0][0] for d in (data.train_dataset(), data.eval_dataset()))
    assert (len(held), set(train) & set(held)) == (20, set())


def test_ids_come_back_and_give_way_to_an_output_of_their_name():
    data = from_chunks({"x": [1, 2], "id": [Path("p"), "q"]}, {"x": [3], "id": np.array(["r"])})
    assert kdm.predict(Fixed(np.arange(3)), data, "a.txt").rows() == [("p", 0), ("q", 1), ("r", 2)]
    assert kdm.predict(Fixed({"id": np.arange(3)}), data, "a.txt").columns == ["input_id", "id"]
    with pytest.raises(kdm.DataError, match="from row 3.*earlier chunks have"):
        from_chunks({"x": [1, 2], "id": [1, 2]}, {"x": [3]}).prepare()


class Fragile(kdm.DataModule):
    def read(self, path):
        if path == "raises.txt":
            raise EOFError
        yield {"x": np.loadtxt(path, ndmin=2).T}


@pytest.mark.parametrize("bad", ["raises.txt", "wide.txt"])
def test_any_failure_of_one_file_is_skipped_or_named(bad):
    files = [write("a.txt", [1]), write(bad, [1, 2]), write("c.txt", [3])]
    with pytest.raises((EOFError, kdm.DataError)) as raised:
        Fragile(files).prepare()
    assert bad in str(raised.value)
    with pytest.warns(UserWarning, match=f"Skipped 1 .*{bad}"):
        description = Fragile(files, on_error="skip").describe().splits["train"]
    assert (description["examples"], description["notes"]["files left unfinished"]) == (2, 1)
