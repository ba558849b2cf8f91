"""Lets a parser work on the next pieces of a file while this thread reads and checks others."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

Piece = TypeVar("Piece")
Parsed = TypeVar("Parsed")


def parse_ahead(
    parse: Callable[[Piece], Parsed], pieces: Iterable[Piece], count: int
) -> Iterator[tuple[Piece, Future[Parsed]]]:
    """Yields each piece and its parse, in order, with up to `count` later ones under way.

    A fault in reading a piece is raised after the pieces before it, as it would be without threads.
    """
    # A thread for each piece would visit all of glibc's arenas, which all keep freed memory.
    pool = ThreadPoolExecutor(count + 1)  # Its threads end when it is dropped.
    started: deque[tuple[Piece, Future[Parsed]]] = deque()
    try:
        for piece in pieces:
            started.append((piece, _start(pool, parse, piece)))
            if len(started) > count:
                yield started.popleft()
    except Exception:
        yield from started
        raise
    yield from started


def _start(pool: Executor, parse: Callable[[Piece], Parsed], piece: Piece) -> Future[Parsed]:
    try:
        return pool.submit(parse, piece)
    except RuntimeError:  # Pools refuse work once the main thread has ended. Others may train on.
        future: Future[Parsed] = Future()
        try:
            future.set_result(parse(piece))
        except Exception as error:
            future.set_exception(error)
        return future
