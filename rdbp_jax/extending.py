"""Lets a recipe take over the parameters of those that it builds on."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from rdbp_jax.learner import Learner

Recipe = Callable[..., Learner]


def extends(*parents: Recipe) -> Callable[[Recipe], Recipe]:
    """Give a recipe's ``**keywords`` the parents' parameters, which can then be set and swept.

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
            bound = signature.bind(*arguments, **keywords)
            bound.apply_defaults()
            return recipe(**bound.arguments)

        extended.__signature__ = signature  # type: ignore[attr-defined]
        return extended

    return decorate
