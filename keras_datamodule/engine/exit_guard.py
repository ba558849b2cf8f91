"""Keeps the process from hanging at exit while a prefetch thread is inside Python.

A thread that asks for the interpreter lock during finalisation never returns, and TensorFlow waits
for it. So the graph checks a flag before each call. The exit sets it, and waits for the calls that
had passed it. A prefetch, however deep or slow, then fills up with errors that nobody reads.
"""

import atexit
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from keras_datamodule.engine.feed import Counter

_QUIET_SECONDS = 0.1  # Far longer than a thread takes from the flag into Python.


class GuardedFunction:
    """A NumPy function for a graph. Once the process is exiting, it fails outside Python."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.is_exiting = Counter()
        self.threads_inside: set[int] = set()

    def __call__(self, inputs: Sequence[tf.Tensor], dtypes: Sequence[tf.DType]) -> list[tf.Tensor]:
        """Adds the call to the graph, as `tf.numpy_function` does."""
        may_enter = tf.equal(self.is_exiting.read(), 0)
        _in_use.add(self)
        check = tf.raw_ops.Assert(condition=may_enter, data=["The process is exiting."])
        with tf.control_dependencies([check]):
            return tf.numpy_function(self._run, inputs, dtypes)

    def _run(self, *arguments: Any) -> Any:
        self.threads_inside.add(threading.get_ident())
        try:
            return self._function(*arguments)
        finally:
            self.threads_inside.remove(threading.get_ident())


_in_use: weakref.WeakSet[GuardedFunction] = weakref.WeakSet()


@atexit.register
def _close() -> None:
    functions = list(_in_use)
    for function in functions:
        function.is_exiting.set(1)
    is_busy = bool(functions)
    while is_busy:
        time.sleep(_QUIET_SECONDS)
        is_busy = any(function.threads_inside for function in functions)
