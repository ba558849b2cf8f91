"""Which files a path finds, and that every path follows one rule."""

import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import keras_datamodule as kdm
from keras_datamodule.readers.files.access import find_files


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


def write(*names):
    for name in names:
        if "://" not in name:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
        with tf.io.gfile.GFile(name, "w") as file:
            file.write("a\n1\n2\n")


@pytest.mark.parametrize("root", ["d", "ram://paths/d"])
def test_two_stars_match_every_depth(root):
    files = [f"{root}/{name}" for name in ("a.csv", "x/b.csv", "x/y/z/c.csv")]
    write(*files, f"{root}/x/notes.txt", f"{root}/.hidden/d.csv", f"{root}/_temporary/e.csv")
    assert find_files(f"{root}/**/*.csv") == find_files(Path(f"{root}/**/*.csv")) == files


def test_a_glob_leaves_out_sparks_markers_but_no_data():
    write("d/part-0.csv", "d/_2024.csv", "d/_SUCCESS", "d/_committed_1", "d/.part-0.csv.crc")
    assert find_files("d/*") == ["d/_2024.csv", "d/part-0.csv"]
    assert find_files("d/_S*") == ["d/_SUCCESS"]


@pytest.mark.parametrize("pattern", ["t", "t/*", "t/**/*.csv", "t/store=a", "."])
def test_a_delta_table_is_refused(pattern):
    write("t/store=a/part.csv", "t/_delta_log/0.json")
    with pytest.raises(kdm.DataError, match="t is a Delta table"):
        find_files(pattern)
    assert find_files("t/store=a/part.csv") == ["t/store=a/part.csv"]


@pytest.mark.parametrize(("source", "cache"), [("d", "d"), ("d", "d/c"), ("d/**/*", "d/c")])
def test_what_the_package_wrote_among_the_data_is_not_read(source, cache):
    write("d/a.csv")
    for _ in range(2):
        data = kdm.RecordDataModule(source, cache_dir=cache)
        assert data.num_examples() == 2
        data.save("d/module")


@pytest.mark.parametrize("again", ["a.csv", "a.*", "./a.csv", "soft.csv", "hard.csv"])
def test_a_file_matched_twice_is_read_once(again):
    write("a.csv")
    os.symlink("a.csv", "soft.csv")
    os.link("a.csv", "hard.csv")
    with pytest.warns(UserWarning, match="1 file.s. again"):
        assert kdm.RecordDataModule(["a.csv", again]).num_examples() == 2


def test_a_file_in_two_sources_is_a_warning():
    write("a.csv", "b.csv")
    with pytest.warns(UserWarning, match="b.csv is read for `train` and again for `eval`"):
        kdm.RecordDataModule("*.csv", eval="b.csv").prepare()


def test_escapes_in_a_file_name_stay_text():
    Path("\x1b[31m.csv").write_text("a,b\n1,2\n1,2,3\n")
    with pytest.raises(kdm.DataError, match=r"\\x1b\[31m.csv"):
        kdm.RecordDataModule(".").prepare()


@pytest.mark.parametrize(
    ("given", "meant"), [("~/m", "home/m"), (Path("ram://paths/m"), "ram://paths/m")]
)
def test_a_module_is_saved_and_loaded_where_the_path_means(given, meant):
    kdm.DataModule({"x": np.ones(2)}, batch_size=7).save(given)
    assert kdm.load(given).batch_size == kdm.load(meant).batch_size == 7
    assert set(os.listdir()) <= {"home"}


def test_what_was_saved_in_a_folder_called_tilde_is_still_found():
    kdm.DataModule({"x": np.ones(2)}, batch_size=7).save("./~/m")
    with pytest.warns(UserWarning, match="earlier release"):
        assert kdm.load("~/m").batch_size == 7


def test_an_unknown_scheme_or_a_remote_cache_is_refused():
    for call in (find_files, kdm.load, kdm.DataModule({"x": np.ones(2)}).save):
        with pytest.raises(kdm.DataError, match='no file system for "nosuch://"'):
            call("nosuch://b/p")
    with pytest.raises(ValueError, match="a local folder"):
        kdm.DataModule("a", cache_dir=Path("ram://b/p"))
