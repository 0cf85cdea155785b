"""Finds the recipe that a config names, and settles the values of its parameters."""

import dataclasses
import inspect
from typing import Any

from rdbp_jax.core.benchmark import Benchmark
from rdbp_jax.core.recipe import Recipe, defaults_under
from rdbp_jax.errors import as_type_of, unknown_name
from rdbp_jax.recipes import RECIPES, RESERVED_NAMES
from rdbp_jax.runner.user_files import names_in_file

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

    def values_under(self, benchmark: Benchmark, optimizer: str | None = None) -> dict[str, Any]:
        """The defaults on that benchmark, given the optimizer that the user has set, if any.

        A recipe's own width and speed take the benchmark's too, where it means the same by them.
        A width of 256 counts units, and a speed of 0.5 or 10 is not DBP's. Those stay as they are.
        """
        table = benchmark.recipe_defaults(optimizer)
        values = {k: v for k, v in defaults_under(table, self.recipe).items() if k in self.defaults}
        for name, (least, most) in PROTOCOL_RANGES.items():
            if type(values.get(name)) in (int, float) and least <= values[name] <= most:
                values[name] = table.shared.get(name, values[name])
        return values

    def convert(self, parameter: str, value: Any) -> Value:
        declared = inspect.signature(self.recipe).parameters[parameter].annotation
        return as_type_of(parameter, value, self.defaults[parameter], declared)


def find_config(config: str | Recipe) -> Config:
    """A built-in name, ``my_file.py:my_recipe``, or the recipe itself."""
    if callable(config):
        return _named(config, getattr(config, "__name__", ""))
    if config in RECIPES:
        return Config(config, RECIPES[config])
    if ":" not in config and not config.endswith(".py"):
        raise unknown_name("config", config, RECIPES)
    names, name = names_in_file(config, "recipe", "my_recipe")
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
