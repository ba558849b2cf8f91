"""Which series there are, and which one each row belongs to."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from keras_datamodule.errors import quote
from keras_datamodule.features.categorical import keys_of
from keras_datamodule.features.vocabulary import Vocabulary
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.tables import Table
from keras_datamodule.readers.types.ids import as_integers

# These stand beside the user's columns. The NUL keeps the names from clashing.
_SOURCE, _FIRST, _CODE = "\0source", "\0first", "\0code"
_FEW_ROWS = 10_000
_NAMED = 5  # A message names at most so many series.

KeyIndex = dict[tuple[str, ...], int]  # Series' numbers by key: {("a", "7"): 0, ("b", "7"): 1}.


@dataclass(frozen=True)
class Keys:
    """The series of a source, sorted, so that the order of its rows changes no batch.

    Attributes:
        frame: One row for each series: the `series` columns, which source of a mixture it is in
            (the same key in two sources is two series), and the row where it first appears.
    """

    frame: pl.DataFrame

    @classmethod
    def read(cls, table: Table, columns: Sequence[str], ledger: Ledger) -> tuple[Self, np.ndarray]:
        """Returns the series, and each row's number among them; -1 for a row that is skipped."""
        chunks, aliases = table.chunks, _aliases(columns)
        by = [_SOURCE, *aliases]
        found: list[pl.DataFrame] = []
        for chunk, runs in _runs(chunks, columns):
            for name in columns:
                problem = 'the series is not named. Fill it in, or pass on_error="skip".'
                chunk = chunk.reject(chunk.frame[name].alias("").is_null(), name, problem, ledger)
            found.append(runs.drop_nulls().unique(by, keep="first"))
            if sum(map(len, found[1:])) > len(found[0]):  # Keeps both memory and time linear.
                found = [pl.concat(found).unique(by, keep="first")]
        # `written` has the keys as the source spells them, and `keys` has ids as integers.
        written = pl.concat(found).unique(by, keep="first")
        keys = written.with_columns(
            as_integers(written[alias]) for alias, n in aliases.items() if table.types[n] == "id"
        )
        for alias, name in aliases.items():
            if keys[alias].dtype == pl.String:
                spellings = keys.sort(_FIRST)[alias].unique(maintain_order=True)
                Vocabulary(spellings.to_list()).count_lookalikes(name, spellings, ledger)
        order = keys.select(pl.arg_sort_by(by)).to_series()

        codes = np.zeros(chunks.rows, np.int32)
        numbered = written[order].select(by).with_row_index(_CODE).cast({_CODE: pl.Int32})
        for chunk, runs in _runs(chunks, columns):
            by_run = runs.join(numbered, by, "left", maintain_order="left")[_CODE].fill_null(-1)
            starts = runs[_FIRST].to_numpy()
            stop = starts[0] + len(chunk)
            codes[starts[0] : stop] = np.repeat(by_run.to_numpy(), np.diff(starts, append=stop))
        return cls(keys[order].rename(aliases)), codes

    @classmethod
    def of_few(cls, table: Table, columns: Sequence[str]) -> tuple[Self, np.ndarray] | None:
        """`read` for a small request, without the joins, which cost milliseconds at any size.

        It gives None if there are many rows, or keys that need `read`'s checks or conversions.
        """
        cells = [table.chunks.column(name) for name in columns]
        if table.chunks.rows > _FEW_ROWS or any(
            own.has_nulls()
            or own.dtype not in (pl.String, pl.Int64)
            or table.types[own.name] == "id"
            for own in cells
        ):
            return None
        rows = list(zip(*(own.to_list() for own in cells), strict=True)) or [()] * table.chunks.rows
        firsts = {key: row for row, key in reversed(list(enumerate(rows)))}
        numbers = {key: number for number, key in enumerate(sorted(firsts))}
        columns_of_keys = [
            pl.Series(own.name, [key[index] for key in numbers], own.dtype)
            for index, own in enumerate(cells)
        ]
        sources = pl.Series(_SOURCE, [0] * len(numbers), pl.Int32)
        first_rows = pl.Series(_FIRST, [firsts[key] for key in numbers], pl.Int64)
        frame = pl.DataFrame([sources, *columns_of_keys, first_rows])
        return cls(frame), np.array([numbers[key] for key in rows], np.int32)

    def __len__(self) -> int:
        return self.frame.height

    @property
    def columns(self) -> list[str]:
        """The names of the `series` columns."""
        return [name for name in self.frame.columns if name not in (_SOURCE, _FIRST)]

    @property
    def sources(self) -> np.ndarray:
        """Which source of a mixture each series is in."""
        return self.frame[_SOURCE].to_numpy()

    def input_order(self) -> np.ndarray:
        """The series in the order in which the source first names them."""
        return np.argsort(self.frame[_FIRST].to_numpy())

    def filter(self, keep: np.ndarray) -> "Keys":
        """The series where `keep` is true."""
        return self if keep.all() else Keys(self.frame.filter(keep))

    def name(self, series: int) -> str:
        """A series' key, quoted for a message; empty if there is no `series` column."""
        return ", ".join(quote(self.frame[column][int(series)]) for column in self.columns)

    def first_names(self, series: np.ndarray) -> str:
        """The keys of the first few of these series, for a message."""
        return "; ".join(filter(None, map(self.name, series[:_NAMED])))

    def phrase(self, series: int) -> str:
        """` in series "A"`, or nothing."""
        return f" in series {name}" if (name := self.name(series)) else ""

    def state(self) -> dict[str, list[str]]:
        """The keys as JSON, by column: `{"shop": ["a", "b"], "item": ["7", "7"]}`."""
        return {name: self._as_text(name) for name in self.columns}

    def _as_text(self, column: str) -> list[str]:
        values = self.frame[column]
        values = values if values.dtype == pl.String else keys_of(values.alias(""))
        return [key or "" for key in values.to_list()]

    def index(self) -> KeyIndex:
        """The number of each of these series, by its key."""
        return index_of(self.state(), len(self))

    def tuples(self) -> list[tuple[str, ...]]:
        """Each series' key, as text."""
        return _by_series(self.state(), len(self))

    def find(self, key: tuple[str, ...], source: int | None = None) -> int | None:
        """The number of the first series that has this key, in this source if one is given."""
        pairs = enumerate(zip(self.tuples(), self.sources, strict=True))
        return next((n for n, (own, its) in pairs if own == key and source in (None, its)), None)

    def look_up(self, others: KeyIndex) -> np.ndarray:
        """Each of these series' number among the `others`; -1 if they lack it."""
        return np.array([others.get(key, -1) for key in self.tuples()], np.int64)


def index_of(state: Mapping[str, list[str]], count: int) -> KeyIndex:
    """Indexes the `Keys.state` of `count` series. A key that a mixture has twice is left out."""
    keys = _by_series(state, count)
    counts = Counter(keys)
    return {key: index for index, key in enumerate(keys) if counts[key] == 1}


def _by_series(state: Mapping[str, list[str]], count: int) -> list[tuple[str, ...]]:
    """Each series' key. Without a `series` column, every key is `()`."""
    return list(zip(*state.values(), strict=True)) or [()] * count


def _aliases(columns: Sequence[str]) -> dict[str, str]:
    """Maps safe stand-in names to the real ones. Polars would read a name like "*" as a pattern."""
    return {f"\0{i}": name for i, name in enumerate(columns)}


def _runs(chunks: Spool, columns: Sequence[str]) -> Iterator[tuple[Chunk, pl.DataFrame]]:
    """Yields each chunk, and the key and first row of each of its runs of one series."""
    start = 0
    for chunk in chunks.select(columns):
        named = {alias: chunk.frame[name] for alias, name in _aliases(columns).items()}
        keys = pl.DataFrame({_SOURCE: chunk.places["source"], **named})
        changes = pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))
        firsts = keys.select(changes.arg_true().cast(pl.Int64)).to_series()
        yield chunk, keys[firsts].with_columns((firsts + start).alias(_FIRST))
        start += len(chunk)
