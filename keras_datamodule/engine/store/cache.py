"""Builds each store in a temporary folder, so that nobody ever opens one that is half written."""

import contextlib
import errno
import glob
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from keras_datamodule.engine.store.columns import DamagedStoreError, Store, StoreWriter, open_store

Build = Callable[[StoreWriter], None]

_WORKSHOP = ".keras_datamodule-building-"
_PIECES = ".keras_datamodule-pieces-"
_DISK_FAULTS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM}
_log = logging.getLogger("keras_datamodule")


def temporary_store(build: Build, root: Path | None = None) -> Store:
    """Builds a store and deletes its files, so that none is left behind. Memory maps still work."""
    root = root or Path(tempfile.gettempdir())
    root.mkdir(parents=True, exist_ok=True)
    with _explain_disk_faults(root), _workshop(root) as workshop:
        return open_store(_write(build, workshop, durable=False), trusted=True)


def cached_store(root: Path, recipe: str, edition: str, build: Build) -> Store:
    """Opens a cached store, building it if need be.

    `recipe` identifies the settings, and `edition` the present state of the source files. A new
    edition replaces the recipe's older ones.
    """
    folder = root / f"{recipe}-{edition}"
    with contextlib.suppress(DamagedStoreError):
        return open_store(folder)  # Needs no lock, so that a read-only cache works.
    with _explain_disk_faults(root):
        root.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(root / f"{recipe}.lock"):
            try:
                return open_store(folder)  # Another process may have built it meanwhile.
            except DamagedStoreError as damage:
                if folder.exists():
                    _log.warning("Rebuilding the damaged store %s: %s", folder, damage)
            with _workshop(root) as workshop:
                built = _write(build, workshop, durable=True)
                for outdated in root.glob(f"{recipe}-*"):
                    outdated.rename(workshop / outdated.name)
                built.rename(folder)
            shutil.rmtree(root / f"{_PIECES}{recipe}", ignore_errors=True)
            return open_store(folder, trusted=True)


def pieces_folder(root: Path, recipe: str, edition: str) -> Path:
    """Where workers keep their pieces until `cached_store` is done. It outlasts an interruption."""
    folder = root / f"{_PIECES}{recipe}" / edition
    for outdated in set(folder.parent.glob("*")) - {folder}:
        shutil.rmtree(outdated, ignore_errors=True)
    return folder


def _write(build: Build, workshop: Path, durable: bool) -> Path:
    folder = workshop / "store"
    folder.mkdir()
    writer = StoreWriter(folder, workshop / "scratch")
    build(writer)
    writer.finish(durable)
    return folder


@contextlib.contextmanager
def _workshop(root: Path) -> Iterator[Path]:
    """A private folder, locked while in use, so that a later run can tell that it was abandoned."""
    # First remove what killed runs left. One with any folder inside has been locked once, so a free
    # lock means that its owner is gone. That needn't be `scratch`: Windows can't delete a mapped
    # store, and leaves only that. Unlike `Path.glob`, `glob.glob` allows a folder to vanish.
    for used in {(root / inside).parent for inside in glob.glob(f"{_WORKSHOP}*/*/", root_dir=root)}:
        with contextlib.suppress(OSError):  # In use (a Timeout), or another user's.
            with filelock.FileLock(used / "lock", blocking=False):
                pass  # Released first, since Windows can't delete an open file either.
            shutil.rmtree(used, ignore_errors=True)
    folder = Path(tempfile.mkdtemp(prefix=_WORKSHOP, dir=root))
    try:
        with filelock.FileLock(folder / "lock"):
            (folder / "scratch").mkdir()  # After locking, as the loop above looks for this.
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _explain_disk_faults(root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        elsewhere = error.filename is not None and not (
            Path(error.filename).is_relative_to(root) or root.is_relative_to(error.filename)
        )
        is_disk_fault = error.errno in _DISK_FAULTS | {errno.EEXIST, errno.ENOTDIR}
        # Polars reports the system's error in words only.
        if elsewhere or not (is_disk_fault or "(os error" in str(error)):
            raise
        raise OSError(
            error.errno,
            f"Can't write the prepared data in {root}: {error.strerror or error}. "
            "Make room there, or pass a `cache_dir` that can be written to.",
        ) from error
