"""Parses a file's next blocks on other threads, while this thread reads and checks."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

Job = TypeVar("Job")
Parsed = TypeVar("Parsed")


def parse_ahead(
    parse: Callable[[Job], Parsed], jobs: Iterable[Job], count: int
) -> Iterator[tuple[Job, Future[Parsed]]]:
    """Yields each job and its parse, in order, with up to `count` later ones under way.

    An error from `jobs` is raised after the earlier jobs are yielded, as without threads.
    """
    # Threads are reused, because glibc keeps the memory that each new thread has freed.
    pool = ThreadPoolExecutor(count + 1)  # Its threads end when it is dropped.
    started: deque[tuple[Job, Future[Parsed]]] = deque()
    try:
        for job in jobs:
            started.append((job, _start(pool, parse, job)))
            if len(started) > count:
                yield started.popleft()
    except Exception:
        yield from started
        raise
    yield from started


def map_ahead(
    work: Callable[[Job], Parsed], jobs: Iterable[Job], count: int = 1
) -> Iterator[Parsed]:
    """As `map`, with up to `count` later jobs under way on other threads."""
    return (done.result() for _, done in parse_ahead(work, jobs, count))


def _start(pool: Executor, parse: Callable[[Job], Parsed], job: Job) -> Future[Parsed]:
    try:
        return pool.submit(parse, job)
    except RuntimeError:  # The main thread has ended, so pools refuse work. Parse here instead.
        future: Future[Parsed] = Future()
        try:
            future.set_result(parse(job))
        except Exception as error:
            future.set_exception(error)
        return future
