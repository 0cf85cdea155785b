"""Recipes: how one takes over another's parameters, and how both learn of the benchmark."""

import contextlib
import contextvars
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rdbp_jax.core.benchmark import Benchmark, Defaults
from rdbp_jax.learner import Learner

Recipe = Callable[..., Learner]


class _Building(NamedTuple):
    benchmark: Benchmark
    supplies_defaults: bool
    supplied: list[str]


_building: contextvars.ContextVar[_Building | None] = contextvars.ContextVar("", default=None)


def current_benchmark() -> Benchmark:
    """Inside a recipe, the benchmark that it is being run on. Outside a run, the paper's.

    Its ``steps_per_task`` and ``tasks`` are what a schedule needs.

    >>> current_benchmark().steps_per_task, current_benchmark().tasks
    (3000, 5000)
    """
    if building := _building.get():
        return building.benchmark
    from rdbp_jax.benchmarks import ContinualImageNet

    return ContinualImageNet()


@contextlib.contextmanager
def building_for(benchmark: Benchmark, supplies_defaults: bool = True) -> Iterator[list[str]]:
    """Recipes that are called inside take this benchmark's network and defaults.

    Yields a list of the parameters that were left out of a call, and so took another value than
    the one in the recipe's signature.
    """
    building = _Building(benchmark, supplies_defaults, [])
    token = _building.set(building)
    try:
        yield building.supplied
    finally:
        _building.reset(token)


def extends(*parents: Recipe) -> Callable[[Recipe], Recipe]:
    """Give a recipe's ``**keywords`` the parents' parameters, which can then be set and swept.

    An inherited parameter has the default that it has in its parent on the current benchmark.

    >>> def parent(lr=0.01, width=1.0): ...
    >>> @extends(parent)
    ... def child(keep=0.9, lr=0.03, **base): ...
    >>> inspect.signature(child)
    <Signature (keep=0.9, lr=0.03, width=1.0)>
    """

    def decorate(recipe: Recipe) -> Recipe:
        merged: dict[str, inspect.Parameter] = {}
        for function in (recipe, *parents):
            for name, parameter in inspect.signature(function).parameters.items():
                if parameter.kind is not parameter.VAR_KEYWORD:
                    merged.setdefault(name, parameter)
        signature = inspect.Signature(sorted(merged.values(), key=lambda p: p.kind))

        @functools.wraps(recipe)
        def extended(*arguments: Any, **keywords: Any) -> Learner:
            given = signature.bind(*arguments, **keywords).arguments
            defaults = written = _written_defaults(extended)
            if (building := _building.get()) and building.supplies_defaults:
                table = building.benchmark.recipe_defaults(given.get("optimizer"))
                defaults = defaults_under(table, extended)
                left_out = defaults.keys() - given.keys()
                building.supplied.extend(
                    k
                    for k in left_out
                    if defaults[k] is not written[k] and defaults[k] != written[k]
                )
            return recipe(**defaults | given)

        vars(extended).update(__signature__=signature, extends=(recipe, parents))
        return extended

    return decorate


def defaults_under(table: Defaults, recipe: Recipe) -> dict[str, Any]:
    """A recipe's defaults on a benchmark. One that the user has written stays as it is."""
    written = _written_defaults(recipe)
    if isinstance(recipe, functools.partial):
        values = defaults_under(table, recipe.func) | recipe.keywords
    else:
        function, parents = getattr(recipe, "extends", (recipe, ()))
        values, own = {}, _written_defaults(function)
        for parent in reversed(parents):
            values |= defaults_under(table, parent)
        values |= own
        if function.__module__.startswith("rdbp_jax."):
            values |= {name: value for name, value in table.shared.items() if name in own}
            values |= table.by_config.get(function.__name__, {})
    return {name: values.get(name, default) for name, default in written.items()}


def _written_defaults(recipe: Recipe) -> dict[str, Any]:
    parameters = inspect.signature(recipe).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}
