"""The chunks of arrays that a subclass's `read` yields: checked, stored and gathered."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl
import tensorflow as tf

from keras_datamodule import progress
from keras_datamodule.engine.arrays import Batch, take_rows
from keras_datamodule.engine.plan.examples import Examples, Ids, Selection
from keras_datamodule.engine.store.columns import Part
from keras_datamodule.errors import DataError, quote, suggest
from keras_datamodule.ledger import Ledger
from keras_datamodule.module.kind import Job
from keras_datamodule.readers.files.access import file_size
from keras_datamodule.readers.files.sources import Source, is_dataset

Read = Callable[[Any], Any]

_KEYS = ("x", "y", "weight")
_DATASET_ROWS = 1024


def call_read(read: Read, path: Any, name: str, ledger: Ledger) -> Iterator[Any]:
    """Yields what a user's `read` yields or returns, and names the file in its faults."""
    try:
        chunks = read(path)
        is_one = isinstance(chunks, Mapping | pl.LazyFrame) or hasattr(chunks, "shape")
        yield from [chunks] if is_one else chunks or ()
    except Exception as error:
        if isinstance(path, str) and file_size(path) == 0:
            message = f"{name} is empty. Fill it or remove it."
        elif isinstance(error, ValueError):
            message = str(error) if name in str(error) else f"{name}: {error}"
        else:
            error.add_note(f"Raised by `read` for {name}.")
            raise
        fault = DataError(message)
        fault.__cause__ = error
        if ledger.skip_faults:
            ledger.count("files left unfinished", 1)
        ledger.fault(fault)


def write_arrays(job: Job, read: Read | None, layout: dict[str, Any] | None) -> dict[str, Any]:
    """Stores every chunk of the sources, and returns their layout: each column's type and shape."""
    units = []
    for source in job.sources:
        units.append(0)
        for name, chunks in _chunks(source, read, job):
            rows = 0
            for chunk in chunks:
                where = f"{name}, from row {rows + 1}"
                columns = _columns(chunk, where, labels=job.split != "predict")
                if count := len(next(iter(columns.values()))):
                    layout = layout or {n: [c.dtype.name, c.shape[1:]] for n, c in columns.items()}
                    job.part.append(_conform(columns, layout, where, job.split != "predict"))
                    rows += count
            if not rows and source.files:
                job.reading.ledger.fault(DataError(f"{name}: no examples. Fill it or remove it."))
            units[-1] += rows
    job.part.info["units"] = units
    return layout or {}


def array_examples(part: Part, layout: Mapping[str, Any], units: Ids) -> Examples:
    """Examples that are the stored rows."""
    names = [name for name in layout if name in part]

    def gather(selection: Selection) -> Batch:
        batch: dict[str, Any] = {}
        for name in names:
            key, nested, field = name.partition("/")
            rows = take_rows(part[name], selection.ids)
            batch[key] = {**batch.get(key, {}), field: rows} if nested else rows
        return Batch(*(batch.get(key) for key in _KEYS))

    return Examples(units, gather)


def _chunks(source: Source, read: Read | None, job: Job) -> Iterator[tuple[str, Iterable[Any]]]:
    data, ledger = source.data, job.reading.ledger
    if isinstance(data, dict) and "x" in data:
        yield source.name, [data]
    elif is_dataset(data):
        yield source.name, _dataset_chunks(data, source.name)
    elif isinstance(data, np.ndarray) and (read is None or job.split == "predict"):
        yield source.name, [{"x": data}]
    elif read is None:
        raise DataError(
            f"{source}: DataModule doesn't know how to read this. Subclass it and override "
            '`read`, take a built-in module, or pass arrays as {"x": ..., "y": ...}.'
        )
    elif data is not None:
        yield source.name, call_read(read, data, source.name, ledger)
    for path in source.files if read else ():
        yield path, call_read(read, path, path, ledger)  # type: ignore[arg-type]
        progress.advance(file_size(path))


def _dataset_chunks(dataset: tf.data.Dataset, name: str) -> Iterator[Mapping[str, Any]]:
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise DataError(f"`{name}` is an endless dataset. Pass it without `.repeat()`.")
    for batch in dataset.batch(_DATASET_ROWS).as_numpy_iterator():
        if isinstance(batch, dict) and "x" in batch:
            yield batch
        else:
            yield dict(zip(_KEYS, batch if isinstance(batch, tuple) else [batch], strict=False))


def _columns(chunk: Any, where: str, labels: bool) -> dict[str, np.ndarray]:
    """Flattens a chunk to `x`, `y/name` and so on."""
    if not isinstance(chunk, Mapping) or chunk.get("x") is None:
        got = list(chunk) if isinstance(chunk, Mapping) else type(chunk).__name__
        raise DataError(f'{where}: `read` must yield dicts with the key "x". Received: {got}')
    columns = {}
    for key, value in chunk.items():
        if key not in _KEYS:
            raise DataError(
                f'{where}: a chunk may hold only "x", "y" and "weight", and this has {quote(key)}.'
                + suggest(str(key), _KEYS)
            )
        if value is not None and (labels or key == "x"):
            fields = value.items() if isinstance(value, Mapping) else [(None, value)]
            for field, rows in fields:
                name = key if field is None else f"{key}/{field}"
                array = _numbers(rows, f"{where}, {quote(name)}")
                columns[name] = array.astype(np.float32) if key == "weight" else array
    lengths = {name: len(array) for name, array in columns.items()}
    if len(set(lengths.values())) != 1:
        raise DataError(
            f"{where}: a chunk's arrays must have equally many rows. They have {lengths}"
        )
    return columns


def _numbers(rows: Any, where: str) -> np.ndarray:
    try:
        array = np.asarray(rows)
    except ValueError as error:
        raise DataError(f"{where}: the rows differ in length. Pad them in `read`.") from error
    if array.dtype.kind not in "biufc" or array.ndim == 0:
        raise DataError(
            f"{where}: expected numbers, with a row for each example. Received: an array of "
            f"{array.dtype} and shape {array.shape}. Convert it in `read`."
        )
    return array


def _conform(
    columns: dict[str, np.ndarray], layout: Mapping[str, Any], where: str, labels: bool
) -> dict[str, np.ndarray]:
    """Gives a chunk the types of the first one, where that changes no value but by rounding."""
    names = [name for name in layout if labels or name.partition("/")[0] == "x"]
    if set(names) != set(columns):
        raise DataError(f"{where}: has {sorted(columns)}, but train began with {sorted(names)}.")
    conformed = {}
    for name in names:
        array, (dtype, shape) = columns[name], layout[name]
        with np.errstate(all="ignore"):
            conformed[name] = cast = array.astype(dtype, copy=False)
        if cast is not array and cast.dtype.kind == "f":
            is_intact = np.array_equal(np.isfinite(cast), np.isfinite(array))
        else:
            is_intact = cast is array or np.array_equal(cast, array)
        if list(array.shape[1:]) != list(shape) or not is_intact:
            raise DataError(
                f"{where}, {quote(name)}: rows are {array.dtype} of shape {array.shape[1:]}, but "
                f"train began with {dtype} of shape {tuple(shape)}. Make them agree in `read`."
            )
    return conformed


def output_frame(outputs: Any, rows: int) -> pl.DataFrame:
    """A frame of `row` and the model's outputs."""
    if isinstance(outputs, list | tuple):
        outputs = {f"prediction_{index}": output for index, output in enumerate(outputs)}
    named = outputs if isinstance(outputs, Mapping) else {"prediction": outputs}
    columns = {n: o[:, 0] if o.shape[1:] == (1,) else o for n, o in named.items()}
    return pl.DataFrame(
        [pl.Series("row", np.arange(rows)), *map(pl.Series, columns, columns.values())]
    )
