"""The text modules whose examples are rows: classification and translation."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.engine.arrays import Batch
from keras_datamodule.engine.plan.examples import Examples, Ids, Selection, as_array
from keras_datamodule.engine.plan.randomness import key_of
from keras_datamodule.engine.plan.steps import Plan
from keras_datamodule.engine.store.columns import Part
from keras_datamodule.errors import quote
from keras_datamodule.features import feature_set
from keras_datamodule.features.feature_set import FeatureSet
from keras_datamodule.features.inference import check_specs
from keras_datamodule.features.labels import Classes
from keras_datamodule.features.predictions import id_frame
from keras_datamodule.features.spec import Spec
from keras_datamodule.features.text import texts_of
from keras_datamodule.features.tokenizer import Markers
from keras_datamodule.kinds.text import pictures
from keras_datamodule.kinds.text.admission import admit, lengths_of
from keras_datamodule.kinds.text.fields import TokenField, start_and_end
from keras_datamodule.kinds.text.module import TextModule, TextOptions, suffix_of
from keras_datamodule.kinds.text.noise import Noise
from keras_datamodule.kinds.text.roles import Roles
from keras_datamodule.module.kind import Job
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.sources import Mixture, is_path
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.types.ids import id_types

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_WEIGHT = "weight"


class RowOptions(TextOptions, total=False):
    """The keywords that classification and translation share. `RowModule` describes them."""

    weight: str | None
    id: str | Sequence[str] | None
    features: Any
    add_markers: bool
    pad_to_max_length: bool
    word_dropout: float
    word_replacement: float
    word_shuffle: int


@dataclass(frozen=True)
class Rows:
    """A source, read and screened."""

    chunks: Spool
    specs: Mapping[str, Mapping[str, Spec]]
    layout: dict[str, Any]


class RowModule(TextModule):
    """A text module with an example in each row.

    Args:
        train: As for `DataModule`.
        weight: The column of each example's weight. By default an aligned file under the key
            "weight", if there is one. Where eval or test lacks the column, every example weighs 1.
        id: The column, or columns, that `kdm.predict` gives back.
        features: More columns for `x`: their names, or a dict of specs. The label's spec may stand
            here too.
        add_markers: Whether input texts get the start and end tokens. A pretrained tokenizer that
            has its own way, such as BERT's, adds them anyway.
        pad_to_max_length: Whether every batch has the width `max_length`.
        word_dropout: In training, the chance that a word of the input is left out.
        word_replacement: The chance that it becomes the unknown token.
        word_shuffle: How many places it may move.
        **options: Those of `TextModule`.
    """

    _VIEW_ARGUMENTS: ClassVar[tuple[str, ...]] = (
        *("add_markers", "pad_to_max_length"),
        *("word_dropout", "word_replacement", "word_shuffle"),
    )
    _FIRST_PREFIX: ClassVar[str] = ""  # Of the first input's keys. Others go by their column.

    # A subclass sets these before it calls this constructor.
    _inputs: tuple[str, ...]
    _target: str | None = None
    _label: str | None = None

    _target_fields: Sequence[TokenField] = ()

    def __init__(
        self,
        train: Any = None,
        *,
        weight: str | None = None,
        id: str | Sequence[str] | None = None,
        features: Any = None,
        add_markers: bool = False,
        pad_to_max_length: bool = False,
        word_dropout: float = 0.0,
        word_replacement: float = 0.0,
        word_shuffle: int = 0,
        **options: Unpack[TextOptions],
    ) -> None:
        super().__init__(train, **options)
        given = check_specs("features", features)
        weight, ids = checks.column("weight", weight), checks.names("id", id)
        named = {*self._inputs, self._target, self._label, *ids, *given}
        if (self._label or self._target) and _WEIGHT not in named and _has_weight_file(train):
            weight = weight or _WEIGHT
        self._roles = Roles(self._inputs, self._target, self._label, weight, ids, given)
        self._add_markers = checks.flag("add_markers", add_markers)
        self._noise = Noise(word_dropout, word_replacement, word_shuffle)
        self._is_fixed = checks.flag("pad_to_max_length", pad_to_max_length)
        limits = [recipe.max_length or 0 for recipe in self._recipes.values()]
        if self._is_fixed and (not all(limits) or self._lengths.sets_buckets):
            raise ValueError(
                "`pad_to_max_length` needs a `max_length` for all text, and no buckets."
            )
        if self._is_fixed:
            self._lengths.rows_for(max(limits), "max_length")
        if self._lengths.too_long == "drop" and not (any(limits) or self._lengths.batch_tokens):
            raise ValueError('too_long="drop" needs `max_length` to say what is too long.')

    @property
    def vocab_sizes(self) -> dict[str, int]:
        """For each categorical, text or sparse column of `features`, its `Embedding`'s size."""
        self._ensure_learnt()
        return self._x.sizes()

    # Preparing.

    def _only_column(self, split: str) -> str | None:
        needed, _ = self._roles.columns(split)
        return needed[0] if len(needed) == 1 else None

    def _is_table(self, path: str, split: str) -> bool:
        like_train = (self._learnt or {}).get("table_suffixes", ())
        return super()._is_table(path, split) or suffix_of(path) in like_train

    def _load(self, job: Job) -> Rows:
        labelled, ledger = job.split != "predict", job.reading.ledger
        columns, optional = self._roles.columns(job.split)
        types = {} if labelled else id_types(self._roles.ids, job.sources)
        types |= (self._learnt or {}).get("column_types", {}) | self._roles.types()
        table = self._read_texts(job, columns=columns, optional=optional, others=False, types=types)
        remedy = "Name it in `features`, `weight` or `id`, or take it out of the dict."
        self._report_unused(job, [*columns, *optional, *self._roles.ids], remedy)
        chunks = table.chunks
        specs = self._roles.bind(chunks) if self._learnt is None else {}
        learnt = [own for own in self._sets(labelled) if own.specs] if self._learnt else []

        def screen(chunk: Chunk) -> Chunk:
            if labelled and (weight := self._roles.weight) and weight not in chunk.frame:
                ledger.count(f"examples that weigh 1, for lack of {quote(weight)}", len(chunk))
                chunk = chunk.with_frame(chunk.frame.with_columns(pl.lit(1.0).alias(weight)))
            for own in specs.values():
                chunk = feature_set.screen(own, chunk, ledger)
            for features in learnt:
                chunk = features.screen(chunk, ledger)
            return chunk

        if learnt or any(specs.values()):
            chunks = Spool(map(screen, chunks), job.reading.scratch)
        job.count_units(chunks.sources() if chunks.rows else np.zeros(0, int))
        files = [path for source in job.sources for path in source.files]
        suffixes = {suffix_of(path) for path in files if not self._line_column(path, job.split)}
        return Rows(
            chunks, specs, {"column_types": table.types, "table_suffixes": sorted(suffixes)}
        )

    def _learn(self, loaded: Rows, is_train: np.ndarray | None) -> dict[str, Any]:
        def rows(columns: Sequence[str]) -> Iterator[Chunk]:
            return loaded.chunks.select(columns, is_train)

        def texts(columns: Sequence[str]) -> Iterator[pl.Series]:
            return (texts_of(chunk, column) for chunk in rows(columns) for column in columns)

        passes: dict[str, feature_set.Pass] = dict.fromkeys(loaded.specs, rows)
        if any(isinstance(spec, Classes) for spec in loaded.specs["y"].values()):
            passes["y"] = loaded.chunks.select  # A hold-out can take every row of a rare class.
        sets = {p: FeatureSet.fit(own, passes[p]).state() for p, own in loaded.specs.items()}
        by_side = {side: texts(columns) for side, columns in self._vocabularies().items()}
        return {**loaded.layout, **sets, "tokenizers": self._learn_tokenizers(by_side)}

    def _vocabularies(self) -> dict[str, Sequence[str]]:
        """The columns that each side's tokenizer is learnt from."""
        return {self._SIDES[0]: self._roles.texts}

    def _restore(self, learnt: Mapping[str, Any]) -> None:
        super()._restore(learnt)
        self._x, self._y, self._weight = (
            FeatureSet.from_state(learnt[part], part) for part in ("x", "y", "weight")
        )
        # A loaded module may lack the source that named the weights.
        self._roles = replace(self._roles, weight=next(iter(self._weight.specs), None))
        side = self._SIDES[0]
        tokenizer, limit = self._tokenizers[side], self._recipes[side].max_length
        markers = tokenizer.markers
        if self._add_markers and not markers.size:
            start, end = start_and_end(tokenizer)
            markers = Markers((start,), (end,))
        prefixes = [self._FIRST_PREFIX, *(f"{column}_" for column in self._inputs[1:])]
        self._input_fields = [
            TokenField(column, prefix, tokenizer, markers, limit)
            for column, prefix in zip(self._inputs, prefixes, strict=True)
        ]

    def _sets(self, labelled: bool) -> tuple[FeatureSet, ...]:
        return (self._x, self._y, self._weight) if labelled else (self._x,)

    def _fields(self, labelled: bool) -> list[TokenField]:
        return [*self._input_fields, *(self._target_fields if labelled else ())]

    def _encode(self, loaded: Rows, job: Job) -> None:
        labelled = job.split != "predict"
        for chunk in loaded.chunks:
            for field in self._fields(labelled):
                texts = texts_of(chunk, field.column)
                job.part.append({field.stored: field.tokenizer.encode_column(texts)})
            for features in self._sets(labelled):
                job.part.append(features.encode(chunk, job.reading.ledger))
            job.part.append_frame("places", chunk.places)
        if labelled:
            self._cover_classes(self._y, loaded.chunks.select, job.reading.ledger)
        if not labelled and (
            keys := [key for key in self._roles.ids if key in loaded.chunks.schema]
        ):
            untyped = [key for key in keys if loaded.layout["column_types"][key] == "id"]
            job.part.append_frame("keys", id_frame(loaded.chunks, keys, untyped))

    # Batching.

    def _examples(self, part: Part, split: str, units: Ids) -> Examples:
        labelled = split != "predict"
        inputs, targets = self._input_fields, self._target_fields if labelled else ()
        ids, lengths, notes = admit(part, inputs, targets, units, split, self._lengths)
        widths = self._x.widths(part, as_array(ids)) if self._x.specs else {}
        budget, buckets, fixed = self._lengths.batch_tokens, None, {}
        if self._is_fixed:
            fixed = {field.column: field.max_length or 0 for field in (*inputs, *targets)}
            rows = self._lengths.rows_for(max(fixed.values()), "max_length")
            budget = rows and rows * max(widths.values(), default=1)  # The plan counts free axes.
        else:
            widths |= {column: int(own.max(initial=1)) for column, own in lengths.items()}
            # `model.predict` can't join sequences of different widths; a label has no width.
            if len(ids) and (labelled or self._label):
                buckets = self._lengths.buckets(lengths, in_order=not labelled)

        def gather(selection: Selection) -> Batch:
            if fixed:
                selection = replace(selection, widths={**selection.widths, **fixed})
            return self._gather(part, selection, labelled)

        return Examples(
            ids,
            gather,
            widths,
            buckets,
            budget,
            self._lengths.batch_multiple,
            token_weights=self._target is not None,
            notes=notes,
        )

    def _gather(self, part: Part, selection: Selection, labelled: bool) -> Batch:
        rows, widths, key = selection.ids, selection.widths, selection.key
        x: dict[str, Any] = {}
        for field in self._input_fields:
            texts, own = part[field.stored], rows
            if self._noise and key is not None:
                texts = self._noise.apply(texts, rows, key_of(key, field.column), field.tokenizer)
                own = np.arange(len(rows))
            x |= field.inputs(*field.pad(texts, own, widths[field.column]))
        if self._x.specs:
            x |= self._x.gather(part, rows, widths)
        label, weight = self._label, self._roles.weight
        return Batch(
            x,
            self._y.gather(part, rows)[label] if labelled and label else None,
            self._weight.gather(part, rows)[weight] if labelled and weight else None,
        )

    # Reports.

    def _frame(self, part: Part, columns: Mapping[str, Any]) -> pl.DataFrame:
        """Predictions beside the ids of their rows."""
        rows = pl.DataFrame({"row": np.arange(sum(part.info["units"]))})
        keys = part.frame("keys") if "keys" in part else rows
        return keys.with_columns(**columns)

    def _details(self) -> dict[str, Any]:
        shares = {split: f"{self._padding_share(split):.1%}" for split in self._stored().splits}
        return super()._details() | {"padding": shares} | self._x.summaries() | self._y.summaries()

    def _padding_share(self, split: str, batches: int = 2000) -> float:
        """The share of padding among the text's positions, in the first batches of an epoch."""
        part, fields = self._stored().parts[split], self._fields(labelled=True)
        plan = Plan(self._stored().examples[split], self._batching(split), self._sampling(split))
        steps = plan.take(0, 0, batches)
        real = sum(lengths_of(part, field, steps.ids).sum() for field in fields)
        widths = sum(steps.widths.get(f.column, np.array(f.max_length)) for f in fields)
        return float(1 - real / (steps.sizes * widths).sum())

    def _draw_lengths(self, figure: "Figure", more: int = 0) -> Sequence["Axes"]:
        """Draws a panel for each text, and returns them with `more` empty ones."""
        stored, fields = self._stored(), self._fields(labelled=True)
        figure.set_size_inches(10, 3.5)
        panels = figure.subplots(1, len(fields) + more, squeeze=False)[0]
        buckets = stored.examples["train"].buckets
        for axes, field in zip(panels, fields, strict=False):
            lengths = {
                split: lengths_of(stored.parts[split], field, examples.ids)
                for split, examples in stored.examples.items()
            }
            widths = buckets.widths[field.column] if buckets else np.array([field.max_length])
            pictures.draw_lengths(axes, field.column, lengths, widths)
        return list(panels)


def _has_weight_file(source: Any) -> bool:
    """Whether a dict names files as its weights. A table's "weight" could be any feature."""
    if isinstance(source, Mixture):
        return any(map(_has_weight_file, source.sources))
    column = source.get(_WEIGHT) if isinstance(source, Mapping) else None
    if isinstance(column, list | tuple) and column:
        return isinstance(column[0], os.PathLike)
    return is_path(column)
