"""Arrow, Hugging Face, NumPy files and lists of dicts, from the readers up to the modules."""

import json
import shutil
from pathlib import Path

import datasets
import keras
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import keras_datamodule as kdm
from keras_datamodule.errors import DataError
from keras_datamodule.prepare.fingerprint import Fingerprint

COLUMNS = {"q": [1, 1, 2, 2], "t": [1, 2, 3, 4], "v": [0.5, 1.5, 2.5, 3.5], "y": [1, 0, 0, 1]}
FORMS = ["rows", "pyarrow", "dataset", "saved", "feather", "stream", "npz", "npys", "json"]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def source_as(form, columns=COLUMNS):
    frame = pl.DataFrame(columns)
    in_memory = {"rows": frame.to_dicts(), "pyarrow": pa.table(columns)}
    in_memory["dataset"] = datasets.Dataset.from_dict(columns)
    if form in in_memory:
        return in_memory[form]
    if form == "npys":
        for name, values in columns.items():
            np.save(name, values)
        return {name: f"{name}.npy" for name in columns}
    {
        "saved": lambda path: in_memory["dataset"].save_to_disk(path, num_shards=2),
        "feather": frame.write_ipc,
        "stream": frame.write_ipc_stream,
        "npz": lambda path: np.savez_compressed(path, **columns),
        "json": frame.write_json,
    }[form](f"a.{form}")
    return Path(f"a.{form}")


def batches(data):
    return keras.tree.map_structure(
        np.ndarray.tolist, list(data.train_dataset().as_numpy_iterator())
    )


def moods(ids, names=("sad", "glad", "calm")):
    features = {"v": datasets.Value("float32"), "mood": datasets.ClassLabel(names=list(names))}
    columns = {"v": np.arange(len(ids)), "mood": ids}
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_batches_of_a_dict(form, table):
    source = source_as(form)
    assert table(tuple(source) if form == "rows" else source).columns == COLUMNS
    for make in (
        lambda one: kdm.RecordDataModule(kdm.Mixture([one, one]), features=["v"], label="y"),
        lambda one: kdm.TimeSeriesDataModule(one, time="t", window=2),
        lambda one: kdm.RankingDataModule(one, query="q", label="y", features=["v"]),
    ):
        assert batches(make(source)) == batches(make(COLUMNS))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_cached_until_it_changes_and_can_be_predicted(form):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Identity()])
    for values in ([0.5, 1.5, 2.5, 3.5], [0.5, 1.5, 2.5, 9.5]):
        source = source_as(form, COLUMNS | {"v": values})
        data = kdm.RecordDataModule(
            source, features=["v"], label="y", as_matrix=True, cache_dir="cache"
        )
        assert sorted(np.ravel(batches(data)[0][0])) == values
    assert any(Path("cache").iterdir())
    found = kdm.predict(model, data, source)
    assert found.equals(kdm.predict(model, data, COLUMNS | {"v": values}))


def test_a_list_of_dicts_is_read_as_json_lines_are(table):
    rows = [
        {"a": 1, "m": {"k": "x"}, "chat": [{"role": "user", "content": "hi"}]},
        {"m": None, "chat": [{"role": "user", "content": "a"}, {"role": "bot", "content": "b"}]},
    ]
    expected = table("\n".join(map(json.dumps, rows))).columns
    assert table(tuple(rows)).columns == expected
    assert table(datasets.Dataset.from_list(rows)).columns == expected
    with pytest.raises(DataError, match="train, row 3: .* is not a dict"):
        table((*rows, 7))


class TestHuggingFace:
    def test_class_names_come_in_their_order_and_rows_in_theirs(self, table):
        dataset = moods([0, 1, -1, 1]).select([3, 2, 0])
        dataset.save_to_disk("saved")
        datasets.load_from_disk("saved").shuffle(seed=0)  # It leaves a file in the folder.
        for source in (dataset, Path("saved")):
            assert table(source).columns == {"v": [3, 2, 0], "mood": ["glad", None, "sad"]}
            assert table(source, types={"mood": "int"}).columns["mood"] == [1, -1, 0]

    @pytest.mark.parametrize("on_error", ["raise", "skip"])
    def test_tokenized_text_keeps_the_order_of_the_classes(self, on_error):
        dataset = moods([0, 1, 2]).add_column("ids", [[5], [6], [7]])
        data = kdm.TextDataModule(dataset, text="ids", label="mood", on_error=on_error)
        assert list(data.class_names) == ["sad", "glad", "calm"]

    def test_lists_of_classes_and_arrays_are_read(self, table):
        tags = datasets.Sequence(datasets.ClassLabel(names=["O", "B"]))
        features = datasets.Features({"tags": tags, "grid": datasets.Array2D((1, 2), "int32")})
        columns = {"tags": [[1, 0], []], "grid": [[[1, 2]], [[3, 4]]]}
        found = table(datasets.Dataset.from_dict(columns, features)).columns
        assert found == columns | {"tags": [["B", "O"], []]}

    def test_the_fingerprint_follows_rows_and_names(self):
        dataset = moods([0, 1])
        others = [dataset.select([1, 0]), moods([0, 1], "abc"), dataset.with_format(columns=["v"])]
        digests = [Fingerprint().of_data(one) for one in (dataset, moods([0, 1]), *others)]
        assert digests[0] == digests[1] and len(set(digests)) == 4

    def test_what_would_be_misread_is_refused(self, table):
        both = datasets.DatasetDict(train=moods([0, 1]), test=moods([1, 1]))
        with pytest.raises(TypeError, match='DatasetDict. Pass one of its splits: "train", "test"'):
            kdm.RecordDataModule(both, label="mood")
        both.save_to_disk("both", num_shards={"train": 2, "test": 1})
        with pytest.raises(DataError, match="both: .*test, train.* would be mixed"):
            table(Path("both"))
        shutil.move("both/train/data-00001-of-00002.arrow", "elsewhere")
        with pytest.raises(DataError, match="has 1 file"):
            table(Path("both/train"))
        with pytest.raises(DataError, match="train: the dataset has a transform"):
            table(moods([0]).with_transform(lambda batch: batch))


@pytest.mark.parametrize("form", ["feather", "stream", "npz"])
def test_a_file_that_is_cut_short_is_refused(form, table):
    with pytest.raises(DataError, match="file1: the .* file is damaged"):
        table(source_as(form).read_bytes()[:-8])


class TestNumPyFiles:
    def test_an_npy_file_is_read_as_its_array(self, table):
        np.save("a", np.array([[1, 2], [3, 4]]))
        assert table(Path("a.npy")).columns == {"column_0": [1, 3], "column_1": [2, 4]}
        assert batches(kdm.DataModule("a.npy")) == batches(kdm.DataModule(np.load("a.npy")))

    def test_pickles_and_bombs_are_refused(self, table):
        np.save("a", np.array([{}], object))
        np.savez("a", x=np.array([{}], object))
        for name in ("a.npy", "a.npz"):
            with pytest.raises(DataError, match=f"{name}: .*Python objects"):
                table(Path(name))
        np.savez_compressed("bomb", x=np.zeros(65 << 20, np.uint8))
        with pytest.raises(DataError, match="bomb.npz: .*expansion="):
            kdm.DataModule("bomb.npz").prepare()


@pytest.mark.parametrize("form", ["rows", "npz", "npys"])
def test_the_base_module_takes_arrays_in_these_forms(form):
    columns = {"x": [[0.5, 1.0], [2.0, 3.0], [4.0, 5.0]], "y": [1, 0, 1]}
    assert batches(kdm.DataModule(source_as(form, columns))) == batches(kdm.DataModule(columns))


def test_the_base_module_names_the_row_that_lacks_a_key():
    with pytest.raises(DataError, match=r"train, row 2: expected the keys \['x', 'y'\]"):
        kdm.DataModule([{"x": 1, "y": 0}, {"x": 2}]).prepare()


@pytest.mark.parametrize("form", FORMS)
def test_text_modules_take_each_form(form):
    columns = {"text": ["a b", "b c", "c"], "y": ["x", "z", "x"]}
    source = source_as(form, columns)
    source = source.rename("a.arrow") if form == "stream" else source
    for make in (
        lambda one: kdm.TextDataModule(one, text="text", label="y"),
        lambda one: kdm.LanguageModelDataModule(one, text="text", sequence_length=2),
    ):
        assert batches(make(source)) == batches(make(columns))


def test_a_class_label_keeps_its_ids_and_the_classes_that_train_lacks():
    moods([1, 0, 1]).save_to_disk("saved")
    for source in (moods([1, 0, 1]), "saved", kdm.Mixture(["saved"])):
        data = kdm.RecordDataModule(source, label="mood")
        assert list(data.class_names) == ["sad", "glad", "calm"]
        x, y = batches(data)[0][:2]
        assert dict(zip(np.ravel(x["v"]), y, strict=True)) == {0: 1, 1: 0, 2: 1}
    texts = moods([1, 0]).add_column("text", ["a b", "c"])
    data = kdm.TextDataModule(texts, text="text", label="mood")
    assert list(data.class_names) == ["sad", "glad", "calm"]
