"""`kdm.export`: a SavedModel from raw columns to predictions, checked before it is in place."""

import base64
import json
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import polars as pl
import tensorflow as tf

from keras_datamodule import checks
from keras_datamodule.errors import DataError, quote
from keras_datamodule.evaluation.predict import extras_of
from keras_datamodule.features.graph import collecting_tables
from keras_datamodule.kind.graph import ServingGraph
from keras_datamodule.kind.raw_rows import columns_of
from keras_datamodule.module.base import DataModule, core_of
from keras_datamodule.module.core import Core
from keras_datamodule.serving import requests
from keras_datamodule.serving.agreement import difference
from keras_datamodule.serving.artefact import SAVE_OPTIONS, assemble
from keras_datamodule.serving.predictor import Predictor

FORMAT_VERSION = 1  # Of the description.
EXTRAS = "assets.extra"  # The folder that a SavedModel keeps for files of other programs.
DESCRIPTION, REQUEST = "description.json", "example_request.json"

Rows = dict[str, list[Any]]


def export(
    model: keras.Model,
    data: DataModule,
    path: str | os.PathLike[str],
    *,
    probabilities: bool = False,
    quantiles: Sequence[float] | None = None,
    sample: Any = None,
) -> None:
    """Writes a SavedModel that goes from raw columns to predictions, and needs only TensorFlow.

    Its signature `serving_default` takes the columns by name, and `serving_examples` serialized
    `tf.train.Example`s. The export is reloaded and compared with `kdm.predict`; if the two differ,
    nothing is written.

    Args:
        model: The trained model, on TensorFlow or JAX.
        data: The module it was trained on, or one from `kdm.load`.
        path: A local folder. An earlier export there is replaced.
        probabilities: As for `kdm.predict`.
        quantiles: As for `kdm.predict`.
        sample: Rows to compare on, which also become the example request. By default they are
            made up from what was learnt.

    Example:
        >>> kdm.export(model, data, "models/birds/1")
        >>> serve = tf.saved_model.load("models/birds/1").signatures["serving_default"]
        >>> sorted(serve(mass=tf.constant([4500], tf.float64)))
        ['prediction', 'probability']
    """
    core, target = core_of(data), _target(path)
    _refuse_hooks(core)
    with collecting_tables() as tables:
        graph = core.kind.graph(model, core.state(), extras_of(probabilities, quantiles))
    rows = _sample_rows(graph, sample, core)
    # A `Predictor` is `kdm.predict` for rows in memory, and takes none of them for a file's name.
    predictor = Predictor(model, data, probabilities=probabilities, quantiles=quantiles)
    try:
        expected = predictor(graph.as_source(rows))
    except Exception as error:
        if sample is None:
            error.add_note("Raised for rows that kdm.export made up. Pass real ones as `sample`.")
        raise
    arrays = requests.as_arrays(graph.inputs, rows)
    root, signatures = assemble(model, graph, data.transforms, arrays)
    root.tables = tables

    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as aside:
        draft, former = Path(aside, "new"), Path(aside, "old")
        tf.saved_model.save(root, str(draft), signatures, SAVE_OPTIONS)
        outputs = _check(draft, graph, rows, expected, _is_coarse(model))
        _describe(draft / EXTRAS, graph, arrays, outputs, data)
        if target.exists():
            target.rename(former)
        try:
            draft.rename(target)
        except BaseException:
            if former.exists():
                shutil.move(former, target)
            raise


def _target(path: str | os.PathLike[str]) -> Path:
    target = Path(checks.local_folder("path", path) or "").resolve()
    is_free = not target.exists() or (target.is_dir() and not any(target.iterdir()))
    if not (is_free or (target / EXTRAS / DESCRIPTION).is_file()):
        raise FileExistsError(f"{path} exists, and is not an earlier export. Name a new folder.")
    return target


def _refuse_hooks(core: Core) -> None:
    for hook in filter(core.overrides, ("encode_chunk", "read", "predict_dataset")):
        instead = "kdm.predict" if hook == "predict_dataset" else "kdm.Predictor"
        raise ValueError(
            f"{type(core.module).__name__}.{hook} can't be exported, as it is Python and not "
            f"TensorFlow ops. Serve the model with {instead}."
        )


def _sample_rows(graph: ServingGraph, sample: Any, core: Core) -> Rows:
    if sample is None:
        return {name: list(column.sample) for name, column in graph.inputs.items()}
    given = columns_of(sample, core.module.limits)
    if missing := [name for name in graph.inputs if name not in given]:
        raise DataError(
            f"`sample` has no column {quote(missing[0])}. The export takes {list(graph.inputs)}."
        )
    columns = {name: given[name] for name in graph.inputs}
    return {
        n: own.to_list() if hasattr(own, "to_list") else list(own) for n, own in columns.items()
    }


def _is_coarse(model: keras.Model) -> bool:
    return any(layer.compute_dtype in ("float16", "bfloat16") for layer in model.layers)


def _check(
    folder: Path, graph: ServingGraph, rows: Rows, expected: pl.DataFrame, is_coarse: bool
) -> dict[str, tf.TensorSpec]:
    """Runs both signatures of the artefact as it is on disk. Returns the specs of its outputs."""
    loaded = tf.saved_model.load(str(folder))
    arrays, names = requests.as_arrays(graph.inputs, rows), requests.input_names(graph.inputs)
    calls = {
        "serving_default": {names[name]: tf.constant(array) for name, array in arrays.items()},
        "serving_examples": {"examples": tf.constant(requests.as_examples(graph.inputs, rows))},
    }
    for name, arguments in calls.items():
        if problem := difference(loaded.signatures[name](**arguments), expected, is_coarse):
            raise ValueError(
                f"The export was not written, as its `{name}` differs from kdm.predict: {problem}. "
                "A model or a transform that is random, or that heeds padding, can cause that. "
                "Mend it, or serve it with kdm.Predictor."
            )
    return dict(loaded.signatures["serving_default"].structured_outputs)


def _describe(
    folder: Path,
    graph: ServingGraph,
    arrays: Mapping[str, np.ndarray],
    outputs: Mapping[str, tf.TensorSpec],
    data: DataModule,
) -> None:
    def form(spec: tf.TensorSpec) -> dict[str, Any]:
        return {
            "dtype": spec.dtype.name,
            "shape": None if spec.shape.rank is None else [*spec.shape],
        }

    names = requests.input_names(graph.inputs)
    description = {
        "format_version": FORMAT_VERSION,
        "module": type(data).__name__,
        "inputs": {
            names[name]: {"column": name, "holds": column.holds, **form(requests.spec_of(column))}
            for name, column in graph.inputs.items()
        },
        "missing": 'NaN among numbers, and "" among strings. Lists are padded at the end with it.',
        "outputs": {name: form(spec) for name, spec in sorted(outputs.items())},
        "output_rows": graph.rows,
    }
    inputs = {names[name]: array.tolist() for name, array in arrays.items()}
    request = {"signature_name": "serving_default", "inputs": inputs}
    folder.mkdir()
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n", "utf-8")
    (folder / REQUEST).write_text(json.dumps(request, default=_in_base64) + "\n", "utf-8")


def _in_base64(content: bytes) -> dict[str, str]:
    """How TensorFlow Serving's JSON spells bytes."""
    return {"b64": base64.b64encode(content).decode()}
