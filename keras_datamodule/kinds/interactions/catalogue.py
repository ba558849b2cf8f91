"""Reads the catalogue: which items there are beside those of the log, and their features."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Ragged, concatenated
from keras_datamodule.errors import DataError
from keras_datamodule.features import feature_set
from keras_datamodule.features.categorical import keys_of
from keras_datamodule.features.feature_set import FeatureSet
from keras_datamodule.features.inference import column_types
from keras_datamodule.features.spec import Spec
from keras_datamodule.kind import Json
from keras_datamodule.kinds.interactions.log import InteractionLog, bound_specs, screen_key
from keras_datamodule.kinds.interactions.settings import LogColumns, check_keys
from keras_datamodule.ledger import BAD_RECORDS, Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.marks import Marks
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.tables import read_table
from keras_datamodule.readers.types.ids import id_types


@dataclass(frozen=True)
class Catalogue:
    """Items with their encoded features. It is saved with the module, so it is JSON and arrays.

    Attributes:
        names: The item of each row, as text.
        features: The state of their `FeatureSet`.
        columns: Its stored columns. A ragged one is `[values, offsets]`.
    """

    names: pl.Series
    features: list[Json]
    columns: Json


def read_catalogue(sources: Sequence[Source], columns: LogColumns, reading: Reading) -> Catalogue:
    """Reads the table `items`. By default, every column but its key is a feature."""
    key, wanted = columns.items_key, columns.item_features
    ledger = Ledger(reading.ledger.skip_faults)  # Keeps its detected format out of the log's.
    needed, sought = feature_set.fields_of(wanted or {})
    table = read_table(
        sources,
        dataclasses.replace(reading, ledger=ledger, marks=Marks()),
        columns=list(dict.fromkeys([key, *needed])),
        optional=sought,
        others=wanted is None,
        types=column_types(wanted or {}) | id_types([key], sources),
    )
    if wanted is None:
        wanted = {name: None for name in table.chunks.schema if name != key}
        check_keys(columns.user_features, wanted)
    specs = bound_specs(wanted, table.chunks)
    rows = screen_key("item", key, Chunk.concat(list(table.chunks)), ledger)
    problem = "{value} is listed twice in `items`. Keep one row for each item."
    rows = rows.reject(~keys_of(rows.frame[key]).is_first_distinct(), key, problem, ledger)
    chunks = Spool([feature_set.screen(specs, rows, ledger)], reading.scratch)
    if not chunks.rows:
        raise DataError(f"`items` has no good row. The first bad one: {ledger.first_fault}")
    catalogue = _encoded(chunks, key, specs, ledger)
    reading.ledger.first_fault = reading.ledger.first_fault or ledger.first_fault
    for what, count in ledger.counts.items():
        reading.ledger.count(what if what == BAD_RECORDS else f"{what}, in `items`", count)
    return catalogue


def catalogue_of_log(log: InteractionLog, item: str, reading: Reading) -> Catalogue:
    """Without `items`, an item's features are those on its first row of the log."""
    is_first = np.zeros(log.chunks.rows, bool)
    is_first[log.items.firsts] = True
    fields = list(dict.fromkeys([item, *feature_set.fields_of(log.item_specs)[0]]))
    chunks = Spool(log.chunks.select(fields, is_first), reading.scratch)
    return _encoded(chunks, item, log.item_specs, reading.ledger)


def _encoded(chunks: Spool, key: str, specs: Mapping[str, Spec], ledger: Ledger) -> Catalogue:
    features = FeatureSet.fit(specs, chunks.select)
    pieces = [features.encode(chunk, ledger) for chunk in chunks]
    joined = {name: concatenated([piece[name] for piece in pieces]) for name in pieces[0]}
    columns = {n: [c.values, c.offsets] if isinstance(c, Ragged) else c for n, c in joined.items()}
    return Catalogue(keys_of(chunks.column(key)), features.state(), columns)
