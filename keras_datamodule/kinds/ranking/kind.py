"""`RankingKind`: the steps from a source of documents to batches of lists. A unit is a query."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.features.feature_set import FeatureSet
from keras_datamodule.kind import Examples, Ids, Job, Json, Kind, Overview, Part, Request
from keras_datamodule.kinds.ranking import formats, predictions
from keras_datamodule.kinds.ranking.batches import ListOptions, ListStore
from keras_datamodule.kinds.ranking.documents import Documents, gather_lists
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

    def load(self, job: Job, state: ListStore | None) -> Documents:
        format = "table" if job.reads_by_hook else self.format
        rows = formats.read(job, state.layout if state else self.given, format)
        documents = gather_lists(rows, job.reading, job.split != "predict", str(job.sources[0]))
        job.count_units(documents.sources())
        return documents

    def learn(self, loaded: Documents, is_train: np.ndarray | None) -> Json:
        layout = loaded.layout
        of_documents = functools.partial(loaded.of_documents, chosen=is_train)
        of_queries = functools.partial(loaded.of_queries, chosen=is_train)
        features = FeatureSet.fit(layout.document_specs(), of_documents)
        context = FeatureSet.fit(layout.context_specs(), of_queries)
        return {"layout": layout.state(), "features": features.state(), "context": context.state()}

    def restore(self, learnt: Json) -> ListStore:
        return ListStore(
            ListLayout.from_state(learnt["layout"]),
            FeatureSet.from_state(learnt["features"], "document"),
            FeatureSet.from_state(learnt["context"], "context"),
        )

    def encode(self, loaded: Documents, state: ListStore, job: Job) -> None:
        state.write(loaded, job.part, job.reading.ledger)
        if job.split == "predict":
            predictions.write_ids(loaded, job.part)

    def examples(self, part: Part, state: ListStore, split: str, units: Ids) -> Examples:
        return state.examples(part, split, units, self.lists)

    def predict(self, model: Any, request: Request, state: ListStore) -> pl.DataFrame:
        return predictions.ranked(request, request.outputs(model), state.layout.labels)

    def report(self, overview: Overview, state: ListStore) -> RankingReport:
        return RankingReport(overview, state)
