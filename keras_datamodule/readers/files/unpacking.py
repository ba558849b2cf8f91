"""Reads a file's content, and finds out early whether a compressed one is past its limit."""

import contextlib
import math
import zlib
from collections.abc import Iterator

from keras_datamodule.readers.files import access
from keras_datamodule.readers.limits import Limits

_FIRST_LOOK = float(1 << 20)  # The first block, so that no parser starts on a bomb.
_SAMPLE_BYTES = 64 << 10
_USUAL_EXPANSION = 20  # Few real files unpack to more than this many times their size.


def read_blocks(path: str, limits: Limits) -> Iterator[bytes]:
    """Yields a file's content, unpacked, about a megabyte at a time.

    Parsing is many times slower than unpacking. So if a file grows unusually, all of it is first
    unpacked and thrown away, which meets `limits.expansion` long before the parser would.
    """
    blocks = access.read_blocks(path, limits)
    unpacked, next_look = 0, _FIRST_LOOK
    for block in blocks:
        unpacked += len(block)
        if unpacked >= next_look:
            if next_look == _FIRST_LOOK and not access.packing_of(path):
                next_look = math.inf
            elif _grows_unusually(block, unpacked, path):
                with contextlib.suppress(access.BrokenStreamError):  # `blocks` will report it.
                    for _ in access.read_blocks(path, limits):
                        pass
                next_look = math.inf
            next_look *= 2
        yield block


def _grows_unusually(block: bytes, unpacked: int, path: str) -> bool:
    # The second test needs no waiting for a large file to outgrow its size.
    sample = block[:_SAMPLE_BYTES]
    sizes = (unpacked, access.file_size(path)), (len(sample), len(zlib.compress(sample, 1)))
    return any(size > _USUAL_EXPANSION * packed for size, packed in sizes)
