"""`RecordKind`: rows from tables or from TFRecord files of `tf.train.Example`."""

import functools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from keras_datamodule.engine.plan.examples import as_array
from keras_datamodule.errors import quote
from keras_datamodule.features.categorical import Categorical
from keras_datamodule.features.inference import infer_specs
from keras_datamodule.features.spec import Spec
from keras_datamodule.kind import Batch, Examples, Ids, Job, Json, Overview, Part, Selection
from keras_datamodule.kind.graph import ServingGraph
from keras_datamodule.kind.request import Extras
from keras_datamodule.kind.rows.kind import LoadedRows, RowKind, Wanted
from keras_datamodule.kind.rows.roles import Roles
from keras_datamodule.kind.screening import Screen
from keras_datamodule.kinds.records import reading
from keras_datamodule.kinds.records.graph import record_graph
from keras_datamodule.kinds.records.reports import RecordReport
from keras_datamodule.kinds.records.state import RecordState
from keras_datamodule.readers.agreement import agreed_examples
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.tfrecord.examples import ExampleTable, Field, read_examples
from keras_datamodule.readers.tfrecord.framing import read_records


@dataclass(frozen=True)
class SampleJob(Job):
    """A job that reads only these chunks of serialised Examples."""

    records: Iterator[Chunk]


@dataclass(frozen=True)
class RecordKind(RowKind[RecordState]):
    """One example in each record or row. `RecordDataModule` describes the settings."""

    roles: Roles
    as_matrix: bool

    view_arguments: ClassVar[tuple[str, ...]] = ("as_matrix",)

    def read(self, job: Job, specs: Wanted, state: RecordState | None) -> LoadedRows:
        wanted = self.columns(job, specs, state)
        wanted["others"] = state is None and not self.roles.features
        is_sample = isinstance(job, SampleJob)
        if not is_sample and (job.reads_by_hook or not reading.are_records(job.sources)):
            table = job.read_table(**wanted)
            return LoadedRows(table.chunks, table.types, {"column_types": table.types})
        del wanted["types"]
        fields = reading.record_fields(specs) | (state.fields if state else {})
        fields = {n: fields[n] for n in (*wanted["columns"], *wanted["optional"]) if n in fields}

        def parse(types: Mapping[str, Field], also: list[str]) -> ExampleTable:
            files = (c for s in job.sources for c in read_records(s.files, job.reading, s.index))
            records = job.records if isinstance(job, SampleJob) else files
            asked: dict[str, Any] = wanted | {"columns": [*wanted["columns"], *also]}
            return reading.parse(records, job.reading, specs, types, **asked)

        parsed = agreed_examples(parse, fields, job.reading.ledger)
        return LoadedRows(parsed.chunks, parsed.types, {"fields": parsed.types})

    def read_file(
        self, sources: Sequence[Source], surroundings: Reading, state: RecordState | None
    ) -> Iterator[Chunk]:
        if reading.are_records(sources):
            return iter(read_examples(sources, surroundings).chunks)
        return super().read_file(sources, surroundings, state)

    def features(self, rows: LoadedRows, job: Job) -> dict[str, Spec]:
        roles, chunks = self.roles, rows.chunks
        taken = {*roles.wanted, *roles.ids, *roles.splitters}
        given = roles.features or dict.fromkeys(name for name in chunks.schema if name not in taken)
        open_names = [name for name, spec in given.items() if spec is None]
        # A table file's integers become floats, since a later file may have 2.5 in that column.
        floats = "column_types" in rows.form and any(source.files for source in job.sources)
        inferred = infer_specs(open_names, chunks.select(open_names), roles.scale, floats)
        for name, spec in inferred.items():
            if isinstance(spec, Categorical) and reading.holds_dates(chunks, name):
                note = f"dates taken for categories (leave them out of `features`) in {quote(name)}"
                job.reading.ledger.count(note, chunks.rows)
        unusable = [name for name in open_names if name not in inferred]
        if unusable and roles.features:
            problem = (
                f"{chunks.schema[unusable[0]]} is neither numbers nor UTF-8 text. Give it a spec "
                "such as kdm.Raw() or kdm.Categorical(), or leave it out of `features`."
            )
            raise next(iter(chunks)).error(0, unusable[0], problem)
        if len(unusable) == len(given) and not roles.labels:
            problem = (
                "there is no feature of numbers or text. Name the `features`; for lists of "
                "documents, take kdm.RankingDataModule."
            )
            raise next(iter(chunks)).error(0, None, problem)
        if unusable:
            job.reading.ledger.detected["left out, as neither numbers nor text"] = unusable
            warnings.warn(
                f"Left out {', '.join(map(quote, unusable))}: neither numbers nor UTF-8 text. "
                "Name what you want in `features`; kdm.Raw() keeps bytes as they are.",
                stacklevel=2,
            )
        return {
            name: spec or inferred[name] for name, spec in given.items() if name not in unusable
        }

    def screens(self, rows: LoadedRows, job: Job) -> list[Screen]:
        required = reading.required(rows.specs.all) if "fields" in rows.form else []
        return [functools.partial(reading.screen_absent, required)]

    def restore(self, learnt: Json) -> RecordState:
        return RecordState(learnt, self.roles.labels_by_name, self.as_matrix)

    def examples(self, part: Part, state: RecordState, split: str, units: Ids) -> Examples:
        labelled = split != "predict"
        by_row: dict[str, np.ndarray] = {}
        for features in state.sets(labelled):
            by_row |= features.row_widths(part)

        def gather(selection: Selection) -> Batch:
            rows, widths, matrix = selection.ids, selection.widths, state.matrix
            x = matrix.gather(part, rows) if matrix else state.x.gather(part, rows, widths)
            return state.with_labels(x, part, rows, widths) if labelled else Batch(x)

        widest = {name: int(widths.max()) for name, widths in by_row.items()}
        notes = state.matrix.rounding_counts(part, as_array(units)) if state.matrix else {}
        return Examples(units, gather, widest, row_widths=by_row if labelled else {}, notes=notes)

    def graph(self, model: Any, state: RecordState, extras: Extras) -> ServingGraph:
        return record_graph(model, state, extras)

    def report(self, overview: Overview, state: RecordState) -> RecordReport:
        return RecordReport(overview, state)
