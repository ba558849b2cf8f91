"""What the driver does: hands out pieces, round after round, and has their columns joined."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from keras_datamodule import progress
from keras_datamodule.engine.store.columns import PartWriter, StoreWriter
from keras_datamodule.errors import DataError, quote
from keras_datamodule.kind import Json
from keras_datamodule.kind.job import no_examples
from keras_datamodule.ledger import Ledger
from keras_datamodule.prepare import steps
from keras_datamodule.prepare.identity import Origin
from keras_datamodule.prepare.learnt import Learnt
from keras_datamodule.prepare.recipe import Recipe, Sources, Streaming
from keras_datamodule.prepare.spread import board, portions, worker
from keras_datamodule.prepare.spread.relay import Relay
from keras_datamodule.prepare.spread.worker import Assignment, Outcome


def checked_relay(recipe: Recipe, sources: Sources) -> Relay:
    """Refuses what can't be prepared on the recipe's executor."""
    relay, kind = Relay(recipe.executor), recipe.kind  # type: ignore[arg-type]
    if isinstance(kind, Streaming):
        raise ValueError("A stream is not prepared, so it can't be spread. Leave out `executor`.")
    if kind.cut_at(next(iter(sources["train"][0].files), "")) is None:
        raise ValueError(
            f"{recipe.owner.__name__} can't be spread over workers, as its {type(kind).__name__} "
            "must see a whole source at once. Call `prepare()` without `executor`."
        )
    if recipe.cache_dir is None:
        raise ValueError("An `executor` needs a `cache_dir` that all its workers can write to.")
    return relay


class Driver:
    """Builds a store from pieces, which wait in `folder`."""

    def __init__(self, recipe: Recipe, relay: Relay, origin: Origin, folder: Path) -> None:
        self._recipe = dataclasses.replace(recipe, settings=dict, executor=None)
        self._relay, self._origin, self._folder = relay, origin, folder.absolute()

    def write(self, split: str, writer: StoreWriter, learnt: Learnt | None) -> Learnt:
        """Stores one source. It learns from it if `learnt` is None."""
        work = Assignment(self._recipe, split, board.Board(self._folder / split), os.getcwd())
        work.board.folder.mkdir(parents=True, exist_ok=True)
        board.save(work.board.folder / worker.GIVEN, learnt and (learnt.stored, learnt.is_frozen))
        pieces = self._pieces(work)
        with progress.stage(f"Preparing {split} in {len(pieces):,} pieces"):
            outcomes = self._finish(work, pieces)
            part = writer.part(split)
            part.info.update(self._info(split, pieces, outcomes))
            self._join(work, outcomes, part, writer.folder.absolute())
        stored = board.read(work.board.folder / worker.LEARNT)
        return learnt if learnt and learnt.stored == stored else Learnt.of(work.recipe.kind, stored)

    def _pieces(self, work: Assignment) -> list[portions.Portion]:
        sources, path = self._origin.sources[work.split], work.board.folder / "pieces"
        if path.exists():  # Finding them again would take a pass over every file that is cut.
            return board.read(path)
        sizes = {file: stamp[0] for file, stamp in self._origin.stamps.items()}
        found = [
            p for s in sources for p in portions.divide(work.recipe, s, sizes, self._relay.run)
        ]
        if all(source.files for source in sources):
            board.save(path, found)
        return found

    def _finish(self, work: Assignment, pieces: Sequence[portions.Portion]) -> list[Outcome]:
        """Runs rounds until every piece is stored.

        In a round, each unfinished piece runs up to its next unanswered question. One of them then
        runs again to merge the summaries into the answer.
        """
        outcomes: dict[int, Outcome] = {}
        waiting = list(range(len(pieces)))
        while True:
            results = self._relay.run(worker.advance, [(work, i, pieces[i]) for i in waiting])
            outcomes |= {i: own for i, own in zip(waiting, results, strict=True) if own}
            if not (waiting := [i for i in waiting if i not in outcomes]):
                return [outcomes[i] for i in range(len(pieces))]
            question = next(itertools.filterfalse(work.board.has_answer, itertools.count()))
            if not any(outcome.columns for outcome in outcomes.values()):
                self._relay.run(worker.advance, [(work, waiting[0], pieces[waiting[0]], waiting)])
            os.listdir(work.board.folder)  # Makes a network file system look again.
            if not work.board.has_answer(question):
                raise self._disagreement("ask different questions of the whole")

    def _info(
        self, split: str, pieces: Sequence[portions.Portion], outcomes: Sequence[Outcome]
    ) -> Json:
        """The pieces' units and ledgers added up. All else must be the same in each."""
        sources = self._origin.sources[split]
        units, ledger = [0] * len(sources), _total(own.info["ledger"] for own in outcomes)
        faults: dict[int, str | None] = {}
        for piece, outcome in zip(pieces, outcomes, strict=True):
            units[piece.source.index] += sum(outcome.info["units"])
            faults.setdefault(piece.source.index, outcome.fault)
        for source in (source for source in sources if not units[source.index]):
            fault = faults[source.index]
            raise DataError(fault) if fault else no_examples(source, ledger)
        first, *others = (own.info for own in outcomes if own.columns)
        for other in others:
            for key in (first.keys() | other.keys()) - {"units", "ledger"}:
                if first.get(key) != other.get(key):
                    raise self._disagreement(f"differ in {quote(key)}")
        kept = {key: value for key, value in first.items() if key != worker.LEARNT}
        return kept | {"units": units, "ledger": dataclasses.asdict(ledger)}

    def _join(
        self, work: Assignment, outcomes: Sequence[Outcome], part: PartWriter, folder: Path
    ) -> None:
        # For each column and piece, what to add to its values: a piece counts its units from 0.
        columns: dict[str, dict[int, int]] = {}
        start = 0
        for piece, outcome in enumerate(outcomes):
            for name in outcome.columns:
                columns.setdefault(name, {})[piece] = start if steps.lists_units(name) else 0
            start += sum(outcome.info["units"])
        stored_pieces = sum(bool(outcome.columns) for outcome in outcomes)
        for name, offsets in columns.items():
            if len(offsets) < stored_pieces and not steps.lists_units(name):
                raise self._disagreement(f"don't all have {quote(name)}")
        calls = [
            (work, name, offsets, folder, f"{work.split}-{index}")
            for index, (name, offsets) in enumerate(columns.items())
        ]
        for written in self._relay.run(worker.join_column, calls):
            part.adopt(written)

    def _disagreement(self, how: str) -> DataError:
        return DataError(
            f"The source can't be spread: under {type(self._recipe.kind).__name__} its pieces "
            f"{how}. Write all its files alike, or call `prepare()` without `executor`."
        )


def _total(ledgers: Iterable[Mapping]) -> Ledger:
    total, notes = Ledger(), dict[str, str]()
    for ledger in (Ledger(**fields) for fields in ledgers):
        total.skip_faults = ledger.skip_faults
        total.first_fault = total.first_fault or ledger.first_fault
        for note, number in ledger.counts.items():  # A note keeps the first of its examples.
            total.count(notes.setdefault(note.partition(', as "')[0], note), number)
        for what, found in ledger.detected.items():
            if isinstance(known := total.detected.setdefault(what, found), str):
                listed = dict.fromkeys([*known.split(" and "), *found.split(" and ")])
                total.detected[what] = " and ".join(list(listed)[:4])
    return total
