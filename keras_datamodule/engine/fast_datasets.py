"""Two pieces of tf.data without the overhead that would otherwise outweigh making a batch.

Both give exactly what the stock ones give, and tests hold them to that.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator

# Our own graph code has no Python control flow, and AutoGraph takes long to find that out.
as_written = tf.autograph.experimental.do_not_convert

# On every pass, tf.data places and optimises each function anew, for 5 to 20 ms. It skips that for
# a function with the first attribute, which then runs on the dataset's own device.
_RUN_AS_TRACED = {"experimental_ints_on_device": True, "_tf_data_function": True}


class FlatMap(tf.data.Dataset):
    """`numbers.flat_map(make)`, quick to open. With `threads`, they run `make` ahead, in order."""

    def __init__(
        self,
        numbers: tf.data.Dataset,
        make: Callable[[tf.Tensor], tf.data.Dataset],
        threads: int = 0,
    ) -> None:
        def variant_of(number: tf.Tensor) -> tf.Tensor:
            dataset = make(number)
            specs.append(dataset.element_spec)
            return tf.data.experimental.to_variant(dataset)

        specs: list[Any] = []
        # A function is deleted with its Python object, so these are kept.
        self._input_dataset, self._traced = numbers, [_trace(variant_of, tf.int64)]
        self._spec = specs[0]
        source = tf.data.experimental.to_variant(numbers)
        if threads:
            source = tf.raw_ops.ParallelMapDatasetV2(
                **self._applied_to(source),
                num_parallel_calls=threads,
                deterministic="true",
                output_types=[tf.variant],
                output_shapes=[[]],
            )
            self._traced.append(_trace(lambda variant: variant, tf.variant))
        super().__init__(
            tf.raw_ops.FlatMapDataset(**self._applied_to(source), **self._flat_structure)
        )

    @property
    def element_spec(self) -> Any:
        return self._spec

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._input_dataset]

    def _applied_to(self, source: tf.Tensor) -> dict[str, Any]:
        function = self._traced[-1]
        return {"input_dataset": source, "f": function, "other_arguments": function.captured_inputs}


def _trace(function: Callable[[tf.Tensor], tf.Tensor], dtype: tf.DType) -> Any:
    traced = tf.function(
        as_written(function), autograph=False, experimental_attributes=_RUN_AS_TRACED
    )
    return traced.get_concrete_function(tf.TensorSpec([], dtype))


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
        self._request = {
            "iterator": tf.nest.flatten(self, expand_composites=True)[0],
            "output_types": [spec.dtype.as_datatype_enum for spec in specs],
            "output_shapes": [spec.shape.as_list() for spec in specs],
        }

    def __next__(self) -> Any:
        if not tf.executing_eagerly():
            return super().__next__()
        try:
            return _arrange(tf.raw_ops.IteratorGetNext(**self._request), self._places)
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
