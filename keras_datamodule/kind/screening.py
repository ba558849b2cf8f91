"""Passes a source's rows through the checks that a kind has for them."""

from collections.abc import Callable, Sequence

from keras_datamodule.kind.job import Job
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.spool import Spool

Screen = Callable[[Chunk, Ledger], Chunk]  # Rejects the rows that break a rule, and changes none.


def screened(chunks: Spool, screens: Sequence[Screen], job: Job) -> Spool:
    """The rows that pass every screen."""

    def passed(chunk: Chunk) -> Chunk:
        for screen in screens:
            chunk = screen(chunk, job.reading.ledger)
        return chunk

    if not screens:
        return chunks
    if not job.reading.ledger.skip_faults:  # A bad row raises and none is dropped, so no copy.
        for chunk in chunks:
            passed(chunk)
        return chunks
    kept = Spool(filter(len, map(passed, chunks)), job.reading.scratch)
    kept.class_names = chunks.class_names
    return kept
