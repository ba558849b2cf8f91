import collections
import copy
import functools
import json
import sys

import keras
import numpy as np
import pytest

import keras_datamodule as kdm


class Rows(kdm.DataModule):
    def read(self, path):
        rows = np.loadtxt(path, "float32", ndmin=2)
        yield {"x": rows[:, :2], "y": rows[:, -1]}


@keras.saving.register_keras_serializable("tests")
def double(batch):
    return batch._replace(x=batch.x * 2)


@pytest.fixture
def saved(tmp_path):
    (tmp_path / "train.txt").write_text("1 2 0\n3 4 1\n")
    options = {"transforms": [double], "augment": [lambda batch, seed: batch], "batch_size": 5}
    Rows(tmp_path / "train.txt", **options).save(tmp_path / "saved")
    (tmp_path / "train.txt").unlink()
    return tmp_path / "saved"


def edit(saved, change):
    content = json.loads((saved / "datamodule.json").read_text())
    change(content)
    (saved / "datamodule.json").write_text(json.dumps(content))


def test_a_loaded_module_predicts_with_the_training_files_gone(saved, tmp_path):
    (tmp_path / "new.txt").write_text("5 6\n")
    data = kdm.load(saved, custom_objects={"Rows": Rows})
    assert next(iter(data.predict_dataset(tmp_path / "new.txt"))).numpy().tolist() == [[10, 12]]
    assert (data.batch_size, data.keras_inputs().shape) == (5, (None, 2))


def test_an_unknown_class_is_named_with_the_remedy(saved):
    with pytest.raises(ValueError, match='"Rows".*custom_objects'):
        kdm.load(saved)


@pytest.mark.parametrize("entry", ["this:s", {"__kdm__": "custom", "value": "this:s"}])
def test_loading_imports_nothing_that_the_folder_names(saved, entry):
    edit(saved, lambda content: content["config"].update(transforms=[entry]))
    with pytest.raises(ValueError, match="this:s"):
        kdm.load(saved, {"Rows": Rows})
    assert "this" not in sys.modules


def test_a_newer_or_damaged_file_is_explained(saved):
    edit(saved, lambda content: content.update(format_version=99))
    with pytest.raises(ValueError, match="version 99.*Upgrade"):
        kdm.load(saved)
    (saved / "datamodule.json").write_text("{")
    with pytest.raises(kdm.DataError, match="damaged"):
        kdm.load(saved)


def test_a_save_that_is_refused_leaves_the_earlier_one(saved):
    with pytest.raises(ValueError, match="lambda"):
        kdm.DataModule({"x": np.zeros(2)}, transforms=[lambda batch: batch]).save(saved)
    assert isinstance(kdm.load(saved, {"Rows": Rows}), Rows)


def test_a_module_saves_to_a_remote_path():
    kdm.DataModule({"x": np.zeros((2, 3))}).save("ram://saving/module")
    assert kdm.load("ram://saving/module").keras_inputs().shape == (None, 3)


class Configured(kdm.DataModule):
    def __init__(self, train=None, setting=None, package=None, step=(), **options):
        steps = [f"{package}:s"] if package else step
        super().__init__(train or {"x": np.ones(2)}, transforms=steps, **options)
        self.setting = setting


@pytest.mark.parametrize(
    "config",
    [
        {"__kdm__": "dict", "value": [["augment", ["this:s"]]]},
        {"augment": [{"__kdm__": "tuple", "value": "this:s"}]},
        {"package": "this"},
    ],
)
def test_loading_imports_nothing_by_any_route(config, tmp_path):
    Configured().save(tmp_path)
    edit(tmp_path, lambda content: content.update(config=config))
    with pytest.raises((ValueError, TypeError)):
        kdm.load(tmp_path, {"Configured": Configured})
    assert "this" not in sys.modules


def test_loading_calls_no_function_that_the_folder_names(saved):
    calls = []
    edit(saved, lambda content: content["config"].update(seed={"__kdm__": "f", "value": {}}))
    with pytest.raises(kdm.DataError, match="no class"):
        kdm.load(saved, {"Rows": Rows, "f": lambda: calls.append(1)})
    assert not calls


def test_a_name_that_the_users_own_constructor_spells_is_imported(tmp_path):
    class Fixed(kdm.DataModule):
        def __init__(self):
            super().__init__({"x": np.ones(2)}, transforms=["copy:copy"])

    Fixed().save(tmp_path)
    assert kdm.load(tmp_path, {"Fixed": Fixed}).transforms == (copy.copy,)


def times(batch, seed=None, k=1):
    return batch._replace(x=batch.x * k)


@pytest.mark.parametrize(
    "options",
    [
        {"step": [functools.partial(times, k=2), functools.partial(times, k=3)]},
        {"step": "copy:deepcopy"},
        {"setting": [lambda: 1, lambda: 2]},
        {"setting": {"a": collections.namedtuple("Pair", "a b")(1, 2)}},
        {"setting": collections.defaultdict(int)},
        {"setting": np.ma.masked_equal([1, 2], 1)},
    ],
)
def test_what_would_not_come_back_as_it_was_is_not_saved(options, tmp_path):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` can't be saved"):
        Configured(**options).save(tmp_path)


def test_two_augmentations_of_one_name_are_told_apart(tmp_path):
    augment = tuple(functools.partial(times, k=k) for k in (2, 3))
    kdm.DataModule({"x": np.ones(2)}, augment=augment).save(tmp_path)
    assert kdm.load(tmp_path, {"partial": augment[0], "partial 2": augment[1]}).augment == augment


def test_a_dict_with_any_keys_comes_back(tmp_path):
    setting = {"__kdm__": "set", "value": {(1, 2): (3,)}}
    Configured(setting=setting).save(tmp_path)
    assert kdm.load(tmp_path, {"Configured": Configured}).setting == setting
