"""The one rule for a path that a user gives, whether it is read or written."""

import os
import re
import warnings
from typing import Any

from keras_datamodule.errors import DataError

# One slash is enough, as `Path("gs://b")` folds the two. One letter is a drive on Windows.
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://?(.*)", re.DOTALL)


def is_remote(path: str) -> bool:
    """Whether `path` has a scheme, so that only `tf.io.gfile` can open it."""
    return "://" in path


def gfile() -> Any:
    """`tf.io.gfile`, imported on first use: local files need no TensorFlow."""
    import tensorflow as tf

    return tf.io.gfile


def spelled_out(path: str | os.PathLike[str]) -> str:
    """A local path with `~` expanded, or a URL with both of its slashes."""
    text = os.fspath(path)
    if not (url := _SCHEME.fullmatch(text)):
        return os.path.expanduser(text)
    return "/" + url[2].lstrip("/") if url[1] == "file" else f"{url[1]}://{url[2]}"


def checked(path: str | os.PathLike[str]) -> str:
    """As `spelled_out`, and refuses a scheme that nothing here can open."""
    text = spelled_out(path)
    if is_remote(text):
        known = sorted(filter(None, gfile().get_registered_schemes()))
        if (scheme := text.partition("://")[0]) not in known:
            raise DataError(
                f'{text}: TensorFlow has no file system for "{scheme}://", only for '
                f"{', '.join(known)}. Use a local path, or import a plugin that adds it."
            )
    return text


def saved_folder(path: str | os.PathLike[str]) -> str:
    """As `checked`, but finds what release 0.1 saved in a local folder called `~` or `gs:`."""
    literal, meant = os.fspath(path), spelled_out(path)
    is_stray = literal != meant and not is_remote(literal) and os.path.isdir(literal)
    if not is_stray or gfile().exists(checked(path)):
        return checked(path)
    found = os.path.abspath(literal)
    warnings.warn(
        f"Using {found}, which an earlier release wrote. Move it to {meant}.", stacklevel=3
    )
    return found
