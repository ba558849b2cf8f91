"""Checkpoint files: written whole or not at all, and checked when read.

A checkpoint is a ZIP archive of `state.json` and one `.npy` file for each array. The archive's own
checksums reveal damage.
"""

import contextlib
import io
import json
import os
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from keras_datamodule.errors import DataError, NewerFormatError, refuse_newer_format
from keras_datamodule.paths import gfile
from keras_datamodule.writing import replacing

FORMAT_VERSION = 2
KEPT = 3

_NAME = re.compile(r"epoch-(\d+)-step-(\d+)\.ckpt")
_DRAFT = "unfinished.tmp"


@dataclass(frozen=True)
class Checkpoint:
    """A run, after `epoch` whole epochs and `step` more steps.

    Attributes:
        state: JSON: what the run was given, its history, its callbacks' counters.
        arrays: Groups of arrays, such as the model's variables and the optimizer's.
    """

    epoch: int
    step: int
    state: dict[str, Any]
    arrays: dict[str, list[np.ndarray]]


def write(folder: str, checkpoint: Checkpoint) -> None:
    """Adds a checkpoint, and only then removes all but the last few."""
    name = f"epoch-{checkpoint.epoch:04d}-step-{checkpoint.step:07d}.ckpt"
    try:
        with replacing(os.path.join(folder, name), _DRAFT) as file:
            _write_archive(file, checkpoint)
    except OSError as error:
        raise OSError(
            f"Can't write a checkpoint in {folder}: {error}. The earlier ones are intact; make "
            "room there and run again."
        ) from error
    place = (checkpoint.epoch, checkpoint.step)
    for path in [path for at, path in _listing(folder) if at <= place][KEPT:]:
        gfile(path).remove(path)


def read_latest(folder: str, before: tuple[int, int] | None = None) -> Checkpoint | None:
    """The newest checkpoint that is intact, or None if the folder has none at all."""
    paths = [path for at, path in _listing(folder) if before is None or at < before]
    for path in paths:
        with _reaching(path), gfile(path).GFile(path, "rb") as file:
            content = file.read()
        try:
            return _parse(path, content)
        except NewerFormatError:
            raise
        except Exception as error:  # Damage shows as almost any error, from zipfile to NumPy.
            message = f"The checkpoint {path} is damaged ({error!r}); trying the one before it."
            warnings.warn(message, stacklevel=2)
    if paths:
        raise DataError(f"Every checkpoint in {folder} is damaged. Remove them to start again.")
    return None


@contextlib.contextmanager
def _reaching(path: str) -> Iterator[None]:
    """Keeps a fault of the file system from passing for a missing or damaged checkpoint."""
    try:
        yield
    except (tf.errors.OpError, OSError) as error:
        raise OSError(
            f"Can't open {path}: {error}. Check the path and its permissions, and run again."
        ) from error


def _listing(folder: str) -> list[tuple[tuple[int, int], str]]:
    """Each checkpoint's (epoch, step) and path, newest first."""
    with _reaching(folder):
        # Made, not asked for: `isdir` says False on any error, which would begin the run again.
        gfile(folder).makedirs(folder)
        names = gfile(folder).listdir(folder)
    matches = filter(None, map(_NAME.fullmatch, names))
    found = [((int(m[1]), int(m[2])), os.path.join(folder, m[0])) for m in matches]
    return sorted(found, reverse=True)


def _write_archive(file: Any, checkpoint: Checkpoint) -> None:
    manifest = {
        "format_version": FORMAT_VERSION,
        "epoch": checkpoint.epoch,
        "step": checkpoint.step,
        "arrays": {group: len(arrays) for group, arrays in checkpoint.arrays.items()},
        "state": checkpoint.state,
    }
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("state.json", json.dumps(manifest, default=lambda v: np.array(v).tolist()))
        for group, arrays in checkpoint.arrays.items():
            for index, array in enumerate(arrays):
                # `.npy` has no bfloat16 or float8, and float32 holds them exactly.
                plain = array if array.dtype.isbuiltin == 1 else array.astype(np.float32)
                with archive.open(f"{group}/{index}.npy", "w", force_zip64=True) as member:
                    np.save(member, plain, allow_pickle=False)


def _parse(path: str, content: bytes) -> Checkpoint:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        manifest = json.loads(archive.read("state.json"))
        refuse_newer_format(path, manifest["format_version"], FORMAT_VERSION)
        arrays = {
            group: [np.load(io.BytesIO(archive.read(f"{group}/{i}.npy"))) for i in range(count)]
            for group, count in manifest["arrays"].items()
        }
    return Checkpoint(manifest["epoch"], manifest["step"], manifest["state"], arrays)
