"""`find_units`: a network's hidden units, read off its traced program."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rdbp_jax.resets.tracing.depths import layers_in_order
from rdbp_jax.resets.tracing.flow import Flow, Layer
from rdbp_jax.resets.tracing.graph import Graph
from rdbp_jax.resets.units import Units


class FoundUnits(Mapping[str, Units]):
    """Each hidden layer's `Units` by its incoming kernel's path, from the input on.

    Attributes:
      left_out: for each other kernel, why its units are not among them.
      layers: path prefixes from the input to the head, as `rdbp_jax.dbp` takes them.
    """

    def __init__(
        self, found: dict[str, Units], left_out: dict[str, str], layers: tuple[tuple[str, ...], ...]
    ) -> None:
        self._found, self.left_out, self.layers = found, left_out, layers

    def __getitem__(self, path: str) -> Units:
        return self._found[path]

    def __iter__(self) -> Iterator[str]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)

    def __hash__(self) -> int:
        return hash(tuple(self.items()))

    def __repr__(self) -> str:
        count = sum(units.width for units in self.values())
        lines = [f"Found {count} units in {len(self)} layer{'s' * (len(self) != 1)}:"]
        for units in self.values():
            constants = ", ".join([*units.biases, *units.scales])
            lines.append(
                f"  {' and '.join(units.incoming)}: {units.width} units, read by "
                f"{' and '.join(units.outgoing)}{constants and ', with '}{constants}"
            )
        lines += ["Left out:"] * bool(self.left_out)
        return "\n".join([*lines, *(f"  {path}: {why}" for path, why in self.left_out.items())])


def find_units(forward: Callable[..., Any], params: Any, *inputs: Any, **more: Any) -> FoundUnits:
    """The hidden units that can be reset safely. It traces ``forward``, and computes nothing.

    A layer's units are found if everything that reads them is a matrix product or a convolution
    with a kernel of its own, so that zeroing those weights silences them. Printing the result
    shows what was found, and why the rest was left out.

    Args:
      forward: takes ``params`` and the inputs, and returns any tree.
      params: any tree. A `jax.ShapeDtypeStruct` may stand for each array, here and in the inputs.

    >>> import jax.numpy as jnp
    >>> params = {"w": jnp.ones((3, 8)), "b": jnp.ones(8), "v": jnp.ones((8, 2))}
    >>> find_units(lambda p, x: jnp.tanh(x @ p["w"] + p["b"]) @ p["v"], params, jnp.ones((1, 3)))
    Found 8 units in 1 layer:
      w: 8 units, read by v, with b
    Left out:
      v: it is an output of the network
    """
    graph = Graph(forward, params, (inputs, more))
    flow = follow(graph)
    found: dict[str, Units] = {}
    left_out: dict[str, str] = {}
    for path, layer in flow.layers.items():
        if problem := layer.whole.problem or "nothing reads its units" * (not layer.whole.outgoing):
            left_out[path] = problem
        elif layer is layer.whole:
            found[path] = _as_units(layer)
    used = {path for units in found.values() for path, _ in units.axes} | flow.layers.keys()
    for value, path in graph.paths.items():
        if path not in used and sum(size > 1 for size in graph.shapes[value]) > 1:
            left_out[path] = (
                "it is not the plain kernel of a product: it may be an embedding, be transformed "
                "first, or be used inside a scan"
            )
    return FoundUnits(found, left_out, layers_in_order(graph))


def follow(graph: Graph) -> Flow:
    """A kernel whose output is cut in two may be a fused gate, so it is tried again as one."""
    flow = Flow(graph, {})
    if not flow.split:
        return flow
    fused = Flow(graph, flow.split)
    for layer in (fused.layers[path].whole for path in flow.split):
        if len(layer.outgoing) > 1:
            layer.problem = layer.problem or "its halves go separate ways"
    return fused


def _as_units(layer: Layer) -> Units:
    constants = sorted(layer.constants)
    biases, scales = ({c.path: c.axis for c in constants if c.is_scale == s} for s in (False, True))
    return Units(layer.width, layer.incoming, layer.outgoing, biases, scales)
