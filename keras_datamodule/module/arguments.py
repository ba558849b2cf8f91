"""Constructor arguments: recorded as they are passed, so that the constructor is the config."""

import contextlib
import functools
import importlib
import inspect
import os
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Literal, TypedDict, TypeVar

from keras_datamodule import checks
from keras_datamodule.errors import DataError, suggest
from keras_datamodule.module.held import held_by
from keras_datamodule.module.watching import is_ours
from keras_datamodule.prepare.fingerprint import Fingerprint
from keras_datamodule.readers.limits import Limits

T = TypeVar("T")

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_importable: ContextVar[Collection[str] | None] = ContextVar("importable", default=None)

imported_names: set[str] = set()  # Every name that `import_name` has resolved.


class ModuleOptions(TypedDict, total=False):
    """The keywords that every module takes. `DataModule` describes them."""

    eval: Any
    test: Any
    predict: Any
    eval_size: int | float | None
    test_size: int | float | None
    split_seed: int
    batch_size: int
    eval_batch_size: int | None
    drop_remainder: bool
    shuffle: bool
    shuffle_block: int | None
    seed: int
    num_shards: int
    shard_index: int
    keep_rate: float | None
    file_keep_rate: float | None
    max_examples: int | None
    batch_shift: int | None
    transforms: Sequence[Callable[..., Any] | str]
    augment: Sequence[Callable[..., Any] | str]
    class_weight: Literal["balanced"] | Mapping[Any, Any] | None
    cache_dir: str | os.PathLike[str] | None
    on_error: Literal["raise", "skip"]
    limits: Limits | Mapping[str, int] | None
    prefetch: int | None
    num_parallel_calls: int | None


def recorded(constructor: Callable[..., None]) -> Callable[..., None]:
    """Makes a constructor append its arguments to `Held.calls`, outermost call first."""
    signature = inspect.signature(constructor)
    name_by_kind = {parameter.kind: name for name, parameter in signature.parameters.items()}
    more_positional, more_keywords = (name_by_kind.get(kind, "") for kind in _VARIADIC)

    @functools.wraps(constructor)
    def construct(self: Any, *positional: Any, **keywords: Any) -> None:
        try:
            bound = signature.bind(self, *positional, **keywords)
        except TypeError as error:
            known = parameters_of(type(self))
            hints = "".join(suggest(name, known) for name in keywords if name not in known)
            raise TypeError(f"{type(self).__name__}() {error}.{hints}") from None
        bound.apply_defaults()
        call = dict(list(bound.arguments.items())[1:])
        call |= call.pop(more_keywords, {})
        extra = call.pop(more_positional, ())
        calls = held_by(self).calls
        depth = len(calls)
        calls.append(call | {more_positional: extra} if extra else call)
        constructor(self, *positional, **keywords)
        if depth == 0 and not held_by(self).sources:
            raise TypeError(f"{type(self).__name__}.__init__ must call `super().__init__(...)`.")
        if extra and more_keywords and len(calls) > depth + 1:
            named = dict(list(calls[depth + 1].items())[: len(extra)])
            if list(map(id, named.values())) == list(map(id, extra)):  # `*args` were passed on.
                calls[depth] = named | call

    return construct


def build(cls: type[T], recorded: Mapping[str, Any]) -> T:
    """Calls a constructor with the arguments that were recorded for it."""
    keywords, positional = dict(recorded), []
    parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
    has_extra = any(p.kind is p.VAR_POSITIONAL and p.name in keywords for p in parameters)
    for p in parameters:
        if p.kind is p.POSITIONAL_ONLY or (has_extra and p.kind is p.POSITIONAL_OR_KEYWORD):
            positional.append(keywords.pop(p.name))
        elif p.kind is p.VAR_POSITIONAL:
            positional += keywords.pop(p.name, ())
    return cls(*positional, **keywords)


def warn_of_overwriting(module: Any) -> None:
    """Warns of a subclass's attributes and methods that `super().__init__` is about to hide."""
    passed = held_by(module).calls[-1]
    for name, value in passed.items():
        is_unset = value is None or (isinstance(value, tuple) and not value)
        if is_unset and inspect.isfunction(getattr(type(module), name, None)):
            warnings.warn(
                f"{type(module).__name__} has a method `{name}`, which is hidden by the argument "
                "of that name. Rename the method.",
                stacklevel=4,
            )
    for name in passed.keys() & vars(module).keys():
        if passed[name] is not vars(module)[name]:
            warnings.warn(
                f"{type(module).__name__} sets `self.{name}` before `super().__init__`, which "
                f"overwrites it. Pass `{name}=` to that call, or use another name.",
                stacklevel=4,
            )


def own_parameters(cls: type) -> set[str]:
    """The arguments that a user's class adds to those of our class beneath it."""
    ours = next(base for base in cls.__mro__ if is_ours(base))
    names = {*parameters_of(cls), *inspect.signature(cls.__init__).parameters}  # type: ignore[misc]
    return names - parameters_of(ours).keys()


def parameters_of(cls: type) -> dict[str, inspect.Parameter]:
    """Every keyword that `cls` takes, following `**options` up to the bases."""
    found: dict[str, inspect.Parameter] = {}
    for base in cls.__mro__[:-1]:
        if "__init__" not in vars(base):
            continue
        parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
        for parameter in parameters:
            if parameter.kind not in _VARIADIC:
                found.setdefault(parameter.name, parameter)
        if not any(parameter.kind is inspect.Parameter.VAR_KEYWORD for parameter in parameters):
            break
    return found


def spelled_in(cls: type) -> set[str]:
    """The strings in the code of a user's constructors.

    Loading may import a name among these, since the class itself gives it and not the saved file.
    """
    fingerprint = Fingerprint({cls.__module__.partition(".")[0]})
    for base in (base for base in cls.__mro__[:-1] if not is_ours(base)):
        fingerprint.watch(base, dict(vars(base)), ())
        fingerprint.of([vars(base).get("__init__"), vars(base).get("make_kind")])
    fingerprint.members()
    return fingerprint.texts | fingerprint.uses.texts


@contextlib.contextmanager
def importing_only(names: Collection[str]) -> Iterator[None]:
    """Keeps constructors from importing any other name, which may come from a saved module."""
    token = _importable.set(names)
    try:
        yield
    finally:
        _importable.reset(token)


def import_name(name: str) -> Any:
    """Imports what `"package.module:name"` names."""
    if (allowed := _importable.get()) is not None and name not in allowed:
        raise DataError(f"The saved module names {name!r}, and loading imports nothing.")
    imported_names.add(name)
    module, _, attribute = name.partition(":")
    try:
        return functools.reduce(getattr, attribute.split("."), importlib.import_module(module))
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f'Can\'t import "{name}": {error}. Expected "package.module:name", on Python\'s path.'
        ) from error


def functions(name: str, value: Any) -> tuple[Callable[..., Any], ...]:
    """Accepts a function or its `"package.module:function"`, or a list of those."""
    listed = value if isinstance(value, list | tuple) else [] if value is None else [value]
    try:
        found = tuple(import_name(item) if isinstance(item, str) else item for item in listed)
    except ValueError as error:
        raise type(error)(f"`{name}`: {error}") from error
    if not all(map(callable, found)):
        raise TypeError(checks.expected(name, "a list of functions", value))
    return found
