"""The store and its cache, under faults. None of this needs TensorFlow."""

import errno
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from keras_datamodule.engine.arrays import Ragged
from keras_datamodule.engine.store.cache import cached_store, temporary_store

VALUES = np.arange(60_000, dtype="float32").reshape(-1, 3)

WRITER = """
import sys
from pathlib import Path
import numpy as np
from keras_datamodule.engine.store.cache import cached_store

def build(writer):
    writer.part("train").append({"x": np.arange(5)})
    print("building", flush=True)
    sys.stdin.readline()
    writer.part("train").append({"x": np.arange(5, 10)})

print(cached_store(Path(sys.argv[1]), "recipe", "1", build).parts["train"]["x"].sum())
"""


def build(writer):
    for piece in np.array_split(VALUES, 3):
        writer.part("train").append({"x": piece})


def never(writer):
    raise AssertionError("The store was rebuilt.")


def start_writer(root):
    command = [sys.executable, "-c", WRITER, str(root)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def folders(root):
    return sorted(path.name for path in root.iterdir() if path.is_dir())


def test_chunks_become_plain_npy_files_that_are_reused(tmp_path):
    cached_store(tmp_path, "recipe", "1", build)
    column = cached_store(tmp_path, "recipe", "1", never).parts["train"]["x"]
    np.testing.assert_array_equal(column, VALUES)
    assert not column.flags.writeable
    np.testing.assert_array_equal(np.load(next(tmp_path.glob("*/*.npy"))), VALUES)


def test_ragged_chunks_join_up_and_a_temporary_store_leaves_no_file(tmp_path, monkeypatch):
    def build_ragged(writer):
        writer.part("train").append({"r": Ragged(np.array([1, 2, 3]), np.array([0, 2, 2, 3]))})
        writer.part("train").append({"r": Ragged(np.array([9, 4, 5]), np.array([1, 3]))})

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    padded, _ = temporary_store(build_ragged).parts["train"]["r"].pad(np.arange(4), 2, -1)
    assert padded.tolist() == [[1, 2], [-1, -1], [3, -1], [4, 5]]
    assert list(tmp_path.iterdir()) == []


def test_a_new_edition_replaces_the_old_which_stays_readable(tmp_path):
    old = cached_store(tmp_path, "recipe", "1", build)
    cached_store(tmp_path, "recipe", "2", build)
    assert folders(tmp_path) == ["recipe-2"]
    np.testing.assert_array_equal(old.parts["train"]["x"], VALUES)


def flip_a_bit(path):
    content, before = bytearray(path.read_bytes()), path.stat()
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("pattern", ["*/*.npy", "*/store.json"])
@pytest.mark.parametrize("harm", [flip_a_bit, Path.unlink, lambda path: os.truncate(path, 100)])
def test_a_damaged_store_is_rebuilt(tmp_path, pattern, harm, caplog):
    cached_store(tmp_path, "recipe", "1", build)
    harm(next(tmp_path.glob(pattern)))
    rebuilt = cached_store(tmp_path, "recipe", "1", build)
    np.testing.assert_array_equal(rebuilt.parts["train"]["x"], VALUES)
    assert "damaged" in caplog.text
    assert folders(tmp_path) == ["recipe-1"]


def test_a_full_disk_is_explained_and_costs_nothing_saved(tmp_path):
    def fill_the_disk(writer):
        build(writer)
        Path("/dev/full").write_bytes(b"x")

    if not os.path.exists("/dev/full"):
        pytest.skip("This system has no /dev/full.")
    cached_store(tmp_path, "recipe", "1", build)
    with pytest.raises(OSError, match="No space left.*cache_dir"):
        cached_store(tmp_path, "recipe", "2", fill_the_disk)
    assert folders(tmp_path) == ["recipe-1"]


def test_a_read_only_cache_serves_what_it_has_and_explains_the_rest(tmp_path, monkeypatch):
    def refuse(path, *_, **__):  # Permission bits don't bind root.
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    cached_store(tmp_path, "recipe", "1", build)
    monkeypatch.setattr(os, "mkdir", refuse)
    assert len(cached_store(tmp_path, "recipe", "1", never).parts["train"]["x"]) == len(VALUES)
    with pytest.raises(OSError, match="Read-only.*cache_dir"):
        cached_store(tmp_path, "recipe", "2", build)


def test_when_a_writer_is_killed_the_one_waiting_builds_a_whole_store(tmp_path):
    with start_writer(tmp_path) as killed:
        assert killed.stdout.readline() == "building\n"
        survivor = start_writer(tmp_path)
        killed.kill()
    assert survivor.communicate("\n", timeout=60)[0].split() == ["building", "45"]
    assert folders(tmp_path) == ["recipe-1"]


def test_racing_processes_build_once(tmp_path):
    racers = [start_writer(tmp_path) for _ in range(2)]
    for racer in racers:
        racer.stdin.write("\n")
        racer.stdin.flush()
    words = [word for racer in racers for word in racer.communicate(timeout=60)[0].split()]
    assert sorted(words) == ["45", "45", "building"]


def test_a_store_that_could_not_be_deleted_while_mapped_is_swept_later(tmp_path, monkeypatch):
    def unlink_as_on_windows(path, unlink=os.unlink, **options):
        if str(path).endswith(".npy"):
            raise PermissionError(path)
        unlink(path, **options)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with monkeypatch.context() as windows:
        windows.setattr(os, "unlink", unlink_as_on_windows)
        temporary_store(build)
    assert len(folders(tmp_path)) == 1
    temporary_store(build)
    assert folders(tmp_path) == []
