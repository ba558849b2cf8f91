"""`ArrayKind`: runs a subclass's `read`, `learn_from_train` and `encode_chunk`."""

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.plan.examples import Examples, Ids, pick
from keras_datamodule.engine.plan.split import HoldOut
from keras_datamodule.engine.store import pooling
from keras_datamodule.engine.store.columns import Part
from keras_datamodule.errors import DataError, quote
from keras_datamodule.features.labels import ClassEncoder, Classes, sorted_classes
from keras_datamodule.kind.arrays import chunks, columns
from keras_datamodule.kind.frames import in_output_order, label_frame
from keras_datamodule.kind.job import Job
from keras_datamodule.kind.lengths import Lengths
from keras_datamodule.kind.protocol import Json, Kind
from keras_datamodule.kind.request import IDS, Request
from keras_datamodule.kind.rows import holding_out
from keras_datamodule.ledger import Ledger

OWN = "learnt_from_train"  # The key of the hook's result, beside "layout" and "classes".

_ROW_KEYS = ("id", "group")  # Taken from `read`, before the rows are split.
_CLASS = "class"  # The column of `LoadedChunks.keys` that a hold-out is stratified by.


@dataclass(frozen=True)
class LoadedChunks:
    """A source, read.

    Attributes:
        writer: Has stored the chunks already, unless they wait in `spool` for the user's hooks.
        keys: For each chunk, whichever it has of `id`, `group` and the class of each row.
    """

    writer: columns.ColumnWriter
    spool: chunks.ChunkSpool | None
    keys: list[pl.DataFrame] = field(default_factory=list)

    def column(self, name: str) -> pl.DataFrame | None:
        """One of the keys for all rows, if the chunks have it."""
        if name not in self.keys[0]:
            return None
        column = pl.concat([frame.select(name) for frame in self.keys], how="vertical_relaxed")
        if column[name].dtype.is_float() and any(f[name].dtype.is_integer() for f in self.keys):
            raise DataError(
                f'"{name}" holds integers in some chunks and floats in others, and a float can\'t '
                "hold a long integer. Give it one type in `read`."
            )
        return column


@dataclass(frozen=True)
class ArrayKind(Kind[LoadedChunks, Json]):
    """Examples that are the rows of arrays. A hook that the module doesn't override is None."""

    lengths: Lengths
    learn_from_train: Callable[[Any], Any] | None
    encode_chunk: Callable[[Any, Any], Any] | None

    view_arguments = ("batch_tokens", "bucket_width", "bucket_boundaries")

    def cut_at(self, path: str) -> Any:
        return "file"

    def load(self, job: Job, state: Json | None) -> LoadedChunks:
        # Chunks are stored at once, unless a hook or the other pieces must see them first.
        waits = self.encode_chunk or (self.learn_from_train and state is None) or pooling.current()
        spool = chunks.ChunkSpool(job.reading.scratch) if waits else None
        loaded = LoadedChunks(_writer(state or {}, job), spool)
        job.part.info["units"] = units = [0] * len(job.sources)
        for index, source in enumerate(job.sources):
            for name, contents in chunks.chunks_by_file(source, job):
                first, faults = units[index], dict(job.reading.ledger.counts)
                with job.skipping_file():
                    for content in contents:
                        where = f"{name}, from row {units[index] - first + 1}"
                        chunk = chunks.UserChunk(content, where)
                        units[index] += _add(loaded, chunk, job, self.encode_chunk is None)
                if source.files and units[index] == first and faults == job.reading.ledger.counts:
                    job.reading.ledger.fault(
                        DataError(f"{name}: no examples. Fill it or remove it.")
                    )
        return loaded

    def hold_out(self, loaded: LoadedChunks, sizes: HoldOut, units: int) -> np.ndarray | None:
        if not sizes:
            return None
        keys, groups = loaded.column(_CLASS), loaded.column("group")
        classes = None if keys is None else keys.to_series()
        return holding_out.split_rows(sizes, units, classes=classes, groups=groups)

    def learn(self, loaded: LoadedChunks, is_train: np.ndarray | None) -> Json:
        if self.learn_from_train is None or loaded.spool is None:
            return {}
        hook, own = self.learn_from_train, (loaded.spool, is_train)
        if pooling.current():
            pooling.warn_of_one_worker("`learn_from_train`")
        learnt = pooling.pooled(lambda: own, lambda all_: hook(chunks.TrainingChunks(list(all_))))
        _check_learnt(learnt)
        return {OWN: learnt}

    def encode(self, loaded: LoadedChunks, state: Json, job: Job) -> Json:
        if pooling.current():
            state = self._agreed(loaded, state, job)
        writer = loaded.writer if loaded.spool is None else _writer(state, job)
        sizes = [(n, v, len(v)) for n, v in state.get(OWN, {}).items() if type(v) in (dict, list)]
        for chunk, _ in loaded.spool or ():
            writer.write(self._encoded(chunk, state, job), job.part)
        for name, value, size in sizes:
            if len(value) != size:
                warnings.warn(
                    f"`encode_chunk` changed `learnt[{quote(name)}]`. That change may have seen "
                    "held-out rows, and may not be saved. Do all learning in `learn_from_train`.",
                    stacklevel=2,
                )
        classes = writer.finish(job.part)
        if (ids := loaded.column("id")) is not None:
            job.part.append_frame(IDS, ids)
        return {"layout": writer.layout} | ({"classes": classes} if classes else {})

    def _agreed(self, loaded: LoadedChunks, state: Json, job: Job) -> Json:
        """Adds what every piece must encode by: the layout and the class names of all of train."""

        def encoded() -> Iterator[chunks.UserChunk]:
            return (self._encoded(chunk, state, job) for chunk, _ in loaded.spool or ())

        def names() -> dict[str, set[str]]:
            found: dict[str, set[str]] = {label: set() for label in labels}
            for chunk in encoded():
                for label, rows in chunk.fields(True).items():
                    if label in labels and chunks.is_class_label(label, rows):
                        found[label].update(chunk.keys(label, rows).unique())
            return found

        def merge(pieces: Iterator[dict[str, set[str]]]) -> dict[str, list[str]]:
            found = list(pieces)
            every = {label: set().union(*(own[label] for own in found)) for label in labels}
            return {label: sorted_classes(pl.Series(list(own))) for label, own in every.items()}

        if "layout" in state:
            return state
        layout = pooling.pooled(lambda: columns.layout_of(next(encoded())), next)
        labels = [name for name, (dtype, *_) in layout.items() if dtype == "class"]
        classes = pooling.pooled(names, merge) if labels else {}
        return state | {"layout": layout, "classes": classes}

    def _encoded(self, chunk: chunks.UserChunk, state: Json, job: Job) -> chunks.UserChunk:
        """What `encode_chunk` makes of a chunk. Its rows are split and have their ids already."""
        if self.encode_chunk is None:
            return chunk
        labelled = job.split != "predict"
        given = chunk.fields(labelled)
        rows = chunks.count_rows(given)  # Now, since the hook may shorten a list in place.
        try:
            content = self.encode_chunk(chunk.content, state.get(OWN, {}))
        except Exception as error:
            error.add_note(f"Raised by `encode_chunk` for {chunk.where}.")
            raise
        chunk = chunks.UserChunk(content, f"{chunk.where}, after `encode_chunk`")
        fields = chunk.fields(labelled)
        if (kept := chunks.count_rows(fields)) != rows:
            problem = f"{rows:,} row(s) became {kept:,}. Add or leave out examples in `read`."
            raise chunk.error(problem)
        for name in _ROW_KEYS:
            if name in fields and not _are_same(fields[name], given.get(name)):
                warnings.warn(
                    f"`encode_chunk` set or reordered {quote(name)}, but the one from `read` is "
                    "used. Set it in `read`, and keep the rows in their order.",
                    stacklevel=2,
                )
        return chunk

    def examples(self, part: Part, state: Json, split: str, units: Ids) -> Examples:
        labelled, ragged = split != "predict", columns.ragged_fields(state["layout"])
        layout = {n: form for n, form in state["layout"].items() if labelled or n[0] == "x"}
        gather = functools.partial(columns.gather, part, layout)
        lengths = {name: pick(part[name].lengths, units) for name in ragged if name in layout}
        if not ragged and (self.lengths.batch_tokens or self.lengths.sets_buckets):
            raise ValueError(
                "`batch_tokens` and buckets need rows of unequal length: a kdm.Ragged."
            )
        if not lengths:
            return Examples(units, gather)
        return Examples(
            units,
            gather,
            {name: int(own.max(initial=1)) for name, own in lengths.items()},
            self.lengths.buckets(lengths, in_order=not labelled),
            self.lengths.batch_tokens,
            token_weights=any(name[0] == "y" for name in lengths),
        )

    def predict(self, model: Any, request: Request, state: Json) -> pl.DataFrame:
        classes = {
            n: ClassEncoder(n, Classes(), own) for n, own in state.get("classes", {}).items()
        }
        labels = {name.partition("/")[2]: name for name in state["layout"] if name[0] == "y"}
        by_step = [n for n in columns.ragged_fields(state["layout"]) if n in labels.values()]
        if not classes and not by_step:
            return super().predict(model, request, state)
        y = request.labels() if request.has_truth else None
        encoders = in_output_order(model, {label: classes.get(n) for label, n in labels.items()})
        frame = label_frame(request.ids(), request.outputs(model), encoders, y, request.extras)
        for name in by_step:
            start = f"{name.partition('/')[2]}_" if len(labels) > 1 else ""
            own = [c for c in frame if c.name.startswith((f"{start}prediction", f"{start}truth"))]
            frame = frame.with_columns(_without_padding(c, name, request) for c in own)
        return frame

    def class_names(self, state: Json) -> Mapping[str | None, Sequence[str]]:
        return {n.partition("/")[2] or None: own for n, own in state.get("classes", {}).items()}


def _writer(state: Json, job: Job) -> columns.ColumnWriter:
    layout, classes = state.get("layout", {}), state.get("classes", {})
    return columns.ColumnWriter(layout, classes, job.split != "predict", job.reading.ledger)


def _add(loaded: LoadedChunks, chunk: chunks.UserChunk, job: Job, is_final: bool) -> int:
    """Takes one chunk in, whole or not at all, and returns its number of rows.

    It `is_final` if no `encode_chunk` will change it.
    """
    fields = chunk.fields(job.split != "predict")
    if not (rows := chunks.count_rows(fields)):
        return 0
    keys = {name: chunk.keys(name, fields[name]) for name in _ROW_KEYS if name in fields}
    if loaded.keys and keys.keys() != (before := set(loaded.keys[0].columns) - {_CLASS}):
        raise chunk.error(f"has {sorted(keys)}, but earlier chunks have {sorted(before)}.")
    if label := next((n for n, own in fields.items() if chunks.is_class_label(n, own)), None):
        keys[_CLASS] = chunk.keys(label, fields[label])
    if loaded.spool is None:
        loaded.writer.write(chunk, job.part)
    else:
        if is_final and job.reading.ledger.skip_faults:  # Once rows are split, none can be skipped.
            loaded.writer.checked(chunk, Ledger())
        loaded.spool.add(chunk, rows)
    if keys or not loaded.keys:
        loaded.keys.append(pl.DataFrame(keys))
    return rows


def _are_same(keys: Any, others: Any) -> bool:
    """Compares as text, in which a missing value equals itself."""
    return keys is others or (others is not None and [*map(str, keys)] == [*map(str, others)])


def _check_learnt(learnt: Any) -> None:
    if not isinstance(learnt, dict) or not all(isinstance(key, str) for key in learnt):
        raise TypeError(
            "Expected `learn_from_train` to return a dict, with strings as the keys of every dict "
            f"in it, since JSON has no others. Received: {learnt!r:.200}"
        )
    for value in learnt.values():
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, dict):
                _check_learnt(item)


def _without_padding(steps: pl.Series, label: str, request: Request) -> pl.Series:
    """Cuts values for each step down to the steps that each label, or else each input, has."""
    steps = steps if steps.dtype.is_nested() else steps.reshape((-1, 1))
    widths = request.examples.widths
    for name in sorted(widths, key=lambda name: name != label):
        if widths[name] == len(steps[0]):
            lengths = pl.Series(pick(request.part[name].lengths, request.examples.ids))
            return pl.select(pl.lit(steps.arr.to_list()).list.head(pl.lit(lengths))).to_series()
    return steps
