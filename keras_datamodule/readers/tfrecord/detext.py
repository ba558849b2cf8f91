"""DeText's records: one flat Example for each query, with its documents' values end to end."""

from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import offsets_of
from keras_datamodule.errors import quote
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.tfrecord.examples import REMEDY, ExampleParser, lists_of
from keras_datamodule.readers.tfrecord.list_records import LIST, ListParser, Lists

_SIZE = "documents of the record"
_OWNERS, _INDICES, _VALUES = "_indices0", "_indices1", "_values"
_OLD_SPARSE = ("_idx", "_val")  # The older sparse fields, padded to one length within a record.


class DeTextParser(ListParser):
    """Splits each field among the documents: with 2 labels, 6 floats are 3 for each document.

    A sparse field `s` lists (document, feature, value) in `s_indices0`, `s_indices1` and
    `s_values`. It comes out as each document's `s_indices1` and `s_values`.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        names = self.names and {*self.names, *filter(None, map(_owners_field, self.names))}
        kinds = {name: kind for name, kind in self.kinds.items() if name != LIST}
        kinds |= {_owners_field(name): "int" for name in kinds if name.endswith(_INDICES)}
        self._parser = ExampleParser(self.reading, names, kinds)

    def split(self, records: Chunk) -> Lists:
        chunk, _ = self.parse_examples(self._parser, records)
        names = chunk.frame.columns
        # Maps "s_indices1" and "s_values" to "s_indices0", which holds each entry's document.
        sparse = {
            name: _owners_field(name)
            for name in names
            if _owners_field(name) in names and _owners_field(name)[:-1] + "1" in names
        }
        plain = [name for name in names if name not in sparse and name not in sparse.values()]
        chunk = self._count_documents(chunk, plain, sparse)
        self._place_new_fields(chunk, plain)
        cut = [name for name in plain if name not in self.sides.context]
        for name in cut:
            chunk = self._check_length(chunk, name)
        for name, owners in sparse.items():
            chunk = self._check_triple(chunk, name, owners)

        sizes = chunk.frame[_SIZE].to_numpy()
        columns = [self._cut(chunk.frame[name], sizes) for name in cut]
        columns += [
            self._by_owner(chunk.frame[name], chunk.frame[sparse[name]], sizes) for name in sparse
        ]
        queries = chunk.with_frame(pl.DataFrame([chunk.frame[n] for n in plain if n not in cut]))
        return Lists(queries, pl.DataFrame(columns), np.repeat(np.arange(len(chunk)), sizes))

    def _count_documents(self, chunk: Chunk, plain: list[str], sparse: dict[str, str]) -> Chunk:
        """Counts each record's labels or, without any, goes by its other fields' lengths."""
        sizes = np.zeros(len(chunk), np.int64)
        for name, length in self.sides.lengths.items():
            if length and name in plain and name not in self.sides.context:
                sizes = np.maximum(sizes, -(-_lengths(chunk.frame[name]) // length))
        for owners in set(sparse.values()):
            last = chunk.frame[owners].list.max().fill_null(-1).cast(pl.Int64).to_numpy()
            sizes = np.where(sizes > 0, sizes, np.clip(last + 1, 0, 1 << 20))
        for name in reversed([name for name in self.sides.labels if name in plain]):
            labels = _lengths(chunk.frame[name])
            sizes = np.where(labels > 0, labels, sizes)
        if not sizes.any() and not set(self.sides.labels) & set(plain):
            wanted = " or ".join(map(quote, self.sides.labels))
            problem = f"has no feature {wanted} to count its documents by. Name it as `label`."
            raise chunk.error(0, None, problem)
        return chunk.with_frame(chunk.frame.with_columns(pl.Series(_SIZE, sizes)))

    def _place_new_fields(self, chunk: Chunk, names: list[str]) -> None:
        """For fields with no spec, infers whether they are the query's, or else their length."""
        sides, sizes = self.sides, chunk.frame[_SIZE].to_numpy()
        for name in names:
            lengths = _lengths(chunk.frame[name])
            present = (lengths > 0) & (sizes > 0)
            if name in sides.context or name in sides.lengths or not present.any():
                continue
            # Only a single value or sparse vector beside several documents is taken for the
            # query's. Any other length that doesn't fit the documents is a fault.
            of_query = lengths.max() == 1 or _is_lone_sparse(name)
            if name not in sides.documents and of_query and sizes[present].max() > 1:
                sides.context.add(name)
            elif not name.endswith(_OLD_SPARSE) and not _is_lone_sparse(name):
                each = np.maximum(1, np.rint(lengths[present] / sizes[present]).astype(np.int64))
                sides.lengths[name] = int(np.bincount(each).argmax())

    def _check_length(self, chunk: Chunk, name: str) -> Chunk:
        lengths, sizes = _lengths(chunk.frame[name]), chunk.frame[_SIZE].to_numpy()
        if each := self.sides.lengths.get(name):
            bad, rule = lengths != each * sizes, f"{each} for each"
        elif _is_lone_sparse(name):
            bad, rule = sizes != 1, f"a field ending in {_INDICES} to tell them apart"
        else:
            bad, rule = (sizes == 0) | (lengths % np.maximum(sizes, 1) > 0), "as many for each"
        if not (bad := bad & (lengths > 0)).any():
            return chunk
        row = bad.argmax()
        problem = (
            f"has {lengths[row]} values, but the record's {sizes[row]} documents need {rule}. Fix "
            "the record, give the feature's spec its `shape`, or name it in `context`."
        )
        return chunk.reject(bad, name, problem, self.reading.ledger)

    def _check_triple(self, chunk: Chunk, name: str, owners: str) -> Chunk:
        """Rejects records in which an entry of a sparse field has no document, or a wrong one."""
        found, wanted = _lengths(chunk.frame[name]), _lengths(chunk.frame[owners])
        if (bad := found != wanted).any():
            problem = f"has {found[bad][0]} values, but {quote(owners)} has {wanted[bad][0]}. "
            chunk = chunk.reject(bad, name, problem + REMEDY, self.reading.ledger)
        column, sizes = chunk.frame[owners], chunk.frame[_SIZE]
        if column.dtype != pl.List(pl.Int64):
            raise chunk.error(0, owners, "holds no integers. Write indices as an int64_list.")
        low, high = column.list.min(), column.list.max()
        if not (bad := ((low < 0) | (high >= sizes)).fill_null(False)).any():
            return chunk
        row = bad.arg_true()[0]
        value = low[row] if low[row] < 0 else high[row]
        problem = f'"{value}" is not a document from 0 to {sizes[row] - 1}. {REMEDY}'
        return chunk.reject(bad, owners, problem, self.reading.ledger)

    def _cut(self, column: pl.Series, sizes: np.ndarray) -> pl.Series:
        """Splits values evenly: [1, 2, 3, 4] in a record of 2 documents -> [1, 2], [3, 4]."""
        lengths = np.repeat(_lengths(column) // np.maximum(sizes, 1), sizes)
        return lists_of(column.name, self._parser.kinds[column.name], _flat(column), lengths)

    def _by_owner(self, column: pl.Series, owners: pl.Series, sizes: np.ndarray) -> pl.Series:
        """Gives each value to its document: [7, 8, 9] with owners [1, 0, 1] -> [8], [7, 9]."""
        rows = np.repeat(offsets_of(sizes)[:-1], _lengths(owners)) + _flat(owners)
        values = _flat(column)[np.argsort(rows, kind="stable")]
        lengths = np.bincount(rows, minlength=sizes.sum())
        return lists_of(column.name, self._parser.kinds[column.name], values, lengths)


def _owners_field(name: str) -> str:
    """`s_indices0` for `s_indices1` and `s_values`; an empty string for any other field."""
    for suffix in (_INDICES, _VALUES):
        if name.endswith(suffix):
            return name.removesuffix(suffix) + _OWNERS
    return ""


def _is_lone_sparse(name: str) -> bool:
    """Whether a field outside any triple is one item's sparse vector."""
    return name.endswith((_OWNERS, _VALUES))


def _lengths(column: pl.Series) -> np.ndarray:
    return column.list.len().fill_null(0).to_numpy().astype(np.int64)


def _flat(column: pl.Series) -> np.ndarray:
    return column.explode(empty_as_null=False, keep_nulls=False).to_numpy()
