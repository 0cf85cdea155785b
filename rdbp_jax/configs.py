"""Finds the recipe that a config names, and settles the values of its parameters."""

import dataclasses
import inspect
import numbers
from pathlib import Path
from typing import Any

from rdbp_jax.errors import unknown_name
from rdbp_jax.extending import Recipe
from rdbp_jax.protocol import Protocol
from rdbp_jax.recipe_files import import_file
from rdbp_jax.recipes import RECIPES
from rdbp_jax.store.workdir import RESERVED_NAMES

Value = bool | int | float | str
PROTOCOL_RANGES = {"width": (0, 4), "speed": (1, 2)}


@dataclasses.dataclass(frozen=True)
class Config:
    name: str
    recipe: Recipe

    @property
    def built_in(self) -> bool:
        return RECIPES.get(self.name) is self.recipe

    @property
    def defaults(self) -> dict[str, Any]:
        """The parameters that can be set: those whose default is a number, a string or a bool."""
        parameters = inspect.signature(self.recipe).parameters.values()
        return {p.name: p.default for p in parameters if isinstance(p.default, Value)}

    def values_under(self, protocol: Protocol) -> dict[str, Any]:
        """The defaults, with the protocol's width and speed where the recipe means the same.

        A width of 256 counts units, and a speed of 0.5 or 10 is not DBP's. Those stay as they are.
        """
        values = self.defaults
        for name, (least, most) in PROTOCOL_RANGES.items():
            if type(values.get(name)) in (int, float) and least <= values[name] <= most:
                values[name] = getattr(protocol, name)
        return values

    def convert(self, parameter: str, value: Any) -> Value:
        """``value``, which may be text from a flag, as the type of the parameter's default."""
        declared = inspect.signature(self.recipe).parameters[parameter].annotation
        kind = float if declared in (float, "float") else type(self.defaults[parameter])
        try:
            if kind is bool:
                return {"true": True, "false": False}[str(value).lower()]
            if kind is int and not isinstance(value, str | numbers.Integral):
                raise ValueError(value)
            return kind(value)
        except (KeyError, TypeError, ValueError):
            wanted = {bool: "true or false", int: "a whole number"}.get(kind, "a number")
            raise ValueError(f"{parameter} must be {wanted}, but is {value!r}") from None


def find_config(config: str | Recipe) -> Config:
    """A built-in name, ``my_file.py:my_recipe``, or the recipe itself."""
    if callable(config):
        return _named(config, getattr(config, "__name__", ""))
    if config in RECIPES:
        return Config(config, RECIPES[config])
    file, _, name = config.rpartition(":")
    if config.endswith(".py"):
        raise ValueError(f"name the recipe too, as in {config}:my_recipe")
    if not file:
        raise unknown_name("config", config, RECIPES)
    path = Path(file).expanduser()
    if not path.is_file():
        raise ValueError(f"{path} does not exist: give a config as my_file.py:my_recipe")
    names = vars(import_file(path))
    if not callable(names.get(name)):
        raise unknown_name("recipe", name, (k for k, v in names.items() if inspect.isfunction(v)))
    return _named(names[name], name)


def _named(recipe: Recipe, name: str) -> Config:
    if not name.isidentifier():
        raise ValueError(f"{recipe!r} has no name to file its results under: define it with def")
    if name in RESERVED_NAMES and RECIPES[name] is not recipe:
        raise ValueError(f"{name!r} is the name of a built-in config: rename your recipe")
    try:
        inspect.signature(recipe).bind()
    except TypeError as error:
        raise ValueError(f"recipe {name!r} needs a default for each parameter ({error})") from None
    return Config(name, recipe)
