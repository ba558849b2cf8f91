"""`Fingerprint`: digests objects of any type, and follows functions to all that they use."""

import collections
import contextlib
import dataclasses
import functools
import importlib
import importlib.util
import io
import itertools
import os
import site
import sys
import sysconfig
import types
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import PurePath
from typing import Any

import cloudpickle
import keras

from keras_datamodule.prepare.bytecode import Uses
from keras_datamodule.prepare.digests import PLAIN, digest_of_plain, parts_of_data
from keras_datamodule.readers.files.sources import is_dataset

_OURS = "keras_datamodule"
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_LONGEST_SETTING = 200  # A longer list is data, whose strings aren't taken for paths.
_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "attrgetter", "methodcaller"}


class Fingerprint:
    """Digests values, and keeps track of what they refer to.

    An object is its pickle. A library's function or class is its name. A user's function is its
    code, with the defaults and variables that it reads. A user's classes and Python modules are
    gathered on the way, and `members` digests those at the end, once all the code is known.

    Args:
        own_packages: Those that are the user's, even if they are installed as libraries are.
        with_code: If false, the user's functions and classes are only their names too.
        meaning: Replaces each value before it is digested, such as a path by the file's checksum.

    Attributes:
        texts: The strings and paths among the values, any of which may name a file.
        uses: What all the code so far uses.
        unknown: The types of the objects that have no digest, such as a database connection.
    """

    def __init__(
        self,
        own_packages: Collection[str] = (),
        with_code: bool = True,
        meaning: Callable[[Any], Any] = lambda value: value,
    ) -> None:
        self._own_packages, self._with_code, self._meaning = own_packages, with_code, meaning
        self.texts: set[str] = set()
        self.uses = Uses()
        self.unknown: list[str] = []
        self._is_data = False
        self._seen: dict[int, tuple[Any, str]] = {}  # It keeps the objects, so no id is reused.
        # For `members`: each namespace, its `unless_named`, and whether all of its members count.
        self._spaces: list[tuple[Mapping[str, Any], Collection[str], bool]] = []

    def of(self, value: Any) -> str:
        """The digest of a value."""
        try:
            return digest_of_plain(self._plain(value))
        except RecursionError:  # A list that holds itself, say.
            return self._give_up(value)

    def of_data(self, data: Any) -> str:
        """The digest of a source in memory. Its strings are never paths, and it is finite."""
        self._is_data = True
        try:
            return self.of(data)
        finally:
            self._is_data = False

    def watch(self, owner: Any, members: Mapping[str, Any], unless_named: Collection[str]) -> None:
        """Digests only those of `owner`'s `members` that the code names, as in `self.rate`.

        Code that uses `getattr` may read any member. Then all are digested, except those in
        `unless_named` whose name appears in no string of the code.
        """
        self._seen[id(owner)] = owner, "watched"
        self._spaces.append((members, unless_named, False))

    def members(self) -> str:
        """The digest of what the code can reach in classes, Python modules and watched objects."""
        found: dict[tuple[int, str], str] = {}
        while due := {
            (place, name): value
            for place, (members, unless_named, is_whole) in enumerate(self._spaces)
            for name, value in sorted(members.items())
            if (place, name) not in found and self._counts(name, value, unless_named, is_whole)
        }:
            # Methods first, since they tell which of the other members are only written to.
            methods = {key: value for key, value in due.items() if _functions_in(value)}
            found |= {key: self.of(value) for key, value in (methods or due).items()}
        return digest_of_plain([[name, digest] for (_, name), digest in sorted(found.items())])

    def _counts(self, name: str, value: Any, unless_named: Collection[str], is_whole: bool) -> bool:
        uses = self.uses
        if (name.startswith("__") or name == "_abc_impl") and not _functions_in(value):
            return False
        if name in uses.attributes or (name in uses.appended and not _is_collection(value)):
            return True
        if _ANY_ATTRIBUTE & (uses.variables | uses.attributes):
            is_whole = name in uses.texts or name not in unless_named
        return is_whole and name not in uses.written and name not in uses.appended

    def _plain(self, value: Any) -> Any:
        """Numbers, strings and lists that stand for a value."""
        value = value if self._is_data else self._meaning(value)
        kind = type(value)
        if isinstance(value, str | PurePath) and not self._is_data:
            self.texts.add(str(value))
        if kind in PLAIN:
            return value
        if isinstance(value, PurePath):
            return ["path", str(value)]
        if kind in (list, tuple):
            is_data = self._is_data or len(value) > _LONGEST_SETTING
            if is_data and _is_plain(value):
                return [kind.__name__, digest_of_plain(value)]
            return [kind.__name__, *map(self._plain, value)]
        if kind is dict:
            return ["dict", self._plain(list(value)), self._plain(list(value.values()))]
        if isinstance(value, set | frozenset):
            return ["set", *sorted(map(self.of, value))]
        if id(value) in self._seen:
            return ["object", self._seen[id(value)][1]]
        try:
            return self._object(value)
        except Exception:  # Pickling runs an object's own code, which may raise anything.
            return self._give_up(value)

    def _object(self, value: Any) -> Any:
        # A layer's pickle holds the time of day, and a dataset that isn't a source may be endless.
        if isinstance(value, keras.Layer) or (is_dataset(type(value)) and not self._is_data):
            return self._give_up(value)
        if (parts := parts_of_data(value)) is not None:
            was_data, self._is_data = self._is_data, True
            try:
                return ["data", *map(self.of, parts)]
            finally:
                self._is_data = was_data
        self._seen[id(value)] = value, "itself"  # For an object that refers back to itself.
        if (parts := self._parts(value)) is not None:
            digest = digest_of_plain(list(parts))
        else:
            _PartPickler(content := io.BytesIO(), self.of).dump(value)
            digest = digest_of_plain(content.getvalue())
        self._seen[id(value)] = value, digest
        return ["object", digest]

    def _parts(self, value: Any) -> Any:
        """What stands for an object whose pickle would say too little, or too much."""
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, types.MethodType):
            return map(self.of, [value.__func__, value.__self__])
        if isinstance(value, types.ModuleType):
            if self._with_code and self._is_users(value.__name__):
                self._spaces.append((dict(vars(value)), (), False))
            return [value.__name__]
        if isinstance(value, type):
            if not self._is_users(value.__module__):
                return [value.__module__.partition(".")[0], value.__name__]
            if not self._with_code:
                return [value.__name__]
            self._spaces.append((dict(vars(value)), (), True))
            return [value.__name__, *map(self.of, value.__bases__)]
        if functions := _functions_in(value):
            return map(self.of, functions)
        if dataclasses.is_dataclass(value) and type(value).__module__.startswith(f"{_OURS}."):
            return [type(value).__name__, self.of(given_fields(value))]
        return None

    def _function(self, function: types.FunctionType) -> list[Any]:
        if not self._with_code:
            return [function.__name__]
        captured = {}
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with contextlib.suppress(ValueError):  # It has no value yet.
                captured[name] = cell.cell_contents
        defaults, scope = [function.__defaults__, function.__kwdefaults__], function.__globals__
        if not self._is_users(scope.get("__name__", "")):
            is_made = "<locals>" in function.__qualname__
            inside = getattr(function, "__wrapped__", [captured, defaults] if is_made else None)
            return [function.__module__, function.__qualname__, self.of(inside)]
        uses, known = Uses().add(function.__code__), collections.ChainMap(captured, scope)
        self.uses.add(function.__code__)
        read = {
            name: known[name]
            for name in sorted(uses.variables | uses.appended)
            if name in known and not name.startswith("__")
            if name in uses.variables or not _is_collection(known[name])
        }
        if {"environ", "getenv"} & (uses.variables | uses.attributes):
            read["environ"] = [
                os.environ.get(text) for text in sorted(uses.texts) if text.isascii()
            ]
        imported = [self._import(name, scope.get("__package__")) for name in uses.imports]
        return [self.of_data(uses.steps), self.of([defaults, read, imported, vars(function)])]

    def _import(self, name: str, package: str | None) -> types.ModuleType | None:
        """The user's module that a function would import once it ran."""
        with contextlib.suppress(ImportError):
            name = importlib.util.resolve_name(name, package)
            if self._is_users(top := name.partition(".")[0]):
                importlib.import_module(name)
                self.of(sys.modules[top])  # `import a.b` binds `a`.
                return sys.modules[name]
        return None

    def _is_users(self, module: str) -> bool:
        top = module.partition(".")[0]
        return top != _OURS and (top in self._own_packages or not _is_library(top))

    def _give_up(self, value: Any) -> str:
        self.unknown.append(type(value).__name__)
        return self.unknown[-1]


class _PartPickler(cloudpickle.Pickler):
    """Pickles one object, with a digest in place of each value that it holds."""

    def __init__(self, file: io.BytesIO, digest: Callable[[Any], str]) -> None:
        super().__init__(file, protocol=4)
        self._digest, self._is_inside = digest, False

    def persistent_id(self, value: Any) -> str | None:
        is_inside, self._is_inside = self._is_inside, True
        return self._digest(value) if is_inside else None


def given_fields(value: Any) -> dict[str, Any]:
    """A dataclass's fields, less those at their defaults: a release may add more of those."""
    fields = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
    return {f.name: v for f, v in fields if not (type(v) is type(f.default) and v == f.default)}


def _is_plain(items: Collection[Any]) -> bool:
    """Whether these are numbers and strings, or rows of those, which are digested in one go."""
    if (kinds := set(map(type, items))) <= {list, tuple}:
        kinds = set(map(type, itertools.chain.from_iterable(items)))
    return kinds <= PLAIN


def _is_library(package: str) -> bool:
    if package in sys.stdlib_module_names:
        return True
    if package in sys.modules or not package.isidentifier():
        spec = getattr(sys.modules.get(package), "__spec__", None)
    else:
        spec = importlib.util.find_spec(package)
    if spec is None or package == "__main__":
        return False
    places: Iterable[str] = [spec.origin] if spec.origin else spec.submodule_search_locations or ()
    return any(place.startswith(_LIBRARIES) for place in places)


def _functions_in(value: Any) -> list[Any]:
    """A function itself, or those behind a property, a `tf.function` or another decorator."""
    if isinstance(value, types.FunctionType):
        return [value]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    is_wrapper = callable(value) and "__wrapped__" in getattr(value, "__dict__", ())
    is_wrapper = is_wrapper and _is_library(type(value).__module__.partition(".")[0])
    return [value.__wrapped__] if is_wrapper else []


def _is_collection(value: Any) -> bool:
    """Whether `append`, `extend` and `add` return nothing, unlike `np.append` or `frame.add`."""
    return type(value) in (list, set, collections.deque)
