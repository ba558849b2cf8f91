"""Builds the SavedModel: a kind's graph, the module's transforms and the model, in one."""

import inspect
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_datamodule.engine.tfdata.feed import Tail, unpack
from keras_datamodule.features.graph import Fields
from keras_datamodule.kind.graph import ServingGraph, Tensors
from keras_datamodule.serving import requests

# Serving needs no gradients, and JAX has none for a convolution over an open width.
SAVE_OPTIONS = tf.saved_model.SaveOptions(experimental_custom_gradients=False)

_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


def assemble(
    model: keras.Model,
    graph: ServingGraph,
    transforms: Sequence[Callable[..., Any]],
    sample: Mapping[str, np.ndarray],
) -> tuple[tf.Module, dict[str, Any]]:
    """The object to save, and its signatures."""
    root, steps = tf.Module(), [_traced(transform) for transform in transforms]
    root.held_by_transforms = [own for transform in transforms for own in _held_by(transform)]

    def encode(fields: Fields) -> tuple[Any, Any]:
        x, context = graph.encode(fields)
        for step in steps:
            x = step(x)
        return x, context

    names = requests.input_names(graph.inputs)
    specs = {name: requests.spec_of(column, names[name]) for name, column in graph.inputs.items()}
    to_x = tf.function(
        lambda *columns: encode(requests.fields_from_columns(graph.inputs, columns))[0],
        input_signature=list(specs.values()),
        autograph=False,
    )
    root.model = _exported_model(model, to_x, sample)

    def run(fields: Fields) -> Tensors:
        x, context = encode(fields)
        outputs = root.model.serve(*tf.nest.flatten(x, expand_composites=True))
        return graph.decode(tf.nest.map_structure(_widened, outputs), context)

    @tf.function(input_signature=list(specs.values()), autograph=False)
    def from_columns(*columns: tf.Tensor) -> Tensors:
        return run(requests.fields_from_columns(graph.inputs, columns))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "examples")], autograph=False)
    def from_examples(examples: tf.Tensor) -> Tensors:
        return run(requests.fields_from_examples(graph.inputs, examples))

    return root, {
        "serving_default": from_columns.get_concrete_function(),
        "serving_examples": from_examples.get_concrete_function(),
    }


def _widened(output: tf.Tensor) -> tf.Tensor:
    return tf.cast(output, tf.float32) if output.dtype == tf.bfloat16 else output


def _traced(transform: Callable[..., Any]) -> Callable[[Any], Any]:
    """A transform as a function of `x`, with AutoGraph as in a dataset."""
    tail = Tail([transform])
    function = tf.function(lambda x: unpack(tail.apply((x,))).x)

    def step(x: Any) -> Any:
        name = getattr(transform, "__name__", type(transform).__name__)
        _refuse_python(function.get_concrete_function(x), f"The transform `{name}`")
        return function(x)

    return step


def _held_by(transform: Any) -> list[Any]:
    """The tables and variables that a transform refers to, which must be saved with it."""
    if inspect.isfunction(transform):
        names = inspect.getclosurevars(transform)
        found = [*names.nonlocals.values(), *names.globals.values()]
    else:
        found = [transform, *getattr(transform, "__dict__", {}).values()]
    kinds = (tf.saved_model.experimental.TrackableResource, tf.Variable, tf.Module)
    tables = [getattr(one, "lookup_table", one) for one in found]  # Keras's lookup layers have one.
    return [one for one in tables if isinstance(one, kinds)]


def _refuse_python(function: Any, what: str) -> None:
    definition = function.graph.as_graph_def()
    inner = (node for own in definition.library.function for node in own.node_def)
    if {node.op for node in (*definition.node, *inner)} & _PYTHON_OPS:
        raise ValueError(
            f"{what} can't be exported: it calls Python, through tf.numpy_function or "
            "tf.py_function. Write it in TensorFlow ops, or serve it with kdm.Predictor."
        )


def _exported_model(model: keras.Model, to_x: Any, sample: Mapping[str, np.ndarray]) -> Any:
    """The model through Keras's own export, with a function `serve` of the flattened `x`."""
    x = to_x.get_concrete_function().structured_outputs
    leaves = tf.nest.flatten(x, expand_composites=True)
    signature = [tf.TensorSpec([None, *leaf.shape[1:]], leaf.dtype) for leaf in leaves]
    options, sparse = {}, [o for o in tf.nest.flatten(x) if isinstance(o, tf.SparseTensor)]
    if keras.backend.backend() == "jax":
        if sparse:
            raise ValueError(
                'A kdm.Sparse feature with layout="sparse" can\'t be exported from JAX. Take '
                'layout="padded" or "dense", or serve it with kdm.Predictor.'
            )
        shapes = _axis_names(signature, to_x, sample)
        options["jax2tf_kwargs"] = {"polymorphic_shapes": shapes, "with_gradient": False}
    structure = tf.nest.map_structure(tf.type_spec_from_value, x)
    for index, leaf in enumerate(leaves):  # The shape of a sparse tensor has no axis of rows.
        if any(leaf is own.dense_shape for own in sparse):
            signature[index] = tf.TensorSpec(leaf.shape, leaf.dtype)

    def serve(*flat: Any) -> Any:
        return model(tf.nest.pack_sequence_as(structure, flat, bool(sparse)), training=False)

    archive = keras.export.ExportArchive()
    archive.track(model)
    endpoint = archive.add_endpoint("serve", serve, signature, **options)
    _refuse_python(endpoint.get_concrete_function(), f"The model `{model.name}`")
    with tempfile.TemporaryDirectory() as folder:
        archive.write_out(folder, options=SAVE_OPTIONS, verbose=False)
        return tf.saved_model.load(folder)


def _axis_names(
    signature: list[tf.TensorSpec], to_x: Any, sample: Mapping[str, np.ndarray]
) -> list[str]:
    """JAX must be told which open axes are equally long, as those of ids and of their mask are.

    Two axes get one name if their sizes agree for the whole sample, and for each row of it alone.
    """
    tried = [sample]
    if not all(spec.shape[1:].is_fully_defined() for spec in signature):
        rows = range(len(next(iter(sample.values()))))
        tried += [{name: own[row : row + 1] for name, own in sample.items()} for row in rows]
    found = [tf.nest.flatten(to_x(*columns.values())) for columns in tried]
    names: dict[tuple[int, ...], str] = {}
    shapes = []
    for index, spec in enumerate(signature):
        axes = ["rows"]
        for axis, size in enumerate(spec.shape[1:], 1):
            sizes = tuple(leaves[index].shape[axis] for leaves in found)
            axes.append(str(size or names.setdefault(sizes, f"width{len(names)}")))
        shapes.append(f"({', '.join(axes)})")
    return shapes
