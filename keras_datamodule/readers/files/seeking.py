"""Gives a library that needs to seek a file that is local and unpacked."""

import contextlib
import os
import tempfile
from collections.abc import Iterator

from keras_datamodule import progress
from keras_datamodule.readers.files import access
from keras_datamodule.readers.reading import Reading


@contextlib.contextmanager
def local_file(path: str, reading: Reading) -> Iterator[str]:
    """Yields the file's own absolute path, or that of a copy which lasts as long as the block."""
    if not (access.is_remote(path) or access.packing_of(path)):
        yield os.path.abspath(path)
        progress.advance(access.file_size(path))
        return
    handle, local = tempfile.mkstemp(dir=reading.scratch)
    try:
        with open(handle, "wb") as copy:
            copy.writelines(access.read_blocks(path, reading.limits))
        yield local
    finally:
        os.remove(local)
