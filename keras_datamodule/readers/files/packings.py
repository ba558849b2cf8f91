"""Detects and unpacks compressed files, a bounded amount at a time.

A file's "packing" is its compression: gzip, zlib, zstd, bzip2, xz, or a zip archive of one file.
The standard `open` functions won't do. `bz2.open` and `lzma.open` take a damaged second stream for
the end of the file, zstandard's reader takes a file that is cut short for a whole one, and
`gzip.open` drops good data just before the damage.
"""

import bz2
import contextlib
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import zstandard

from keras_datamodule.errors import DataError
from keras_datamodule.readers.files.checksums import is_tfrecord

# What the libraries raise for damaged data. bzip2's is an OSError; a password's a RuntimeError.
FAILURES = (
    *(OSError, EOFError, ValueError, RuntimeError),
    *(zlib.error, lzma.LZMAError, zstandard.ZstdError, zipfile.BadZipFile),
)

_SIGNATURES = {
    "gzip": rb"\x1f\x8b\x08",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd starts with a frame to skip.
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\0",
}
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "zstd": lambda: zstandard.ZstdDecompressor().decompressobj(),
    "bzip2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
}
_HEAD_BYTES = 4096
_OUTPUT_BYTES = 1 << 20
_INPUT_BYTES = 1 << 10  # zstd can't limit its output, but this much input gives 32 MiB at most.


class BrokenStreamError(DataError):
    """A compressed file ends early or is corrupt. What was read before it is good."""


def detect(file: IO[bytes]) -> str | None:
    """The packing of a file that was just opened, or None. Leaves the file at its start."""
    head = file.read(_HEAD_BYTES)
    if is_tfrecord(head):  # A record's length can look like the first bytes of gzip or zlib.
        packing = None
    elif head.startswith(b"PK\x03\x04"):
        packing = "zip" if only_member(file) else None
    elif _is_zlib(head):
        packing = "zlib"
    else:
        packing = next((name for name, start in _SIGNATURES.items() if re.match(start, head)), None)
    file.seek(0)
    return packing


def _is_zlib(head: bytes) -> bool:
    """zlib has no signature, only two bytes that name its method and are a multiple of 31."""
    if len(head) < 8 or head[0] & 0x8F != 8 or int.from_bytes(head[:2]) % 31:
        return False
    if head[0] == 0x78 and head[1] in b"\x01\x9c\xda":  # The usual headers, which no text has.
        return True
    # Text that starts with "80", "x^" or "hb" has a valid zlib header too, but fails to unpack.
    inflater = zlib.decompressobj()
    try:
        inflated = inflater.decompress(head)
    except zlib.error:
        return False
    return inflater.eof or (bool(inflated) and len(head) == _HEAD_BYTES)


def only_member(file: IO[bytes]) -> str | None:
    """The name of a zip archive's one file, not counting those that macOS adds.

    None if it has several or is damaged, and for workbooks and `.npz` files, which have readers.
    """
    try:
        listed = zipfile.ZipFile(file).namelist()
    except FAILURES:
        return None
    names = [name for name in listed if not re.search(r"/$|^__MACOSX/|(^|/)\.DS_Store$", name)]
    is_packing = len(names) == 1 and not re.search(r"^xl/|\.npy$", names[0])
    return names[0] if is_packing else None


def unpack(file: IO[bytes], packing: str, path: str, size: int) -> Iterator[bytes]:
    """Yields the content in blocks of up to `size` bytes.

    If the file is damaged, all that precedes the damage comes before the `BrokenStreamError`.
    """
    if packing in ("gzip", "zlib"):
        yield from _inflate(file, path, size)
        return
    waiting, failure = bytearray(), None
    try:
        for piece in _unzip(file) if packing == "zip" else _decompress(file, packing):
            waiting += piece
            while len(waiting) >= size:
                yield bytes(waiting[:size])
                del waiting[:size]
    except FAILURES as error:
        failure = error
    if waiting:
        yield bytes(waiting)
    if failure:
        raise _broken(path, failure) from failure


def _broken(path: str, cause: Exception) -> BrokenStreamError:
    what = "is cut short" if isinstance(cause, EOFError) else f"can't be unpacked ({cause})"
    return BrokenStreamError(f"{path}: the compressed data {what}. Copy or write the file again.")


def _unzip(file: IO[bytes]) -> Iterator[bytes]:
    with zipfile.ZipFile(file).open(only_member(file) or "") as member:
        yield from iter(lambda: member.read(_OUTPUT_BYTES), b"")


def _decompress(file: IO[bytes], packing: str) -> Iterator[bytes]:
    """Unpacks zstd, bzip2 or xz. A file may hold several streams, as `cat a.xz b.xz` leaves it."""
    new_stream = _DECOMPRESSORS[packing]
    stream = new_stream()
    for buffer in iter(lambda: file.read(_OUTPUT_BYTES), b""):
        for start in range(0, len(buffer), _INPUT_BYTES):
            data = buffer[start : start + _INPUT_BYTES]
            while data := data.lstrip(b"\0") if stream.eof else data:  # xz pads between streams.
                stream = new_stream() if stream.eof else stream
                yield from _drain(stream, data)
                data = stream.unused_data if stream.eof else b""
    if not stream.eof:
        raise EOFError


def _drain(stream: Any, data: bytes) -> Iterator[bytes]:
    """Feeds `data` to a decompressor, and yields all the output that it gives for it."""
    if not hasattr(stream, "needs_input"):  # zstd
        yield stream.decompress(data)
        return
    yield stream.decompress(data, _OUTPUT_BYTES)
    while not (stream.eof or stream.needs_input):
        yield stream.decompress(b"", _OUTPUT_BYTES)


def _inflate(file: IO[bytes], path: str, size: int) -> Iterator[bytes]:
    """Unpacks gzip or zlib. They are the usual packings, so blocks are passed on with no copy."""
    either_header = 32 + zlib.MAX_WBITS
    inflater = zlib.decompressobj(either_header)
    try:
        for block in iter(lambda: file.read(size), b""):
            while block:
                if inflater.eof:  # `cat a.gz b.gz` is a valid gzip file, and so is one padded out.
                    if not (block := block.lstrip(b"\0")):
                        break
                    inflater = zlib.decompressobj(either_header)
                before = inflater.copy()
                if unpacked := inflater.decompress(block, size):
                    yield unpacked
                block = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        if unpacked := inflater.flush():
            yield unpacked
    except zlib.error as error:
        yield from _salvage(before, block)
        raise _broken(path, error) from error
    if not inflater.eof:
        raise _broken(path, EOFError())


def _salvage(inflater: Any, block: bytes) -> Iterator[bytes]:
    """Unpacks a damaged block up to the damage. Byte by byte, as a failed call returns nothing."""
    unpacked = bytearray()
    with contextlib.suppress(zlib.error):
        for place in range(len(block)):
            unpacked += inflater.decompress(block[place : place + 1])
    if unpacked:
        yield bytes(unpacked)
