"""The decimal marks that one source showed, kept to settle "1,234" in a later one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

NO_SEPARATOR = "\x1f"  # For files of one column: ASCII's unit separator, which no text holds.


@dataclass(frozen=True)
class Marks:
    """Decimal marks by separator, since a file with another separator had another writer.

    Attributes:
        state: For each separator ("" for none) its mark or, where columns differ, that of each
            column. Saved modules hold it, so its layout is a stored format.
    """

    state: Mapping[str, str | Mapping[str, str]] = field(default_factory=dict)

    @classmethod
    def of(cls, columns: Mapping[str, Mapping[str | None, set[str]]]) -> Self:
        """From the marks that each column showed beside each separator."""
        found: dict[str, dict[str, str]] = {}
        for name, by_separator in columns.items():
            for separator, marks in by_separator.items():
                if len(marks) == 1:
                    found.setdefault(_key(separator), {})[name] = min(marks)
        return cls(
            {
                key: min(own.values()) if len(set(own.values())) == 1 else own
                for key, own in found.items()
            }
        )

    def of_column(self, name: str, separator: str | None) -> str | None:
        """The mark of a column in a table whose columns differed."""
        found = self._beside(separator)
        return found.get(name) if isinstance(found, Mapping) else None

    def of_table(self, separator: str | None) -> str | None:
        """The mark that all columns agreed on."""
        found = self._beside(separator)
        return found if isinstance(found, str) else None

    def _beside(self, separator: str | None) -> str | Mapping[str, str] | None:
        key = _key(separator)
        if not key and len(self.state) == 1:  # Nothing suggests another writer.
            key = min(self.state)
        return self.state.get(key)


def _key(separator: str | None) -> str:
    return "" if separator in (None, NO_SEPARATOR) else str(separator)
