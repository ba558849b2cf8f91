"""Quicker versions of some pieces of tf.data, built on TensorFlow's private names.

The stock ones can take longer than making the batch does. Ours give exactly the same elements, so
each falls back on the stock one if TensorFlow lacks a name that it needs.
"""

import contextlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

try:
    from tensorflow.python.data.ops.iterator_ops import OwnedIterator
    from tensorflow.python.eager.context import context
    from tensorflow.python.eager.execute import execute
except ImportError:
    OwnedIterator = object

# Our own graph code has no Python control flow, and AutoGraph takes long to find that out.
as_written = tf.autograph.experimental.do_not_convert

# On every pass, tf.data places and optimises each function anew, for 5 to 100 ms. It skips that for
# a function with this attribute, which then runs on the dataset's own device.
_RUN_AS_TRACED = {"experimental_ints_on_device": True}


def flat_map(
    dataset: tf.data.Dataset, make: Callable[[Any], tf.data.Dataset], threads: int = 0
) -> tf.data.Dataset:
    """`dataset.flat_map(make)`. That many `threads` run `make` ahead of time, keeping order."""
    if not _HAS_QUICK_OPS:
        return dataset.flat_map(_taking_whole_elements(make, dataset))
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
    if not _HAS_QUICK_OPS:
        make = _taking_whole_elements(make, dataset)
        return dataset.interleave(make, threads, run, threads, deterministic=True)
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
    """`dataset.scan(state, step)`, for dense tensors. The state may change size, but not rank."""
    if not _HAS_QUICK_OPS:
        return dataset.scan(state, as_written(step))
    loose = tf.nest.map_structure(lambda t: tf.TensorSpec([None] * t.shape.rank, t.dtype), state)
    function = _trace(step, loose, dataset.element_spec)
    _, output = function.structured_outputs
    spec = tf.nest.map_structure(lambda t: tf.TensorSpec(t.shape, t.dtype), output)
    options = {"initial_state": tf.nest.flatten(state), "preserve_cardinality": True}
    return _Applied(tf.raw_ops.ScanDataset, dataset, function, spec, **options)


def fast_iterating(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """The same dataset, quicker to loop over in Python, as Keras does on JAX and PyTorch.

    The stock iterator spends three quarters of its time on rebuilding each batch's structure and
    checking its shapes again.
    """
    return _FastIterating(dataset, dataset.element_spec) if _HAS_QUICK_ITERATOR else dataset


def unstackable(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """On JAX, hides the number of rows of batches that differ in width.

    Under `steps_per_execution`, Keras stacks batches if that number is static, whatever their
    other sizes. Otherwise it tries to, and runs them one by one if they don't fit.
    """
    specs = tf.nest.flatten(dataset.element_spec)
    if keras.backend.backend() != "jax" or not _CAN_DERIVE or not _is_plain(tuple(specs)):
        return dataset
    distribution = keras.distribution.distribution()
    # Keras needs the number to divide batches among processes.
    is_needed = distribution and distribution.auto_shard_dataset and distribution.num_processes > 1
    if is_needed or all(spec.shape.is_fully_defined() for spec in specs):
        return dataset
    opened = [
        tf.TensorSpec([None, *spec.shape[1:]][: spec.shape.rank], spec.dtype) for spec in specs
    ]
    return _Derived(dataset, tf.nest.pack_sequence_as(dataset.element_spec, opened))


def _taking_whole_elements(make: Callable[[Any], Any], dataset: tf.data.Dataset) -> Any:
    """Stock ops call `make(x, y)` for the element `(x, y)`, where ours call `make((x, y))`."""
    is_spread = type(dataset.element_spec) is tuple
    return as_written(lambda *fields: make(fields if is_spread else fields[0]))


def _trace(function: Callable[..., Any], *specs: Any) -> Any:
    """Traces a function that tf.data won't optimise. Real work belongs in a stock `map`."""
    call = as_written(lambda *inputs: function(*inputs))  # Ops can't have every argument name.
    traced = tf.function(call, autograph=False, experimental_attributes=_RUN_AS_TRACED)
    return traced.get_concrete_function(*specs)


class _Derived(tf.data.Dataset):
    """A dataset that is made from one other. Without a `variant`, it has the same elements."""

    def __init__(self, dataset: tf.data.Dataset, spec: Any, variant: Any = None) -> None:
        self._input_dataset, self._spec = dataset, spec
        super().__init__(tf.data.experimental.to_variant(dataset) if variant is None else variant)

    @property
    def element_spec(self) -> Any:
        return self._spec

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._input_dataset]


class _Applied(_Derived):
    """The dataset of a raw op that applies a traced function to another."""

    def __init__(
        self, op: Any, dataset: tf.data.Dataset, function: Any, spec: Any, **options: Any
    ) -> None:
        # A function is deleted with its Python object, so that is kept.
        self._function, self._spec = function, spec
        variant = op(
            input_dataset=tf.data.experimental.to_variant(dataset),
            f=function,
            other_arguments=function.captured_inputs,
            **options,
            **self._flat_structure,
        )
        super().__init__(dataset, spec, variant)


class _FastIterating(_Derived):
    @property
    def _variant_tensor(self) -> Any:
        # Keras has `compute_batch_size` read this only when it must share batches of no static
        # size among processes. It would then advise `dataset.batch`, and has no hook to say more.
        reader = sys._getframe(1)
        asker = reader.f_back.f_globals.get("__name__", "") if reader.f_back else ""
        if reader.f_code.co_name == "compute_batch_size" and asker.startswith("keras."):
            raise ValueError(
                "Keras can't share these batches among processes, since they differ in their "
                "number of rows. Use `kdm.fit(model, data, epochs=...)`, which can."
            )
        return super()._variant_tensor

    def __iter__(self) -> tf.data.Iterator:
        is_direct = tf.executing_eagerly() and tf.config.experimental.get_synchronous_execution()
        if is_direct and _is_plain(self.element_spec):
            with contextlib.suppress(Exception):  # The stock iterator raises any real fault again.
                return _Iterator(self)
        return super().__iter__()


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
        if not (eager := context()).executing_eagerly():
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


def _can_run_as_traced() -> bool:
    try:
        tf.function(lambda: None, experimental_attributes=_RUN_AS_TRACED)
    except (TypeError, ValueError):  # The argument, or the attribute, is unknown.
        return False
    return True


_CAN_DERIVE = hasattr(tf.data.Dataset, "_inputs") and not inspect.isabstract(_Derived)
_HAS_QUICK_OPS = _CAN_DERIVE and hasattr(_Derived, "_flat_structure") and _can_run_as_traced()
_HAS_QUICK_ITERATOR = _CAN_DERIVE and OwnedIterator is not object
