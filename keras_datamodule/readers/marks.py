"""The decimal marks found in train, kept to decide what "1,234" means in a later source."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

NO_SEPARATOR = "\x1f"  # For files of one column: ASCII's unit separator, which no text holds.


@dataclass(frozen=True)
class Marks:
    """Decimal marks by separator.

    A mark applies only to files with the same separator, since a file with another one was probably
    written by another program.

    Attributes:
        state: Such as `{";": ","}` or, where columns differ, `{";": {"price": ",", "km": "."}}`.
            The key "" stands for no separator. Saved modules hold this, so its layout must stay.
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
        """A column's own mark. None unless the table's columns had different marks."""
        found = self._beside(separator)
        return found.get(name) if isinstance(found, Mapping) else None

    def of_table(self, separator: str | None) -> str | None:
        """The mark that all columns agreed on."""
        found = self._beside(separator)
        return found if isinstance(found, str) else None

    def _beside(self, separator: str | None) -> str | Mapping[str, str] | None:
        key = _key(separator)
        if not key and len(self.state) == 1:  # With no separator to go by, take the only entry.
            key = min(self.state)
        return self.state.get(key)


def _key(separator: str | None) -> str:
    return "" if separator in (None, NO_SEPARATOR) else str(separator)
