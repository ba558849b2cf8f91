"""What every picture shares, and the picture of plain features."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_datamodule.errors import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
else:  # Matplotlib is optional, and slow to import.
    Axes = Figure = Any

SPLIT_COLORS = {"train": "#3572a5", "eval": "#e08a1e", "test": "#3a9a5c"}

_MOST_PANELS = 12
_WIDEST_TABLE = 32  # A wider row is more likely a signal or an embedding.
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "text.parse_math": False,  # A "$" in a user's column name is a dollar sign.
}


def draw(fill: Callable[[Figure], None]) -> Figure:
    """Makes a figure in the house style, for `fill` to draw on."""
    pyplot = import_extra("matplotlib.pyplot", "plot")
    with pyplot.rc_context(_STYLE):
        figure = pyplot.figure(figsize=(10, 5), layout="constrained")
        pyplot.close(figure)  # A notebook shows it once, as the cell's value, and nothing leaks.
        fill(figure)
    return figure


def by_column(fields: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Parts each narrow matrix into its columns, which seldom share a scale."""
    parted: dict[str, np.ndarray] = {}
    for name, array in fields.items():
        if array.dtype.kind == "f" and array.ndim == 2 and 1 < array.shape[1] <= _WIDEST_TABLE:
            parted |= {f"{name}[:, {index}]": column for index, column in enumerate(array.T)}
        else:
            parted[name] = array
    return parted


def draw_distributions(figure: Figure, samples: Mapping[str, Mapping[str, np.ndarray]]) -> None:
    """A histogram of each numeric field, with the splits laid over each other."""
    names = [name for name, array in samples["train"].items() if array.dtype.kind in "biuf"]
    names = sorted(names, key=lambda name: name.startswith("x"))[:_MOST_PANELS]
    if not names:
        raise ValueError("There is nothing to plot: every field is raw bytes or sparse.")
    columns = min(4, len(names))
    rows = math.ceil(len(names) / columns)
    figure.set_size_inches(10, 0.5 + 2.4 * rows)
    for place, name in enumerate(names, start=1):
        axes = figure.add_subplot(rows, columns, place, title=name, yticks=[])
        values = {s: f[name].astype(float).ravel() for s, f in samples.items() if name in f}
        values = {split: array[np.isfinite(array)] for split, array in values.items()}
        every = np.concatenate(list(values.values()))
        edges = np.histogram_bin_edges(every, 30)
        if len(every) and not (every % 1).any() and np.ptp(every) <= 100:
            edges = np.arange(every.min() - 0.5, every.max() + 1)
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        for split, array in values.items():
            shares = np.histogram(array, edges)[0] / max(1, len(array))
            axes.stairs(
                shares, edges, color=SPLIT_COLORS[split], label=split, fill=True, alpha=0.45
            )
    figure.axes[0].legend()


def draw_curves(figure: Figure, history: Mapping[str, list[float]]) -> None:
    """A panel for each metric, with training and validation by epoch."""
    names = [name for name, values in history.items() if np.ndim(values) == 1]
    names = sorted((n for n in names if not n.startswith("val_")), key=lambda name: name != "loss")
    figure.set_size_inches(max(5, 3.6 * len(names)), 3.2)
    for place, name in enumerate(names, start=1):
        axes = figure.add_subplot(1, len(names), place, title=name, xlabel="epoch")
        for split, key in {"train": name, "eval": f"val_{name}"}.items():
            if values := history.get(key):
                epochs = range(1, len(values) + 1)
                axes.plot(epochs, values, ".-", color=SPLIT_COLORS[split], label=split)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.legend()
