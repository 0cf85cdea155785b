"""`with_features`: the hidden units' activations, from the same forward pass."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax

from rdbp_jax.resets.find import follow
from rdbp_jax.resets.tracing.graph import Graph
from rdbp_jax.resets.tracing.places import units_last
from rdbp_jax.resets.units import Layers, bare, check_units


@jax.tree_util.register_pytree_node_class
class Features(dict[str, jax.Array]):
    """For each layer, what the next one reads: an array with the units along its last axis.

    Attributes:
      preactivations: in the same form, the activation's inputs, where they could be told.
    """

    def __init__(self, values: Any = (), preactivations: Mapping[str, jax.Array] = {}) -> None:
        super().__init__(values)
        self.preactivations = dict(preactivations)

    def tree_flatten(self) -> tuple[Any, tuple[str, ...]]:
        return (list(self.values()), self.preactivations), tuple(self)

    @classmethod
    def tree_unflatten(cls, names: Iterable[str], parts: Any) -> "Features":
        return cls(zip(names, parts[0], strict=True), parts[1])


def with_features(
    forward: Callable[..., Any], units: Layers
) -> Callable[..., tuple[Any, Features]]:
    """``forward``, returning ``(outputs, features)``. It works under jit, grad and vmap.

    Each call traces ``forward`` again, so use it inside a jitted step.

    >>> import jax.numpy as jnp
    >>> from rdbp_jax import find_units
    >>> forward = lambda p, x: jax.nn.relu(x @ p["w"]) @ p["v"]
    >>> params, x = {"w": jnp.array([[1.0, -1.0]]), "v": jnp.ones((2, 2))}, jnp.array([[3.0]])
    >>> with_features(forward, find_units(forward, params, x))(params, x)[1]["w"].tolist()
    [[3.0, 0.0]]
    """

    def observed(params: Any, *inputs: Any, **more: Any) -> tuple[Any, Features]:
        check_units(units, params)
        graph = Graph(forward, params, (inputs, more))
        flow = follow(graph)
        products = {bare(path): product for path, product in flow.products.items()}
        layers = {bare(path): layer.whole for path, layer in flow.layers.items()}
        after: dict[str, tuple[int, int]] = {}
        before: dict[str, tuple[int, int]] = {}
        for name, own in units.items():
            path, axis = next(iter(own.outgoing.items()))
            reader = products.get(bare(path))
            if not reader or not (stride := reader.data_stride(graph, axis, own.width)):
                raise ValueError(
                    f"no product in this function sums over axis {axis.axis} of {path}, so the "
                    f"features of {name!r} cannot be read: correct its outgoing kernel or its axis"
                )
            after[name] = reader.data, stride
            layer = layers.get(bare(next(iter(own.incoming))))
            place = layer and layer.width == own.width and layer.preactivation
            if place and place[0] not in graph.stand_ins:
                before[name] = place

        wanted = [value for value, _ in (*after.values(), *before.values())]
        outputs, found = graph.run(wanted)
        values = dict(zip(wanted, found, strict=True))
        arranged = (
            {k: units_last(values[v], stride, units[k].width) for k, (v, stride) in taps.items()}
            for taps in (after, before)
        )
        return outputs, Features(*arranged)

    return observed
