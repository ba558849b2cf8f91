"""The chart of speed ratios."""

from pathlib import Path
from typing import Any

from keras_datamodule.kind import pictures


def draw(rows: list[dict[str, Any]], path: Path) -> None:
    rows = [row for row in rows if row["target"] and not row["as_time"]][::-1]

    def fill(figure: Any) -> None:
        figure.set_size_inches(10, 0.9 + 0.42 * len(rows))
        axes = figure.add_subplot(xscale="log", xlabel="Times the baseline's rate (log scale)")
        labels = [f"{row['workload']}\nagainst {row['against']}".replace("`", "") for row in rows]
        ratios = [row["ratio"] for row in rows]
        bars = axes.barh(
            labels, [r - 1 for r in ratios], 0.6, 1, color=pictures.SPLIT_COLORS["train"]
        )
        axes.bar_label(bars, [f"{ratio:.3g}x" for ratio in ratios], padding=3)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_xlim(min(*ratios, 1) / 2, max(ratios) * 1.6)
        axes.xaxis.set_major_formatter("{x:g}")

    pictures.draw(fill).savefig(path, dpi=110)
