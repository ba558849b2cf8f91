"""The shared folder in which pieces leave their summaries and find the answers."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from keras_datamodule.writing import replacing

Guesses = Mapping[int, Any]  # By question: the answer that a piece went on with.


class Unanswered(BaseException):
    """Stops a piece at a question. It is no `Exception`, so that no kind or hook catches it."""


def save(path: Path, *values: Any) -> None:
    """Writes a file whole or not at all. `read` can get its first value without the others."""
    with replacing(path) as file:
        for value in values:
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)


def read(path: Path, place: int = 0) -> Any:
    """One of the values that `save` wrote."""
    with open(path, "rb") as file:
        for _ in range(place):
            pickle.load(file)
        return pickle.load(file)


@dataclass(frozen=True)
class Board:
    """One source's questions, numbered in the order in which every piece asks them."""

    folder: Path

    def own(self, piece: int) -> Path:
        """A piece's folder."""
        return self.folder / f"piece-{piece}"

    def has_answer(self, question: int) -> bool:
        """Whether the summaries have been merged."""
        return (self.folder / f"answer-{question}").exists()

    def answer(self, question: int, piece: int) -> Any:
        """The answer for all the pieces, or this one's own."""
        own = self.own(piece) / f"answer-{question}"
        return read(own if own.exists() else self.folder / own.name)

    def confirms(self, guesses: Guesses, piece: int) -> bool:
        """Whether all these guesses have proved right."""
        return all(map(self.has_answer, guesses)) and not self.refutes(guesses, piece)

    def refutes(self, guesses: Guesses, piece: int) -> bool:
        """Whether any of them has proved wrong."""
        answered = filter(self.has_answer, guesses)
        return not all(np.all(self.answer(q, piece) == guesses[q]) for q in answered)

    def post(self, question: int, piece: int, topic: str, guesses: Guesses, summary: Any) -> None:
        """Leaves a summary, which is valid only if the guesses before it prove right."""
        save(self.own(piece) / f"summary-{question}", (topic, dict(guesses)), summary)

    def has_summary(self, question: int, piece: int, topic: str) -> bool:
        """Whether the piece has left a valid summary."""
        if not (path := self.own(piece) / f"summary-{question}").exists():
            return False
        its_topic, guesses = read(path)
        return its_topic == topic and self.confirms(guesses, piece)

    def merge(self, question: int, pieces: Sequence[int], merge: Callable, each: bool) -> None:
        """Answers a question from these pieces' summaries, which are read one at a time."""
        answer = merge(read(self.own(piece) / f"summary-{question}", 1) for piece in pieces)
        for piece, own in zip(pieces, answer, strict=True) if each else ():
            save(self.own(piece) / f"answer-{question}", own)
        save(self.folder / f"answer-{question}", None if each else answer)
