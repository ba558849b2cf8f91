"""`RecordDataModule`: one example in each record or row."""

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.engine.arrays import Batch
from keras_datamodule.engine.plan.examples import Examples, Ids, Selection
from keras_datamodule.engine.plan.split import HoldOut
from keras_datamodule.engine.store.columns import Part
from keras_datamodule.errors import quote, suggest
from keras_datamodule.features import feature_set, scalers
from keras_datamodule.features.categorical import CategoricalEncoder
from keras_datamodule.features.inference import check_specs, column_types
from keras_datamodule.features.labels import ClassEncoder, Classes
from keras_datamodule.features.predictions import id_frame
from keras_datamodule.features.spec import Spec
from keras_datamodule.kinds.records import holding_out, reading, reports, stream_options
from keras_datamodule.kinds.records.layout import Layout, learn
from keras_datamodule.kinds.records.roles import Roles, Specs
from keras_datamodule.kinds.records.streaming import Sample, Streamed
from keras_datamodule.module import description
from keras_datamodule.module.kind import Job
from keras_datamodule.module.stored import Prepared, Sources
from keras_datamodule.module.tabular import TableModule, TableModuleOptions
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.tables import Table
from keras_datamodule.readers.tfrecord.examples import ExampleTable, read_examples
from keras_datamodule.readers.tfrecord.framing import read_records
from keras_datamodule.readers.types.ids import id_types

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_IDS = "ids"


@dataclass(frozen=True)
class Rows:
    """A source's good rows, with the specs that they were screened by and their reader's types."""

    chunks: Spool
    specs: Specs
    types: Mapping[str, Any]
    are_records: bool


class RecordDataModule(TableModule):
    """Examples of named features, from TFRecord files, tables or files of one value per line.

    A batch is `x`, a dict by feature name; then `y` if there is a label; then the weights, if any.

    Args:
        train: TFRecord files of `tf.train.Example`; CSV, TSV, Parquet, JSON Lines or xlsx files; a
            frame; a dict of arrays or line files; a finite `tf.data.Dataset`; or a `kdm.Mixture`.
        features: Names, or a dict from name to a spec (`kdm.Numeric`, `kdm.Categorical`,
            `kdm.Text`, `kdm.Sparse`, `kdm.Raw`, one of `tf.io`'s, or None to infer it). By
            default, every column that has no other role. It may hold a label's spec too.
        label: A column, or a list of them for a dict `y`. Text becomes class ids; numbers stay.
        weight: The column of sample weights.
        id: The column, or columns, that `kdm.predict` returns beside each prediction.
        group: Rows that agree in this column, or these columns, are held out together.
        stratify: Whether `eval_size` and `test_size` take each class in proportion. By default
            they do for a label of text.
        scale: "standard", "minmax", "robust" or "log1p", for the numeric features that have no
            scale of their own.
        as_matrix: Makes `x` one float32 matrix, with categories one-hot, for a `Sequential`.
        streaming: Reads TFRecord files anew in every epoch, in TensorFlow ops, instead of storing
            them. `eval_size` and `test_size` then count files. The arguments below need it.
        shuffle_files: Whether each epoch takes the files in a new order. By default, as `shuffle`.
        shuffle_records: Whether records pass through a shuffle buffer. By default, as `shuffle`.
        shuffle_buffer: Its size in records. By default 10,000, or as many as make 64 MB.
        interleave: Whether training reads from 8 files in turn, or from how many. By default it
            does if both files and records are shuffled.
        reader_threads: How many of those files are read at once. It never changes the order.
        parse_fn: Replaces the parser: from a batch of serialised records to `x`, `(x, y)` or
            `(x, y, sample_weight)`, or to a dict that `label` and `weight` are taken from.
        reader: Replaces the TFRecord reader: from a file's name to a dataset of its records.
        dataset_fn: Replaces batching and parsing: `(records, parse_fn, batch_size)` to batches.
        counts: The number of records of each file, by path or name. True counts them while
            preparing and False never does. By default they are counted if that is cheap or needed.
        sample_bytes: How much of train to learn from, if not 128 MB. A split no larger than this
            is also counted and checked while preparing.
        service: The address of a tf.data service, whose workers then read for training.
        **options: Those of `DataModule`, and the table options such as `separator`.

    Example:
        >>> data = kdm.RecordDataModule(
        ...     "penguins.csv", label="species", eval_size=0.2, scale="standard", as_matrix=True
        ... )
        >>> model = keras.Sequential([data.keras_inputs(), keras.layers.Dense(data.num_classes)])
    """

    _VIEW_ARGUMENTS: ClassVar[tuple[str, ...]] = (
        "as_matrix",
        "reader_threads",
        "service",
        *stream_options.ORDER,
    )
    _FUNCTION_ARGUMENTS: ClassVar[tuple[str, ...]] = stream_options.FUNCTIONS

    def __init__(
        self,
        train: Any = None,
        *,
        features: Sequence[str] | Mapping[str, Any] | None = None,
        label: str | Sequence[str] | None = None,
        weight: str | None = None,
        id: str | Sequence[str] | None = None,
        group: str | Sequence[str] | None = None,
        stratify: bool | None = None,
        scale: str | None = None,
        as_matrix: bool = False,
        streaming: bool = False,
        shuffle_files: bool | None = None,
        shuffle_records: bool | None = None,
        shuffle_buffer: int | None = None,
        interleave: bool | int | None = None,
        reader_threads: int | None = None,
        parse_fn: Callable[..., Any] | str | None = None,
        reader: Callable[..., Any] | str | None = None,
        dataset_fn: Callable[..., Any] | str | None = None,
        counts: bool | Mapping[Any, int] | None = None,
        sample_bytes: int | None = None,
        service: str | None = None,
        **options: Unpack[TableModuleOptions],
    ) -> None:
        super().__init__(train, **options)
        checks.column("weight", weight)
        self._roles = Roles(
            given=check_specs("features", features),
            labels=checks.names("label", label),
            weight=checks.names("weight", weight),
            ids=checks.names("id", id),
            groups=checks.names("group", group),
            scale=checks.choice("scale", scale, (None, *scalers.METHODS)),
        )
        self._label_dict = not isinstance(label, str)
        self.as_matrix = checks.flag("as_matrix", as_matrix)
        self.stratify = None if stratify is None else checks.flag("stratify", stratify)
        if self.stratify and (self._roles.groups or not self._roles.labels):
            raise ValueError("`stratify=True` needs a `label`, and can't be combined with `group`.")
        self.streaming = checks.flag("streaming", streaming)
        self._stream_options = stream_options.StreamOptions(
            shuffle_files=shuffle_files,
            shuffle_records=shuffle_records,
            shuffle_buffer=shuffle_buffer,
            interleave=interleave,
            reader_threads=reader_threads,
            parse_fn=parse_fn,
            reader=reader,
            dataset_fn=dataset_fn,
            counts=counts,
            sample_bytes=sample_bytes,
            service=service,
        )
        self._stream_options.check_against(self)

    @property
    def feature_specs(self) -> dict[str, Spec]:
        """Each feature's spec, given or inferred, in the order of `as_matrix`'s columns."""
        return dict(self._learnt_layout().x.specs)

    @property
    def vocab_sizes(self) -> dict[str, int]:
        """For each categorical, text and sparse feature, the `input_dim` of its `Embedding`."""
        return self._learnt_layout().x.sizes()

    @property
    def class_names(self) -> Any:
        """The classes of a text label, by id; None for numbers. A dict for a list of labels."""
        return self._by_label("class_names")

    @property
    def num_classes(self) -> Any:
        """How many scores a classifier must give. A dict for a list of labels.

        For a label of whole numbers from 0 up it is the greatest of any split plus one; for other
        numbers, None.
        """
        return self._by_label("num_classes")

    def vocabulary(self, feature: str) -> list[str]:
        """A categorical feature's values by id: "" for a missing one, "[UNK]", then the rest."""
        encoders = self._learnt_layout().x.encoders
        encoder = encoders.get(feature)
        if not isinstance(encoder, CategoricalEncoder) or encoder.spec.hash_buckets:
            hint = "" if encoder else suggest(feature, encoders)
            what = "a categorical feature that isn't hashed"
            raise ValueError(checks.expected("feature", what, feature) + hint)
        return encoder.names

    def _by_label(self, attribute: str) -> Any:
        labels = self._learnt_layout().y.encoders
        found = {name: getattr(encoder, attribute, None) for name, encoder in labels.items()}
        return found if found and self._label_dict else next(iter(found.values()), None)

    def _learnt_layout(self) -> Layout:
        self._ensure_learnt()
        return self._layout

    # Reading.

    def _open(self, sources: Sources) -> Prepared:
        predict = sources.get("predict")
        # Rows to predict may come as a table, wherever the built-in readers are in use.
        is_table = (
            predict and self._stream_options.reads_examples and not reading.are_records(predict)
        )
        return (
            Streamed(self, sources) if self.streaming and not is_table else super()._open(sources)
        )

    def _obstacle_to_seeking(self) -> str | None:
        if self._stream_options.service:
            return "A tf.data service keeps no order"
        return super()._obstacle_to_seeking()

    def _load(self, job: Job) -> Rows:
        roles = self._roles
        are_records = isinstance(job, Sample) or (
            not self._reads_by_hook(job) and reading.are_records(job.sources)
        )
        if self._learnt is None:
            table = self._read(job, roles.wanted, are_records, others=not roles.features)
            specs = self._bind(table.chunks, job, are_records)
            screens: list[reading.Screen] = [functools.partial(feature_set.screen, specs.all)]
        else:
            labelled = job.split != "predict"
            specs = self._layout.specs if labelled else Specs(self._layout.specs.x, {}, {})
            table = self._read(job, specs.all, are_records, others=False)
            screens = [features.screen for features in self._layout.sets(labelled)]
        if are_records:
            screens.insert(0, functools.partial(reading.screen_absent, reading.required(specs.all)))
        if job.split == "train" and self._held_out:
            screens.append(functools.partial(holding_out.screen_groups, roles.groups))
        chunks = reading.screened(table.chunks, screens, job.reading)
        job.count_units(chunks.sources() if chunks.rows else np.zeros(0, int))
        return Rows(chunks, specs, table.types, are_records)

    def _read(
        self, job: Job, specs: reading.Wanted, are_records: bool, others: bool
    ) -> Table | ExampleTable:
        roles, layout = self._roles, None if self._learnt is None else self._layout
        columns, optional = feature_set.fields_of(specs)
        keys = {"train": roles.ids + roles.groups, "predict": roles.ids}.get(job.split, ())
        keys = tuple(name for name in dict.fromkeys(keys) if name not in columns)
        (optional if job.split == "predict" else columns).extend(keys)
        wanted: Any = {"columns": columns, "optional": optional, "others": others}
        if are_records:
            fields = reading.record_fields(specs) | (layout.types if layout else {})
            fields = {name: fields[name] for name in (*columns, *optional) if name in fields}
            return reading.parse(self._record_chunks(job), job.reading, specs, fields, **wanted)
        types = column_types(specs) | (layout.column_types if layout else {})
        types = {name: types[name] for name in columns if name in types and name not in keys}
        return self._read_table(job, types=types | id_types(keys, job.sources), **wanted)

    def _record_chunks(self, job: Job) -> Iterator[Chunk]:
        """The serialised Examples of a job's sources."""
        if isinstance(job, Sample):
            yield from job.records
            return
        for source in job.sources:
            yield from read_records(source.files, job.reading, source.index)

    def _read_file(self, sources: Sequence[Source], surroundings: Reading) -> Iterator[Chunk]:
        if reading.are_records(sources):
            return iter(read_examples(sources, surroundings).chunks)
        return super()._read_file(sources, surroundings)

    def _bind(self, chunks: Spool, job: Job, are_records: bool) -> Specs:
        if not chunks.rows:
            return Specs({}, {}, {})  # The caller words the error for an empty source.
        # That a table file has only 2 and 3 in a column doesn't mean that the next has no 2.5.
        in_table_files = not are_records and any(source.files for source in job.sources)
        specs, unusable = self._roles.bind(chunks, floats=in_table_files)
        if unusable:
            job.reading.ledger.detected["left out, as neither numbers nor text"] = unusable
            warnings.warn(
                f"Left out {', '.join(map(quote, unusable))}: neither numbers nor UTF-8 text. "
                "Name what you want in `features`; kdm.Raw() keeps bytes as they are.",
                stacklevel=2,
            )
        return specs

    # Learning and storing.

    def _hold_out(self, loaded: Rows, hold_out: HoldOut, units: int) -> np.ndarray | None:
        if not hold_out:
            return None
        if self._roles.groups:
            return hold_out.by_group(holding_out.groups(loaded.chunks, self._roles.groups))
        strata = holding_out.strata(loaded.chunks, loaded.specs.y, self.stratify)
        return hold_out.at_random(units) if strata is None else hold_out.stratified(strata)

    def _learn(self, loaded: Rows, is_train: np.ndarray | None) -> dict[str, Any]:
        classes = {name for name, spec in loaded.specs.y.items() if isinstance(spec, Classes)}

        def rows(columns: Sequence[str]) -> Iterator[Chunk]:
            # A hold-out can take every row of a class, which must have an id all the same.
            return loaded.chunks.select(columns, None if classes >= set(columns) else is_train)

        return learn(loaded.specs, rows, loaded.types, loaded.are_records)

    def _restore(self, learnt: Mapping[str, Any]) -> None:
        self._layout = Layout(learnt, label_dict=self._label_dict, as_matrix=self.as_matrix)

    def _encode(self, loaded: Rows, job: Job) -> None:
        labelled = job.split != "predict"
        ids = [name for name in self._roles.ids if name in loaded.chunks.schema and not labelled]
        for chunk in loaded.chunks:
            job.part.append(self._layout.encode(chunk, job.reading.ledger, labelled))
        if labelled:
            self._cover_classes(self._layout.y, loaded.chunks.select, job.reading.ledger)
        if ids:
            untyped = [name for name in ids if loaded.types[name] == "id"]
            job.part.append_frame(_IDS, id_frame(loaded.chunks, ids, untyped))

    def _examples(self, part: Part, split: str, units: Ids) -> Examples:
        layout, labelled = self._layout, split != "predict"
        fixed: dict[str, int] = {}
        by_row: dict[str, np.ndarray] = {}
        for features in layout.sets(labelled):
            fixed |= features.widths(part, np.zeros(0, np.int64))
            by_row |= features.row_widths(part)

        def gather(selection: Selection) -> Batch:
            return layout.gather(part, selection.ids, {**fixed, **selection.widths}, labelled)

        widest = {name: int(widths.max()) for name, widths in by_row.items()}
        return Examples(units, gather, widest, row_widths=by_row if labelled else {})

    # Reporting.

    def _predictions(self, part: Part, examples: Examples, outputs: Any) -> pl.DataFrame:
        rows = pl.DataFrame({"row": np.arange(len(examples))})
        ids = part.frame(_IDS) if _IDS in part else rows
        return reports.predictions(ids, self._layout.y.encoders, outputs)

    def _class_names(self) -> Mapping[str | None, Sequence[str]]:
        return {
            name if self._label_dict else None: encoder.class_names
            for name, encoder in self._learnt_layout().y.encoders.items()
            if isinstance(encoder, ClassEncoder)
        }

    def _details(self) -> dict[str, Any]:
        return reports.details(self._layout)

    def _concerns(self, examples: Mapping[str, Examples]) -> list[str]:
        return reports.concerns(self._layout, examples)

    def _decode(self, batch: Batch) -> Batch:
        own = self._stream_options
        is_remade = self.transforms or own.parse_fn or own.dataset_fn
        return batch if is_remade else reports.decode(self._layout, batch)

    def _draw(self, figure: "Figure") -> None:
        reports.draw(figure, self._layout, description.samples(self))
