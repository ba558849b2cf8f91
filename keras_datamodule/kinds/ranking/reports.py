"""What users see of their lists: the description, warnings and the picture."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Batch
from keras_datamodule.engine.plan.examples import as_array
from keras_datamodule.errors import printable
from keras_datamodule.features.predictions import decode_values
from keras_datamodule.kind import Report
from keras_datamodule.kind.pictures import SPLIT_COLORS, Figure
from keras_datamodule.kinds.ranking.batches import LABELS, LISTS, RELEVANT, ListStore
from keras_datamodule.kinds.ranking.layout import MASK
from keras_datamodule.kinds.ranking.predictions import tasks_of

_MOST_PADDING = 0.75
_MOST_GRADES = 12
_MOST_RANKS = 20


class RankingReport(Report[ListStore]):
    """Shows the sizes of lists and their labels, and warns of padding and of all-zero lists."""

    def details(self) -> dict[str, Any]:
        layout = self.state.layout
        found: dict[str, Any] = {"label": list(layout.labels) or "none"}
        if layout.format == "libsvm":
            found["index of column 0"] = layout.first_index
        else:
            roles = {"query": layout.query, "weight": layout.weight, "id": layout.id}
            roles["document_weight"] = layout.document_weight
            found |= {role: column for role, column in roles.items() if column}
        if layout.stacked:
            found["columns of the matrix"] = list(layout.features or ())
        if layout.scale:
            found["scale"] = layout.scale
        for side, features in ("document", self.state.features), ("query", self.state.context):
            found |= {f"x[{name}], per {side}": text for name, text in features.summaries().items()}
        return found

    def decode(self, batch: Batch) -> Batch:
        encoders = self.state.features.encoders | self.state.context.encoders
        x = {name: decode_values(encoder, batch.x[name]) for name, encoder in encoders.items()}
        for name, encoder in self.state.features.encoders.items():
            if getattr(encoder, "scaler", None):  # Unscaled, the padding would read as the mean.
                x[name][~batch.x[MASK]] = 0
        return batch._replace(x=batch.x | x)

    def concerns(self) -> list[str]:
        found = []
        for split, chosen in self.overview.examples.items():
            ids, part = as_array(chosen.ids), self.overview.parts[split]
            if RELEVANT in part and (count := int((~part[RELEVANT][ids]).sum())):
                effect = "Pass drop_irrelevant=True" if split == "train" else "NDCG scores each 0"
                found.append(
                    f"{count:,} of the {len(ids):,} {split} queries have no relevant document. "
                    f"{effect}."
                )
            width = chosen.sample(1).x[MASK].shape[1]
            padding = 1 - part[LISTS].lengths[ids].clip(max=width).mean() / width
            if padding > _MOST_PADDING and chosen.buckets is None:
                found.append(
                    f"{padding:.0%} of the {split} lists is padding. Pass bucket_width or "
                    "bucket_boundaries."
                )
        return found

    def draw(self, figure: Figure) -> None:
        parts, examples = self.overview.parts, self.overview.examples
        labels = self.state.layout.labels
        figure.set_size_inches(10, 3.4)
        panels = np.atleast_1d(figure.subplots(1, 1 + len(labels)))
        lists = {
            split: parts[split][LISTS].take(as_array(examples[split].ids)) for split in examples
        }
        _draw_shares(panels[0], {split: chosen.lengths for split, chosen in lists.items()})
        panels[0].set(title="List sizes", xlabel="documents in a list", ylabel="share of queries")
        panels[0].legend()
        for index, (name, panel) in enumerate(zip(labels, panels[1:], strict=True)):
            by_split = {s: parts[s][LABELS][chosen.values, index] for s, chosen in lists.items()}
            _draw_shares(panel, by_split)
            panel.set(title="Labels", xlabel=name, ylabel="share of documents")

    def draw_predictions(self, figure: Figure, frame: pl.DataFrame, **options: Any) -> None:
        """For each output: how relevant the documents at each rank are, and the scores by label."""
        if options:
            raise TypeError(f"Ranked lists take no `{next(iter(options))}` for their picture.")
        if not (tasks := tasks_of(frame)):
            raise ValueError(
                "Expected a frame from `kdm.predict(split=...)`, with `score`, `rank` and `truth`. "
                f"Received the columns {frame.columns}."
            )
        figure.set_size_inches(10, 3.6 * len(tasks))
        rows = figure.subplots(len(tasks), 2, squeeze=False)
        for (left, right), task in zip(rows, tasks, strict=True):
            rank = task.prediction.removesuffix("score") + "rank"
            ranked = frame.filter(pl.col(rank).is_not_null(), pl.col(task.prediction).is_finite())
            if len(truth := ranked[task.truth].to_numpy()):
                _labels_by_rank(left, ranked[rank].to_numpy(), truth)
                _scores_by_label(right, ranked[task.prediction].to_numpy(), truth)
            label = printable(task.truth)
            left.set(title="Relevance by rank", xlabel=printable(rank), ylabel=f"mean {label}")
            right.set(title="Scores by label", xlabel=label, ylabel=printable(task.prediction))


def _labels_by_rank(panel: Any, ranks: np.ndarray, truth: np.ndarray) -> None:
    shown = np.unique(ranks[ranks <= _MOST_RANKS])
    panel.bar(shown, [truth[ranks == rank].mean() for rank in shown], color=SPLIT_COLORS["train"])
    panel.axhline(truth.mean(), color="0.4", linestyle="--", label="all documents")
    panel.set_xticks(shown)
    panel.legend()


def _scores_by_label(panel: Any, scores: np.ndarray, truth: np.ndarray) -> None:
    if len(grades := np.unique(truth)) > _MOST_GRADES:
        step = len(truth) // 5000 + 1
        panel.plot(truth[::step], scores[::step], ".", color=SPLIT_COLORS["train"], alpha=0.5)
        return
    panel.boxplot([scores[truth == grade] for grade in grades], showfliers=False)
    panel.set_xticks(range(1, len(grades) + 1), [f"{grade:g}" for grade in grades])


def _draw_shares(panel: Any, by_split: Mapping[str, np.ndarray]) -> None:
    """Bars side by side for a few distinct values, and histograms over each other for many."""
    grades = np.unique(np.concatenate(list(by_split.values())))
    if len(grades) <= _MOST_GRADES:
        width = 0.8 / len(by_split)
        for index, (split, values) in enumerate(by_split.items()):
            counts = np.bincount(np.searchsorted(grades, values), minlength=len(grades))
            centres = np.arange(len(grades)) - 0.4 + (index + 0.5) * width
            panel.bar(centres, counts / len(values), width, color=SPLIT_COLORS[split], label=split)
        panel.set_xticks(range(len(grades)), [f"{grade:g}" for grade in grades])
        return
    edges = np.histogram_bin_edges(grades, 30)
    if not (grades % 1).any():  # Whole bins, or some would hold one more integer than others.
        step = np.ceil(np.ptp(grades) / 30)
        edges = np.arange(grades[0] - 0.5, grades[-1] + step, step)
    for split, values in by_split.items():
        shares = np.histogram(values, edges)[0] / len(values)
        panel.stairs(shares, edges, color=SPLIT_COLORS[split], label=split, fill=True, alpha=0.45)
