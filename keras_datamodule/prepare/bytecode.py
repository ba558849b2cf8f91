"""What a function's code reads, found without running it."""

import dis
import types
from dataclasses import dataclass, field
from typing import Any

_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_STORES = ("STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL", "STORE_DEREF")
_WRITING_MODES = ("a", "ab", "at", "w", "wb", "wt")


@dataclass
class Uses:
    """The names in some code, that of its nested functions and comprehensions included.

    What is only written to, as in `calls += 1` or `open(LOG, "a")`, can't decide a result. It is
    not among the variables or the attributes, so that counting calls doesn't defeat a cache.

    Attributes:
        steps: The instructions, which comments, docstrings and line numbers don't change.
        variables: The global and captured variables that are read.
        attributes: The attributes that are read, of whatever object.
        appended: Variables and attributes whose `append`, `extend` or `add` is called.
        written: Variables and attributes that are written to.
        texts: The string constants.
        imports: The modules that it imports, with leading dots if relative.
    """

    steps: list[Any] = field(default_factory=list)
    variables: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    appended: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)
    imports: list[str] = field(default_factory=list)

    def add(self, code: types.CodeType) -> "Uses":
        """Takes in a code object."""
        steps = list(dis.get_instructions(code))
        targets = _write_targets(steps)
        self.steps.append([code.co_varnames, code.co_argcount, code.co_exceptiontable])
        for place, step in enumerate(steps):
            value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
            if isinstance(value, types.CodeType):
                self.add(value)
                continue
            self.steps.append([step.opname, value])
            is_target = _start(step) in targets
            if step.opname in (*_GLOBALS, "LOAD_DEREF", *_ATTRIBUTES):
                after = steps[place + 1]
                if is_target:
                    self.written.add(value)
                elif after.opname in _ATTRIBUTES and after.argval in ("append", "extend", "add"):
                    self.appended.add(value)
                else:
                    (self.attributes if step.opname in _ATTRIBUTES else self.variables).add(value)
            elif step.opname == "IMPORT_NAME":
                level = [s.argval for s in steps[:place] if s.opname != "EXTENDED_ARG"][-2]
                self.imports.append("." * level + value)
            elif step.opcode in dis.hasconst and not is_target:
                items = value if isinstance(value, tuple | frozenset) else [value]
                self.texts.update(item for item in items if isinstance(item, str))
        return self


def _start(step: dis.Instruction) -> tuple[Any, Any]:
    """Where the step's expression starts in the source. `a`, `a.b` and `a.b[0]` share that."""
    return (step.positions.lineno, step.positions.col_offset) if step.positions else (None, None)


def _write_targets(steps: list[dis.Instruction]) -> set[tuple[Any, Any]]:
    """The starts of the expressions that are assigned to, or opened for writing."""
    targets = [step for step in steps if step.opname in _STORES]
    for place, step in enumerate(steps):
        if step.opname in _ATTRIBUTES and step.argval in ("write_text", "write_bytes", "touch"):
            targets.append(step)
        elif step.opname in (*_GLOBALS, *_ATTRIBUTES) and step.argval == "open":
            for before, mode in zip(steps[place : place + 3], steps[place + 1 :], strict=False):
                if mode.opname == "LOAD_CONST" and mode.argval in _WRITING_MODES:
                    targets.append(before)  # `LOG.open("a")`, or `open(LOG, "a")`.
    return {start for start in map(_start, targets) if start[1] is not None}
