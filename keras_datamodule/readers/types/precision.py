"""The one rule for numbers on their way into a narrower type, whatever the kind of data.

Rounding a fraction such as 0.1 to float32 is expected, and is not reported. Losing whole digits is
counted, since 200000001 and 200000002 become one number. Becoming infinite is an error.
"""

from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt

from keras_datamodule.errors import DataError, quote
from keras_datamodule.ledger import Ledger

Fault = Callable[[int, str], DataError]  # From a place in the flattened values, and the problem.

_EXACT_IN_FLOAT64 = 2.0**53


def narrow(
    values: np.ndarray, dtype: npt.DTypeLike, names: str | Sequence[str], ledger: Ledger
) -> np.ndarray:
    """Casts numbers, and counts those that lose whole digits. An overflow gives an infinity.

    `names` is the column's name, or one name for each place along the last axis.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        cast = values.astype(dtype, copy=False)
    is_widened = values.dtype.kind == "f" and values.itemsize <= cast.itemsize
    if cast.dtype.kind != "f" or is_widened or values.dtype.kind not in "iuf":
        return cast
    exact = 2.0 ** (np.finfo(cast.dtype).nmant + 1)
    if -exact < float(values.min(initial=0)) and float(values.max(initial=0)) < exact:
        return cast
    sizes = np.abs(values, dtype=np.float64)
    # Beyond 2^53 the comparison is itself rounded, so every value counts as lost.
    lost = (sizes >= exact) & ((cast != values) | (sizes >= _EXACT_IN_FLOAT64)) & np.isfinite(cast)
    names = [names] if isinstance(names, str) else names
    for name, count in zip(names, lost.reshape(-1, len(names)).sum(0), strict=True):
        ledger.count(f"large numbers that lose digits as {cast.dtype} in {quote(name)}", count)
    return cast


def narrow_finite(
    values: np.ndarray,
    dtype: npt.DTypeLike,
    names: str | Sequence[str],
    ledger: Ledger,
    fault: Fault,
) -> np.ndarray:
    """`narrow`, which raises `fault` for the first number that comes out infinite."""
    cast = narrow(values, dtype, names, ledger)
    if (infinite := np.isinf(cast)).any():
        raise fault(int(infinite.argmax()), too_large(cast.dtype))
    return cast


def too_large(dtype: npt.DTypeLike) -> str:
    """The problem of a value that scaling, adding up or casting has made infinite."""
    return (
        f"the value would be infinite as {np.dtype(dtype)}, the type that it has in a batch. Fix "
        'it, or scale the column with "log1p".'
    )


def bad_weights(weights: np.ndarray) -> np.ndarray:
    """Which weights are negative, NaN, infinite or beyond float32."""
    return ~((weights >= 0) & (weights <= np.finfo(np.float32).max))


def is_masked(rows: object) -> bool:
    """Whether this is a masked array that hides a value, or a list that holds such arrays."""
    if isinstance(rows, list | tuple):
        has_masks = any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, rows)))
        return has_masks and any(map(np.ma.is_masked, rows))
    return isinstance(rows, np.ma.MaskedArray) and bool(np.ma.is_masked(rows))
