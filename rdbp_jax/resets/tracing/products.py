"""The matrix products and convolutions in which a parameter meets the network's data."""

import math
from typing import NamedTuple

from rdbp_jax.resets.tracing import places
from rdbp_jax.resets.tracing.graph import Graph, Node
from rdbp_jax.resets.units import Axis

PRODUCTS = ("dot_general", "conv_general_dilated")


class Product(NamedTuple):
    path: str  # Of the kernel.
    parameter: int
    views: list[Node]  # From the parameter to the operand.
    operand: int
    data: int
    output: int
    summed: dict[int, int]  # From the data's axes that are summed over to the operand's.
    made: dict[int, int]  # From the operand's other axes to the output's.

    def kernel_axis(self, graph: Graph, stride: int | None, width: int) -> Axis | None:
        """Where units that have this stride in the operand lie in the parameter."""
        own = places.along(graph, self.views, stride, width, backwards=True)
        return places.as_axis(graph.shapes[self.parameter], own, width)

    def reading(self, graph: Graph, stride: int, width: int) -> Axis | None:
        """Where units that have this stride in the data lie in the parameter."""
        shapes = graph.shapes[self.data], graph.shapes[self.operand]
        return self.kernel_axis(graph, places.moved(*shapes, self.summed, stride, width), width)

    def data_stride(self, graph: Graph, axis: Axis, width: int) -> int | None:
        """Undo `reading`."""
        stride = axis.stride(graph.shapes[self.parameter])
        own = places.along(graph, self.views, stride, width, backwards=False)
        axes = {kernel: data for data, kernel in self.summed.items()}
        shapes = graph.shapes[self.operand], graph.shapes[self.data]
        return own and places.moved(*shapes, axes, own, width)

    def new_units(self, graph: Graph) -> tuple[int, int, int] | None:
        """If they lie on one axis: their number, and their strides in the operand and output."""
        operand, output = graph.shapes[self.operand], graph.shapes[self.output]
        axes = [(own, new) for own, new in self.made.items() if operand[own] > 1]
        if len(axes) != 1:
            return None
        [(own, new)] = axes
        return operand[own], math.prod(operand[own + 1 :]), math.prod(output[new + 1 :])


def product_at(graph: Graph, node: Node) -> Product | None:
    if node.name not in PRODUCTS:
        return None
    for side in (1, 0) if node.name == "dot_general" else (1,):
        operand, data = node.inputs[side], node.inputs[1 - side]
        parameter, views = places.views_of(graph, operand)
        if parameter in graph.paths and data in graph.varying:
            axes = (_dot_axes if node.name == "dot_general" else _conv_axes)(graph, node, side)
            path = graph.paths[parameter]
            return Product(path, parameter, views, operand, data, node.outputs[0], *axes)
    return None


def _dot_axes(graph: Graph, node: Node, side: int) -> tuple[dict[int, int], dict[int, int]]:
    summed, batched = node.params["dimension_numbers"]
    if batched[side]:  # Each row of a batch, such as an expert, has units of its own.
        return {}, {}
    free = [
        [axis for axis in range(len(graph.shapes[value])) if axis not in axes]
        for value, axes in zip(node.inputs, summed, strict=True)
    ]
    made = {axis: side * len(free[0]) + place for place, axis in enumerate(free[side])}
    return dict(zip(summed[1 - side], summed[side], strict=True)), made


def _conv_axes(graph: Graph, node: Node, side: int) -> tuple[dict[int, int], dict[int, int]]:
    data, kernel, output = node.params["dimension_numbers"]
    grouped = node.params["feature_group_count"] > 1
    return {} if grouped else {data[1]: kernel[1]}, {kernel[0]: output[1]}
