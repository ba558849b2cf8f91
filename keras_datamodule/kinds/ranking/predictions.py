"""The frame of `kdm.predict`, with a row for each document, and what is scored in it."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import spans
from keras_datamodule.engine.plan.examples import as_array
from keras_datamodule.features.predictions import id_frame
from keras_datamodule.kind import Job, Request
from keras_datamodule.kind.frames import beside_ids, by_label, prediction_frame
from keras_datamodule.kind.request import IDS
from keras_datamodule.kind.tasks import Task
from keras_datamodule.kinds.ranking import pieces
from keras_datamodule.kinds.ranking.batches import LABELS, LISTS
from keras_datamodule.kinds.ranking.documents import Documents
from keras_datamodule.readers.spool import Spool

_QUERY_IDS = "query ids"  # A row for each query. `IDS` has one for each document.


class ChosenDocuments(NamedTuple):
    """The documents of a request's lists, in input order.

    The lists [[0, 2], [1]] give rows [0, 1, 2], queries [0, 1, 0], places [0, 0, 1] and order
    [0, 2, 1].

    Attributes:
        rows: Each one's position in the source.
        queries: The number of its list.
        places: Its place in that list.
        order: Where it stands when the documents come list after list.
    """

    rows: np.ndarray
    queries: np.ndarray
    places: np.ndarray
    order: np.ndarray


def write_ids(documents: Documents, job: Job) -> None:
    """Stores what joins a prediction back to its row of the input."""

    def ids(chunks: Spool, name: str) -> pl.DataFrame:
        return id_frame(chunks, [name], [name] if documents.untyped else ())

    key = documents.query or documents.key
    queries = ids(Spool(documents.of_queries([key]), job.reading.scratch), key)
    queries = pieces.renumbered(queries, documents, job)
    job.part.append_frame(_QUERY_IDS, queries.rename({key: documents.query or "query"}))
    name = documents.id
    if name and name != key and (own := ids(documents.chunks, name))[name].count():
        job.part.append_frame(IDS, own)


def chosen_documents(request: Request) -> ChosenDocuments:
    """Finds the documents that the frame has a row for."""
    ids = as_array(request.examples.ids)
    lists = request.part[LISTS].take(ids)
    order = np.argsort(lists.values, kind="stable")
    queries, places = np.repeat(ids, lists.lengths), spans(np.zeros_like(ids), lists.lengths)
    return ChosenDocuments(lists.values[order], queries[order], places[order], order)


def ranked(request: Request, scores: Any, labels: Sequence[str]) -> pl.DataFrame:
    """A row for each document, in input order, from the `scores` of one list after another.

    Rank 1 is the best, and ties go by input order. A score of NaN has no rank.
    """
    chosen, truth = chosen_documents(request), {}
    if request.has_truth and LABELS in request.part:
        truth = dict(zip(labels, request.part[LABELS][chosen.rows].T, strict=True))
    counting = np.empty_like(chosen.places)  # 1, 2, 3, ... within each list, list after list.
    counting[chosen.order] = chosen.places + 1

    def decode(name: str, output: np.ndarray) -> dict[str, Any]:
        score, ranks = output[chosen.order], np.empty_like(counting)
        ranks[np.lexsort((-score, chosen.queries))] = counting  # NaN sorts last.
        rank = pl.Series(ranks).scatter(np.flatnonzero(np.isnan(score)), None)
        return {"score": score, "rank": rank} | ({"truth": truth[name]} if name in truth else {})

    frame = prediction_frame(_ids(request, chosen), scores, labels, decode)
    if truth.keys() & by_label(scores, labels).keys():
        return frame
    # No output is named after a label, as when one score is trained on clicks and purchases.
    return beside_ids(frame, {f"{n}_truth" if len(truth) > 1 else "truth": truth[n] for n in truth})


def tasks_of(frame: pl.DataFrame, queries: np.ndarray | None = None) -> list[Task]:
    """Pairs `NAME_score` with `NAME_truth`. If no names match, every score with every truth."""

    def prefixes(column: str) -> list[str]:
        names = [name for name in frame.columns if f"_{name}".endswith(f"_{column}")]
        return [name.removesuffix(column) for name in names]

    scores, truths = [p for p in prefixes("score") if f"{p}rank" in frame], prefixes("truth")
    pairs = [(p, p) for p in scores if p in truths] or list(itertools.product(scores, truths))
    tasks = []
    for score, truth in pairs:
        is_binary = frame[f"{truth}truth"].is_in([0.0, 1.0]).all()
        forms = ("lists", "numbers", *["classes"] * is_binary)
        name = (score if score == truth else score + truth)[:-1]
        tasks.append(Task(forms, f"{score}score", f"{truth}truth", name, queries))
    return tasks


def _ids(request: Request, chosen: ChosenDocuments) -> pl.DataFrame:
    part = request.part
    found = [*part.frame(_QUERY_IDS)[chosen.queries]]
    found += part.frame(IDS)[chosen.rows].get_columns() if IDS in part else ()
    columns = {column.name: column for column in found if column.count()}
    columns.setdefault("document", pl.Series(chosen.places))
    if request.has_truth:
        columns.setdefault("row", pl.Series(chosen.rows))
    return pl.DataFrame(columns)
