"""Which column plays which part."""

import dataclasses
import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from keras_datamodule.errors import DataError, quote
from keras_datamodule.readers.tables import Table
from keras_datamodule.readers.types.cells import NO_NUMBER, TRUTHS, kind_of
from keras_datamodule.readers.types.inference import NUMERIC, WORDS, ColumnType

# The pairs of roles that one column may have, such as a shop's name in `series` and `static`.
_MAY_SHARE = ({"series", "static"}, {"past", "future"}, {"time", "past"}, {"time", "future"})

TO_CLASSIFY = "To classify windows, or to score them with an autoencoder, use kdm.WindowDataModule."


@dataclass(frozen=True)
class SeriesRoles:
    """The columns of each role."""

    time: tuple[str, ...] = ()
    series: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    past: tuple[str, ...] = ()
    future: tuple[str, ...] = ()
    static: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for (one, names), (other, others) in itertools.combinations(vars(self).items(), 2):
            shared = [name for name in names if name in others]
            if shared and {one, other} not in _MAY_SHARE:
                raise ValueError(
                    f"Expected `{one}` and `{other}` to name different columns. "
                    f"Both have {quote(shared[0])}."
                )

    @property
    def named(self) -> list[str]:
        """Every column that has a role."""
        return list(dict.fromkeys(itertools.chain(*vars(self).values())))

    @property
    def dynamic(self) -> tuple[str, ...]:
        """The columns that have a value at every step, in the order of their channels."""
        return self.targets + self.past + self.future

    def with_default_targets(self, table: Table, source: str) -> "SeriesRoles":
        """Without `targets`, they are the numeric columns that have no other role."""
        if self.targets:
            self._refuse_words(table)
            return self
        for name, kind in table.types.items():
            if kind == "vector" and name not in self.named:
                raise DataError(
                    f"{source}, column {quote(name)}: each row holds a vector, and a target is one "
                    "number. Give [steps, columns] or a column for each, or name other `targets`."
                )
        numeric = [n for n, kind in table.types.items() if kind in NUMERIC and n not in self.named]
        empty = numeric
        for chunk in table.chunks.select(numeric):
            if not (empty := [name for name in empty if not chunk.frame[name].count()]):
                break
        targets = tuple(name for name in numeric if name not in empty)
        if not targets:
            free = [
                f"{quote(n)} ({kind})" for n, kind in table.types.items() if n not in self.named
            ]
            raise DataError(
                f"{source}: no numeric column is left to forecast. Name one in `targets`. "
                f"Columns without a role: {', '.join(free[:10]) or 'none'}. {TO_CLASSIFY}"
            )
        return dataclasses.replace(self, targets=targets)

    def _refuse_words(self, table: Table) -> None:
        """Refuses a target that mostly holds words, which suggests that it is a class label."""
        for name in (name for name in self.targets if table.types[name] in WORDS):
            chunk = next(table.chunks.select([name]))
            sample = chunk.frame[name].cast(str).drop_nulls().unique(maintain_order=True).head(100)
            cells = [
                c for c in map(str.strip, sample) if c and c.lower() not in {*NO_NUMBER, *TRUTHS}
            ]
            words = [cell for cell in cells if kind_of(cell) != "number"]
            if 2 * len(words) > len(cells):
                row = (chunk.frame[name].cast(str).str.strip_chars() == words[0]).arg_true()[0]
                problem = f"{quote(words[0])} is not a number, so it can't be forecast."
                raise chunk.error(row, name, f"{problem} {TO_CLASSIFY}")

    def categorical(self, types: Mapping[str, ColumnType], source: str) -> list[str]:
        """The covariates that are categories: text, and the keys of series."""
        for name in self.dynamic + self.static:
            if types[name] not in (*NUMERIC, *WORDS, "bool") and name not in self.series:
                raise DataError(
                    f"{source}, column {quote(name)}: its type is {types[name]}, but a target or "
                    "a covariate needs one number or category in each row. Convert or split it."
                )
        covariates = dict.fromkeys(self.past + self.future + self.static)
        return [name for name in covariates if types[name] in WORDS or name in self.series]
