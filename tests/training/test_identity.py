"""What a resumed run refuses, what it only warns of, and where its checkpoints go."""

import dataclasses
import functools
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_datamodule as kdm
from keras_datamodule.module.core import Core
from keras_datamodule.prepare.identity import REVISION
from keras_datamodule.readers.files.fingerprint import data_checksum
from keras_datamodule.training import checkpoints, identity

COLUMNS = {"a": [1.0, 2.0], "b": [10.0, 20.0], "y": [1.0, 2.0]}
ONES = {"x": np.ones((4, 1), "float32"), "y": np.ones(4, "float32")}


@pytest.fixture(autouse=True)
def numbers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    Path("n.txt").write_text("1\n2\n")


@dataclasses.dataclass
class Settings:
    factor: float


class Own(kdm.DataModule):
    def __init__(self, train="n.txt", setting=None, seed=0, **options):
        super().__init__(train, **options)

    def read(self, path):
        yield {"x": np.loadtxt(path)}


def times(batch, k):
    return batch._replace(x=batch.x * k)


def records(columns=COLUMNS, **options):
    return kdm.RecordDataModule(columns, label="y", as_matrix=True, **options)


def resume(saved, data):
    saved = saved if isinstance(saved, dict) else identity.identify(Core(saved))
    checkpoint = checkpoints.Checkpoint(1, 0, {"identity": saved, "revision": REVISION}, {})
    assert (
        identity.admit(checkpoint, identity.identify(Core(data)), Core(data), "run") is checkpoint
    )


def in_format_1(data, *lacking):
    found = identity.identify(Core(data))
    new = ("digests of", "without a digest", "held-out", *lacking)
    found["train data"] = [data_checksum(COLUMNS)]
    return {name: value for name, value in found.items() if not name.startswith(new)}


def with_seed(seed):
    data = Own()
    data.seed = seed
    return data


def with_sizes(seed):
    core = Core(Own())
    core.held.sizes = dataclasses.replace(core.held.sizes, seed=seed)
    return core.module


CHANGES = {
    "train data": lambda k: records({name: COLUMNS[name] for name in ["aby", "bay"][k]}),
    "features": lambda k: records(features=dict.fromkeys(["ab", "ba"][k])),
    "setting": lambda k: Own(setting=Settings(k)),
    "seed: 0 holds": lambda k: Own(seed=k),
    "seed": with_seed,
    "transforms": lambda k: Own(transforms=[functools.partial(times, k=k)]),
    "held-out seed": with_sizes,
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", CHANGES)
def test_another_value_anywhere_is_refused(name):
    make = CHANGES[name]
    resume(make(1), make(1))
    for before, after in [(0, 1), (1, 0)]:
        with pytest.raises(kdm.DataError, match=name):
            resume(make(before), make(after))


@pytest.mark.filterwarnings("error::UserWarning")
def test_another_spelling_of_the_same_run_is_accepted():
    shutil.copy("n.txt", "copy.txt")
    tf.io.gfile.copy("n.txt", "ram://identity-n.txt", overwrite=True)
    before = Own(setting=[Settings("n.txt"), "n.txt", 2])
    setting = (Settings(Path("copy.txt")), "ram://identity-n.txt", np.int64(2))
    resume(before, Own("copy.txt", setting, cache_dir="cache", prefetch=1))
    resume(
        records(features=["a"]),
        kdm.RecordDataModule.from_config(records(features=("a",)).get_config()),
    )


def test_a_changed_file_inside_an_argument_is_refused():
    Path("k.txt").write_text("1")
    saved = identity.identify(Core(Own(setting=Settings("k.txt"))))
    Path("k.txt").write_text("2")
    with pytest.raises(kdm.DataError, match="setting"):
        resume(saved, Own(setting=Settings("k.txt")))


def test_edited_code_is_a_warning(monkeypatch):
    with pytest.warns(UserWarning, match="the code of `transforms`"):
        resume(Own(transforms=[lambda b: times(b, 1)]), Own(transforms=[lambda b: b]))
    saved = identity.identify(Core(Own()))
    monkeypatch.setattr(Own, "read", lambda self, path: iter([{"x": np.loadtxt(path) + 0}]))
    with pytest.warns(UserWarning, match="your hooks"):
        resume(saved, Own())


def test_an_object_without_a_fingerprint_is_a_warning():
    with pytest.warns(UserWarning, match="can't be compared.*Dense"):
        resume(*(Own(setting=keras.layers.Dense(1)) for _ in range(2)))


def test_a_setting_that_an_old_checkpoint_lacks_must_be_at_its_default():
    saved = in_format_1(records(), "scale")
    resume(saved, records())
    with pytest.raises(kdm.DataError, match="scale: was None, is 'standard'"):
        resume(saved, records(scale="standard"))


def test_an_old_checkpoint_refuses_reordered_features():
    with pytest.raises(kdm.DataError, match="features"):
        resume(in_format_1(CHANGES["features"](0)), CHANGES["features"](1))


def fit(data, **options):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([data.keras_inputs(), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return kdm.fit(model, data, verbose=0, **{"epochs": 1, **options}).history["loss"]


def test_identical_seeded_fits_on_one_module_give_one_score():
    x = np.random.default_rng(0).normal(size=(12, 2))
    data = kdm.DataModule({"x": x, "y": x[:, 0]}, batch_size=4)
    assert fit(data) == fit(data) == fit(data)


def test_checkpoints_go_where_the_path_means():
    data = kdm.DataModule(ONES)
    fit(data, checkpoint_dir="~/run")
    assert checkpoints.read_latest("home/run").epoch == 1
    fit(data, checkpoint_dir=Path("ram://identity/run"))
    assert checkpoints.read_latest("ram://identity/run").epoch == 1
    with pytest.raises(ValueError, match='no file system for "nosuch://"'):
        fit(data, checkpoint_dir="nosuch://b/run")
    assert sorted(path.name for path in Path().iterdir()) == ["home", "n.txt"]


def test_a_failing_file_system_passes_for_neither_a_new_run_nor_damage(monkeypatch):
    def deny(*_):
        raise tf.errors.PermissionDeniedError(None, None, "denied")

    checkpoints.write("run", checkpoints.Checkpoint(1, 0, {}, {}))
    monkeypatch.setattr(tf.io.gfile, "isdir", lambda path: False)
    assert checkpoints.read_latest("run").epoch == 1
    for name in ("GFile", "listdir"):
        monkeypatch.setattr(tf.io.gfile, name, deny)
        with pytest.raises(OSError, match="Can't open run.*denied"):
            checkpoints.read_latest("run")
