"""Reads the sources that are not table files: data in memory, aligned line files, datasets."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.errors import DataError, quote
from keras_datamodule.readers import class_names
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files import numpy_files
from keras_datamodule.readers.files.lines import read_lines
from keras_datamodule.readers.files.sources import LineFiles, Source, is_dataset, is_hugging_face
from keras_datamodule.readers.matching import ColumnChoice, positional, select
from keras_datamodule.readers.memory.frames import (
    from_arrow,
    normalize,
    to_frame,
    to_frame_with_cells,
)
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.types.cells import RawChunk

_CHUNK_BYTES = 8 << 20
_BATCH = 1024


def read_data(source: Source, reading: Reading, selection: ColumnChoice) -> Iterator[RawChunk]:
    """Yields the selected columns of `source.data`."""
    if isinstance(source.data, Mapping) and source.paths:
        source = dataclasses.replace(source, data=numpy_files.with_arrays(source.data, reading))
    data, name = source.data, source.name
    if isinstance(data, Mapping) and source.paths:
        yield from _read_aligned(source, reading, selection)
    elif is_dataset(data):
        frames = _dataset_frames(data, name, selection)
        yield from read_frames(frames, name, "element", source.index)
    elif isinstance(data, pl.LazyFrame):
        yield from read_frames(lazy_frames(data, name, selection), name, "row", source.index)
    elif is_hugging_face(data):
        classes = class_names.declared_in(data.features.to_dict())
        frames = arrow_frames(arrow_batches(data, name), name, selection)
        for raw in read_frames(frames, name, "row", source.index):
            yield dataclasses.replace(raw, classes=classes)
    else:
        frame, cells = to_frame_with_cells(data, name, selection)
        frames = frame.iter_slices(_rows_per_chunk(frame))
        unit, first = ("index", 0) if source.is_request else ("row", 1)
        for raw in read_frames(frames, name, unit, source.index, first):
            yield RawChunk(raw.chunk, cells)


def read_numpy(
    path: str, source: int, reading: Reading, selection: ColumnChoice
) -> Iterator[RawChunk]:
    """Yields an `.npy` file as the array would be read, and an `.npz` file as a dict would."""
    data = numpy_files.load(path, reading, selection.wants)
    if isinstance(data, dict) or not data.ndim:
        yield from read_data(Source(path, data=data, index=source), reading, selection)
        return
    rows = max(1, _CHUNK_BYTES // max(1, data[:1].nbytes))
    for start in range(0, len(data), rows):
        frame, cells = to_frame_with_cells(data[start : start + rows], path, selection)
        yield RawChunk(Chunk.at(frame, path, "row", start + 1, source), cells)


def arrow_batches(dataset: Any, name: str) -> Iterator[Any]:
    """The rows of a Hugging Face `Dataset`, in the order that `shuffle` or `select` gave them."""
    view = dataset.format
    if view["type"] == "custom":
        raise DataError(
            f"{name}: the dataset has a transform, which would be passed over. Apply it with "
            "`map`, or remove it with `with_format(None)`."
        )
    columns = None if view["output_all_columns"] else view["columns"]
    return dataset.with_format("arrow", columns=columns).iter(_BATCH)


def arrow_frames(
    batches: Iterable[Any], name: str, selection: ColumnChoice
) -> Iterator[pl.DataFrame]:
    """The selected columns of pyarrow's batches."""
    for batch in batches:
        frame = normalize(from_arrow(batch, name), name)
        yield select(frame, selection.match(frame.columns, name))


def read_frames(
    frames: Iterator[pl.DataFrame], name: str, unit: str, source: int, first: int = 1
) -> Iterator[RawChunk]:
    """Numbers the rows of consecutive frames."""
    number = first
    for frame in frames:
        yield RawChunk(Chunk.at(frame, name, unit, number, source))
        number += frame.height


def lazy_frames(lazy: pl.LazyFrame, name: str, selection: ColumnChoice) -> Iterator[pl.DataFrame]:
    """Collects only the selected columns, a batch at a time."""
    schema = lazy.collect_schema()
    kept = selection.match(normalize(pl.DataFrame(schema=schema), name).columns, name)
    needed = [i for i, key in enumerate(schema) if key in kept or schema[key] == pl.Struct]
    lazy = lazy.select(pl.nth(needed))
    first = lazy.head(_BATCH).collect()
    frames = [first]
    if first.height == _BATCH:
        frames = lazy.collect_batches(chunk_size=_rows_per_chunk(first))  # type: ignore[assignment]
    for frame in frames:
        yield select(normalize(frame, name), kept)


def _rows_per_chunk(frame: pl.DataFrame) -> int:
    return max(1, _CHUNK_BYTES * frame.height // max(int(frame.estimated_size()), frame.height, 1))


def _read_aligned(source: Source, reading: Reading, selection: ColumnChoice) -> Iterator[RawChunk]:
    """A dict in which some columns are files of one value per line."""
    files = {str(k): v for k, v in source.data.items() if isinstance(v, LineFiles)}
    in_memory = {k: v for k, v in source.data.items() if not isinstance(v, LineFiles)}
    frame, cells = to_frame_with_cells(in_memory, source.name)
    order = {str(key): i for i, key in enumerate(source.data)}
    names = sorted([*files, *frame.columns], key=lambda name: order.get(name, len(order)))
    kept = selection.match(names, source.name)
    cells = {kept[name] for name in [*files, *cells] if name in kept}
    for runs in _aligned_runs(files, frame, source, reading):
        lines = runs[: len(files)]
        joined = pl.DataFrame([values for run in runs for values in run.frame])
        chunk = Chunk(select(joined, kept), _places(lines))
        if any(joined[key].has_nulls() for key in files):  # Lines that were skipped.
            chunk = chunk.filter(np.all([joined[key].is_not_null() for key in files], axis=0))
        yield RawChunk(chunk, cells, localized=True)


def _aligned_runs(
    files: dict[str, LineFiles], frame: pl.DataFrame, source: Source, reading: Reading
) -> Iterator[list[Chunk]]:
    """Yields the same rows of every column, a chunk for each.

    Columns with equally many files are compared file by file. Otherwise a line too many in one
    file and a line too few in the next would shift the rows between them unnoticed.
    """
    groups = [[column.paths for column in files.values()]]
    if not frame.width and len(set(map(len, groups[0]))) == 1:
        groups = [[(path,) for path in paths] for paths in zip(*groups[0], strict=True)]
    for group in groups:
        streams = {
            f"{Source('', files=paths)} (column {quote(key)})": read_lines(
                paths, key, reading, source.index
            )
            for key, paths in zip(files, group, strict=True)
        }
        if frame.width:
            label = f"column {quote(frame.columns[0])} of {source.name}"
            streams[label] = iter([Chunk.at(frame, source.name, "row", 1, source.index)])
        yield from _zip(streams)


def _zip(streams: dict[str, Iterator[Chunk]]) -> Iterator[list[Chunk]]:
    """Cuts the streams' chunks into runs of equal length."""
    streams = {label: filter(len, stream) for label, stream in streams.items()}
    heads = [next(stream, None) for stream in streams.values()]
    done = 0
    while all(heads):
        chunks = [head for head in heads if head]
        size = min(map(len, chunks))
        yield [chunk.take(slice(size)) for chunk in chunks]
        done += size
        heads = [
            chunk.take(slice(size, None)) or next(stream, None)
            for chunk, stream in zip(chunks, streams.values(), strict=True)
        ]
    if any(heads):
        counts = [
            f"{label} has {done + len(head or ()) + sum(map(len, stream))}"
            for head, (label, stream) in zip(heads, streams.items(), strict=True)
        ]
        raise DataError(
            f"The columns differ in their number of lines: {', '.join(counts)}. Give each one "
            "line for every example; a blank line counts."
        )


def _places(runs: list[Chunk]) -> pl.DataFrame:
    """Names all the files that a row comes from, for errors: "a.en and a.de, line 7"."""
    places = runs[0].places
    firsts = [run.places.row(0) for run in runs]
    alike = (origin for origin, number, _ in firsts if number == firsts[0][1])
    names = dict.fromkeys(origin.removesuffix(", line") for origin in alike)
    return places.with_columns(origin=pl.lit(" and ".join(names) + ", line"))


def _dataset_frames(dataset: Any, name: str, selection: ColumnChoice) -> Iterator[pl.DataFrame]:
    import tensorflow as tf

    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise DataError(f"{name}: the dataset is infinite. Remove its repeat(), or add a take().")
    specs = tf.nest.flatten(dataset.element_spec)
    for spec in specs:
        if not isinstance(spec, tf.TensorSpec | tf.RaggedTensorSpec):
            raise DataError(f"{name}: the dataset holds a {spec}. Map it to a dense tensor.")
    is_dense = all(isinstance(s, tf.TensorSpec) and s.shape.is_fully_defined() for s in specs)
    if is_dense:
        widest = max(1, sum(spec.shape.num_elements() for spec in specs))
        batches = dataset.batch(max(1, min(8 * _BATCH, _CHUNK_BYTES // (8 * widest))))
    elif any(spec.shape.rank is None for spec in specs):
        batches = dataset.batch(1)  # Batches of unknown rank can't be ragged.
    else:
        batches = dataset.ragged_batch(_BATCH)
    for batch in batches:
        batch = tf.nest.map_structure(
            lambda leaf: leaf.to_list() if isinstance(leaf, tf.RaggedTensor) else leaf.numpy(),
            batch,
        )
        frame = pl.DataFrame([_as_text(values) for values in to_frame(_named(batch), name)])
        yield select(frame, selection.match(frame.columns, name))


def _named(batch: Any) -> Any:
    """The members of a tuple are named by their place, except that a dict keeps its keys."""
    if hasattr(batch, "_asdict"):
        return batch._asdict()
    if not isinstance(batch, tuple):
        return {positional(0): batch} if isinstance(batch, list) else batch
    columns = {}
    for i, member in enumerate(batch):
        if isinstance(member, tuple):
            columns[positional(i)] = _named(member)
        else:
            columns.update(member if isinstance(member, Mapping) else {positional(i): member})
    return columns


def _as_text(values: pl.Series) -> pl.Series:
    """TensorFlow has one type for text and bytes. What decodes is text."""
    inner = getattr(values.dtype, "inner", None)
    if pl.Binary not in (values.dtype, inner):
        return values
    try:
        return values.cast(pl.String if inner is None else pl.List(pl.String))
    except pl.exceptions.PolarsError:
        return values
