"""What a worker does: takes one piece as far as the answers so far allow."""

import contextlib
import dataclasses
import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keras_datamodule.engine.store import pooling
from keras_datamodule.engine.store.columns import (
    DamagedStoreError,
    PartWriter,
    StoreWriter,
    open_store,
)
from keras_datamodule.errors import DataError
from keras_datamodule.kind import Job, Json
from keras_datamodule.prepare import steps
from keras_datamodule.prepare.learnt import Learnt
from keras_datamodule.prepare.recipe import Recipe
from keras_datamodule.prepare.spread import board
from keras_datamodule.prepare.spread.board import Board, Unanswered
from keras_datamodule.prepare.spread.portions import PooledHoldOut, Portion, PortionJob
from keras_datamodule.readers.agreement import EmptyPieceError

LEARNT = "learnt"  # A file on the board, and the key of its digest in a piece's `info`.
GIVEN = "given"  # A file on the board: what was learnt before this source, if anything.


@dataclass(frozen=True)
class Assignment:
    """What all the pieces of one source share.

    Attributes:
        home: The driver's working folder, where relative paths start.
    """

    recipe: Recipe
    split: str
    board: Board
    home: str


@dataclass(frozen=True)
class Outcome:
    """A finished piece. One without examples has no `columns`, and `fault` may say why."""

    info: Json
    columns: Sequence[str] = ()
    fault: str | None = None


class _Attempt:
    """One run of a piece, which is its `pooling.Pool`.

    Reading is slow, so while it reads, a piece doesn't stop at a question. It guesses that the
    answer is the one that its own summary gives, and is read again only if that proves wrong.

    Args:
        among: The pieces whose summaries to merge, if that is what this run is for.
    """

    def __init__(self, work: Assignment, piece: int, portion: Portion, among: Sequence[int]):
        self.work, self.piece, self.portion, self.among = work, piece, portion, among
        self.source, self.is_first, self.is_last = portion.source.index, not piece, portion.is_last
        self.board, self.folder = work.board, work.board.own(piece)
        self.asked, self.is_reading = 0, True
        self.guesses: dict[int, Any] = {}

    def ask(self, summarize: Callable[[], Any], merge: Callable[[Any], Any], each: bool) -> Any:
        question, self.asked = self.asked, self.asked + 1
        topic = getattr(summarize, "__qualname__", "")
        with pooling.within(None):
            if self.among and not self.board.has_answer(question):
                if not all(self.board.has_summary(question, p, topic) for p in self.among):
                    raise Unanswered
                self.board.merge(question, self.among, merge, each)
                if not self.is_reading:
                    raise Unanswered  # The next step is for all the pieces to take at once.
            if self.board.has_answer(question):
                return self.board.answer(question, self.piece)
            if not self.is_reading and self.board.has_summary(question, self.piece, topic):
                raise Unanswered
            self.board.post(question, self.piece, topic, self.guesses, summary := summarize())
            if not self.is_reading:
                raise Unanswered
            guess = merge(iter([summary]))
        self.guesses[question] = guess[0] if each else guess
        return self.guesses[question]

    def run(self) -> Outcome | None:
        given = board.read(self.board.folder / GIVEN)
        learnt = given and Learnt.of(self.work.recipe.kind, *given)
        if (kept := self._kept()) is None:
            if isinstance(fresh := self._read(learnt), Outcome) or self.guesses or self.among:
                return fresh if isinstance(fresh, Outcome) else None
            kept = fresh
        loaded, ledger, info = kept
        self.is_reading = False
        with tempfile.TemporaryDirectory(dir=self.folder) as workshop:
            (store := Path(workshop) / "store").mkdir()
            job = self._job(writer := StoreWriter(store, Path(workshop)), learnt, ledger)
            job.part.info.update(info)
            learnt = steps.learn_and_encode(self.work.recipe.kind, loaded, job, learnt)
            text = json.dumps(learnt.stored, sort_keys=True)
            job.part.info[LEARNT] = hashlib.sha256(text.encode()).hexdigest()
            if not (self.board.folder / LEARNT).exists():
                board.save(self.board.folder / LEARNT, learnt.stored)
            writer.finish(durable=True)
            shutil.rmtree(self.folder / "store", ignore_errors=True)  # A damaged one.
            store.rename(self.folder / "store")
        (self.folder / "loaded").unlink(missing_ok=True)
        self._clear_scratch()
        return finished(self.work, self.piece, trusted=True)

    def _kept(self) -> Any:
        """What an earlier run read, if that still holds."""
        if not (path := self.folder / "loaded").exists():
            return None
        asked, guesses = board.read(path)
        if self.board.confirms(guesses, self.piece):
            self.asked = asked
            return board.read(path, 1)
        if self.among or self.board.refutes(guesses, self.piece):
            return None
        raise Unanswered

    def _read(self, learnt: Learnt | None) -> Any:
        kind = self.work.recipe.kind
        if not self.among:
            (self.folder / "loaded").unlink(missing_ok=True)
            self._clear_scratch()
        scratch = Path(tempfile.mkdtemp(prefix="scratch-", dir=self.folder))
        (unused := scratch / "store").mkdir()
        job = self._job(StoreWriter(unused, scratch), learnt)
        ledger, fault = job.reading.ledger, None
        try:
            loaded = steps.loaded_by(kind, job, learnt)
        except Exception as error:
            if self.guesses:  # A wrong guess may be the cause.
                raise Unanswered from error
            all_skipped = ledger.first_fault and ledger.first_fault in str(error)
            if not (isinstance(error, EmptyPieceError) or all_skipped):
                raise
            fault = str(error)
        if fault or not sum(job.part.info["units"]):
            if self.guesses:
                raise Unanswered
            return Outcome({"units": [0], "ledger": dataclasses.asdict(ledger)}, fault=fault)
        if any(unused.iterdir()):
            raise TypeError(f"{type(kind).__name__}.load stores columns, so it can't be spread.")
        kept = loaded, ledger, job.part.info
        board.save(self.folder / "loaded", (self.asked, self.guesses), kept)
        return kept

    def _job(self, writer: StoreWriter, learnt: Learnt | None, ledger: Any = None) -> Job:
        source = dataclasses.replace(self.portion.source, index=0)
        job = self.work.recipe.job(self.work.split, [source], writer, learnt)
        reading = dataclasses.replace(job.reading, ledger=ledger or job.reading.ledger)
        own: Any = {"reading": reading, "sizes": PooledHoldOut(**vars(job.sizes))}
        return PortionJob(**vars(job) | own, span=self.portion.span)

    def _clear_scratch(self) -> None:
        for scratch in self.folder.glob("scratch-*"):
            shutil.rmtree(scratch, ignore_errors=True)


def advance(work: Assignment, piece: int, portion: Portion, among: Sequence[int] = ()) -> Any:
    """Returns the piece's `Outcome`, or None if it waits for an answer."""
    if not (work.board.folder / GIVEN).exists():
        raise DataError(
            f"A worker can't see {work.board.folder}. Give `cache_dir` a folder that every worker "
            "has at that path."
        )
    if outcome := finished(work, piece):
        return outcome
    work.board.own(piece).mkdir(exist_ok=True)
    attempt = _Attempt(work, piece, portion.seen_from(work.home), among)
    with pooling.within(attempt), contextlib.suppress(Unanswered):
        return attempt.run()
    return None


def finished(work: Assignment, piece: int, trusted: bool = False) -> Outcome | None:
    """The outcome of a piece that is stored and sound."""
    try:
        part = open_store(work.board.own(piece) / "store", trusted).parts[work.split]
    except DamagedStoreError:
        return None
    return Outcome(part.info, list(part))


def join_column(
    work: Assignment, name: str, offsets: dict[int, int], folder: Path, stem: str
) -> Any:
    """Writes one column of these pieces end to end, each plus its offset. Returns its manifest."""
    writer = PartWriter(folder, stem)
    for piece, offset in offsets.items():
        column = open_store(work.board.own(piece) / "store", trusted=True).parts[work.split][name]
        writer.append({name: column + offset if offset else column})
    return writer.finish(durable=True)["columns"]
