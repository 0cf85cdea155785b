"""Imports a user's file afresh, with a copy of its own of each file beside it.

Python keeps one module for each name. Two folders that both hold a ``helper.py`` would share the
first, and an edit to it would go unseen until the process ended. So each file is imported into a
package of its own, and its ``import helper`` is sent there.
"""

import builtins
import importlib.util
import itertools
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from rdbp_jax.errors import USER_PACKAGE
from rdbp_jax.runner.digests.sources import is_installed

_numbers = itertools.count()


def names_in_file(given: str, kind: str, example: str) -> tuple[dict[str, Any], str]:
    """For ``my_file.py:NAME``, all that the file defines, and that name."""
    file, _, name = given.rpartition(":")
    if given.endswith(".py"):
        raise ValueError(f"name the {kind} too, as in {given}:{example}")
    path = Path(file).expanduser()
    if not path.is_file():
        raise ValueError(f"{path} does not exist: give the {kind} as my_file.py:{example}")
    return vars(import_file(path)), name


def import_file(path: Path) -> ModuleType:
    folder = str(path.resolve().parent)
    # For `pickle` and `importlib`, which look modules up by name. Coming last, it hides nothing.
    if folder not in sys.path:
        sys.path.append(folder)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)  # type: ignore[arg-type]
    importlib.invalidate_caches()

    package = ModuleSpec(f"{USER_PACKAGE}{next(_numbers)}", None)
    package.submodule_search_locations = [folder]
    sys.modules[package.name] = importlib.util.module_from_spec(package)
    loader = _Loader(f"{package.name}.{path.stem.replace('.', '_')}", str(path))
    spec = importlib.util.spec_from_file_location(loader.name, path, loader=loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(USER_PACKAGE) else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        # Cached bytecode would miss an edit that keeps the file's size and its second.
        exec(self.source_to_code(self.get_data(self.path), self.path), vars(module))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        package, top = self.name.partition(".")[0], name.partition(".")[0]
        if level or not _lies_beside(top, package):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{package}.{name}", fromlist=fromlist)
        return module if fromlist else sys.modules[f"{package}.{top}"]


def _lies_beside(name: str, package: str) -> bool:
    """A file beside the recipe never stands in for a library, or for this package."""
    if name == __name__.partition(".")[0] or not PathFinder.find_spec(
        name, sys.modules[package].__path__
    ):
        return False
    usual = importlib.util.find_spec(name) if name != "__main__" else None
    if usual is None:
        return True
    place = (
        usual.origin
        if usual.has_location
        else next(iter(usual.submodule_search_locations or ()), None)
    )
    return place is not None and not is_installed(place)
