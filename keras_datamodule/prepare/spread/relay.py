"""Sends calls to an executor, and brings their results, warnings and errors back in order."""

import concurrent.futures as futures
import functools
import multiprocessing
import multiprocessing.util
import os
import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

_IMPORTED_BY = os.getpid()
_caught: ContextVar[list[Warning] | None] = ContextVar("caught", default=None)


class Relay:
    """Runs functions on an executor. Each distinct warning of the workers is given once here."""

    def __init__(self, executor: futures.Executor) -> None:
        if not isinstance(executor, futures.Executor):
            raise TypeError(
                "Expected `executor` to be a concurrent.futures.Executor, such as a Dask client's "
                f"`get_executor()`. Received: {executor!r:.200}"
            )
        main = sys.modules["__main__"]
        is_child = multiprocessing.current_process().name != "MainProcess"
        if is_child and sys.modules.get("__mp_main__", main) is not main:
            # It would wait forever for the cache's lock, which the script's first run holds.
            raise RuntimeError(
                "A new worker process ran your script again. Put its work under "
                '`if __name__ == "__main__":`.'
            )
        self._executor, self._warned = executor, set[str]()

    def run(self, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """The result of each call. After an error, the calls that haven't begun are cancelled."""
        sent, driver = [], (os.getpid(), uuid.getnode())
        try:
            for arguments in calls:
                # Dask would take two calls that look alike for one, so each has a ticket.
                ticket = uuid.uuid4().hex
                sent.append(self._executor.submit(_call, function, arguments, driver, ticket))
            return [self._result(future) for future in sent]
        except Exception as error:
            futures.wait([future for future in sent if not future.cancel()])
            if isinstance(error, futures.BrokenExecutor):
                raise type(error)(
                    "A worker died, perhaps for lack of memory, and this executor can't replace "
                    "it. Finished pieces are kept in `cache_dir`: prepare again, with a new "
                    "executor, to do the rest."
                ) from error
            raise
        finally:
            for future in sent:
                future.cancel()

    def _result(self, future: futures.Future) -> Any:
        result, caught = future.result()
        for warning in caught:
            if str(warning) not in self._warned:
                self._warned.add(str(warning))
                warnings.warn(warning, stacklevel=2)
        return result


def _call(function: Callable[..., Any], arguments: Any, driver: Any, ticket: str) -> Any:
    if os.getpid() != _IMPORTED_BY:
        return _fresh_process().submit(_call, function, arguments, driver, ticket).result()
    if (os.getpid(), uuid.getnode()) != driver:
        _catch_warnings()
    token = _caught.set(caught := list[Warning]())
    try:
        return function(*arguments), caught
    finally:
        _caught.reset(token)


@functools.cache
def _catch_warnings() -> None:
    """`warnings.catch_warnings` would do, but for workers that have several threads."""
    show = warnings.showwarning

    def keep(message: Any, category: Any, *rest: Any) -> None:
        if (caught := _caught.get()) is not None and category is UserWarning:
            caught.append(UserWarning(str(message)))
        else:
            show(message, category, *rest)

    warnings.showwarning = keep  # type: ignore[assignment]
    warnings.filterwarnings("always", category=UserWarning, module="keras_datamodule")


@functools.cache
def _fresh_process() -> futures.Executor:
    """Where a forked worker has its work done. Polars and TensorFlow hang in a forked process."""
    pool = futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _end_with_parent)
    multiprocessing.util.Finalize(None, pool.shutdown, exitpriority=100)
    return pool


def _end_with_parent() -> None:
    def wait() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
