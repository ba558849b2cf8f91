"""A synthetic log of purchases, written as a CSV file."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

_USERS, _SHELVES, _ITEMS_ON_A_SHELF = 1000, 25, 20


def write(folder: Path) -> dict[str, Any]:
    """Writes the log, and returns the data arguments that name it.

    A user mostly stays at one shelf, now and then moves on to the next, and prefers the first
    items of each.
    """
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(_USERS), rng.integers(5, 25, _USERS))
    shelves = rng.integers(_SHELVES, size=_USERS)[users] + np.cumsum(rng.random(len(users)) < 0.1)
    places = (_ITEMS_ON_A_SHELF * rng.random(len(users)) ** 1.5).astype(int)
    items = shelves % _SHELVES * _ITEMS_ON_A_SHELF + places
    path = folder / "synthetic-purchases.csv"
    pl.DataFrame({"user": users, "item": items}).unique(maintain_order=True).write_csv(path)
    return {"train": str(path)}
