"""Gives a built-in module's `help()` and `inspect.signature` every argument that it takes.

A shared argument is written and described once, in the base class that uses it, and reaches that
class through `**options`. A subclass's docstring ends its `Args` with one of these:

    **options: The shared arguments.
    **options: The shared arguments, except `class_weight` and `max_length`.

`spell_out` replaces that entry with the base's own entries, less those that it names.
"""

import inspect
import re
from typing import Any

_ARGS = re.compile(r"^Args:\n((?:    .*\n)+)", re.MULTILINE)
_ENTRY = re.compile(r"^    ([*\w]+):.*\n(?:        .*\n)*", re.MULTILINE)

_signatures: dict[Any, inspect.Signature] = {}  # By constructor.


class WholeSignature:
    """A class's `__signature__`. It is None, so Python's own, if a user wrote the constructor."""

    def __get__(self, module: Any, owner: Any) -> inspect.Signature | None:
        return _signatures.get(owner.__init__)


def spell_out(cls: Any) -> None:
    """Adds the arguments of the base class to the docstring and the signature of `cls`."""
    text = inspect.cleandoc(cls.__doc__ or "") + "\n"
    own = _entries(text)
    if "**options" not in own:
        return
    refused = re.findall(r"`(\w+)`", own.pop("**options"))
    _, *named, _ = inspect.signature(cls.__init__).parameters.values()  # Less self and **options.
    parameters = {parameter.name: parameter for parameter in named}
    for name, parameter in inspect.signature(cls.__base__).parameters.items():
        if name not in refused:
            parameters.setdefault(name, parameter)
    _signatures[cls.__init__] = inspect.Signature(list(parameters.values()))

    shared = _entries(inspect.cleandoc(cls.__base__.__doc__) + "\n")
    entries = own | {name: shared[name] for name in parameters if name in shared.keys() - own}
    cls.__doc__ = _ARGS.sub(lambda _: "Args:\n" + "".join(entries.values()), text)


def _entries(docstring: str) -> dict[str, str]:
    """The lines of each argument under `Args`, by its name."""
    section = "".join(_ARGS.findall(docstring))
    return {entry[1]: entry[0] for entry in _ENTRY.finditer(section)}
