"""`TextRowKind`: rows whose `x` has token ids beside any other features."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from keras_datamodule.engine.plan.examples import as_array
from keras_datamodule.engine.plan.randomness import key_of
from keras_datamodule.errors import quote
from keras_datamodule.features.categorical import Categorical
from keras_datamodule.features.feature_set import fields_of
from keras_datamodule.features.inference import infer_specs
from keras_datamodule.features.spec import Spec
from keras_datamodule.features.text import Text, texts_of
from keras_datamodule.features.tokenizer import Markers, Tokenizer
from keras_datamodule.kind import Batch, Examples, Ids, Job, Json, Overview, Part, Selection
from keras_datamodule.kind.graph import ServingGraph
from keras_datamodule.kind.request import Extras
from keras_datamodule.kind.rows.kind import LoadedRows, RowKind, Wanted
from keras_datamodule.kind.rows.roles import Roles
from keras_datamodule.kind.screening import Screen, screened
from keras_datamodule.kinds.text.admission import admit
from keras_datamodule.kinds.text.fields import (
    UNMARKED,
    PairField,
    TextRowState,
    TokenField,
    stored_name,
)
from keras_datamodule.kinds.text.graph import text_graph
from keras_datamodule.kinds.text.kind import TextKind
from keras_datamodule.kinds.text.noise import Noise
from keras_datamodule.kinds.text.reading import (
    LineRule,
    read_texts,
    report_unused,
    suffixes_of_tables,
)
from keras_datamodule.kinds.text.reports import TextReport, TextRowReport
from keras_datamodule.kinds.text.tokens import bare_ids, encode_texts, start_and_end
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.tables import Table


@dataclass(frozen=True, kw_only=True)
class TextRowKind(TextKind, RowKind[TextRowState]):
    """Texts with a label, or with none. `RowModule` describes the settings.

    Attributes:
        inputs: The columns of text that go into `x`.
        targets: The column that holds the right answer as text or as tags, if there is one.
        pair: The column that is joined to the first input, if there is one.
        has_segments: Whether the first input has `segment_ids`.
        first_prefix: Starts the keys of the first input. The others' start with their column.
    """

    roles: Roles
    inputs: tuple[str, ...]
    targets: tuple[str, ...] = ()
    pair: tuple[str, ...] = ()
    has_segments: bool = False
    add_markers: bool
    pads_to_max_length: bool
    noise: Noise

    first_prefix: ClassVar[str] = ""
    report_class: ClassVar[type[TextReport]] = TextRowReport
    view_arguments = (
        *TextKind.view_arguments,
        *("add_markers", "pad_to_max_length", "word_dropout", "word_replacement", "word_shuffle"),
        "segment_ids",
    )

    def __post_init__(self) -> None:
        roles = self.roles
        features = [name for name in roles.given if name not in roles.labels]
        names = [*self.texts("train"), *roles.labels, *roles.weight, *features]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"The column {quote(repeated)} is given two roles. Give it one.")
        limits = [spec.max_length or 0 for spec in self.text_specs.values()]
        if self.pads_to_max_length:
            if not all(limits) or self.lengths.sets_buckets:
                raise ValueError(
                    "`pad_to_max_length` needs a `max_length` for all text, and no buckets."
                )
            self.lengths.rows_for(max(limits), "max_length")
        if self.lengths.too_long == "drop" and not (any(limits) or self.lengths.batch_tokens):
            raise ValueError('too_long="drop" needs `max_length` to say what is too long.')

    def texts(self, split: str) -> tuple[str, ...]:
        """The columns that are tokenised."""
        return self.inputs + self.pair + (() if split == "predict" else self.targets)

    def side_of(self, column: str) -> str:
        """The side whose tokenizer a column takes."""
        return list(self.text_specs)[-1 if column in self.targets else 0]

    def line_rule(self, split: str, state: TextRowState | None) -> LineRule:
        specs = self.roles.features if split == "predict" else self.roles.wanted
        others = [name for name in fields_of(specs)[0] if not self.may_lack(split, name)]
        needed = [*self.texts(split), *others]
        column = needed[0] if len(needed) == 1 else None
        return LineRule(column, state.table_suffixes if state else ())

    def may_lack(self, split: str, column: str) -> bool:
        if column in self.roles.weight:  # Weights often exist for training alone.
            return split != "train"
        return column in self.roles.ids and column not in {*self.texts(split), *self.roles.wanted}

    def read(self, job: Job, specs: Wanted, state: TextRowState | None) -> LoadedRows:
        specs = {**dict.fromkeys(self.texts(job.split), Text()), **specs}
        wanted, rule = self.columns(job, specs, state), self.line_rule(job.split, state)
        table = self.table(job, rule, wanted)
        remedy = "Name it in `features`, `weight` or `id`, or take it out of the dict."
        report_unused(job, [*wanted["columns"], *wanted["optional"], *self.roles.splitters], remedy)
        chunks = table.chunks
        if lacking := [n for n in self.roles.weight if n in specs and n not in chunks.schema]:
            note = f"examples that weigh 1, for lack of {quote(lacking[0])}"
            job.reading.ledger.count(note, chunks.rows)
            chunks = Spool((_with_ones(chunk, lacking[0]) for chunk in chunks), job.reading.scratch)
        form = {
            "column_types": self._lasting_types(table, job.split, specs),
            "table_suffixes": suffixes_of_tables(job, rule),
        }
        if state is None:
            _warn_of_tags(chunks, self.inputs[0], self.roles.labels)
        chunks = screened(chunks, self.text_screens(chunks, job.split, state), job)
        return LoadedRows(chunks, table.types, form)

    def _lasting_types(self, table: Table, split: str, specs: Wanted) -> dict[str, Any]:
        """The column types that later sources are read with too. Ids and groups are left open."""
        left_open = {*self.roles.ids, *self.roles.splitters} - specs.keys()
        # Train's texts may be lists, of words or of ids, where a later source has strings.
        schema = table.chunks.schema
        left_open |= {name for name in self.texts(split) if schema.get(name, pl.Null()).is_nested()}
        return {name: type_ for name, type_ in table.types.items() if name not in left_open}

    def text_screens(self, chunks: Spool, split: str, state: Any) -> list[Screen]:
        """The checks that each row's texts must pass before anything is learnt from them."""
        given = self.given_ids(chunks, split, state)
        return [self.id_screen(column, self.side_of(column), state) for column in given]

    def table(self, job: Job, rule: LineRule, wanted: Mapping[str, Any]) -> Table:
        """Reads the wanted columns of the sources."""
        return read_texts(job, rule, **wanted)

    def given_ids(self, chunks: Spool, split: str, state: TextRowState | None) -> list[str]:
        """The columns of a source that hold token ids in place of text."""
        return self.id_columns(chunks, self.texts(split), state)

    def features(self, rows: LoadedRows, job: Job) -> dict[str, Spec]:
        open_names = [name for name, spec in self.roles.features.items() if spec is None]
        inferred = infer_specs(open_names, rows.chunks.select(open_names))
        return {
            n: spec or inferred.get(n) or Categorical() for n, spec in self.roles.features.items()
        }

    def classes(self, rows: LoadedRows) -> pl.Series | None:
        for labels in map(rows.chunks.column, self.roles.labels):
            if not (labels.dtype.is_nested() or labels.dtype.is_float()):
                return labels  # Unlike in records, whole numbers are taken for classes.
        return super().classes(rows)

    def vocabularies(self) -> Mapping[str, Sequence[str]]:
        """The columns that each side's tokenizer is learnt from."""
        return {self.input_side: self.texts("train")}

    def learn(self, loaded: LoadedRows, is_train: np.ndarray | None) -> Json:
        of_text = self.learn_text(loaded.chunks, is_train)
        return super().learn(loaded, is_train) | of_text

    def learn_text(self, chunks: Spool, is_train: np.ndarray | None) -> Json:
        """What is learnt beside the other features: the tokenizer of each side."""

        def texts(columns: Sequence[str]) -> Iterator[pl.Series]:
            train = chunks.select(columns, is_train)
            return (texts_of(chunk, column) for chunk in train for column in columns)

        tokenizers = {
            side: self.make_tokenizer(side, chunks, columns, texts(columns))
            for side, columns in self.vocabularies().items()
        }
        return self.saved_tokenizers(tokenizers)

    def restore(self, learnt: Json) -> TextRowState:
        tokenizers = self.restore_tokenizers(learnt)
        return TextRowState(learnt, tokenizers, self.input_fields(tokenizers))

    def input_fields(self, tokenizers: Mapping[str, Tokenizer]) -> list[TokenField]:
        """How each of `inputs` goes into `x`."""
        tokenizer = tokenizers[self.input_side]
        markers = tokenizer.markers
        if self.add_markers and not markers.size:
            start, end = start_and_end(tokenizer)
            markers = Markers((start,), (end,))
        shared = tokenizer, markers, self.input_spec.max_length, self.tokens.keeps_end
        first = TokenField(self.inputs[0], self.first_prefix, *shared, self.has_segments)
        if self.pair:
            joint = tokenizer.pair_markers(markers)
            first = PairField(**vars(first), second=self.pair[0], joint=joint)
        return [first, *(TokenField(name, f"{name}_", *shared) for name in self.inputs[1:])]

    def encode(self, loaded: LoadedRows, state: TextRowState, job: Job) -> Json | None:
        given = self.given_ids(loaded.chunks, job.split, state)
        learnt = super().encode(loaded, state, job)
        job.part.info[UNMARKED] = [] if self.add_markers else given
        for chunk in loaded.chunks:
            self.encode_tokens(chunk, given, state, job)
            job.part.append_frame("places", chunk.places)
        return learnt

    def encode_tokens(self, chunk: Chunk, given: list[str], state: TextRowState, job: Job) -> None:
        """Stores the ids of a chunk's texts. The columns in `given` are ids already."""
        for column in self.texts(job.split):
            tokenizer = state.tokenizers[self.side_of(column)]
            if column in given:
                ids = bare_ids(chunk, column, tokenizer, adds_end=column in self.targets)
            else:
                ids = encode_texts(chunk, column, tokenizer, job.reading.ledger)
            job.part.append({stored_name(column): ids})

    def examples(self, part: Part, state: TextRowState, split: str, units: Ids) -> Examples:
        labelled, state = split != "predict", state.for_part(part)
        targets = state.targets if labelled else ()
        ids, lengths, notes = admit(part, state.inputs, targets, units, split, self.lengths)

        def gather(selection: Selection) -> Batch:
            return self.gather(part, state, selection, labelled)

        return replace(self.batched(part, state, split, ids, lengths, gather, ids), notes=notes)

    def batched(
        self,
        part: Part,
        state: TextRowState,
        split: str,
        ids: Ids,
        lengths: Mapping[str, np.ndarray],
        gather: Callable[[Selection], Batch],
        rows: Ids,
    ) -> Examples:
        """Makes the `Examples`, with the widths, buckets and token budget that the options ask for.

        Args:
            lengths: For each text column, the length of each of `ids`.
            rows: The stored rows that the examples come from, which hold their other features.
        """
        labelled = split != "predict"
        widths = state.x.widths(part, as_array(rows)) if state.x.specs else {}
        budget, buckets, fixed = self.lengths.batch_tokens, None, {}
        if self.pads_to_max_length:
            fixed = {field.column: field.max_length or 0 for field in state.fields(labelled)}
            count = self.lengths.rows_for(max(fixed.values()), "max_length")
            # The plan divides the budget by the widest free axis, and fixed texts aren't one.
            budget = count and count * max(widths.values(), default=1)
        else:
            widths |= {column: int(each.max(initial=1)) for column, each in lengths.items()}
            # A model with no label often has an output for each token. To be joined, its
            # predictions must all have one width, so they get no buckets.
            if len(ids) and (labelled or self.roles.labels):
                buckets = self.lengths.buckets(lengths, in_order=not labelled)

        def at_fixed_widths(selection: Selection) -> Batch:
            return gather(replace(selection, widths={**selection.widths, **fixed}))

        multiple, by_token = self.lengths.batch_multiple, bool(self.targets)
        gathers = at_fixed_widths if fixed else gather
        return Examples(ids, gathers, widths, buckets, budget, multiple, token_weights=by_token)

    def gather(
        self, part: Part, state: TextRowState, selection: Selection, labelled: bool
    ) -> Batch:
        """The batch of some stored rows, with noise in its inputs if it is for training."""
        rows, widths, key = selection.ids, selection.widths, selection.key
        x: dict[str, Any] = {}
        for field in state.inputs:
            texts, picked = [part[stored_name(column)] for column in field.columns], rows
            if self.noise and key is not None:
                texts = [
                    self.noise.apply(text, rows, key_of(key, column), field.tokenizer)
                    for text, column in zip(texts, field.columns, strict=True)
                ]
                picked = np.arange(len(rows))
            x |= field.gather(texts, picked, widths[field.column])
        if state.x.specs:
            x |= state.x.gather(part, rows, widths)
        return state.with_labels(x, part, rows, None) if labelled else Batch(x)

    def graph(self, model: Any, state: TextRowState, extras: Extras) -> ServingGraph:
        if type(self) is not TextRowKind:  # Subclasses predict texts or tags, which needs Python.
            return super().graph(model, state, extras)
        return text_graph(model, state, extras, self.pads_to_max_length)

    def report(self, overview: Overview, state: TextRowState) -> TextReport:
        return self.report_class(overview, state, self.text_specs)


def _warn_of_tags(chunks: Spool, text: str, labels: Sequence[str]) -> None:
    """Warns if a label has an entry for each word, as the user probably meant to tag words."""
    for label in labels:
        if chunks.rows and all(chunks.schema[name] == pl.List for name in (text, label)):
            frame = next(chunks.select([text, label])).frame
            words, classes = frame[text].list.len(), frame[label].list.len()
            if words.equals(classes) and words.n_unique() > 1:
                warnings.warn(
                    f"{quote(label)} has an entry for each token of {quote(text)}, and is taken "
                    "for labels of the whole text. To tag words, use TaggingDataModule.",
                    stacklevel=2,
                )


def _with_ones(chunk: Chunk, column: str) -> Chunk:
    return chunk.with_frame(chunk.frame.with_columns(pl.lit(1.0).alias(column)))
