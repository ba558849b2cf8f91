"""The panels of the text modules' `plot()`."""

from collections.abc import Mapping, Sequence

import numpy as np

from keras_datamodule.errors import printable
from keras_datamodule.features.tokenizer import Tokenizer
from keras_datamodule.kind.pictures import SPLIT_COLORS, Axes

_MOST_NAMED = 12


def draw_lengths(
    axes: Axes, title: str, lengths: Mapping[str, np.ndarray], widths: np.ndarray
) -> None:
    """Each split's lengths, over the widths that training pads to."""
    longest = max(int(values.max()) for values in lengths.values())
    step = -(-(longest + 1) // 100)
    edges = np.arange(0, longest + step + 1, step) - 0.5
    for split, values in lengths.items():
        shares = np.histogram(values, edges)[0] / len(values)
        axes.stairs(shares, edges, color=SPLIT_COLORS[split], label=split, fill=True, alpha=0.4)
    ticks = np.unique(widths) + 0.5
    axes.vlines(
        ticks, 0, 1, "0.6", ":", label="padded widths", transform=axes.get_xaxis_transform()
    )
    axes.set(title=printable(title), xlabel="tokens", ylabel="share of examples")
    axes.legend()


def draw_labels(axes: Axes, title: str, labels: np.ndarray, names: Sequence[str] | None) -> None:
    """The training examples of each class, or the spread of a numeric label."""
    axes.set(title=printable(title), ylabel="training examples")
    if names is None:
        axes.hist(labels.ravel(), 30, color=SPLIT_COLORS["train"])
        return
    counts = labels.sum(axis=0) if labels.ndim > 1 else np.bincount(labels, minlength=len(names))
    order = np.argsort(-counts, kind="stable")
    axes.bar(range(len(names)), counts[order], color=SPLIT_COLORS["train"])
    if len(names) <= _MOST_NAMED:
        shown = [printable(names[i][:20]) for i in order]
        axes.set_xticks(range(len(names)), shown, rotation=30, ha="right")
    else:
        axes.set_xlabel(f"{len(names):,} classes, commonest first")


def draw_frequencies(axes: Axes, ids: np.ndarray, tokenizer: Tokenizer) -> None:
    """How steeply the tokens' frequencies fall, with the commonest named."""
    counts = np.bincount(ids)
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    shares = counts[order] / len(ids)
    axes.loglog(np.arange(1, len(order) + 1), shares, ".", color=SPLIT_COLORS["train"])
    for rank, token in enumerate(order[:5], start=1):
        name = repr(tokenizer.decode([token])[:12])
        axes.annotate(name, (rank, shares[rank - 1]), (3, 3), textcoords="offset points")
    axes.set(title="Tokens of train", xlabel="rank", ylabel="share")


def draw_sizes(axes: Axes, tokens: Mapping[str, int]) -> None:
    """The tokens of each split."""
    bars = axes.bar(list(tokens), list(tokens.values()), color=[SPLIT_COLORS[s] for s in tokens])
    axes.bar_label(bars, fmt="{:,.0f}")
    axes.set(title="Tokens in each split", yticks=[], ymargin=0.1, xlim=(-0.6, 2.6))
