"""Reads a file's content, and finds out early whether a compressed one is past its limit."""

import contextlib
import zlib
from collections.abc import Iterator

from keras_datamodule.readers.files import access
from keras_datamodule.readers.limits import Limits

_FIRST_LOOK = 4 << 20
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
        yield block
        unpacked += len(block)
        if unpacked < next_look:
            continue
        if next_look == _FIRST_LOOK and not access.compression_of(path):
            break
        next_look *= 2
        # The second test needs no waiting for a large file to outgrow its size.
        sample = block[:_SAMPLE_BYTES]
        sizes = (unpacked, access.file_size(path)), (len(sample), len(zlib.compress(sample, 1)))
        if any(size > _USUAL_EXPANSION * packed for size, packed in sizes):
            with contextlib.suppress(access.BrokenStreamError):  # `blocks` will report it.
                for _ in access.read_blocks(path, limits):
                    pass
            break
    yield from blocks
