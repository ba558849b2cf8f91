"""A running text: one stream of tokens across line ends, whose end is what gets held out."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import offsets_of
from keras_datamodule.engine.plan.order import apportion
from keras_datamodule.engine.plan.split import SPLITS, HoldOut
from keras_datamodule.features import words
from keras_datamodule.features.text import texts_of
from keras_datamodule.features.tokenizer import Markers, Tokenizer, in_parts
from keras_datamodule.kinds.text.fields import start_and_end
from keras_datamodule.readers.spool import Spool


class RunningText:
    """The lines of some sources, cut into runs: each source's train, eval and test, in that order.

    The cuts must be known before the vocabulary is, so they go by the tokens of `rule`.

    Args:
        ended: For each source, whether its last line has a line end. All other lines do.

    Attributes:
        splits: [runs] The split of each run. Every source has equally many runs.
    """

    def __init__(
        self, chunks: Spool, column: str, ended: Sequence[bool], rule: str, hold_out: HoldOut
    ) -> None:
        self._chunks, self._column, self._rule = chunks, column, rule
        self._ended, sources = ended, len(ended)
        asked = np.array([True, bool(hold_out.eval_size), bool(hold_out.test_size)])
        self.splits = np.tile(np.arange(len(SPLITS), dtype=np.uint8)[asked], sources)
        self._counts: list[int] = []  # The tokens of each of `_parts`, if anything is held out.
        if hold_out:
            totals = np.zeros(sources, np.int64)
            for source, lines in self._parts():
                self._counts.append(int(words.count(lines, rule).to_numpy().sum(dtype=np.int64)))
                totals[source] += self._counts[-1]
            held = [
                apportion(size, totals) for size in hold_out.counts(int(totals.sum()), "tokens")
            ]
            evals = np.minimum(held[0], totals)
            tests = np.minimum(held[1], totals - evals)
            sizes = np.stack([totals - evals - tests, evals, tests], axis=1)[:, asked]
            self._ends = np.cumsum(sizes)  # [runs] In tokens, from the first source's start.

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

    def _parts(self) -> Iterator[tuple[int, pl.Series]]:
        """Yields each source's number with some of its lines, their ends included."""
        parts = itertools.chain(self._bare_parts(), [(-1, pl.Series())])
        for (source, lines), (following, _) in itertools.pairwise(parts):
            if following == source or self._ended[source]:
                yield source, lines + "\n"
            else:
                yield source, pl.concat([lines[:-1] + "\n", lines[-1:]])

    def _bare_parts(self) -> Iterator[tuple[int, pl.Series]]:
        for chunk in self._chunks:
            sources = chunk.places["source"]
            for source in sources.unique(maintain_order=True):
                rows = texts_of(chunk, self._column).filter(sources == source)
                lines = rows.str.strip_suffix("\n").str.split("\n").explode(empty_as_null=False)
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


def stream_ids(tokenizer: Tokenizer, lines: pl.Series, is_pretrained: bool) -> np.ndarray:
    """The ids of consecutive lines. Each line end is a token: the end token, if it has no other."""
    if not is_pretrained:
        return tokenizer.encode_column(lines).values
    if "\n" in tokenizer.decode(tokenizer.encode("\n", Markers())):
        return tokenizer.encode_column(lines.str.join()).values  # Its tokens may span lines.
    ids = tokenizer.encode_column(lines.str.strip_suffix("\n"))
    ends = ids.offsets[1:][lines.str.ends_with("\n").to_numpy()]
    return np.insert(ids.values, ends, start_and_end(tokenizer)[1])
