"""Reads a source of any ranking format as one table, with a row for each document."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from keras_datamodule.engine.store import pooling
from keras_datamodule.errors import DataError, quote
from keras_datamodule.features.categorical import Categorical
from keras_datamodule.features.feature_set import fields_of
from keras_datamodule.features.numeric import Numeric
from keras_datamodule.features.raw import Raw
from keras_datamodule.features.text import Text
from keras_datamodule.kind import Job
from keras_datamodule.kind.memory_job import MemoryJob
from keras_datamodule.kinds.ranking import matrix
from keras_datamodule.kinds.ranking.layout import (
    LABEL_NAMES,
    RECORD_FORMATS,
    ListLayout,
    first_of,
    length_of,
)
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers import libsvm
from keras_datamodule.readers.agreement import agreed_examples
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.access import read_head
from keras_datamodule.readers.files.checksums import is_tfrecord
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.tfrecord.detext import DeTextParser
from keras_datamodule.readers.tfrecord.examples import ExampleTable, Field, examples_from
from keras_datamodule.readers.tfrecord.framing import read_records
from keras_datamodule.readers.tfrecord.list_records import (
    LIST,
    ElwcParser,
    ExampleInExampleParser,
    SequenceParser,
    Sides,
    detect_format,
)
from keras_datamodule.readers.types.ids import id_types

_PARSERS: dict[str, Callable[..., Any]] = {
    "elwc": ElwcParser,
    "sequence_example": SequenceParser,
    "example_in_example": ExampleInExampleParser,
    "detext": DeTextParser,
}


@dataclasses.dataclass(frozen=True)
class DocumentRows:
    """A source as it was read, before its rows are checked and grouped.

    Attributes:
        layout: The one that was passed in, or what this source settled it as.
        key: The column whose equal values make a list.
        query: The column of query ids. A record is a list by itself, so it needn't have one.
        untyped: Whether the source is a text file, whose ids were read as strings. `kdm.predict`
            returns them as integers if they all look like integers.
    """

    chunks: Iterable[Chunk]
    layout: ListLayout
    key: str
    query: str | None
    untyped: bool = False


def read(job: Job, layout: ListLayout, format: str | None) -> DocumentRows:
    """Reads a job's sources in the given format, or in the one that they turn out to have."""
    sources, reading, labelled = job.sources, job.reading, job.split != "predict"
    if job.split != "train":
        layout = dataclasses.replace(layout, groups=(), time=())
    if format is None or not sources[0].files:
        format = reading.ledger.detected["format"] = detect(sources, reading, layout.format)
    # A request can't be a file, so for LibSVM it has the query and the feature as columns.
    is_request = isinstance(job, MemoryJob)
    if layout.settled and (format == "libsvm") != (layout.format == "libsvm") and not is_request:
        raise DataError(
            f'{sources[0]}: the format is "{format}", but train\'s is "{layout.format}". LibSVM '
            "numbers its features and the others name them, so give both in the same format."
        )
    if format == "libsvm":
        for path in (path for source in sources for path in source.files if labelled):
            if weights := libsvm.weight_file(path):
                raise DataError(f"{weights}: this holds weights for {path}. {libsvm.NO_WEIGHTS}")
        return _read_libsvm(sources, reading, layout)
    if format == "table":
        return _read_table(job, layout, labelled)
    return _read_records(job, layout, labelled, format)


def detect(sources: Sequence[Source], reading: Reading, trained_on: str | None = None) -> str:
    """The format of the sources, from the first file of each that is not empty."""
    found = {_detect(source, reading, trained_on): source for source in sources}
    if len(found) > 1:
        listed = " and ".join(f'{source} is "{name}"' for name, source in found.items())
        raise DataError(f"The sources of a mixture need one format, but {listed}. Convert one.")
    return next(iter(found))


def _detect(source: Source, reading: Reading, trained_on: str | None) -> str:
    for path in source.files:
        if not (head := read_head(path)):
            continue
        if is_tfrecord(head):
            # A ledger of its own, since reading the file will meet and count the same faults.
            quiet = dataclasses.replace(reading, ledger=Ledger(reading.ledger.skip_faults))
            return detect_format(next(read_records([path], quiet)))
        is_libsvm = (
            trained_on == "libsvm" or libsvm.looks_like_libsvm(head) or libsvm.side_file(path)
        )
        return "libsvm" if is_libsvm else "table"
    if source.files:
        raise DataError(f"{source}: the file is empty. Check the path, and what wrote it.")
    return "table"


def _read_libsvm(sources: Sequence[Source], reading: Reading, layout: ListLayout) -> DocumentRows:
    """Reads the labels, the ids and a single feature, which is a dense vector or a sparse one."""
    numeric = [spec for spec in layout.specs.values() if isinstance(spec, Numeric)]
    exact = bool(layout.scale) or any(spec.scale or spec.dtype != "float32" for spec in numeric)
    chunks: Iterable[Chunk] = (
        chunk
        for one in sources
        for chunk in libsvm.read_libsvm(one.files, reading, one.index, exact)
    )
    if not layout.settled:
        if layout.context or layout.weights or len(layout.labels) > 1:
            raise ValueError(
                f"{sources[0]} is LibSVM, which has one label and neither `context` nor `weight`."
            )
        if layout.splitters:
            raise ValueError(
                f"{sources[0]} is LibSVM, which has no column for `group` or `split_by_time`. Pass "
                "the data as a table, or give `eval` a file of its own."
            )
        indices = matrix.IndexRange(layout, reading)
        chunks = Spool(indices.watch(chunks), reading.scratch)
        has_labels = chunks.rows and chunks.column("label").is_not_null().any()
        has_labels = pooling.pooled(functools.partial(bool, has_labels), any)
        layout = dataclasses.replace(
            indices.settle(),
            format="libsvm",
            query="query",
            labels=("label",) if has_labels else (),
            id="docid",
            context={},
            settled=True,
        )
    rows = (part for chunk in chunks for part in matrix.from_pairs(chunk, layout, reading.ledger))
    return DocumentRows(rows, layout, "query", "query", untyped=True)


def _read_table(job: Job, layout: ListLayout, labelled: bool) -> DocumentRows:
    """Reads a table with a row for each document."""
    untyped = bool(id_types(["query"], job.sources))
    columns, optional = _wanted(layout, labelled, "table")
    types: dict[str, Any] = {}
    for name, spec in layout.specs.items():
        if isinstance(spec, Text | Raw):
            types[name] = "text"
        elif isinstance(spec, Categorical) and not spec.shape and untyped:
            types[name] = "string"
    if layout.format == "table":
        types |= layout.types
    for name in filter(None, [*layout.query_names("table"), *layout.id_names, *layout.groups]):
        if name not in layout.specs and name not in layout.time:
            types.pop(name, None)
            types |= {name: "id"} if untyped else {}
    table = job.read_table(
        columns=columns, optional=optional, others=layout.features is None, types=types
    )
    if not layout.settled:
        layout = layout.settle(table.chunks, "table", table.types, ())
    query = first_of(layout.query_names("table"), table.types)
    if query is None:
        raise DataError(
            f"{next(table.chunks.select([])).where(0)}: no column says which query a document "
            f"belongs to, such as {quote(layout.query or 'query')}. Name it as `query`."
        )
    return DocumentRows(table.chunks, layout, query, query, untyped)


def _read_records(job: Job, layout: ListLayout, labelled: bool, format: str) -> DocumentRows:
    """Reads TFRecords that hold a list each."""
    sources, reading = job.sources, job.reading
    columns, optional = _wanted(layout, labelled, format)
    defaulted = [name for name, spec in layout.specs.items() if _has_default(spec)]
    fields = _fields(layout, format)
    sides = _sides(layout, fields, format)

    def parse(types: Mapping[str, Field], also: list[str]) -> ExampleTable:
        return examples_from(
            (chunk for one in sources for chunk in read_records(one.files, reading, one.index)),
            reading,
            columns=[LIST, *(name for name in columns if name not in defaulted), *also],
            optional=[*optional, *defaulted],
            others=layout.features is None,
            types=types,
            complete=[name for name, spec in layout.specs.items() if _is_required(spec)],
            make_parser=functools.partial(_PARSERS[format], sides),
        )

    table = agreed_examples(parse, fields, reading.ledger)
    chunks, types = table.chunks, {name: table.types[name] for name in table.types if name != LIST}
    if not chunks.rows:
        return DocumentRows((), layout, LIST, None)
    if absent := [pl.lit(None).alias(name) for name in defaulted if name not in types]:
        filled = (chunk.with_frame(chunk.frame.with_columns(absent)) for chunk in chunks)
        chunks = Spool(filled, reading.scratch)
    if not layout.settled:
        context = pooling.pooled(lambda: sides.context, lambda own: sorted(set().union(*own)))
        layout = layout.settle(chunks, format, types, context)
    query = first_of(layout.query_names(format), types)
    # Plain Examples of one document each are a table, whose rows the query id brings together.
    is_table = query and format == "detext" and chunks.column(LIST).is_unique().all()
    is_table = pooling.pooled(functools.partial(bool, is_table), all)
    return DocumentRows(chunks, layout, query if query and is_table else LIST, query)


def _wanted(layout: ListLayout, labelled: bool, format: str) -> tuple[list[str], list[str]]:
    """The columns that must exist, and those to look for."""
    columns, optional = fields_of(layout.specs)
    if labelled:
        columns += [*layout.labels, *layout.weights, *layout.splitters]
    if format == "detext":
        optional += layout.labels  # They tell how many documents a record has.
    if not layout.settled:
        columns += filter(None, [layout.query, layout.id])
        optional += () if layout.labels else LABEL_NAMES
    optional += [*layout.query_names(format), *layout.id_names]
    return list(dict.fromkeys(columns)), [n for n in dict.fromkeys(optional) if n not in columns]


def _fields(layout: ListLayout, format: str) -> dict[str, Field]:
    """What is known of each field: its kind from train, and its length from train or its spec."""
    known = layout.types if layout.format in RECORD_FORMATS else {}
    fields = {name: Field(*field) for name, field in known.items()}
    lengths: dict[str, Any] = {LIST: 1}
    roles = [*(layout.labels or LABEL_NAMES), *layout.weights, *layout.splitters, layout.id]
    lengths |= dict.fromkeys(filter(None, roles), 1)
    for name, spec in layout.specs.items():
        if length := length_of(spec):
            lengths |= dict.fromkeys(spec.fields(name) + spec.candidates(name), length)
    for name, length in lengths.items():
        fields[name] = fields.get(name, Field())._replace(length=length)
    return fields


def _sides(layout: ListLayout, fields: dict[str, Field], format: str) -> Sides:
    """Tells the parser which fields belong to the documents, and which to the query."""
    labels = tuple(layout.labels or LABEL_NAMES)
    documents = set[str]().union(*fields_of(layout.features or {}))
    context = set[str]().union(*fields_of(layout.context or {}))
    documents.update(filter(None, [layout.document_weight]))
    of_query = {*layout.query_names(format), *filter(None, [layout.weight]), *layout.splitters}
    context |= of_query - documents
    lengths = {
        name: 0 if length == "ragged" else length for name, (_, length) in fields.items() if length
    }
    # DeText joins all the documents' values in one list, so each text must be a single string.
    lengths |= {name: 1 for name, spec in layout.specs.items() if isinstance(spec, Text)}
    return Sides({*documents, *labels, *layout.id_names} - context, context, labels, lengths)


def _has_default(spec: Any) -> bool:
    return getattr(spec, "default", None) is not None


def _is_required(spec: Any) -> bool:
    """Whether a document or a query that lacks the feature is a fault."""
    is_fixed = isinstance(spec, Numeric | Categorical) and isinstance(length_of(spec), int)
    return is_fixed and not _has_default(spec)
