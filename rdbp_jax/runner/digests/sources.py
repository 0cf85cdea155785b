"""A digest of the code and the values that a function can reach.

It follows globals, closures, defaults and classes, so it sees helper files and notebook cells, and
passes over whatever else those hold. Unlike a trace, it does not depend on the version of JAX.
"""

import argparse
import contextlib
import dataclasses
import enum
import functools
import hashlib
import sys
import sysconfig
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import jax
import numpy as np

from rdbp_jax.runner.digests.syntax import names_in, syntax_of

USER, OURS, LIBRARY = "user", "ours", "library"
PACKAGE = Path(__file__).parents[2]
# The parts of the package that define what is computed. The kernels only decide how fast.
MATHEMATICS = {"activations", "benchmarks", "core", "learner", "methods", "models", "recipes"}
MATHEMATICS |= {"resets", "transforms"}
PLAIN = (type(None), bool, int, float, complex, str, bytes, range, PurePath, enum.Enum, np.dtype)
ADDED_BY_FLAX = ("name", "parent", "scope")


class Source(NamedTuple):
    user: str  # A digest of the user's own code.
    ours: str  # The same for this package's.
    our_names: frozenset[str]  # The functions and classes of this package that were reached.
    texts: dict[str, list[str]]  # The user's functions, by the file or cell that defines them.


def read_source(function: Any, *our_callers: Any) -> Source:
    walk = _Walk()
    walk.visit(function, USER)
    walk.visit(our_callers, OURS)
    user, ours = (
        hashlib.sha256(ascii(walk.facts[owner]).encode()).hexdigest()[:16] for owner in (USER, OURS)
    )
    return Source(user, ours, frozenset(walk.our_names), walk.texts)


def is_installed(file: str) -> bool:
    """Whether the file is part of Python, or of a package that was installed into it."""
    path = Path(file)
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_packages or path.is_relative_to(sysconfig.get_path("stdlib"))


def array_digest(array: Any) -> str:
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    array = np.asarray(array)
    content = ascii(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    return f"{array.dtype}{array.shape}{hashlib.sha256(content).hexdigest()}"


class _Walk:
    """Collects facts about all that it reaches, each under the owner of the code that holds it."""

    def __init__(self) -> None:
        self.facts: dict[str, list[Any]] = {USER: [], OURS: []}
        self.our_names: set[str] = set()
        self.texts: dict[str, list[str]] = {}
        # Holding each object keeps its id from being given to another.
        self._seen: dict[tuple[Any, ...], Any] = {}

    def visit(self, value: Any, owner: str, names: tuple[str, ...] = ()) -> None:
        """``names`` are those that the referring code uses, and so may look up in a module."""
        if typing.get_origin(value):  # An alias such as ArrayLike changes with its library.
            return
        note = self.facts[owner].append
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            note(None if isinstance(value, jax.core.Tracer) else array_digest(value))
        elif isinstance(value, PLAIN):
            note((type(value).__name__, str(value)))
        elif isinstance(value, set | frozenset):
            note(sorted(ascii(item) for item in value if isinstance(item, (*PLAIN, tuple))))
        elif isinstance(value, ModuleType):
            if self._is_new(value, names) and (whose := _owner_of_module(value)) != LIBRARY:
                used = sorted(set(names) & set(dir(value)))
                self._members({name: getattr(value, name) for name in used}, whose, names)
        else:
            if callable(value) and isinstance(name := getattr(value, "__name__", ""), str):
                note(name)
            if self._is_new(value, owner):
                self._contents(value, owner)

    def _contents(self, value: Any, owner: str) -> None:
        if isinstance(value, FunctionType) and _owner_of(value) != LIBRARY:
            self._function(value)
        elif isinstance(value, type):
            self._class(value)
        elif isinstance(value, Mapping):
            self.visit(list(value.items()), owner)
        elif isinstance(value, tuple | list):
            for item in value:
                self.visit(item, owner)
        elif isinstance(value, functools.partial):
            self.visit([value.func, value.args, value.keywords], owner)
        elif isinstance(value, MethodType):
            self.visit([value.__func__, value.__self__], owner)
        elif dataclasses.is_dataclass(value):
            fields = (f.name for f in dataclasses.fields(value) if f.name not in ADDED_BY_FLAX)
            self.visit([type(value), {name: getattr(value, name, None) for name in fields}], owner)
        elif isinstance(value, argparse.Namespace | SimpleNamespace) or _holds_code(type(value)):
            self.visit([type(value), getattr(value, "__dict__", None)], owner)
        else:
            # A library's insides change with its version, so only what it was given counts.
            self.visit(_given_to(value, {}), owner)

    def _function(self, function: FunctionType) -> None:
        code, owner = function.__code__, _owner_of(function)
        syntax, names = syntax_of(code), tuple(names_in(code))
        self.facts[owner].append(syntax.form)
        if owner == OURS:
            self.our_names.add(function.__name__)
        elif syntax.text:
            self.texts.setdefault(code.co_filename, []).append(syntax.text)
        known = function.__globals__
        used = {name: known[name] for name in names if name in known and name[:2] != "__"}
        self._members(used | _closure(function), owner, names)
        self.visit([function.__defaults__, function.__kwdefaults__], owner)
        for module in syntax.imports:
            with contextlib.suppress(ImportError):  # It may stand in a branch that is not taken.
                load = function.__builtins__["__import__"]  # type: ignore[attr-defined]
                self.visit(load(module, known, None, ["__name__"], 0), owner, names)

    def _class(self, kind: type) -> None:
        if not _holds_code(kind):
            return
        ours = kind.__module__.startswith(f"{PACKAGE.name}.")
        owner = OURS if ours else USER
        if ours:
            self.our_names.add(kind.__name__)
        self.visit([base for base in kind.__bases__ if _holds_code(base)], owner)
        for name, member in sorted(vars(kind).items()):
            if methods := _methods_in(member):
                self.visit(methods, owner)
            elif name[:2] == "__" or name in ADDED_BY_FLAX:
                continue
            # Libraries put private members on a class too, but never a plain number.
            elif name[0] != "_" or isinstance(member, int | float):
                self.visit([name, member], owner)

    def _members(self, members: dict[str, Any], owner: str, names: tuple[str, ...]) -> None:
        for name, member in members.items():
            if not isinstance(member, ModuleType):
                self.facts[owner].append(name)
            self.visit(member, owner, names)

    def _is_new(self, value: Any, context: Any) -> bool:
        key = id(value), context
        new = key not in self._seen
        self._seen[key] = value
        return new


def _closure(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            found[name] = cell.cell_contents
    return found


def _given_to(value: Any, seen: dict[int, Any]) -> list[Any]:
    """The floats and the functions of others that a library's callable has wrapped or captured."""
    if type(value) is float or (isinstance(value, FunctionType) and _owner_of(value) != LIBRARY):
        return [value]
    if id(value) in seen or isinstance(value, type):
        return []
    seen[id(value)] = value
    inside: Iterable[Any] = ()
    if isinstance(value, tuple | list):
        inside = value
    elif isinstance(value, property):
        inside = [value.fget]
    elif isinstance(value, functools.cached_property | functools.partial):
        inside = [value.func]
    elif isinstance(value, staticmethod | classmethod):
        inside = [value.__func__]
    elif callable(value):
        captured = _closure(value) if isinstance(value, FunctionType) else {}
        inside = [*captured.values(), *getattr(value, "__dict__", {}).values()]
    return [found for item in inside for found in _given_to(item, seen)]


def _methods_in(member: Any) -> list[FunctionType]:
    """The functions that a class's member wraps, but for those that `dataclass` has made."""
    found = [] if isinstance(member, tuple | list) else _given_to(member, {})
    functions = dict.fromkeys(item for item in found if isinstance(item, FunctionType))
    return [f for f in functions if f.__name__[:2] != "__" or f.__code__.co_filename[0] != "<"]


def _holds_code(kind: type) -> bool:
    """Whether the user or this package wrote the class. One from a notebook has no file."""
    module = sys.modules.get(kind.__module__)
    return module is None or kind.__module__ == "__main__" or _owner_of_module(module) != LIBRARY


def _owner_of(function: FunctionType) -> str:
    return _owner_of_file(function.__code__.co_filename)


def _owner_of_module(module: ModuleType) -> str:
    if module.__name__ == PACKAGE.name:
        return OURS
    place = vars(module).get("__file__") or next(iter(vars(module).get("__path__", ())), None)
    return _owner_of_file(place) if place else LIBRARY


@functools.cache
def _owner_of_file(file: str) -> str:
    path = Path(file)
    if path.is_relative_to(PACKAGE):
        return OURS if Path(path.relative_to(PACKAGE).parts[0]).stem in MATHEMATICS else LIBRARY
    return LIBRARY if is_installed(file) or file.startswith("<frozen") else USER
