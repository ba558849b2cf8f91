"""`RankingKind`: the steps from a source of documents to batches of lists. A unit is a query."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.plan.split import HoldOut
from keras_datamodule.features.feature_set import FeatureSet
from keras_datamodule.kind import Examples, Ids, Job, Json, Kind, Overview, Part, Request
from keras_datamodule.kind.frames import in_output_order
from keras_datamodule.kind.graph import ServingGraph
from keras_datamodule.kind.request import Extras
from keras_datamodule.kind.rows.holding_out import split_rows
from keras_datamodule.kind.tasks import Task
from keras_datamodule.kinds.ranking import formats, pieces, predictions, scoring, vocabulary
from keras_datamodule.kinds.ranking.batches import ListOptions, ListStore
from keras_datamodule.kinds.ranking.documents import Documents, group_documents
from keras_datamodule.kinds.ranking.graph import ranking_graph
from keras_datamodule.kinds.ranking.layout import ListLayout
from keras_datamodule.kinds.ranking.reports import RankingReport
from keras_datamodule.readers import libsvm
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.reading import Reading


@dataclass(frozen=True)
class RankingKind(Kind[Documents, ListStore]):
    """Queries with their documents. `RankingDataModule` describes the settings."""

    format: str | None
    given: ListLayout
    lists: ListOptions
    shared_vocabulary: bool | tuple[str, ...]

    view_arguments = (
        *("list_size", "list_sampling", "eval_list_size", "drop_irrelevant"),
        *("bucket_width", "bucket_boundaries"),
    )

    def find(self, name: str, source: Any) -> list[Source]:
        sources = super().find(name, source)
        return [replace(one, files=tuple(libsvm.data_files(one.files))) for one in sources]

    def files(self, source: Source) -> list[str]:
        sides = [*map(libsvm.side_file, source.files), *map(libsvm.weight_file, source.files)]
        return [*source.paths, *filter(None, sides)]

    def read_file(
        self, sources: Sequence[Source], reading: Reading, state: ListStore | None
    ) -> Iterator[Chunk]:
        if (format := self.format or formats.detect(sources, reading)) != "table":
            raise ValueError(
                f'`super().read` yields tables only, and this file is "{format}". Parse it in '
                "your `read`, or change its batches with `transforms`."
            )
        return super().read_file(sources, reading, state)

    def cut_at(self, path: str) -> Any:
        return "file"

    def load(self, job: Job, state: ListStore | None) -> Documents:
        format = "table" if job.reads_by_hook else self.format
        rows = formats.read(job, state.layout if state else self.given, format)
        documents = group_documents(rows, job)
        pieces.refuse_divided_queries(documents, job)
        job.count_units(documents.sources())
        return documents

    def hold_out(self, loaded: Documents, sizes: HoldOut, units: int) -> np.ndarray | None:
        return split_rows(sizes, units, groups=loaded.groups, times=loaded.times) if sizes else None

    def learn(self, loaded: Documents, is_train: np.ndarray | None) -> Json:
        layout = loaded.layout
        of_documents = functools.partial(loaded.of_documents, chosen=is_train)
        of_queries = functools.partial(loaded.of_queries, chosen=is_train)
        sides = (layout.document_specs(), of_documents), (layout.context_specs(), of_queries)
        shared = vocabulary.learn_shared(self.shared_vocabulary, sides)
        features, context = (FeatureSet.fit(specs, rows, fitted=shared) for specs, rows in sides)
        return {"layout": layout.state(), "features": features.state(), "context": context.state()}

    def restore(self, learnt: Json) -> ListStore:
        return ListStore(
            ListLayout.from_state(learnt["layout"]),
            FeatureSet.from_state(learnt["features"], "document"),
            FeatureSet.from_state(learnt["context"], "context"),
        )

    def encode(self, loaded: Documents, state: ListStore, job: Job) -> None:
        predictions.write_ids(loaded, job)
        state.write(loaded, job.part, job.reading.ledger)

    def examples(self, part: Part, state: ListStore, split: str, units: Ids) -> Examples:
        return state.examples(part, split, units, self.lists)

    def predict(self, model: Any, request: Request, state: ListStore) -> pl.DataFrame:
        extras = request.extras
        if extras.quantiles or (extras.probabilities and not extras.metrics):
            raise ValueError("A document has one score, and no `quantiles` or `probabilities`.")
        scores = scoring.scores_of(model, request, state, self.lists.size(request.split))
        if isinstance(scores, list | tuple) and len(scores) == len(state.layout.labels) > 1:
            names = in_output_order(model, dict.fromkeys(state.layout.labels))
            scores = dict(zip(names, scores, strict=True))
        return predictions.ranked(request, scores, state.layout.labels)

    def graph(self, model: Any, state: ListStore, extras: Extras) -> ServingGraph:
        widths = filter(None, scoring.declared_widths(model, state))
        return ranking_graph(model, state, max(widths, default=None))

    def held_out(self, part: Part, state: ListStore, split: str, examples: Examples) -> Examples:
        # Gathered as for "predict", no list is cut, so every document gets a score.
        return state.examples(part, "predict", examples.ids, self.lists)

    def tasks(self, frame: pl.DataFrame, request: Request, state: ListStore) -> list[Task]:
        return predictions.tasks_of(frame, predictions.chosen_documents(request).queries)

    def report(self, overview: Overview, state: ListStore) -> RankingReport:
        return RankingReport(overview, state)
