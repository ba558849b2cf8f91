"""From a source's rows to checked documents, grouped into lists."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Ragged
from keras_datamodule.engine.store import pooling
from keras_datamodule.errors import DataError, quote
from keras_datamodule.features import feature_set
from keras_datamodule.features.labels import Target, Weight, floats_of
from keras_datamodule.features.sparse import Sparse
from keras_datamodule.features.text import Text
from keras_datamodule.kind import Job
from keras_datamodule.kind.rows import holding_out
from keras_datamodule.kinds.ranking import lists, matrix
from keras_datamodule.kinds.ranking.formats import DocumentRows
from keras_datamodule.kinds.ranking.layout import ListLayout, first_of
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.spool import Spool


@dataclass(frozen=True)
class Documents:
    """A source, ready to be learnt from and encoded.

    Attributes:
        chunks: One row for each document, in input order, with the context repeated.
        lists: For each query, the positions of its documents.
        labelled: Whether labels and weights are there, and wanted.
        groups: For each query, the values that keep it in one split with others.
        times: For each query, the time of its latest document, if the latest are to be held out.

    The rest are as in `DocumentRows`.
    """

    chunks: Spool
    lists: Ragged
    layout: ListLayout
    labelled: bool
    key: str
    query: str | None
    untyped: bool
    groups: pl.DataFrame | None
    times: np.ndarray | None

    @property
    def id(self) -> str | None:
        """The column of document ids, if there is one."""
        return first_of(self.layout.id_names, self.chunks.schema)

    def sources(self) -> np.ndarray:
        """For each list, which of a mixture's sources it came from."""
        return self.chunks.sources()[lists.first_documents(self.lists)]

    def of_documents(self, columns: Sequence[str], chosen: np.ndarray | None) -> Iterator[Chunk]:
        """The documents of the chosen lists. `chosen` has a bool for each list; None is all."""
        keep = None if chosen is None else lists.per_document(self.lists, chosen)
        return self.chunks.select(columns, keep)

    def of_queries(
        self, columns: Sequence[str], chosen: np.ndarray | None = None
    ) -> Iterator[Chunk]:
        """One row for each list, or for each chosen one, in their order."""
        keep = lists.first_documents(self.lists)
        if chosen is not None:
            keep &= lists.per_document(self.lists, chosen)
        return self.chunks.select(columns, keep)


def group_documents(rows: DocumentRows, job: Job) -> Documents:
    """Rejects the bad rows and groups the rest."""
    layout, reading, ledger = rows.layout, job.reading, job.reading.ledger
    labelled = job.split != "predict"
    group, time = (layout.groups, layout.time) if job.sizes else ((), ())
    lacks_labels = labelled and not layout.labels
    labelled = labelled and not lacks_labels
    keyed = (holding_out.screen_keys(group, time, chunk, ledger) for chunk in rows.chunks)
    screened = (_screen(chunk, rows, labelled, ledger) for chunk in keyed)
    chunks = Spool(filter(len, screened), reading.scratch)
    if not chunks.rows:
        cause = ledger.first_fault or "Check the source."
        raise DataError(f"{job.sources[0]}: there are no documents. {cause}")
    grouped = _group(chunks, rows.key)
    shared = [*layout.query_columns(labelled), *group]
    if not (keep := _agree_with_query(chunks, grouped, shared, ledger)).all():
        chunks = Spool(chunks.select(keep=keep), reading.scratch)
        grouped = _group(chunks, rows.key)
    ledger.count("queries without labels, until `label` names them", len(grouped) * lacks_labels)
    if layout.scale and pooling.is_first():
        sparse = sum(isinstance(spec, Sparse) for spec in layout.specs.values())
        ledger.count("sparse features, which `scale` leaves as they are", sparse)
    groups = times = None  # They are taken before scaling, since they can be features too.
    if group:
        groups = pl.concat(c.frame for c in chunks.select(group, lists.first_documents(grouped)))
    if time:
        by_list = holding_out.times_of(chunks, time[0], reading.options)[grouped.values]
        times = np.maximum.reduceat(by_list, grouped.offsets[:-1])
    if specs := layout.per_query_specs():
        chunks = matrix.scale_per_query(chunks, specs, grouped, reading.scratch)
    return Documents(
        chunks, grouped, layout, labelled, rows.key, rows.query, rows.untyped, groups, times
    )


def _screen(chunk: Chunk, rows: DocumentRows, labelled: bool, ledger: Ledger) -> Chunk:
    layout = rows.layout
    problem = "the query id is missing. Fill it in."
    chunk = chunk.reject(chunk.frame[rows.key].is_null(), rows.key, problem, ledger)
    for name in layout.labels if labelled else ():
        if (column := chunk.frame[name]).dtype == pl.String:
            words = column.is_not_null() & column.cast(pl.Float64, strict=False).is_null()
            problem = "{value} is not a number. Write each grade as one, from 0 up."
            chunk = chunk.reject(words, name, problem, ledger)
        chunk = Target().screen(name, chunk, ledger)
        problem = (
            "{value} is a negative label, which ranking losses take for padding. Make the labels "
            "0 or more."
        )
        chunk = chunk.reject(floats_of(chunk, name, Ledger()) < 0, name, problem, ledger)
    for name in layout.weights if labelled else ():
        chunk = Weight().screen(name, chunk, ledger)
    specs = layout.specs
    is_float32 = all(getattr(spec, "dtype", "float32") == "float32" for spec in specs.values())
    # The LibSVM reader has already checked that its values fit float32.
    if not (layout.format == "libsvm" and rows.untyped and is_float32):
        chunk = feature_set.screen(specs, chunk, ledger)
    for name in (name for name, spec in specs.items() if isinstance(spec, Text)):
        ledger.count(f"documents with no {quote(name)}", chunk.frame[name].null_count())
    if layout.stacked and len(chunk):
        roles = (rows.key, layout.id, *layout.splitters)  # These can be features too.
        kept = [n for n in chunk.frame.columns if n in roles or n not in (layout.features or ())]
        chunk = matrix.stack(chunk, layout.features or (), kept)
    return chunk


def _group(chunks: Spool, key: str) -> Ragged:
    """Groups by key and by source, since a mixture's sources may use one id for two queries."""
    return lists.group(
        pl.DataFrame([chunk.frame[key].alias("key"), chunk.places["source"]])
        for chunk in chunks.select([key])
    )


def _agree_with_query(
    chunks: Spool, grouped: Ragged, columns: list[str], ledger: Ledger
) -> np.ndarray:
    """Which documents have, in each of `columns`, the value that their list's first has."""
    keep = np.ones(chunks.rows, bool)
    if not columns:
        return keep
    firsts = lists.per_document(grouped, grouped.values[grouped.offsets[:-1]])
    for name in columns:
        hashes = np.concatenate([c.frame[name].hash().to_numpy() for c in chunks.select([name])])
        if (differs := keep & (hashes != hashes[firsts])).any():
            problem = (
                "{value} differs from the value on the query's first row, but a query has one "
                "weight, one context and one group. Make them equal, or name the column in "
                "`features` or as `document_weight`."
            )
            bad = Chunk.concat(list(chunks.select([name], differs)))
            bad.reject(np.ones(len(bad), bool), name, problem, ledger)
            keep &= ~differs
    return keep
