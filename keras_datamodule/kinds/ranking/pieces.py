"""What `prepare(executor=...)` adds when it cuts a ranking source into pieces of whole files."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import polars as pl

from keras_datamodule.engine.store import pooling
from keras_datamodule.errors import DataError, quote
from keras_datamodule.kind import Job
from keras_datamodule.kinds.ranking.documents import Documents
from keras_datamodule.readers import libsvm
from keras_datamodule.readers.tfrecord.list_records import LIST


def refuse_divided_queries(documents: Documents, job: Job) -> None:
    """Refuses a query that lies in two pieces, since each piece would make a list of it."""
    if (pool := pooling.current()) is None:
        return

    def summarize() -> pl.DataFrame:
        keys = pl.concat(c.frame.to_series() for c in documents.of_queries([documents.key]))
        named = keys.clear() if _is_numbered(documents, job) else keys
        frame = named.cast(pl.String).to_frame("query")
        return frame.with_columns(source=pl.lit(pool.source), files=pl.lit(str(job.sources[0])))

    def check(pieces: Iterator[pl.DataFrame]) -> None:
        queries = pl.concat(pieces)
        if len(twice := queries.filter(pl.struct("query", "source").is_duplicated())):
            query = twice["query"][0]
            first, second = twice.filter(pl.col("query") == query)["files"][:2]
            raise DataError(
                f"The query {quote(query)} has documents in {first} and in {second}, so the files "
                "can't be spread. Keep each query in one file, or prepare without `executor`."
            )

    pooling.pooled(summarize, check)


def renumbered(queries: pl.DataFrame, documents: Documents, job: Job) -> pl.DataFrame:
    """Continues the query numbers from piece to piece: [0, 1] and [0] become [0, 1] and [2].

    This is for sources with no query ids, whose lists the reader numbers from 0.
    """
    if (pool := pooling.current()) is None:
        return queries
    is_numbered = _is_numbered(documents, job) and documents.query in (None, documents.key)
    last: Any = queries.to_series().max()
    # Records are numbered across a mixture's sources. LibSVM starts from 0 in each source.
    series = 0 if documents.key == LIST else pool.source

    def starts(pieces: list[tuple[int, int]]) -> list[int]:
        totals, found = Counter[int](), []
        for own, count in pieces:
            found.append(totals[own])
            totals[own] += count
        return found

    start = pooling.shared_out(lambda: (series, last + 1 if is_numbered else 0), starts)
    return queries + start if is_numbered else queries


def _is_numbered(documents: Documents, job: Job) -> bool:
    """Whether the reader numbered the lists: records, or LibSVM with the sizes in side files."""
    is_libsvm = documents.layout.format == "libsvm"
    return documents.key == LIST or (is_libsvm and all(map(libsvm.side_file, job.sources[0].files)))
