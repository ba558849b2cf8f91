"""Unpacks zstd, bzip2, xz and zip archives of one file, a bounded amount at a time."""

import bz2
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import zstandard

# What the libraries raise for damaged data. bzip2's is an OSError; a password's a RuntimeError.
FAILURES = (
    *(OSError, EOFError, ValueError, RuntimeError),
    *(zlib.error, lzma.LZMAError, zstandard.ZstdError, zipfile.BadZipFile),
)

_MARKS = {
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd starts with a frame to skip.
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\0",
}
_OUTPUT_BYTES = 1 << 20
_INPUT_BYTES = 1 << 10  # zstd's output has no bound but its input: this gives 32 MiB at most.


def detect(head: bytes, file: IO[bytes]) -> str | None:
    """The packing of a file that starts with `head`. It may move the file's position."""
    if head.startswith(b"PK\x03\x04"):
        return "zip" if only_member(file) else None
    return next((name for name, mark in _MARKS.items() if re.match(mark, head)), None)


def member_names(file: IO[bytes]) -> list[str]:
    """The files in a zip archive, less those that macOS adds. A damaged archive has none."""
    try:
        names = zipfile.ZipFile(file).namelist()
    except FAILURES:
        return []
    return [name for name in names if not re.search(r"/$|^__MACOSX/|(^|/)\.DS_Store$", name)]


def only_member(file: IO[bytes]) -> str | None:
    """The name of a zip archive's one file. Workbooks and `.npz` files are formats of their own."""
    names = member_names(file)
    is_packing = len(names) == 1 and not re.search(r"^xl/|\.npy$", names[0])
    return names[0] if is_packing else None


def unpack(file: IO[bytes], packing: str) -> Iterator[bytes]:
    """Yields the content in pieces. Damage raises one of `FAILURES`; an early end, `EOFError`."""
    if packing == "zip":
        with zipfile.ZipFile(file).open(only_member(file) or "") as member:
            yield from iter(lambda: member.read(_OUTPUT_BYTES), b"")
        return
    # `bz2.open` and `lzma.open` take a damaged second stream for the end of the file, and
    # zstandard's reader takes a file that is cut short for a whole one.
    start = _DECOMPRESSORS[packing]
    stream = start()
    file.seek(0)
    for buffer in iter(lambda: file.read(_OUTPUT_BYTES), b""):
        for place in range(0, len(buffer), _INPUT_BYTES):
            data = buffer[place : place + _INPUT_BYTES]
            while data := data.lstrip(b"\0") if stream.eof else data:  # xz pads between streams.
                stream = start() if stream.eof else stream
                yield from _drain(stream, data)
                data = stream.unused_data if stream.eof else b""
    if not stream.eof:
        raise EOFError


def _drain(stream: Any, data: bytes) -> Iterator[bytes]:
    if not hasattr(stream, "needs_input"):  # zstd
        yield stream.decompress(data)
        return
    yield stream.decompress(data, _OUTPUT_BYTES)
    while not (stream.eof or stream.needs_input):
        yield stream.decompress(b"", _OUTPUT_BYTES)


_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "zstd": lambda: zstandard.ZstdDecompressor().decompressobj(),
    "bzip2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
}
