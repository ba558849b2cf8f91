"""Some pieces of tf.data without the overhead that would otherwise outweigh making a batch.

They give exactly what the stock ones give, and tests hold them to that.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.eager import context
from tensorflow.python.eager.execute import execute

# Our own graph code has no Python control flow, and AutoGraph takes long to find that out.
as_written = tf.autograph.experimental.do_not_convert

# On every pass, tf.data places and optimises each function anew, for 5 to 100 ms. It skips that for
# a function with this attribute, which then runs on the dataset's own device.
_RUN_AS_TRACED = {"experimental_ints_on_device": True}


def flat_map(
    dataset: tf.data.Dataset, make: Callable[[Any], tf.data.Dataset], threads: int = 0
) -> tf.data.Dataset:
    """`dataset.flat_map(make)`. With `threads`, they run `make` ahead, in order."""
    function = _trace(make, dataset.element_spec)
    if threads:
        options = {"num_parallel_calls": threads, "deterministic": "true"}
        spec = tf.data.DatasetSpec.from_value(function.structured_outputs)
        made = _Applied(tf.raw_ops.ParallelMapDatasetV2, dataset, function, spec, **options)
        return flat_map(made, lambda each: each)
    spec = function.structured_outputs.element_spec
    return _Applied(tf.raw_ops.FlatMapDataset, dataset, function, spec)


def interleave(
    dataset: tf.data.Dataset, make: Callable[[Any], tf.data.Dataset], threads: int, run: int
) -> tf.data.Dataset:
    """`dataset.interleave`, taking `run` elements from each of `threads` datasets in turn."""
    function = _trace(make, dataset.element_spec)
    return _Applied(
        tf.raw_ops.ParallelInterleaveDatasetV4,
        dataset,
        function,
        function.structured_outputs.element_spec,
        cycle_length=threads,
        block_length=run,
        buffer_output_elements=tf.data.AUTOTUNE,
        prefetch_input_elements=tf.data.AUTOTUNE,
        num_parallel_calls=threads,
        deterministic="true",
    )


def scan(
    dataset: tf.data.Dataset, state: Any, step: Callable[[Any, Any], tuple[Any, Any]]
) -> tf.data.Dataset:
    """`dataset.scan(state, step)`, for dense tensors. The state's may change size, not rank."""
    loose = tf.nest.map_structure(lambda t: tf.TensorSpec([None] * t.shape.rank, t.dtype), state)
    function = _trace(step, loose, dataset.element_spec)
    _, output = function.structured_outputs
    spec = tf.nest.map_structure(lambda t: tf.TensorSpec(t.shape, t.dtype), output)
    options = {"initial_state": tf.nest.flatten(state), "preserve_cardinality": True}
    return _Applied(tf.raw_ops.ScanDataset, dataset, function, spec, **options)


def _trace(function: Callable[..., Any], *specs: Any) -> Any:
    """For functions that build or step datasets. Real work, such as a user's transform, may need
    placing and gain from optimising, so it goes in a stock `map`, even one that is built in here.
    """
    call = as_written(lambda *inputs: function(*inputs))  # Its own names may not suit a graph.
    traced = tf.function(call, autograph=False, experimental_attributes=_RUN_AS_TRACED)
    return traced.get_concrete_function(*specs)


class _Applied(tf.data.Dataset):
    """The dataset of a raw op that applies a traced function to another."""

    def __init__(
        self, op: Any, dataset: tf.data.Dataset, function: Any, spec: Any, **options: Any
    ) -> None:
        # A function is deleted with its Python object, so that is kept.
        self._input_dataset, self._function, self._spec = dataset, function, spec
        variant = op(
            input_dataset=tf.data.experimental.to_variant(dataset),
            f=function,
            other_arguments=function.captured_inputs,
            **options,
            **self._flat_structure,
        )
        super().__init__(variant)

    @property
    def element_spec(self) -> Any:
        return self._spec

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._input_dataset]


class FastIterating(tf.data.Dataset):
    """The same dataset, quicker to loop over in Python, as Keras does on JAX and PyTorch.

    The stock iterator works out the structure of a batch and checks its shapes again for each one,
    which takes three quarters of its time.
    """

    def __init__(self, dataset: tf.data.Dataset) -> None:
        self._input_dataset = dataset
        super().__init__(tf.data.experimental.to_variant(dataset))

    @property
    def element_spec(self) -> Any:
        return self._input_dataset.element_spec

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._input_dataset]

    def __iter__(self) -> tf.data.Iterator:
        is_direct = tf.executing_eagerly() and tf.config.experimental.get_synchronous_execution()
        return _Iterator(self) if is_direct and _is_plain(self.element_spec) else super().__iter__()


class _Iterator(OwnedIterator):
    def __init__(self, dataset: tf.data.Dataset) -> None:
        super().__init__(dataset)
        specs = tf.nest.flatten(dataset.element_spec)
        self._places = tf.nest.pack_sequence_as(dataset.element_spec, range(len(specs)))
        handles = tf.nest.flatten(self, expand_composites=True)[:1]
        attributes = (
            *("output_types", [spec.dtype.as_datatype_enum for spec in specs]),
            *("output_shapes", [spec.shape.as_list() for spec in specs]),
        )
        self._request = ("IteratorGetNext", len(specs), handles, attributes)

    def __next__(self) -> Any:
        if not (eager := context.context()).executing_eagerly():
            return super().__next__()
        try:
            return _arrange(execute(*self._request, eager), self._places)
        except tf.errors.OutOfRangeError:
            raise StopIteration from None


def _is_plain(spec: Any) -> bool:
    """Whether it is only tuples and dicts of dense tensors of known rank."""
    if type(spec) in (tuple, dict):
        return all(map(_is_plain, spec.values() if isinstance(spec, dict) else spec))
    return isinstance(spec, tf.TensorSpec) and spec.shape.rank is not None


def _arrange(tensors: list[tf.Tensor], places: Any) -> Any:
    if isinstance(places, int):
        return tensors[places]
    if isinstance(places, dict):
        return {name: _arrange(tensors, place) for name, place in places.items()}
    return tuple([_arrange(tensors, place) for place in places])
