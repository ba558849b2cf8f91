"""Lets a parser work on the next pieces of a file while this thread reads and checks others."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

Piece = TypeVar("Piece")
Parsed = TypeVar("Parsed")


def parse_ahead(
    parse: Callable[[Piece], Parsed], pieces: Iterable[Piece], count: int
) -> Iterator[tuple[Piece, Future[Parsed]]]:
    """Yields each piece and its parse, in order, with up to `count` later ones under way.

    A fault in reading a piece is raised after the pieces before it, as it would be without threads.
    """
    started: deque[tuple[Piece, Future[Parsed]]] = deque()
    try:
        for piece in pieces:
            started.append((piece, _start(parse, piece)))
            if len(started) > count:
                yield started.popleft()
    except Exception:
        yield from started
        raise
    yield from started


def _start(parse: Callable[[Piece], Parsed], piece: Piece) -> Future[Parsed]:
    """A pool would refuse work once the main thread has ended, though others may still train."""
    future: Future[Parsed] = Future()

    def run() -> None:
        try:
            future.set_result(parse(piece))
        except BaseException as error:  # A panic in Polars is no Exception.
            future.set_exception(error)

    threading.Thread(target=run).start()
    return future
