"""Reads a log of interactions, rejects its bad rows, and numbers its users and items."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from keras_datamodule.errors import DataError, quote
from keras_datamodule.features import cells, feature_set
from keras_datamodule.features.categorical import keys_of, screen_text
from keras_datamodule.features.inference import column_types, infer_specs
from keras_datamodule.features.labels import Weight
from keras_datamodule.features.spec import Spec
from keras_datamodule.features.vocabulary import Counts, Vocabulary
from keras_datamodule.kind import Job
from keras_datamodule.kind.job import no_examples
from keras_datamodule.kind.scratch import scratch_zeros
from keras_datamodule.kind.screening import screened
from keras_datamodule.kinds.interactions.settings import LogColumns
from keras_datamodule.kinds.interactions.state import InteractionState
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk, batches
from keras_datamodule.readers.dates.times import TimeFormat
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.tables import Table
from keras_datamodule.readers.types.ids import id_types

_KEYS_AT_ONCE = 1 << 20  # How many rows of users or items are held as text at a time.


@dataclass(frozen=True)
class NumberedKeys:
    """A column of users or items: ["b", "a", "b"] has the names ["b", "a"] and codes [0, 1, 0].

    Attributes:
        names: The distinct values as text, in order of first appearance.
        codes: [rows] int32.
        firsts: [names] The first row of each.
        is_text: Whether the source types them as text, so that "7" must not be given back as 7.
    """

    names: pl.Series
    codes: np.ndarray
    firsts: np.ndarray
    is_text: bool

    @classmethod
    def of(cls, table: Table, column: str) -> "NumberedKeys":
        """Goes over the chunks twice, so that the whole column is never in memory as text."""
        chunks, counts = table.chunks, Counts()

        def pieces() -> Iterator[pl.Series]:
            for batch in batches(chunks.select([column]), _KEYS_AT_ONCE, len):
                yield keys_of(pl.concat([chunk.frame[column] for chunk in batch], rechunk=True))

        for keys in pieces():
            counts.add(keys)
        distinct = Vocabulary(counts.ranked())
        codes, firsts = np.empty(chunks.rows, np.int32), np.full(len(distinct), chunks.rows)
        start = 0
        for keys in pieces():
            stop = start + len(keys)
            codes[start:stop] = distinct.lookup(keys, -1)
            np.minimum.at(firsts, codes[start:stop], np.arange(start, stop))
            start = stop
        order = np.argsort(firsts)  # Renumbers from commonest first to order of first appearance.
        names = pl.Series(distinct.values, dtype=pl.String).gather(order)
        is_text = table.types[column] != "id" and not chunks.schema[column].is_numeric()
        return cls(names, np.argsort(order).astype(np.int32)[codes], firsts[order], is_text)


@dataclass(frozen=True)
class InteractionLog:
    """A source's good rows, in file order.

    Attributes:
        times: [rows] int64, if there is a time column.
        user_specs: The bound specs of the user features.
        item_specs: Those of the item features, if the log itself is to give them.
    """

    chunks: Spool
    users: NumberedKeys
    items: NumberedKeys
    times: np.ndarray | None
    time_format: TimeFormat | None
    user_specs: Mapping[str, Spec]
    item_specs: Mapping[str, Spec]


def read_log(job: Job, columns: LogColumns, state: InteractionState | None) -> InteractionLog:
    """Reads a source of any split. One to predict from needs no weight."""
    ledger, time = job.reading.ledger, [columns.time] if columns.time else []
    of_users = state.user_features.specs if state else columns.user_features
    of_items = {} if state or columns.items is not None else columns.item_features or {}
    weight = {columns.weight: Weight()} if columns.weight and job.split != "predict" else {}
    wanted = {**of_users, **of_items, **weight}
    keys, (needed, sought) = [columns.user, columns.item], feature_set.fields_of(wanted)
    table = job.read_table(
        columns=list(dict.fromkeys([*keys, *time, *needed])),
        optional=sought,
        others=False,
        types=column_types(wanted) | id_types(keys, job.sources),
    )
    user_specs, item_specs = (bound_specs(specs, table.chunks) for specs in (of_users, of_items))
    specs = user_specs | item_specs | bound_specs(weight, table.chunks)
    time_format = None
    if time:
        known = state.time_format if state else None
        time_format = TimeFormat.detect(table.chunks, time, job.reading.options, known)
    times = scratch_zeros((table.chunks.rows if time else 0,), np.int64, job.reading.scratch)
    kept = 0

    def screen(chunk: Chunk, ledger: Ledger) -> Chunk:
        nonlocal kept
        chunk = screen_key("user", columns.user, chunk, ledger)
        chunk = screen_key("item", columns.item, chunk, ledger)
        chunk = feature_set.screen(specs, chunk, ledger)
        if time_format and len(chunk):
            has_time, read = time_format.read(chunk, time, ledger)
            chunk = chunk if has_time.all() else chunk.filter(has_time)
            times[kept : kept + len(chunk)] = read.instants
        kept += len(chunk)
        return chunk

    table = dataclasses.replace(table, chunks=screened(table.chunks, [screen], job))
    if not kept:
        raise no_examples(job.sources[0], ledger)
    job.count_units(table.chunks.sources() if len(job.sources) > 1 else kept)
    users, items = (NumberedKeys.of(table, name) for name in keys)
    return InteractionLog(
        table.chunks,
        users,
        items,
        times[:kept] if time else None,
        time_format,
        user_specs,
        item_specs,
    )


def screen_key(role: str, column: str, chunk: Chunk, ledger: Ledger) -> Chunk:
    """Rejects the rows that don't name exactly one user, or one item."""
    if cells.shape_of(chunk.frame[column].dtype) and len(chunk):
        problem = f"holds a list, where one {role} is expected. Give each a row of its own."
        raise chunk.error(0, column, problem)
    chunk = screen_text(column, chunk, ledger)
    values = chunk.frame[column]
    missing = values.is_null() if values.dtype.is_integer() else keys_of(values).is_null()
    problem = f'the {role} is missing. Fill it in, or pass on_error="skip".'
    return chunk.reject(missing, column, problem, ledger)


def bound_specs(wanted: Mapping[str, Spec | None], chunks: Spool) -> dict[str, Spec]:
    """Infers the specs that are None, and completes all of them from the columns."""
    open_names = [name for name, spec in wanted.items() if spec is None]
    inferred = infer_specs(open_names, chunks.select(open_names)) if open_names else {}
    for name in open_names:
        if name not in inferred:
            raise DataError(
                f"The column {quote(name)} holds {chunks.schema[name]}, which is neither numbers "
                "nor text. Give it a spec, or name the features without it."
            )
    return {n: (spec or inferred[n]).bind(n, chunks.schema) for n, spec in wanted.items()}
