"""A running text: one stream of tokens across line ends, whose end is what gets held out."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import offsets_of
from keras_datamodule.engine.plan.order import apportion
from keras_datamodule.engine.plan.split import EVAL, TEST, TRAIN, UNUSED, HoldOut
from keras_datamodule.engine.store import pooling
from keras_datamodule.errors import DataError
from keras_datamodule.features import words
from keras_datamodule.features.text import texts_of
from keras_datamodule.features.tokenizer import Markers, Tokenizer, flat, in_parts
from keras_datamodule.kinds.text.tokens import count_controls, start_and_end
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.spool import Spool


class RunningText:
    """The lines of some sources, cut into runs. A run is the stretch of a source in one split.

    Each source has its train, then its eval, then its test. The cuts must be known before the
    vocabulary is, so they count the tokens of `rule`, such as "word", and not a tokenizer's.

    Args:
        ended: For each source, whether its last line has a line end. All other lines do.

    Attributes:
        splits: [runs] The split of each run. Every source has equally many runs.
    """

    def __init__(
        self, chunks: Spool, column: str, ended: Sequence[bool], rule: str, hold_out: HoldOut
    ) -> None:
        self.chunks, self._column, self._rule, self._ended = chunks, column, rule, ended
        self._counts: list[int] = []  # The tokens of each of `_parts`, if anything is held out.
        self._totals = np.zeros(len(ended), np.int64)
        for source, lines in self._parts() if hold_out else ():
            self._counts.append(self._count(lines))
            self._totals[source] += self._counts[-1]
        self.splits = np.tile(_runs_of(hold_out)[0], len(ended))

    def divide(self, hold_out: HoldOut) -> None:
        """Places the cuts. A fold trains on the text before its eval, and leaves the rest."""
        self.splits = np.tile(_runs_of(hold_out)[0], len(self._totals))
        if not hold_out:
            return
        if (pool := pooling.current()) is None:
            self._ends = _run_ends(hold_out, self._totals).ravel()
            return

        def cut(pieces: list[tuple[int, int]]) -> list[np.ndarray]:
            sources, tokens = np.array(pieces).T
            ends = _run_ends(hold_out, np.bincount(sources, tokens).astype(np.int64))
            return list(ends[sources] - offsets_of(tokens)[:-1, None])  # From each piece's start.

        self._ends = pooling.shared_out(lambda: (pool.source, int(self._totals[0])), cut)

    def __iter__(self) -> Iterator[tuple[int, pl.Series]]:
        """Yields each run's number with some of its lines, in order."""
        if not self._counts:
            yield from self._parts()
            return
        bounds = itertools.pairwise(offsets_of(np.array(self._counts)).tolist())
        for (_, lines), (start, stop) in zip(self._parts(), bounds, strict=True):
            while start < stop:
                run = int(np.searchsorted(self._ends, start, side="right"))
                end = min(stop, int(self._ends[run]))
                head, lines = self._cut(lines, end - start) if end < stop else (lines, lines)
                yield run, head
                start = end

    def _count(self, lines: pl.Series) -> int:
        return int(words.count(lines, self._rule).to_numpy().sum(dtype=np.int64))

    def _parts(self) -> Iterator[tuple[int, pl.Series]]:
        """Yields each source's number with some of its lines, their ends included."""
        parts = itertools.chain(self._bare_parts(), [(-1, pl.Series())])
        for (source, lines), (following, _) in itertools.pairwise(parts):
            if following == source or self._ended[source]:
                yield source, lines + "\n"
            else:
                yield source, pl.concat([lines[:-1] + "\n", lines[-1:]])

    def _bare_parts(self) -> Iterator[tuple[int, pl.Series]]:
        """As `_parts`, but without line ends. A row that holds several lines is split."""
        for chunk in self.chunks:
            sources = chunk.places["source"]
            for source in sources.unique(maintain_order=True):
                rows = texts_of(chunk, self._column).filter(sources == source)
                lines = flat(rows.str.strip_suffix("\n").str.split("\n"))
                for part in in_parts(lines, lowercase=False):
                    yield source, part

    def _cut(self, lines: pl.Series, tokens: int) -> tuple[pl.Series, pl.Series]:
        """Cuts after so many tokens, inside a line if need be: some texts are a single line."""
        before = offsets_of(words.count(lines, self._rule).to_numpy())
        row = int(np.searchsorted(before, tokens, side="right")) - 1
        line = lines.slice(row, 1)
        length = words.length_of_first(line[0], self._rule, tokens - int(before[row]))
        head, tail = line.str.slice(0, length), line.str.slice(length)
        return pl.concat([lines[:row], head]), pl.concat([tail, lines[row + 1 :]])


def _runs_of(hold_out: HoldOut) -> tuple[np.ndarray, list[bool]]:
    """The splits of a source's runs, and which of the three possible runs those are.

    With only a `test_size`: [TRAIN, TEST] and [True, False, True].
    """
    if hold_out.fold:
        return np.array([TRAIN, EVAL, UNUSED], np.uint8), [True] * 3
    asked = [True, bool(hold_out.eval_size), bool(hold_out.test_size)]
    return np.array([TRAIN, EVAL, TEST], np.uint8)[asked], asked


def _run_ends(hold_out: HoldOut, totals: np.ndarray) -> np.ndarray:
    """`[sources, runs]` Where each run ends, in tokens from the first source's start."""
    total = int(totals.sum())
    evals, tests = hold_out.counts(total, "tokens")
    index, count = hold_out.fold or (0, 1)
    if hold_out.fold:
        evals = evals or (total - tests) // (count + 1)
        if not 0 < evals * count < total - tests:
            raise DataError(
                f"{count} folds of {evals:,} tokens leave none of the {total - tests:,} to "
                "train the first on. Take fewer folds, or lower `eval_size`."
            )
    held = np.minimum(apportion(evals, totals), totals)
    # After eval come the test tokens and, in a fold, the evals of the later folds.
    later = np.minimum(apportion(tests, totals) + held * (count - 1 - index), totals - held)
    sizes = np.stack([totals - held - later, held, later], axis=1)[:, _runs_of(hold_out)[1]]
    return np.cumsum(sizes).reshape(sizes.shape)


class RunningIds(RunningText):
    """The same for a column of token ids. Its rows follow each other with nothing between."""

    def _parts(self) -> Iterator[tuple[int, pl.Series]]:
        for chunk in self.chunks:
            sources, column = chunk.places["source"], chunk.frame[self._column]
            for source in sources.unique(maintain_order=True):
                yield source, flat(column.filter(sources == source)).drop_nulls().cast(pl.Int32)

    def _count(self, lines: pl.Series) -> int:
        return len(lines)

    def _cut(self, lines: pl.Series, tokens: int) -> tuple[pl.Series, pl.Series]:
        return lines[:tokens], lines[tokens:]


def stream_ids(
    tokenizer: Tokenizer, lines: pl.Series, is_pretrained: bool, ledger: Ledger
) -> np.ndarray:
    """The ids of consecutive lines. The end token replaces a "\\n" that the tokenizer drops."""
    if lines.dtype.is_integer():
        return lines.to_numpy()
    if not is_pretrained:
        return tokenizer.encode_column(lines).values
    has_line_end = "\n" in tokenizer.decode(tokenizer.encode("\n", Markers()))
    # A tokenizer that has line ends may also have tokens that span lines.
    ids = tokenizer.encode_column(
        lines.str.join() if has_line_end else lines.str.strip_suffix("\n")
    )
    count_controls(ids.values, tokenizer, ledger)
    if has_line_end:
        return ids.values
    ends = ids.offsets[1:][lines.str.ends_with("\n").to_numpy()]
    return np.insert(ids.values, ends, start_and_end(tokenizer)[1])
