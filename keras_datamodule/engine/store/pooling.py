"""How code that sees one piece of a source finds out something about all of it.

On one machine the source is a single piece, and these functions come down to a plain call. On an
executor, prepare/spread runs the same code for every piece and supplies a `Pool`.
"""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

import numpy as np

Summary = TypeVar("Summary")
Answer = TypeVar("Answer")


class Pool(Protocol):
    """One piece's link to the others.

    Attributes:
        source: Which of a mixture's sources the piece is from.
        is_first: Whether it is the first piece of the first source.
        is_last: Whether its own source ends with it.
    """

    source: int
    is_first: bool
    is_last: bool

    def ask(self, summarize: Callable[[], Any], merge: Callable[[Any], Any], each: bool) -> Any:
        """The merged answer or, with `each`, this piece's item of it."""


_pool: ContextVar[Pool | None] = ContextVar("pool", default=None)


def current() -> Pool | None:
    """The pool of the piece at hand. None if the code sees a whole source."""
    return _pool.get()


def is_first() -> bool:
    """Whether this is the first piece, or a whole source. Only it counts what all pieces share."""
    return (pool := current()) is None or pool.is_first


@contextlib.contextmanager
def within(pool: Pool | None) -> Iterator[None]:
    """Sends the block's questions to this pool."""
    token = _pool.set(pool)
    try:
        yield
    finally:
        _pool.reset(token)


def pooled(summarize: Callable[[], Any], merge: Callable[[Iterator[Any]], Any]) -> Any:
    """Gives every piece `merge` of all the pieces' summaries, which arrive in order.

    Every piece must ask the same questions in the same order. Summaries and answers are pickled.

    Example:
        >>> peak = pooled(lambda: float(values.max()), max)
    """
    if (pool := current()) is None:
        return merge(iter([summarize()]))
    return pool.ask(summarize, merge, each=False)


def shared_out(
    summarize: Callable[[], Summary], merge: Callable[[list[Summary]], Sequence[Answer]]
) -> Answer:
    """As `pooled`, but `merge` returns an answer for each piece."""
    if (pool := current()) is None:
        return merge([summarize()])[0]
    return pool.ask(summarize, lambda summaries: merge(list(summaries)), each=True)


def before(count: Callable[[], Any]) -> Any:
    """The sum of `count()` over the earlier pieces. For a whole source it is 0, with no call."""
    if current() is None:
        return 0
    return shared_out(count, lambda own: list(itertools.accumulate(own[:-1], initial=0 * own[0])))


def in_one_pass(items: Iterable[Any], use: Callable[[Iterable[Any]], Answer], what: str) -> Answer:
    """For work that has no summary: one worker gives `use` the items of all the pieces."""
    if current() is None:
        return use(items)
    warn_of_one_worker(what)
    return pooled(lambda: list(items), lambda own: use(itertools.chain.from_iterable(own)))


def warn_of_one_worker(what: str) -> None:
    """Says that a step must see all of train at once."""
    message = f"{what} can't be spread, so one worker runs it over all the training rows."
    warnings.warn(message, stacklevel=2)


def as_first(value: Answer) -> Answer:
    """The value that the first piece has."""
    return pooled(lambda: value, next)


def merged(summaries: Iterable[Summary]) -> Summary:
    """Folds summaries that have a `merge` method into the first of them."""

    def fold(total: Any, other: Any) -> Any:
        total.merge(other)
        return total

    return functools.reduce(fold, summaries)


def cut_like(values: np.ndarray, lengths: Iterable[int]) -> list[np.ndarray]:
    """Gives each piece its rows: [5, 6, 7] and lengths [1, 2] -> [[5], [6, 7]]."""
    return np.split(values, np.cumsum(list(lengths))[:-1])
