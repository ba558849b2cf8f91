"""`RankingDataModule`."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.engine.plan.examples import Examples, Ids
from keras_datamodule.engine.store.columns import Part
from keras_datamodule.features.feature_set import FeatureSet
from keras_datamodule.features.inference import check_specs
from keras_datamodule.features.spec import Spec
from keras_datamodule.kinds.ranking import formats, reports
from keras_datamodule.kinds.ranking.batches import ListOptions, ListStore
from keras_datamodule.kinds.ranking.documents import Documents, gather_lists
from keras_datamodule.kinds.ranking.layout import FEATURES, FORMATS, MASK, SCALES, ListLayout
from keras_datamodule.module.kind import Job
from keras_datamodule.module.tabular import TableModule, TableModuleOptions
from keras_datamodule.readers import libsvm
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.reading import Reading

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Features = Mapping[str, Any] | Sequence[str] | str | None


class RankingDataModule(TableModule):
    """Queries with their documents, as padded and masked lists.

    Reads LibSVM and LETOR files, tables with a row for each document, and TFRecords with a list in
    each record. An example is a query: sizes, hold-outs and batches count those.

    `x` is `{"features": [B, L, F], "mask": [B, L]}` for LibSVM and for tables of numbers. Otherwise
    it has `[B, L, ...]` for each document feature, `[B, ...]` for each context feature, and
    `"mask"`. Labels are `[B, L]`, padded with -1, and weights `[B, 1]`, as keras-rs takes them.

    Args:
        train: The training source.
        query: The column of query ids. By default "query_id", "qid" or, in a table, "query".
        label: The column of relevance labels, or several, which make `y` a dict. By default
            "label" or "relevance".
        weight: The column of query weights.
        id: The column of document ids, which `kdm.predict` returns. By default "doc_id", "docid"
            or "document_id", if there is one.
        features: The document features: names, or a dict from name to spec. By default every
            column with no other role. For LibSVM, `kdm.Sparse(size)` keeps it sparse.
        context: The features of the query, such as its text, its user or a task id.
        scale: "standard", "minmax", "robust" or "log1p" (signed), fitted on train; or "per_query",
            which standardises within each list. For float features with no `scale` of their own.
        list_size: Cuts or pads training lists to this length.
        list_sampling: Which documents a longer list keeps: "random", anew each epoch, or "first".
        eval_list_size: Cuts eval and test lists to their first so many documents, or pads them.
        drop_irrelevant: Whether training leaves out the queries with no label above 0.
        bucket_width: Batches lists of about one length together, in buckets this wide.
        bucket_boundaries: Or in buckets that end at these lengths.
        format: "libsvm", "table", "elwc", "sequence_example", "example_in_example" or "detext".
            Detected by content unless given.
        zero_based: Whether LibSVM indices start at 0. By default, they do if train uses index 0.
        **options: Those of `DataModule`, and how to read tables.

    Example:
        >>> data = kdm.RankingDataModule("train.txt", eval_size=0.1, list_size=50, scale="log1p")
        >>> inputs = data.keras_inputs()
        >>> model = keras.Model(inputs, keras.layers.Dense(1)(inputs["features"])[..., 0])
        >>> model.compile("adam", keras_rs.losses.PairwiseLogisticLoss())
        >>> kdm.fit(model, data, epochs=10)
    """

    _VIEW_ARGUMENTS = (
        *("list_size", "list_sampling", "eval_list_size", "drop_irrelevant"),
        *("bucket_width", "bucket_boundaries"),
    )
    _store: ListStore  # What `_restore` builds.

    def __init__(
        self,
        train: Any = None,
        *,
        query: str | None = None,
        label: str | Sequence[str] | None = None,
        weight: str | None = None,
        id: str | None = None,
        features: Features | Spec = None,
        context: Features = None,
        scale: Literal["standard", "minmax", "robust", "log1p", "per_query"] | None = None,
        list_size: int | None = None,
        list_sampling: Literal["random", "first"] = "random",
        eval_list_size: int | None = None,
        drop_irrelevant: bool = False,
        bucket_width: int | None = None,
        bucket_boundaries: Sequence[int] | None = None,
        format: str | None = None,
        zero_based: bool | None = None,
        **options: Unpack[TableModuleOptions],
    ) -> None:
        super().__init__(train, **options)
        if self.class_weight is not None:
            what = "None, as a list has no class. Weigh queries with `weight`"
            raise ValueError(checks.expected("class_weight", what, self.class_weight))
        labels = checks.names("label", label)
        if isinstance(features, Spec):
            features = {FEATURES: features}
        self._format = checks.choice("format", format, (None, *FORMATS))
        self._given = ListLayout(
            query=checks.column("query", query),
            labels=labels,
            labels_by_name=bool(labels) and not isinstance(label, str),
            weight=checks.column("weight", weight),
            id=checks.column("id", id),
            features=None if features is None else check_specs("features", features),
            context=None if context is None else check_specs("context", context),
            scale=checks.choice("scale", scale, (None, *SCALES)),
            first_index=None if zero_based is None else 1 - checks.flag("zero_based", zero_based),
        )
        if twice := set(self._given.features or ()) & set(self._given.context or ()):
            raise ValueError(f"`features` and `context` both name {min(twice)!r}. Keep it in one.")
        if MASK in self._given.specs:
            raise ValueError(f"{MASK!r} marks real documents, so no feature can have that name.")
        self._lists = ListOptions(
            list_size,
            list_sampling,
            eval_list_size,
            drop_irrelevant,
            bucket_width,
            bucket_boundaries,
        )

    @property
    def vocab_sizes(self) -> dict[str, int]:
        """For each categorical, text or sparse feature, the `input_dim` of its `Embedding`."""
        self._ensure_learnt()
        return self._store.features.sizes() | self._store.context.sizes()

    def _resolve(self, name: str, source: Any) -> list[Source]:
        sources = super()._resolve(name, source)
        return [replace(one, files=tuple(libsvm.data_files(one.files))) for one in sources]

    def _files_read(self, source: Source) -> list[str]:
        return [*source.paths, *filter(None, map(libsvm.side_file, source.files))]

    def _read_file(self, sources: Sequence[Source], reading: Reading) -> Iterator[Chunk]:
        if (format := self._format or formats.detect(sources, reading)) != "table":
            raise ValueError(
                f'`super().read` yields tables only, and this file is "{format}". Parse it in '
                "your `read`, or change its batches with `transforms`."
            )
        return super()._read_file(sources, reading)

    def _load(self, job: Job) -> Documents:
        layout = self._given if self._learnt is None else self._store.layout
        labelled = job.split != "predict"
        format = "table" if self._reads_by_hook(job) else self._format
        read_table = functools.partial(self._read_table, job)
        rows = formats.read(job.sources, job.reading, layout, labelled, format, read_table)
        documents = gather_lists(rows, job.reading, labelled, str(job.sources[0]))
        job.count_units(documents.sources())
        return documents

    def _learn(self, loaded: Documents, is_train: np.ndarray | None) -> dict[str, Any]:
        layout = loaded.layout
        of_documents = functools.partial(loaded.of_documents, chosen=is_train)
        of_queries = functools.partial(loaded.of_queries, chosen=is_train)
        features = FeatureSet.fit(layout.document_specs(), of_documents)
        context = FeatureSet.fit(layout.context_specs(), of_queries)
        return {"layout": layout.state(), "features": features.state(), "context": context.state()}

    def _restore(self, learnt: Mapping[str, Any]) -> None:
        self._store = ListStore(
            ListLayout.from_state(learnt["layout"]),
            FeatureSet.from_state(learnt["features"], "document"),
            FeatureSet.from_state(learnt["context"], "context"),
        )

    def _encode(self, loaded: Documents, job: Job) -> None:
        self._store.write(loaded, job.part, job.reading.ledger)
        if job.split == "predict":
            reports.write_ids(loaded, job.part)

    def _examples(self, part: Part, split: str, units: Ids) -> Examples:
        return self._store.examples(part, split, units, self._lists)

    def _predictions(self, part: Part, examples: Examples, outputs: Any) -> pl.DataFrame:
        return reports.predictions(part, outputs, self._store.layout.labels)

    def _details(self) -> dict[str, Any]:
        return reports.details(self._store)

    def _concerns(self, examples: Mapping[str, Examples]) -> list[str]:
        return reports.concerns(self._stored().parts, examples)

    def _decode(self, batch: Any) -> Any:
        return batch if self.transforms else reports.decode(self._store, batch)

    def _draw(self, figure: "Figure") -> None:
        stored = self._stored()
        reports.draw(figure, stored.parts, stored.examples, self._store.layout.labels)
