"""Labels parameters with a layer by their path, since tree order says nothing about depth."""

from collections.abc import Collection, Sequence
from typing import Any

import jax

Layers = Sequence[str | Sequence[str]]


def depths_from_head(layers: Layers) -> dict[str, int]:
    """Map each prefix to its distance from the last entry of ``layers``."""
    if isinstance(layers, str | set | frozenset) or not layers:
        raise ValueError(
            "layers must list parameter-path prefixes in order from the input to the head, "
            f"such as ('conv1', 'fc1', 'head'), but is {layers!r}"
        )
    depths: dict[str, int] = {}
    for position, entry in enumerate(layers):
        for given in entry if isinstance(entry, tuple | list) else [entry]:
            if not isinstance(given, str) or not given.strip("/"):
                raise ValueError(f"layers holds {given!r}: give a path prefix such as 'block/0'")
            prefix = given.strip("/").removeprefix("params/")
            if prefix in depths:
                raise ValueError(f"layers names {prefix!r} twice: give each prefix one depth")
            depths[prefix] = len(layers) - 1 - position
    return depths


def prefix_of(path: tuple[Any, ...], prefixes: Collection[str]) -> str:
    """The longest prefix that matches whole parts of a parameter's path."""
    name = jax.tree_util.keystr(path, simple=True, separator="/")
    spellings = (f"{name}/", f"{name}/".removeprefix("params/"))
    matches = [p for p in prefixes if any(s.startswith(f"{p}/") for s in spellings)]
    if not matches:
        raise ValueError(
            f"parameter {name!r} matches no prefix in layers {tuple(prefixes)}: "
            "add its layer, or leave it out with optax.masked"
        )
    return max(matches, key=len)
