"""Arrays at addresses that TensorFlow can take over. NumPy's own seldom are.

TensorFlow copies any other array, and holds the interpreter lock while it does.
"""

import math

import numpy as np

WORTHWHILE_BYTES = 64 << 10

_ALIGNMENT = 64
_LONG_RUN_BYTES = 512  # Shorter runs are quicker to slide than to mend.


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`np.empty`, aligned."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def copy_runs(source: np.ndarray, starts: np.ndarray, size: int) -> np.ndarray:
    """Joins the runs of `size` bytes that begin at the byte offsets `starts` of a contiguous array.

    Indexing takes one `memcpy` a run, but can't be told where to write. So the result's address is
    guessed, and every run is read a few bytes early, by as many as put the first on a boundary.
    A second, small copy then mends each run's end. After a wrong guess, or none, the whole result
    slides back to a boundary, over spare runs that were gathered in front.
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
