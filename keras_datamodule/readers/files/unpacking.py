"""Reads a file's content, and finds out early whether a compressed one is past its limit."""

import contextlib
from collections.abc import Iterator

from keras_datamodule.readers.files import access
from keras_datamodule.readers.limits import Limits

_UNCHECKED_BYTES = 64 << 20
_USUAL_EXPANSION = 20  # Few real files unpack to more than this many times their size.


def read_blocks(path: str, limits: Limits) -> Iterator[bytes]:
    """Yields a file's content, unpacked, about a megabyte at a time.

    Parsing is many times slower than unpacking. So once a file has grown unusually, all of it is
    unpacked and thrown away, which meets `limits.expansion` long before the parser would.
    """
    blocks = access.read_blocks(path, limits)
    unpacked, usual = 0, None
    for block in blocks:
        yield block
        unpacked += len(block)
        if unpacked > _UNCHECKED_BYTES:
            usual = usual or _USUAL_EXPANSION * access.file_size(path)
            if unpacked > usual:
                with contextlib.suppress(access.BrokenStreamError):  # `blocks` will report it.
                    for _ in access.read_blocks(path, limits):
                        pass
                break
    yield from blocks
