"""Writes a file whole or not at all, so that a crash never costs the one that was there."""

import contextlib
import io
import os
import uuid
from collections.abc import Iterator
from typing import IO

import tensorflow as tf
from boltons.fileutils import atomic_save

from keras_datamodule import paths


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], draft: str | None = None) -> Iterator[IO[bytes]]:
    """Yields a file that takes the place of `path` once the block has ended well.

    `draft` names the file until then. With one writer, a fixed name keeps kills from leaving many.
    """
    path, draft = paths.checked(path), draft or f".{uuid.uuid4().hex}.tmp"
    try:
        files = paths.gfile(path)
        files.makedirs(folder := os.path.dirname(path) or ".")
        if not paths.is_remote(path):
            with atomic_save(path, part_file=draft, overwrite_part=True) as file:
                yield file
            return
        yield (content := io.BytesIO())  # A remote file can't seek, which an archive needs.
        with files.GFile(os.path.join(folder, draft), "wb") as remote:
            remote.write(content.getvalue())
        files.rename(os.path.join(folder, draft), path, overwrite=True)
    except tf.errors.OpError as error:
        raise OSError(error.message) from error
