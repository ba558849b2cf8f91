"""Synthetic text for the text configs: requests, pairs to translate, a story and tagged words."""

import random
from pathlib import Path
from typing import Any

import polars as pl

_TOPICS = {
    "billing": "invoice payment refund charge receipt fee",
    "delivery": "parcel courier address tracking shipment postcode",
    "account": "password username profile login email settings",
    "repair": "screen battery cable speaker hinge keyboard",
}
_REQUESTS = (
    "Where is my {}?",
    "I have a question about the {} and the {}.",
    "Please help, something is wrong with my {}!",
    "Hello, could you check the {} for me today, and then tell me about the {} as well?",
)

# English to a made-up language, which puts adjectives after their noun and the verb last.
_NOUNS = {
    "cat": "mira",
    "dog": "kano",
    "bird": "pilu",
    "child": "nemi",
    "fox": "vosa",
    "owl": "uhu",
}
_ADJECTIVES = {"small": "eti", "old": "olda", "red": "ruba", "quiet": "sil", "happy": "feli"}
_VERBS = {"sees": "vidat", "follows": "sekvat", "hears": "audat", "greets": "salut"}


def write(folder: Path) -> dict[str, Any]:
    """Writes a table of requests, each labelled with its topic."""
    rng = random.Random(0)
    labels = rng.choices(list(_TOPICS), k=1200)
    texts = [
        rng.choice(_REQUESTS).format(*rng.sample(_TOPICS[label].split(), 2)) for label in labels
    ]
    path = folder / "requests.csv"
    pl.DataFrame({"text": texts, "label": labels}).write_csv(path)
    return {"train": str(path)}


def write_pairs(folder: Path) -> dict[str, Any]:
    """Writes two aligned files: English sentences, and the same in a made-up language."""
    sources, targets = zip(*_sentences(4000), strict=True)
    files = {"source": folder / "pairs.source", "target": folder / "pairs.target"}
    for path, lines in zip(files.values(), (sources, targets), strict=True):
        path.write_text("\n".join(lines) + "\n", "utf-8")
    return {"train": {side: str(path) for side, path in files.items()}}


def write_story(folder: Path) -> dict[str, Any]:
    """Writes a running text."""
    path = folder / "story.txt"
    path.write_text("".join(f"{english}\n" for english, _ in _sentences(2000)), "utf-8")
    return {"train": str(path)}


def write_tags(folder: Path) -> dict[str, Any]:
    """Writes a CoNLL file in which each noun, with its adjectives, is an entity."""
    lines = []
    for english, _ in _sentences(1000):
        before = "O"
        for word in english.replace(".", " .").split():
            is_inside = word in _NOUNS or word in _ADJECTIVES
            before = ("B-being" if before == "O" else "I-being") if is_inside else "O"
            lines.append(f"{word}\t{before}\n")
        lines.append("\n")
    path = folder / "beings.conll"
    path.write_text("".join(lines), "utf-8")
    return {"train": str(path)}


def _sentences(count: int) -> list[tuple[str, str]]:
    rng = random.Random(0)

    def phrase() -> tuple[str, str]:
        noun, adjectives = rng.choice(list(_NOUNS)), rng.sample(list(_ADJECTIVES), rng.randrange(3))
        translated = [_NOUNS[noun], *(_ADJECTIVES[adjective] for adjective in adjectives)]
        return " ".join(["the", *adjectives, noun]), " ".join(translated)

    def sentence() -> tuple[str, str]:
        (who, who_translated), (whom, whom_translated) = phrase(), phrase()
        verb = rng.choice(list(_VERBS))
        return f"{who} {verb} {whom}.", f"{who_translated} {whom_translated} {_VERBS[verb]}."

    return [sentence() for _ in range(count)]
