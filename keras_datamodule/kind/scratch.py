"""Working arrays that may be too large for memory."""

import math
import tempfile
from pathlib import Path

import numpy as np
import numpy.typing as npt

_MEMORY_BYTES = 32 << 20
_WRITE_BYTES = 1 << 20


def scratch_zeros(shape: tuple[int, ...], dtype: npt.DTypeLike, folder: Path) -> np.ndarray:
    """Like `np.zeros`, but a large array maps a temporary file, which lasts as long as it does."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= _MEMORY_BYTES:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile(dir=folder) as file:
        # Writing the zeros claims the space, so a full disk raises an OSError here. With a sparse
        # file, the process would be killed by SIGBUS when it first wrote to the array.
        for start in range(0, size, _WRITE_BYTES):
            file.write(bytes(min(_WRITE_BYTES, size - start)))
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))
