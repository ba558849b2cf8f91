"""Large arrays in memory that earlier batches have given up.

In a worker thread, glibc hands a large freed block back to the kernel, which must then clear fresh
pages for the next one. That takes about as long as gathering a batch into them.
"""

import collections
import math
import weakref

import numpy as np

from keras_datamodule.engine import aligned

_FEWEST_BYTES, _MOST_BYTES = 2 << 20, 32 << 20

_spare: collections.deque[np.ndarray] = collections.deque(maxlen=4)  # So at most 128 MB waits.


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`aligned.empty`. The memory is used again once no array or tensor refers to it."""
    size = math.prod(shape) * dtype.itemsize
    if not _FEWEST_BYTES <= size <= _MOST_BYTES:
        return aligned.empty(shape, dtype)
    memory = _memory(1 << (size - 1).bit_length())
    # Views keep the first array of their chain alive. Going through `.data` makes that `lease`.
    lease = np.frombuffer(memory.data, np.uint8, size)
    weakref.finalize(lease, _spare.append, memory)
    return lease.view(dtype).reshape(shape)


def _memory(size: int) -> np.ndarray:
    try:
        if len(memory := _spare.pop()) == size:
            return memory
    except IndexError:  # Asking first would be a race between threads.
        pass
    return aligned.empty((size,), np.dtype(np.uint8))
