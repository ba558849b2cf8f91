"""Finds, opens and reads files: local ones directly, others through `tf.io.gfile` or fsspec."""

import contextlib
import glob
import itertools
import math
import os
import re
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, Literal, cast

from keras_datamodule import paths, progress
from keras_datamodule.errors import DataError, NoSuchFileError
from keras_datamodule.paths import gfile, is_remote
from keras_datamodule.readers.files import packings, saved_datasets
from keras_datamodule.readers.files.packings import BrokenStreamError
from keras_datamodule.readers.limits import Limits

Compression = Literal["gzip", "zlib"] | None

_BLOCK = 1 << 20
_USUAL_EXPANSION = 20  # Few real files unpack to more than this many times their size.
_RAM_DEPTH = 16  # How many levels of folders `**` searches in ram://.
_PACKED_SUFFIXES = (".gz", ".gzip", ".z", ".zz", ".zlib", ".zst", ".zstd", ".bz2", ".xz", ".zip")

# What Spark, Excel and the system leave beside data. Not every name that starts with "_" is
# listed, since a glob may be meant to match `_2024.csv`.
_BOOKKEEPING = re.compile(
    r"_(SUCCESS|temporary|(common_|spark_)?metadata|(committed|started)_.*)|\..*|~\$.*"
)
# What this package writes, perhaps inside a source's folder: stores, checkpoints, saved modules.
_OURS = re.compile(
    r"\w*-[0-9a-f]{16}(-[0-9a-f]{16}|\.lock)|epoch-\d+-step-\d+\.ckpt|datamodule\.json"
)


def is_file(path: str) -> bool:
    """Whether `path` exists and is not a folder."""
    if is_remote(path):
        return bool(gfile(path).exists(path) and not gfile(path).isdir(path))
    return os.path.isfile(path)


def find_files(pattern: str | os.PathLike[str]) -> list[str]:
    """Lists a file, a folder's files or a glob's matches, sorted. No match is an error."""
    if not pattern:
        raise DataError("A source's path is empty. Give a file, a folder or a glob.")
    pattern = paths.checked(pattern)
    if is_file(pattern):  # First, because "x[1].csv" is a fine name for a file.
        return [pattern]
    if _is_folder(pattern):
        matches = [pattern]
    else:
        every = _remote_glob(pattern) if is_remote(pattern) else glob.glob(pattern, recursive=True)
        matches = [match for match in every if not _is_caught_by_accident(match, pattern)]
    found = {file for match in matches for file in _files_under(match)}
    for folder in {os.path.dirname(file) for file in found}:
        _refuse_delta_table(folder)
    if found:
        return sorted(found)
    if matches:
        raise DataError(f"{pattern}: the folder holds no data files. Check the path.")
    what = "no file matches this pattern" if glob.has_magic(pattern) else "no such file or folder"
    raise NoSuchFileError(f"{pattern}: {what}. Check the path.")


def _remote_glob(pattern: str) -> list[str]:
    """`gfile.glob` takes `**` for `*`, so each depth is asked for in turn."""
    head, found, tail = re.sub(r"/\*\*/?$", "/**/*", pattern).partition("/**/")
    if not found:
        return gfile(pattern).glob(pattern)
    matches = []
    for depth in itertools.count():
        level = head + "/*" * depth
        # In ram://, a file can lie in folders that were never made, and that no glob shows.
        if not gfile(head).glob(f"{level}/*") and (
            depth > _RAM_DEPTH or not head.startswith("ram:")
        ):
            break
        matches += _remote_glob(f"{level}/{tail}")
    return matches


def _is_caught_by_accident(match: str, pattern: str) -> bool:
    """Whether a wildcard matched what is no data: `dir/*` leaves out `_SUCCESS`, `dir/_*` not."""
    spelled = re.split(r"[/\\]", pattern)
    asked = tuple(part[0] for part in spelled if part and glob.has_magic(part))
    return any(
        _OURS.fullmatch(name) or (_BOOKKEEPING.fullmatch(name) and not name.startswith(asked))
        for name in re.split(r"[/\\]", match)
        if name not in spelled
    )


def _refuse_delta_table(folder: str) -> None:
    while "=" in os.path.basename(folder):  # A partition, such as `store=a`.
        folder = os.path.dirname(folder)
    if _is_folder(os.path.join(folder, "_delta_log")):
        raise DataError(
            f"{folder or '.'} is a Delta table, whose files also hold deleted and outdated rows. "
            "Pass `polars.read_delta(folder)`, or a list of the files that its log names."
        )


def same_file_key(path: str) -> Any:
    """Equal for all the names of one file: other spellings, and links."""
    if not is_remote(path):
        with contextlib.suppress(OSError):
            stat = os.stat(path)
            return (stat.st_dev, stat.st_ino) if stat.st_ino else os.path.realpath(path)
    return os.path.normpath(path)


def _is_folder(path: str) -> bool:
    return bool(gfile(path).isdir(path)) if is_remote(path) else os.path.isdir(path)


def _files_under(path: str) -> Iterator[str]:
    if not _is_folder(path):
        yield path
        return
    listed = gfile(path).listdir(path) if is_remote(path) else os.listdir(path)
    for name in saved_datasets.data_names(path, [name.rstrip("/") for name in listed]):
        if not (name.startswith((".", "_", "~$")) or _OURS.fullmatch(name)):
            yield from _files_under(os.path.join(path, name))


def unpacked_name(path: str) -> str:
    """`path` without the suffix that compressing added to it."""
    stem, suffix = os.path.splitext(path)
    return stem if suffix.lower() in _PACKED_SUFFIXES else path


def content_name(path: str) -> str:
    """The name of what a file holds: "a.csv" for "a.csv.xz", or for a zip archive of "a.csv"."""
    if path.lower().endswith(".zip") and is_file(path):
        with open_raw(path) as file:
            return packings.only_member(file) or unpacked_name(path)
    return unpacked_name(path)


def file_size(path: str) -> int:
    """The size on disk, in bytes."""
    return int(gfile(path).stat(path).length) if is_remote(path) else os.path.getsize(path)


def stamp(path: str) -> list[int]:
    """Numbers that change when the file does, at a cost that doesn't grow with its size.

    The change time catches an edit that kept the size and restored the modification time. The
    checksum of the first 64 kB catches a small file rewritten within the clock's resolution.
    """
    with open_raw(path) as file:
        checksum = zlib.crc32(file.read(64 << 10))
    if is_remote(path):
        remote = gfile(path).stat(path)
        return [remote.length, remote.mtime_nsec, checksum]
    local = os.stat(path)
    return [local.st_size, local.st_mtime_ns, local.st_ctime_ns, checksum]


def open_raw(path: str) -> BinaryIO:
    """Opens the bytes as they are on disk."""
    if is_remote(path):
        if not is_file(path):
            raise NoSuchFileError(f"{path}: no such file. Check the path.")
        return gfile(path).GFile(path, "rb")
    try:
        return open(path, "rb")
    except OSError as error:
        raise DataError(f"{path}: can't be opened ({error.strerror}). Check the file.") from error


def packing_of(path: str) -> str | None:
    """Detects gzip, zlib, zstd, bzip2, xz and a zip archive of one file, by content."""
    with open_raw(path) as file:
        return packings.detect(file)


def compression_of(path: str) -> Compression:
    """As `packing_of`, for a file that TensorFlow itself is to stream. Refuses what it can't."""
    remedy = "Prepare the records instead of streaming them"
    if paths.needs_fsspec(path):
        raise DataError(f"{path}: TensorFlow can't stream from there. {remedy}, or copy them.")
    if (packing := packing_of(path)) not in (None, "gzip", "zlib"):
        raise DataError(f"{path}: TensorFlow can't stream {packing}. {remedy}, or use gzip.")
    return cast(Compression, packing)


def read_head(path: str, size: int = 64 << 10) -> bytes:
    """The start of a file's unpacked content, for telling formats apart."""
    with open_raw(path) as file:
        if not (packing := packings.detect(file)):
            return file.read(size)
        head = b""
        with contextlib.suppress(BrokenStreamError):  # The file's reader will report it.
            for block in packings.unpack(file, packing, path, max(size, 4096)):
                if len(head := head + block) >= size:
                    break
    return head[:size]


def read_blocks(path: str, limits: Limits) -> Iterator[bytes]:
    """Yields a file's content, unpacked, about a megabyte at a time."""
    with open_raw(path) as file:
        if packing := packings.detect(file):
            blocks = _checked_early(_unpack(file, packing, path, limits), packing, path, limits)
        else:
            blocks = iter(lambda: file.read(_BLOCK), b"")
        reported = 0
        for block in blocks:
            position = max(reported, file.tell())
            progress.advance(position - reported)
            reported = position
            yield block


def _unpack(file: BinaryIO, packing: str, path: str, limits: Limits) -> Iterator[bytes]:
    """Yields the unpacked blocks, and raises once they exceed `limits.expansion`."""
    packed, unpacked = file_size(path), 0
    for block in packings.unpack(file, packing, path, _BLOCK):
        unpacked += len(block)
        limits.check_expansion(path, packed, unpacked)
        yield block


def _checked_early(
    blocks: Iterator[bytes], packing: str, path: str, limits: Limits
) -> Iterator[bytes]:
    """Passes the blocks on, but refuses a decompression bomb before a parser spends time on it.

    Parsing is many times slower than unpacking. So the growth is checked after 1, 2, 4, ... MB, and
    if it is unusual, the whole file is unpacked and thrown away, to see if it is within the limit.
    """
    unpacked, next_check = 0, float(_BLOCK)
    for block in blocks:
        unpacked += len(block)
        if unpacked >= next_check:
            next_check *= 2
            if unpacked > _USUAL_EXPANSION * file_size(path) or _is_repetitive(block):
                next_check = math.inf
                # Damage is left for `blocks` to report, after the good data.
                with open_raw(path) as file, contextlib.suppress(BrokenStreamError):
                    for _ in _unpack(file, packing, path, limits):
                        pass
        yield block


def _is_repetitive(block: bytes) -> bool:
    """Whether a block compresses unusually well. This shows long before a large file has grown."""
    sample = block[: 64 << 10]
    return len(sample) > _USUAL_EXPANSION * len(zlib.compress(sample, 1))
