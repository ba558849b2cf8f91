"""The one rule for a path that a user gives, whether it is read or written."""

import contextlib
import os
import posixpath
import re
import warnings
from types import SimpleNamespace
from typing import Any

import fsspec
from fsspec.spec import AbstractBufferedFile

from keras_datamodule.errors import DataError

# One slash is enough, as `Path("gs://b")` folds the two. One letter is a drive on Windows.
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://?(.*)", re.DOTALL)


def is_remote(path: str) -> bool:
    """Whether `path` has a scheme, so that only `gfile` can open it."""
    return "://" in path


def gfile(path: str = "") -> Any:
    """`tf.io.gfile`, or its like if `path` needs fsspec. TensorFlow is imported on first use."""
    if needs_fsspec(path):
        return FsspecFiles(path)
    import tensorflow as tf

    return tf.io.gfile


def needs_fsspec(path: str) -> bool:
    """Whether `path` has a scheme that TensorFlow lacks."""
    return is_remote(path) and path.partition("://")[0] not in gfile().get_registered_schemes()


def spelled_out(path: str | os.PathLike[str]) -> str:
    """A local path with `~` expanded, or a URL with both of its slashes."""
    text = os.fspath(path)
    if not (url := _SCHEME.fullmatch(text)):
        return os.path.expanduser(text)
    return "/" + url[2].lstrip("/") if url[1] == "file" else f"{url[1]}://{url[2]}"


def checked(path: str | os.PathLike[str]) -> str:
    """As `spelled_out`, and refuses a scheme that nothing here can open."""
    text = spelled_out(path)
    if not needs_fsspec(text):
        return text
    scheme = text.partition("://")[0]
    problem = f'{text}: there is no file system for "{scheme}://"'
    if scheme in ("http", "https"):  # A page can't be listed, nor told to have changed.
        raise DataError(f"{problem}. Download the file first, as `keras.utils.get_file` does.")
    try:
        fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        raise DataError(f"{problem} until its driver for fsspec is installed. {error}") from error
    except ValueError as error:
        raise DataError(f"{problem}, in TensorFlow or in fsspec. Check the path.") from error
    return text


def saved_folder(path: str | os.PathLike[str]) -> str:
    """As `checked`, but finds what release 0.1 saved in a local folder called `~` or `gs:`."""
    literal, meant = os.fspath(path), spelled_out(path)
    is_stray = literal != meant and not is_remote(literal) and os.path.isdir(literal)
    if not is_stray or gfile(checked(path)).exists(meant):
        return checked(path)
    found = os.path.abspath(literal)
    warnings.warn(
        f"Using {found}, which an earlier release wrote. Move it to {meant}.", stacklevel=3
    )
    return found


class FsspecFiles:
    """The functions of `tf.io.gfile` that this package uses, for the file system of `url`."""

    def __init__(self, url: str) -> None:
        self._system, inner = fsspec.core.url_to_fs(url)
        self._system.invalidate_cache()  # A remembered listing would hide a changed file.
        # What fsspec leaves out of the paths that it returns: "s3://", or "sftp://host/".
        self._prefix = url.rstrip("/").removesuffix(inner.strip("/"))

    def exists(self, path: str) -> bool:
        """Whether there is such a file or folder."""
        return bool(self._system.exists(path))

    def isdir(self, path: str) -> bool:
        """Whether there is such a folder."""
        return bool(self._system.isdir(path))

    def glob(self, pattern: str) -> list[str]:
        """The matches, as URLs."""
        return [self._prefix + match.lstrip("/") for match in self._system.glob(pattern)]

    def listdir(self, path: str) -> list[str]:
        """The names in a folder. A bucket has no empty folders, so an absent one is empty."""
        own = path.removeprefix(self._prefix).strip("/")
        with contextlib.suppress(FileNotFoundError):
            entries = {entry.strip("/") for entry in self._system.ls(path, detail=False)}
            return sorted(map(posixpath.basename, entries - {own}))
        return []

    def stat(self, path: str) -> SimpleNamespace:
        """A file's `length`, and its `mtime_nsec`, which is 0 where no times are kept."""
        changed = 0
        with contextlib.suppress(NotImplementedError):
            changed = int(self._system.modified(path).timestamp() * 1e9)
        return SimpleNamespace(length=self._system.size(path), mtime_nsec=changed)

    def GFile(self, path: str, mode: str) -> Any:
        """Opens a file. Each reader has a position of its own, which `memory://` doesn't give."""
        if mode == "rb":
            return AbstractBufferedFile(self._system, path, size=self._system.size(path))
        return self._system.open(path, mode)

    def makedirs(self, path: str) -> None:
        """Makes a folder, unless it exists."""
        self._system.makedirs(path, exist_ok=True)

    def remove(self, path: str) -> None:
        """Removes a file."""
        self._system.rm_file(path)

    def rename(self, old: str, new: str, overwrite: bool) -> None:
        """Moves a file. fsspec always overwrites."""
        self._system.mv(old, new)
