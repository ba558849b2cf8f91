"""Keeps the process from hanging at exit while a prefetch thread is inside Python.

A thread that asks for the interpreter lock during finalisation never returns, and TensorFlow waits
for it. So the graph checks a flag before each call. At exit we set the flag, and wait for the calls
under way. Later calls fail outside Python, and fill the prefetch with errors that nobody reads.
"""

import atexit
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from keras_datamodule.engine.tfdata.feed import Counter

_QUIET_SECONDS = 0.1  # Far longer than a thread needs between reading the flag and entering Python.
_GRACE_SECONDS = 2.0


class GuardedFunction:
    """A NumPy function for a graph. Once the process is exiting, it fails outside Python."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.is_exiting = Counter()
        self._threads_inside: set[int] = set()
        self._last_return = 0.0

    def __call__(self, inputs: Sequence[tf.Tensor], dtypes: Sequence[tf.DType]) -> list[tf.Tensor]:
        """Adds the call to the graph, as `tf.numpy_function` does."""
        may_enter = tf.equal(self.is_exiting.read(), 0)
        # In graph mode, the exit hook would have no session in which to set the flag.
        if tf.compat.v1.executing_eagerly_outside_functions():
            _in_use.add(self)
        check = tf.raw_ops.Assert(condition=may_enter, data=["The process is exiting."])
        with tf.control_dependencies([check]):
            return tf.numpy_function(self._run, inputs, dtypes)

    def is_busy(self) -> bool:
        """Whether a call is under way, or has only just returned."""
        return bool(self._threads_inside) or time.monotonic() < self._last_return + _QUIET_SECONDS

    def _run(self, *arguments: Any) -> Any:
        self._threads_inside.add(threading.get_ident())
        try:
            return self._function(*arguments)
        finally:
            self._last_return = time.monotonic()
            self._threads_inside.remove(threading.get_ident())


_in_use: weakref.WeakSet[GuardedFunction] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):  # A child has none of the threads that it would wait for.
    os.register_at_fork(after_in_child=_in_use.clear)


@atexit.register
def _close() -> None:
    if not (functions := list(_in_use)):
        return
    # If the user added `ignore_errors`, our errors would never fill a prefetch, and TensorFlow
    # can't stop one that is still filling. So prefetches first get time to fill with real batches.
    _wait_for(functions, _GRACE_SECONDS)
    for function in functions:
        function.is_exiting.set(1)
    _wait_for(functions, math.inf)


def _wait_for(functions: Sequence[GuardedFunction], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    time.sleep(_QUIET_SECONDS)
    while any(function.is_busy() for function in functions) and time.monotonic() < deadline:
        time.sleep(_QUIET_SECONDS)
