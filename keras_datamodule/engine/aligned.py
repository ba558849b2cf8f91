"""Arrays whose address is a multiple of 64, which TensorFlow can use without a copy.

TensorFlow copies any other array, and holds the interpreter lock while it does.
"""

import math

import numpy as np

WORTHWHILE_BYTES = 64 << 10

_ALIGNMENT = 64
_LONG_RUN_BYTES = 512  # For shorter runs, moving the result is quicker than guessing its address.


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`np.empty`, aligned."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def copy_runs(source: np.ndarray, starts: np.ndarray, size: int) -> np.ndarray:
    """Joins the runs of `size` bytes that begin at the byte offsets `starts` of a contiguous array.

    Indexing takes one `memcpy` a run, but can't be told where to write, so we guess the address.
    If that is 16 bytes short of a multiple of 64, every run is read 16 bytes early, which puts the
    wanted bytes on that multiple. A small second copy fills in each run's last 16 bytes. After a
    wrong guess, or none, the result is moved back to a multiple, into spare room in front.
    """
    if len(starts) * size < WORTHWHILE_BYTES:
        return _runs_in(source, size)[starts].view(np.uint8)
    spare = math.ceil(_ALIGNMENT / size)
    padded = np.concatenate([starts[:1].repeat(spare), starts, starts[:1]])
    early = 0
    if size >= _LONG_RUN_BYTES and starts.min() >= _ALIGNMENT:
        early = -(_likely_address(len(padded) * size) + spare * size) % _ALIGNMENT
        padded -= early
    memory, first = _runs_in(source, size)[padded].view(np.uint8), spare * size + early
    runs = memory[first:][: len(starts) * size]
    if early:
        _runs_in(runs, early)[size - early :: size] = _runs_in(source, early)[starts + size - early]
    result = memory[first - runs.ctypes.data % _ALIGNMENT :][: len(runs)]
    result[:] = runs  # NumPy skips this where they are the same.
    return result


def _runs_in(array: np.ndarray, size: int) -> np.ndarray:
    """A view whose item `i` is the `size` bytes from byte `i` on."""
    return np.ndarray(array.nbytes - size + 1, f"V{size}", array, strides=1)


def _likely_address(size: int) -> int:
    """Where the next array of `size` bytes will lie: allocators reuse what was just freed."""
    return np.empty(size, np.uint8).ctypes.data
