"""What users see of their log: the description, warnings and pictures."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.plan.examples import as_array
from keras_datamodule.features.categorical import FIRST_VALUE, UNKNOWN
from keras_datamodule.features.predictions import decode_values
from keras_datamodule.kind import Batch, Report
from keras_datamodule.kind.pictures import SPLIT_COLORS, Figure
from keras_datamodule.kinds.interactions import sequences, settings
from keras_datamodule.kinds.interactions.settings import CandidateOptions
from keras_datamodule.kinds.interactions.state import InteractionState

_NOTABLE_SHARE = 0.02


@dataclass(frozen=True)
class InteractionReport(Report[InteractionState]):
    """Shows how active users and how popular items are, and warns of those that train lacks."""

    options: CandidateOptions

    def details(self) -> dict[str, Any]:
        state, options = self.state, self.options
        lengths = self.overview.parts["train"][sequences.SEQUENCES].lengths
        drawn = f"{options.negative_sampling} negatives"
        ranked = "the whole catalogue, without what the user has seen"
        if options.eval_negatives:
            ranked = f"{options.eval_negatives:,} {drawn}"
        found = {
            "users": f"{len(state.users):,} in train",
            "items": f"{len(state.items):,}, of which {(state.item_counts > 0).sum():,} in train",
            "interactions of a user": f"median {np.median(lengths):g}, at most {lengths.max():,}",
            "trained against": f"{options.negatives:,} {drawn}" if options.negatives else None,
            "ranked against": ranked,
        }
        for side, features in ("user", state.user_features), ("item", state.item_features):
            found |= {f"{side} feature {n}": text for n, text in features.summaries().items()}
        return {title: text for title, text in found.items() if text}

    def concerns(self) -> list[str]:
        found = []
        for split, examples in self.overview.examples.items():
            part = self.overview.parts[split]
            rows = sequences.stored_rows(part, as_array(examples.ids))
            lacking = {
                "an item": self.state.item_counts[part[sequences.ITEMS][rows]] == 0,
                "a user": part[sequences.USER_IDS][part[sequences.OWNERS][rows]] == UNKNOWN,
            }
            found += [
                f"{is_new.sum():,} of the {len(rows):,} {split} examples have {what} that train "
                "lacks, so a model learns nothing about it from its id."
                for what, is_new in lacking.items()
                if is_new.mean() > _NOTABLE_SHARE
            ]
        return found

    def decode(self, batch: Batch) -> Batch:
        state, x = self.state, dict(batch.x)
        users, items = (
            np.array(["", "[UNK]", *vocabulary.values], object)
            for vocabulary in (state.users, state.items)
        )
        x[settings.USER] = users[x[settings.USER]]
        for name, encoder in state.user_features.encoders.items():
            x[name] = decode_values(encoder, x[name])
        lists = {settings.HISTORY: settings.OF_HISTORY, settings.CANDIDATES: settings.OF_CANDIDATE}
        for key in lists.keys() & x.keys():
            x[key] = items[x[key]]
            for name, encoder in state.item_features.encoders.items():
                x[lists[key] + name] = values = decode_values(encoder, x[lists[key] + name])
                if getattr(encoder, "scaler", None):  # Unscaled, padding would read as the mean.
                    values[x[key] == ""] = 0
        return batch._replace(x=x, y=batch.y if self.options.negatives else items[batch.y])

    def draw(self, figure: Figure) -> None:
        figure.set_size_inches(10, 3.4)
        of_users, of_items = figure.subplots(1, 2)
        lengths = self.overview.parts["train"][sequences.SEQUENCES].lengths
        values, users = np.unique(lengths, return_counts=True)
        of_users.loglog(values, users, ".", color=SPLIT_COLORS["train"])
        history = self.options.history
        of_users.axvline(history, color="grey", linestyle=":", label=f"history={history}")
        of_users.set(title="Activity", xlabel="interactions of a user", ylabel="users")
        of_users.legend()
        for split, examples in self.overview.examples.items():
            part = self.overview.parts[split]
            rows = sequences.stored_rows(part, as_array(examples.ids))
            counts = np.bincount(part[sequences.ITEMS][rows], minlength=self.state.item_ids)
            shares = counts[FIRST_VALUE:].cumsum() / len(rows)
            places = np.arange(1, 1 + len(shares))
            of_items.semilogx(places, shares, color=SPLIT_COLORS[split], label=split)
        of_items.set(title="Popularity", ylabel="share of interactions", ylim=(0, 1.02))
        of_items.set_xlabel("the most popular items of train")
        of_items.legend()

    def draw_predictions(self, figure: Figure, frame: pl.DataFrame, **options: Any) -> None:
        """Hit@K for every K."""
        if options:
            raise TypeError(f"This kind of data takes no `{next(iter(options))}` for its picture.")
        if not {"prediction", "truth", "rank"} <= {*frame.columns}:
            raise ValueError(
                "Expected a frame from `kdm.predict(split=...)`, without `top_k`. Received the "
                f"columns {frame.columns}."
            )
        ranks = frame["rank"].to_numpy()
        values, counts = np.unique(ranks[np.isfinite(ranks)], return_counts=True)
        figure.set_size_inches(6.5, 4)
        axes = figure.subplots()
        shares = counts.cumsum() / len(ranks)
        axes.step(values, shares, ".-", where="post", color=SPLIT_COLORS["eval"])
        axes.set(title="How often the true item is among the best K", xlabel="K", ylabel="Hit@K")
        axes.set(xscale="log", ylim=(0, 1.02))
