"""Opens `.npy` and `.npz` files. Pickled objects are refused, since loading them runs code."""

import contextlib
import tokenize
import zipfile
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from keras_datamodule.errors import DataError
from keras_datamodule.readers.files import access, packings
from keras_datamodule.readers.files.seeking import local_file
from keras_datamodule.readers.files.sources import LineFiles
from keras_datamodule.readers.reading import Reading

_NPY = b"\x93NUMPY"
_FAILURES = (*packings.FAILURES, MemoryError, SyntaxError, tokenize.TokenError)


def is_numpy(path: str, head: bytes | None = None) -> bool:
    """Whether this is an `.npy` or `.npz` file. `head` is its start, if that is at hand."""
    head = access.read_head(path, 4096) if head is None else head
    if not head.startswith(b"PK\x03\x04"):
        return head.startswith(_NPY)
    first_name = head[30 : 30 + int.from_bytes(head[26:28], "little")]
    return first_name.endswith(b".npy")


def load(
    path: str, reading: Reading, wants: Callable[[str], bool] = lambda name: True
) -> np.ndarray | dict[str, Any]:
    """An `.npy` file's array, mapped into memory, or those of an `.npz` file by name.

    An array whose name `wants` turns down is not unpacked, and comes as None.
    """
    with local_file(path, reading) as local, contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(open(local, "rb"))
            if file.read(len(_NPY)) == _NPY:
                return np.asarray(np.load(local, mmap_mode="r", allow_pickle=False))
            archive = stack.enter_context(np.lib.npyio.NpzFile(file, allow_pickle=False))
            size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            reading.limits.check_expansion(path, access.file_size(path), size)
            return {name: archive[name] if wants(name) else None for name in archive}
        except DataError:
            raise
        except _FAILURES as error:
            raise DataError(
                f"{path}: the NumPy file is damaged, or holds Python objects ({error}). Save it "
                "again, as arrays of numbers or strings."
            ) from error


def with_arrays(columns: Mapping[str, Any], reading: Reading) -> dict[str, Any]:
    """Loads the columns of a dict that are `.npy` files, as in {"x": "x.npy", "y": "y.npy"}."""
    return {
        name: _joined(column.paths, reading)
        if isinstance(column, LineFiles) and is_numpy(column.paths[0])
        else column
        for name, column in columns.items()
    }


def _joined(paths: tuple[str, ...], reading: Reading) -> np.ndarray:
    arrays: list[np.ndarray] = []
    for path in paths:
        array = load(path, reading) if is_numpy(path) else None
        if not (isinstance(array, np.ndarray) and array.ndim):
            raise DataError(f"{path}: expected an .npy file with a row for each example.")
        first = arrays[0] if arrays else array
        if (array.shape[1:], array.dtype.kind) != (first.shape[1:], first.dtype.kind):
            raise DataError(
                f"{path}: its rows are {array.dtype} of shape {array.shape[1:]}, but those of "
                f"{paths[0]} are {first.dtype} of shape {first.shape[1:]}. Save them alike."
            )
        arrays.append(array)
    return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
