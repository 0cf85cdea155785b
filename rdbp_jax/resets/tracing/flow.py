"""Follows the output of each product through the program, to the products that read it."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rdbp_jax.resets.tracing import places
from rdbp_jax.resets.tracing.constants import FACTORS, SUMS, Constant, constants_in
from rdbp_jax.resets.tracing.graph import Graph, Node
from rdbp_jax.resets.tracing.products import PRODUCTS, Product, product_at
from rdbp_jax.resets.units import Axis

AFFINE = (*SUMS, *FACTORS)
ELEMENTWISE = {*AFFINE, "abs", "and", "atan", "ceil", "clamp", "cos", "cosh", "eq", "erf", "erfc"}
ELEMENTWISE |= {
    "exp",
    "exp2",
    "expm1",
    "floor",
    "ge",
    "gt",
    "integer_pow",
    "is_finite",
    "le",
    "log",
}
ELEMENTWISE |= {"log1p", "logistic", "lt", "max", "min", "ne", "neg", "not", "or", "pow", "round"}
ELEMENTWISE |= {"atanh", "cbrt", "erf_inv", "rem", "tan", "xor"}
ELEMENTWISE |= {"rsqrt", "select_n", "sign", "sin", "sinh", "sqrt", "square", "tanh", "asinh"}
RESIDUAL = "it is part of a residual stream, which zeroing one layer does not silence"


@dataclasses.dataclass(eq=False)
class Layer:
    """What is known so far of the units that one product makes."""

    width: int
    incoming: dict[str, Axis]
    outgoing: dict[str, Axis] = dataclasses.field(default_factory=dict)
    constants: set[Constant] = dataclasses.field(default_factory=set)
    preactivation: tuple[int, int] | None = None  # A value, and the stride of the units in it.
    problem: str = ""
    gates: "Layer | None" = None  # The layer that this one has become part of.

    @property
    def whole(self) -> "Layer":
        return self.gates.whole if self.gates else self


class Trail(NamedTuple):
    """How a value holds a layer's units."""

    layer: Layer
    stride: int | None  # None in a statistic over several units, such as LayerNorm's mean.
    preactivation: tuple[int, int]  # The last value before anything but a bias or a norm acted.
    constants: frozenset[Constant] = frozenset()  # Those on every path that leads here.
    pooled: bool = False  # It is a summary over other axes, such as BatchNorm's mean.


class Flow:
    """One pass over the program.

    Attributes:
      products: by their kernels' paths.
      layers: likewise. A layer with a ``problem`` cannot be reset safely.
      split: the width of the pieces that a kernel's output is cut into, as in a fused gate.
    """

    def __init__(self, graph: Graph, widths: Mapping[str, int]) -> None:
        self._graph, self._widths = graph, widths
        self._trails: dict[int, Trail] = {}
        self.layers: dict[str, Layer] = {}
        self.split: dict[str, int] = {}
        found = {id(node): product_at(graph, node) for node in graph.readable}
        self.products = {p.path: p for p in found.values() if p}
        users = (node for node in graph.readable if node.name in (*PRODUCTS, "gather"))
        roots = (places.views_of(graph, value)[0] for node in users for value in node.inputs)
        self._uses = collections.Counter(graph.paths.get(root) for root in roots)

        for node in graph.readable:
            if product := found[id(node)]:
                self._read(product)
                self._make(product)
            elif any(value in self._trails for value in node.inputs):
                self._follow(node)
        for value in graph.outputs:
            trail = self._trails.get(value)
            # Running statistics are returned too, but nothing downstream reads them.
            if trail and not (trail.pooled and len(graph.shapes[value]) == 1):
                self._refuse([value], "it is an output of the network")

    def _make(self, product: Product) -> None:
        graph, path = self._graph, product.path
        layer = self.layers[path] = Layer(0, {})
        if self._uses[path] > 1:
            layer.problem = "its kernel is used more than once"
        elif not (made := product.new_units(graph)):
            layer.problem = "it has only one unit, or its units lie along several axes"
        else:
            layer.width = self._widths.get(path, made[0])
            if axis := product.kernel_axis(graph, made[1], layer.width):
                layer.incoming[path] = axis
                self._trails[product.output] = Trail(layer, made[2], (product.output, made[2]))
            else:
                layer.problem = "its units lie along several axes of its kernel"

    def _read(self, product: Product) -> None:
        if not (trail := self._trails.get(product.data)):
            return
        layer = trail.layer.whole
        axis = trail.stride and product.reading(self._graph, trail.stride, layer.width)
        if not axis:
            self._refuse([product.data], f"{product.path} does not sum over all its units")
        elif self._uses[product.path] > 1:
            self._refuse([product.data], f"{product.path} reads it, and is used elsewhere too")
        else:
            # The last reader sees the units as the rest of the network does, so it goes first.
            layer.outgoing = {product.path: axis} | layer.outgoing
            layer.constants |= trail.constants
            layer.preactivation = trail.preactivation

    def _follow(self, node: Node) -> None:
        if node.name == "optimization_barrier":
            pairs = zip(node.inputs, node.outputs, strict=True)
            self._trails |= {new: self._trails[old] for old, new in pairs if old in self._trails}
        elif node.name in ELEMENTWISE:
            self._combine(node)
        elif node.name == "concatenate":
            self._concatenate(node)
        elif node.name in PRODUCTS:
            self._refuse(
                node.inputs, "it enters a product that has no plain kernel, as in attention"
            )
        elif node.name in ("scan", "while", "cond") or node.inputs[0] not in self._trails:
            self._refuse(node.inputs, f"it enters {node.name}, which is not followed")
        else:
            self._rearrange(node)

    def _rearrange(self, node: Node) -> None:
        graph, source = self._graph, node.inputs[0]
        trail = self._trails[source]
        layer, is_reduction = trail.layer.whole, node.name in places.REDUCTIONS
        self._refuse(node.inputs[1:], f"it steers {node.name}")
        stride = trail.stride and places.through(graph, node, trail.stride, layer.width)
        if trail.stride and not stride and not is_reduction:
            stride = self._piece(node, trail.stride, layer)
            if not stride:
                self._refuse([source], f"{node.name} moves or mixes its units")
                return
        for output in node.outputs:
            untouched = stride and not is_reduction and trail.preactivation[0] == source
            self._trails[output] = trail._replace(
                stride=stride,
                preactivation=(output, stride or 0) if untouched else trail.preactivation,
                pooled=trail.pooled or is_reduction,
            )

    def _piece(self, node: Node, stride: int, layer: Layer) -> int | None:
        """The stride in a slice along the units' own axis, if that slice holds each unit once."""
        old, *new = (self._graph.shapes[value] for value in (node.inputs[0], *node.outputs))
        axis = places.as_axis(old, stride, layer.width)
        if node.name not in ("slice", "split") or not axis or axis.repeat > 1 or len({*new}) > 1:
            return None
        size = new[0][axis.axis]
        start = node.params["start_indices"][axis.axis] if node.name == "slice" else 0
        if (
            start % size
            or old[axis.axis] != 2 * size
            or any(s > 1 for s in node.params.get("strides") or ())
        ):
            return None
        self.split |= dict.fromkeys(layer.incoming, size)
        return axis.stride(new[0]) if size == layer.width else None

    def _concatenate(self, node: Node) -> None:
        """Only of a layer with itself, as CReLU and some kinds of padding and pooling do."""
        shapes, [output] = self._graph.shapes, node.outputs

        def joined(value: int) -> tuple[Layer, int | None] | None:
            if not (trail := self._trails.get(value)) or not trail.stride:
                return None
            layer, axes = trail.layer.whole, dict(enumerate(range(len(shapes[value]))))
            return layer, places.moved(
                shapes[value], shapes[output], axes, trail.stride, layer.width
            )

        first, *others = {joined(value) for value in node.inputs}
        if first and first[1] and not others:
            self._trails[output] = self._trails[node.inputs[0]]._replace(stride=first[1])
        else:
            self._refuse(node.inputs, "it is concatenated with other values")

    def _combine(self, node: Node) -> None:
        graph, output = self._graph, node.outputs[0]
        trails = {value: self._trails[value] for value in node.inputs if value in self._trails}
        others = [value for value in node.inputs if value not in trails]
        layers = list(dict.fromkeys(trail.layer.whole for trail in trails.values()))
        width = layers[0].width
        strides = {
            value: places.broadcast(graph.shapes[value], graph.shapes[output], trail.stride, width)
            for value, trail in trails.items()
            if trail.stride
        }
        # A mask or a gate may come from anywhere, since the units stay silent whatever it is.
        masks = node.inputs[: 2 if node.name in FACTORS else int(node.name == "select_n")]
        is_gate = node.name == "mul" and len(strides) == 2 and layers[-1].width == width
        if (len(layers) > 1 and not is_gate) or graph.varying & {*others} - {*masks}:
            self._refuse(node.inputs, RESIDUAL if node.name in SUMS else "it is mixed with others")
            return
        if len({*strides.values()}) > 1 or None in strides.values():
            self._refuse(node.inputs, "its units are combined with each other")
            return

        stride = next(iter(strides.values()), None)
        # The operands that are the units themselves, and not statistics of them.
        main = [v for v in strides if not trails[v].pooled] or list(strides) or list(trails)
        activated = [value for value in main if trails[value].preactivation[0] != value]
        trail = trails[(activated or main)[0]]
        if len(layers) > 1:
            self._merge(layers, into=trail.layer.whole)
        passed = [trails[value].constants for value in (trails if node.name == "mul" else main)]
        constants = (frozenset.union if node.name in AFFINE else frozenset.intersection)(*passed)
        per_unit = [v for v in others if v not in graph.varying and graph.shapes[v]]
        if stride and node.name in AFFINE:
            # LayerNorm may multiply its statistic by the scale first, and the units by that.
            for value in [*per_unit, *(trails.keys() - strides.keys())]:
                inner = places.broadcast(graph.shapes[output], graph.shapes[value], stride, width)
                constants |= {*constants_in(graph, value, inner, width, node.name not in SUMS)}
        only_shifts = node.name in AFFINE and len(main) == 1 and len(trails) + len(per_unit) == 2
        self._trails[output] = Trail(
            trail.layer,
            stride,
            (output, stride) if stride and only_shifts and not activated else trail.preactivation,
            constants,
            pooled=all(one.pooled for one in trails.values()),
        )

    def _merge(self, layers: list[Layer], into: Layer) -> None:
        for layer in layers:
            if layer is not into:
                layer.gates = into
                into.incoming |= layer.incoming
                into.outgoing |= layer.outgoing
                into.constants |= layer.constants
                into.problem = into.problem or layer.problem

    def _refuse(self, values: Sequence[int], problem: str) -> None:
        for layer in (self._trails[v].layer.whole for v in values if v in self._trails):
            layer.problem = layer.problem or problem
