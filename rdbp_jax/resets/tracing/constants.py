"""Finds the biases and scales among what is added to a layer's units or multiplies them."""

from collections.abc import Iterator
from typing import NamedTuple

from rdbp_jax.resets.tracing import places
from rdbp_jax.resets.tracing.graph import Graph
from rdbp_jax.resets.units import Axis

SUMS, FACTORS, ROOTS = ("add", "sub"), ("mul", "div"), ("sqrt", "rsqrt")


class Constant(NamedTuple):
    path: str
    axis: Axis
    is_scale: bool


def constants_in(
    graph: Graph,
    value: int,
    stride: int | None,
    width: int,
    multiplies: bool,
    under_root: bool = False,
) -> Iterator[Constant]:
    """The parameters with an entry for each unit that are factors of ``value``, or its terms."""
    value, views = places.views_of(graph, value)
    if not (stride := places.along(graph, views, stride, width, backwards=True)):
        return
    if value in graph.paths:
        if axis := places.as_axis(graph.shapes[value], stride, width):
            yield Constant(graph.paths[value], axis, multiplies)
        return
    node = graph.maker.get(value)
    if node is None:
        return
    # Running statistics act through 1 / sqrt(variance + epsilon), and are at rest at 1.
    is_root = multiplies and node.name in ROOTS
    is_offset = multiplies and node.name == "add" and not all(graph.shapes[v] for v in node.inputs)
    if is_root or is_offset or node.name in (FACTORS if multiplies else SUMS):
        # A factor such as 1 + gain is at rest when its parameter is 0, as a bias is.
        as_factor = multiplies and (under_root or not is_offset)
        for part in node.inputs:
            inner = places.broadcast(graph.shapes[value], graph.shapes[part], stride, width)
            yield from constants_in(graph, part, inner, width, as_factor, under_root or is_root)
