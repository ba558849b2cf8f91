"""`InteractionKind`: the steps from a log to batches. A unit is one row of the log."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.features.categorical import FIRST_VALUE, UNKNOWN
from keras_datamodule.features.feature_set import FeatureSet
from keras_datamodule.features.labels import floats_of
from keras_datamodule.features.vocabulary import Vocabulary
from keras_datamodule.kind import (
    Examples,
    HoldOut,
    Ids,
    Job,
    Json,
    Kind,
    Overview,
    Part,
    Request,
    Task,
)
from keras_datamodule.kinds.interactions import predictions, sequences, splits
from keras_datamodule.kinds.interactions.batches import InteractionBatches
from keras_datamodule.kinds.interactions.catalogue import (
    Catalogue,
    catalogue_of_log,
    read_catalogue,
)
from keras_datamodule.kinds.interactions.log import InteractionLog, read_log
from keras_datamodule.kinds.interactions.negatives import PAIRS
from keras_datamodule.kinds.interactions.reports import InteractionReport
from keras_datamodule.kinds.interactions.settings import CandidateOptions, LogColumns
from keras_datamodule.kinds.interactions.state import InteractionState, by_frequency
from keras_datamodule.readers.files.sources import Source, resolve

_USUAL_TOP_K = 10


@dataclass(frozen=True)
class LoadedLog:
    """A log, its rows by user and time, and the catalogue if it is to be learnt from."""

    log: InteractionLog
    order: np.ndarray
    catalogue: Catalogue | None


@dataclass(frozen=True)
class InteractionKind(Kind[LoadedLog, InteractionState]):
    """A log of users, items and times. `InteractionDataModule` describes the settings."""

    columns: LogColumns
    split_by: str
    options: CandidateOptions

    view_arguments = ("history", "negatives", "eval_negatives", "negative_sampling")
    recommends = True

    def side_sources(self) -> Mapping[str, Sequence[Source]]:
        items = self.columns.items
        return {} if items is None else {"items": resolve("items", items)}

    def load(self, job: Job, state: InteractionState | None) -> LoadedLog:
        log, catalogue = read_log(job, self.columns, state), None
        if state is None and self.columns.items is not None:
            catalogue = read_catalogue(self.side_sources()["items"], self.columns, job.reading)
        elif state is None:
            catalogue = catalogue_of_log(log, self.columns.item, job.reading)
        return LoadedLog(log, sequences.time_order(log.users.codes, log.times), catalogue)

    def hold_out(self, loaded: LoadedLog, sizes: HoldOut, units: int) -> np.ndarray | None:
        if not sizes:
            return None
        if self.split_by == "time":
            return splits.latest_of_all(sizes, units, loaded.log.times)
        return splits.last_of_each_user(sizes, loaded.log.users.codes, loaded.order)

    def learn(self, loaded: LoadedLog, is_train: np.ndarray | None) -> Json:
        log, catalogue = loaded.log, loaded.catalogue
        assert catalogue is not None
        train = slice(None) if is_train is None else is_train
        names = pl.concat([log.items.names, catalogue.names]).unique(maintain_order=True)
        items = by_frequency(names, np.bincount(log.items.codes[train], minlength=len(names)))
        counts = np.bincount(log.users.codes[train], minlength=len(log.users.names))
        users = by_frequency(log.users.names, counts).filter(pl.col("count") > 0)
        rows = Vocabulary(catalogue.names.to_list()).lookup(items["name"], -1)
        of_users = functools.partial(log.chunks.select, keep=is_train)
        return {
            "users": users["name"].to_list(),
            "items": items["name"].to_list(),
            "items_are_text": log.items.is_text,
            "item_counts": np.pad(items["count"].to_numpy(), (FIRST_VALUE, 0)),
            "item_rows": np.pad(rows, (FIRST_VALUE, 0), constant_values=-1),
            "item_features": catalogue.features,
            "item_columns": catalogue.columns,
            "user_features": FeatureSet.fit(log.user_specs, of_users).state(),
            "time_format": log.time_format and dataclasses.asdict(log.time_format),
        }

    def restore(self, learnt: Json) -> InteractionState:
        return InteractionState(learnt)

    def encode(self, loaded: LoadedLog, state: InteractionState, job: Job) -> None:
        log, part, ledger = loaded.log, job.part, job.reading.ledger
        users = state.users.lookup(log.users.names, UNKNOWN)
        ids = state.items.lookup(log.items.names, UNKNOWN)
        items = ids[log.items.codes]
        columns = sequences.arranged(log.users.codes, items, loaded.order, state.item_ids)
        part.append(columns | {sequences.USER_IDS: users})
        if log.times is not None:
            part.append({sequences.TIMES: log.times})
        new = np.flatnonzero(items == UNKNOWN)
        new_items = {"row": new, "item": log.items.names.gather(log.items.codes[new])}
        part.append_frame(sequences.NEW_ITEMS, pl.DataFrame(new_items))
        part.append_frame(sequences.USER_NAMES, log.users.names.to_frame("user"))
        part.info[sequences.USERS_ARE_TEXT] = log.users.is_text

        weight = self.columns.weight if job.split != "predict" else None
        for chunk in log.chunks if weight or state.user_features.specs else ():
            part.append(state.user_features.encode(chunk, ledger))
            if weight:
                part.append({sequences.WEIGHTS: floats_of(chunk, weight, ledger)})

        # Rows with new items are left out of this count: they share one id, but aren't repeats.
        pairs = len(columns[PAIRS]) - len(np.unique(log.users.codes[new]))
        ledger.count("repeated pairs of user and item, all kept", len(items) - len(new) - pairs)
        ledger.count("new users, who get the unknown id", (users == UNKNOWN).sum())
        ledger.count("new items, which get the unknown id", (ids == UNKNOWN).sum())
        if state.item_features.specs and job.split == "train":
            lacking = (state.item_rows[ids] < 0).sum()
            ledger.count("items that `items` lacks, whose features are zeros", lacking)

    def continued(self, part: Part, earlier: Part, state: InteractionState) -> Part:
        return sequences.continued(part, earlier, state)

    def latest(self, parts: Mapping[str, Part]) -> Part:
        return [*parts.values()][-1]

    def examples(self, part: Part, state: InteractionState, split: str, units: Ids) -> Examples:
        if split == "predict":
            users = range(len(part[sequences.USER_IDS]))
            return self._for_top_k(part, state, split).examples(users, bounded=True)
        negatives = self.options.negatives if split == "train" else self.options.eval_negatives
        batches = InteractionBatches(part, state, self.options, split, negatives, has_answer=True)
        return batches.examples(units)

    def held_out(
        self, part: Part, state: InteractionState, split: str, examples: Examples
    ) -> Examples:
        return self._for_ranks(part, state, split).examples(examples.ids, bounded=True)

    def predict(self, model: Any, request: Request, state: InteractionState) -> pl.DataFrame:
        part, split, extras = request.part, request.split, request.extras
        if extras.probabilities or extras.quantiles:
            raise ValueError(
                "Items are ranked by their scores, so `probabilities`, `quantiles` and the metric "
                '"auc" don\'t apply. Take `top_k`, or a metric such as "hit@10".'
            )
        if request.has_truth and extras.top_k is None:
            return predictions.ranks_of_answers(model, request, self._for_ranks(part, state, split))
        batches = self._for_top_k(part, state, split)
        examples = batches.examples(request.examples.ids, bounded=True)
        request = dataclasses.replace(request, examples=examples)
        return predictions.best_items(model, request, batches, extras.top_k or _USUAL_TOP_K)

    def tasks(self, frame: pl.DataFrame, request: Request, state: InteractionState) -> list[Task]:
        return [Task(("ranks",), prediction="rank")]

    def report(self, overview: Overview, state: InteractionState) -> InteractionReport:
        return InteractionReport(overview, state, self.options)

    def _for_ranks(self, part: Part, state: InteractionState, split: str) -> InteractionBatches:
        negatives = self.options.eval_negatives
        return InteractionBatches(part, state, self.options, split, negatives, has_answer=True)

    def _for_top_k(self, part: Part, state: InteractionState, split: str) -> InteractionBatches:
        return InteractionBatches(part, state, self.options, split, None, has_answer=False)
