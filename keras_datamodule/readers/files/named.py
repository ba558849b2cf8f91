"""The files that a setting may name. Most strings name none, so nothing here raises."""

import contextlib
import os
from collections.abc import Iterable
from typing import Any

from keras_datamodule import paths
from keras_datamodule.errors import DataError
from keras_datamodule.readers.files.access import find_files, is_file, stamp

_LONGEST_PATH = 4096
_FILES_TO_OPEN = 1000
# Of fsspec's schemes, those of storage. A setting such as "hf://a/model" must cause no request.
_STORAGE = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "adl", "oss", "hdfs", "memory")


def file_at(text: str) -> str | None:
    """The path of the readable file that `text` names, if it names one."""
    with contextlib.suppress(Exception):  # Each file system has errors of its own.
        path = paths.spelled_out(text)
        if (
            _may_be_file(path)
            and is_file(path)
            and (paths.is_remote(path) or os.access(path, os.R_OK))
        ):
            return path
    return None


def files_in(text: str) -> list[str]:
    """The files of the folder or the glob that `text` names, if it names one."""
    fixed = text.partition("*")[0]  # "/", "." and ".*" are separators and patterns, not folders.
    if len(text) < _LONGEST_PATH and any(map(str.isalnum, fixed)) and not file_at(text):
        with contextlib.suppress(Exception):
            return find_files(text) if _may_be_file(paths.spelled_out(text)) else []
    return []


def _may_be_file(path: str) -> bool:
    return path.partition("://")[0] in _STORAGE or not paths.needs_fsspec(path)


def stamps(files: Iterable[str]) -> list[Any]:
    """Numbers that change when one of the files does. Of very many, none is opened."""
    listed, found = sorted(set(files)), []
    for path in listed:
        with contextlib.suppress(DataError, OSError):  # Whoever reads it will say so.
            if len(listed) <= _FILES_TO_OPEN or paths.is_remote(path):
                found.append([path, stamp(path)])
            else:
                found.append([path, [(stat := os.stat(path)).st_size, stat.st_ctime_ns]])
    return found
