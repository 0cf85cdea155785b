"""Follows where a layer's units lie in an array, as operations rearrange it.

The place of ``width`` units is one number, their *stride*: the entry at flat index ``i`` belongs to
unit ``i // stride % width``. A reshape leaves it as it is, however it splits or joins axes.
"""

import math
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp

from rdbp_jax.resets.tracing.graph import EITHER, Graph, Node
from rdbp_jax.resets.units import Axis

Shape = tuple[int, ...]

# These keep every entry at its flat index.
KEEP_ORDER = {EITHER, "convert_element_type", "copy", "copy_p", "device_put", "name", "reshape"}
KEEP_ORDER |= {"mesh_cast", "pvary", "reshard", "sharding_constraint", "squeeze", "stop_gradient"}
KEEP_ORDER |= {"reduce_precision"}
VIEWS = KEEP_ORDER | {"broadcast_in_dim", "rev", "transpose"}
REDUCTIONS = {"reduce_max", "reduce_min", "reduce_sum", "pmax", "pmin", "psum", "psum_invariant"}


def unit_axes(shape: Shape, stride: int, width: int) -> list[int]:
    """The axes along which the unit changes."""
    return [
        axis
        for axis, size in enumerate(shape)
        if size > 1
        and stride < math.prod(shape[axis:])
        and math.prod(shape[axis + 1 :]) < stride * width
    ]


def moved(old: Shape, new: Shape, axes: Mapping[int, int], stride: int, width: int) -> int | None:
    """The stride once ``axes`` have gone from ``old`` to ``new``, or ``None`` if it is lost."""
    span = unit_axes(old, stride, width)
    if not span or any(axis not in axes for axis in span):
        return None
    repeat, rest = divmod(stride, math.prod(old[span[-1] + 1 :]))
    places = [axes[axis] for axis in span]
    between = [axis for axis in range(places[0], places[-1] + 1) if new[axis] > 1]
    inner_kept = all(old[axis] == new[axes[axis]] for axis in span[1:])
    whole = (
        math.prod(s[a] for a in at) % (repeat * width) == 0
        for s, at in ((old, span), (new, places))
    )
    if rest or between != places or not inner_kept or not all(whole):
        return None
    return repeat * math.prod(new[places[-1] + 1 :])


def kept_axes(node: Node, old: Shape, new: Shape) -> dict[int, int]:
    """Where each axis of the first input goes, if the operation does nothing along it."""
    name, params, every = node.name, node.params, range(len(old))
    if name == "transpose":
        return {axis: place for place, axis in enumerate(params["permutation"])}
    if name == "broadcast_in_dim":
        pairs = enumerate(params["broadcast_dimensions"])
        return {axis: place for axis, place in pairs if old[axis] == new[place]}
    if name in REDUCTIONS:
        return {a: place for place, a in enumerate(a for a in every if a not in params["axes"])}
    if name == "gather":
        numbers = params["dimension_numbers"]
        dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
        whole = zip((a for a in every if a not in dropped), numbers.offset_dims, strict=True)
        return {axis: place for axis, place in whole if old[axis] == new[place]}
    same = [axis for axis in every if len(new) == len(old) and old[axis] == new[axis]]
    if name == "rev":
        same = [axis for axis in same if axis not in params["dimensions"]]
    elif name == "pad":
        same = [axis for axis in same if not any(params["padding_config"][axis])]
    elif name.startswith("reduce_window_"):
        same = [
            a for a in same if params["window_dimensions"][a] == 1 and not any(params["padding"][a])
        ]
    elif name not in ("slice", "dynamic_slice", "split"):
        return {}
    return {axis: axis for axis in same}


def through(
    graph: Graph, node: Node, stride: int, width: int, backwards: bool = False
) -> int | None:
    """The stride on the other side of an operation that only rearranges or pools."""
    if node.name in KEEP_ORDER:
        return None if node.name == "reshape" and node.params["dimensions"] else stride
    old, new = graph.shapes[node.inputs[0]], graph.shapes[node.outputs[0]]
    axes = kept_axes(node, old, new)
    if backwards:
        return moved(new, old, {place: axis for axis, place in axes.items()}, stride, width)
    return moved(old, new, axes, stride, width)


def broadcast(old: Shape, new: Shape, stride: int, width: int) -> int | None:
    """The stride between an elementwise operation's input and its output, in either direction."""
    same = {a: a for a in range(len(old)) if len(old) == len(new) and old[a] == new[a]}
    return moved(old, new, same, stride, width)


def views_of(graph: Graph, value: int) -> tuple[int, list[Node]]:
    """The value that this one only rearranges, and the steps from that one to this."""
    steps: list[Node] = []
    while (node := graph.maker.get(value)) and node.name in VIEWS:
        value = node.inputs[-1] if node.name == EITHER else node.inputs[0]
        steps.insert(0, node)
    return value, steps


def along(
    graph: Graph, steps: Sequence[Node], stride: int | None, width: int, backwards: bool
) -> int | None:
    for node in reversed(steps) if backwards else steps:
        stride = stride and through(graph, node, stride, width, backwards)
    return stride


def as_axis(shape: Shape, stride: int | None, width: int) -> Axis | None:
    """The same place, if it lies along one axis."""
    if not stride or len(span := unit_axes(shape, stride, width)) != 1:
        return None
    repeat, rest = divmod(stride, math.prod(shape[span[0] + 1 :]))
    return None if rest or shape[span[0]] % (repeat * width) else Axis(span[0], repeat)


def units_last(values: jax.Array, stride: int, width: int) -> jax.Array:
    """With the units along the last axis, after any positions that were flattened among them."""
    span = unit_axes(values.shape, stride, width) or [values.ndim - 1]
    before, after = values.shape[: span[0]], values.shape[span[-1] + 1 :]
    split = values.reshape(*before, -1, width, stride // math.prod(after), *after)
    first = len(before)
    arranged = jnp.moveaxis(split, (first, first + 2, first + 1), (-3, -2, -1))
    positions = arranged.shape[-3] * arranged.shape[-2]
    return arranged.reshape(*before, *after, *[positions] * (positions > 1), width)
