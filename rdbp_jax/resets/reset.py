"""What it means to reset a unit, for every rule that chooses units."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from rdbp_jax.errors import unknown_name
from rdbp_jax.resets.units import Layers, bare, by_path, path_of

# The redraw's bound times sqrt(fan_in), for convolutions and for dense layers.
GAINS = {
    "kaiming": (math.sqrt(6), math.sqrt(6)),
    "kaiming_dense": (1.0, math.sqrt(6)),
    "pytorch": (1.0, 1.0),
}

Chosen = Mapping[str, jax.Array]  # For each layer, a mask of its units.
Bounds = dict[str, jax.Array]  # For each incoming kernel, the bound of its uniform redraw.


def redraw_bounds(layers: Layers, params: Any, redraw: str) -> Bounds:
    """``initial`` keeps the root mean square that each kernel has in ``params``."""
    if redraw not in ("initial", *GAINS):
        raise unknown_name("redraw", redraw, ["initial", *GAINS])
    leaves, bounds = by_path(params), {}
    for path, (axis, _) in (item for units in layers.values() for item in units.incoming.items()):
        kernel = jnp.asarray(leaves[bare(path)], jnp.float32)
        gain = GAINS.get(redraw, GAINS["pytorch"])[kernel.ndim == 2]
        bound = jnp.float32(gain / math.sqrt(kernel.size / kernel.shape[axis]))
        own = jnp.sqrt(3 * jnp.square(kernel).mean())
        # A kernel that starts at zero has no scale of its own, and would stay dead.
        bounds[bare(path)] = jnp.where(own > 0, own, bound) if redraw == "initial" else bound
    return bounds


def reset_units(params: Any, layers: Layers, chosen: Chosen, key: jax.Array, bounds: Bounds) -> Any:
    """Redraw the chosen units' incoming weights, and put their biases and scales at rest.

    Their outgoing weights are zeroed last, so a weight between two such units ends at zero too.
    """
    leaves = by_path(params)

    def put(name: str, path: str, axis: Any, values: Any) -> None:
        old = leaves[bare(path)]
        leaves[bare(path)] = jnp.where(axis.spread(chosen[name], old.shape), values, old)

    kernels = [(name, *item) for name, units in layers.items() for item in units.incoming.items()]
    for index, (name, path, axis) in enumerate(kernels):
        old, bound = leaves[bare(path)], bounds[bare(path)]
        fresh = jax.random.uniform(jax.random.fold_in(key, index), old.shape, jnp.float32, -1, 1)
        put(name, path, axis, (bound * fresh).astype(old.dtype))
    for name, units in layers.items():
        for role, value in ((units.scales, 1), (units.biases, 0), (units.outgoing, 0)):
            for path, axis in role.items():
                put(name, path, axis, value)
    return jax.tree.map_with_path(lambda keys, _: leaves[bare(path_of(keys))], params)


def clear_state(state: Any, fresh: Any, params: Any, layers: Layers, chosen: Chosen) -> Any:
    """Whatever an optimizer keeps for each of the chosen units' weights becomes as in ``fresh``."""
    leaves = by_path(params)
    touched: dict[str, Any] = {}
    for name, units in layers.items():
        for path, axis in units.axes:
            mask = axis.spread(chosen[name], leaves[bare(path)].shape)
            touched[bare(path)] = mask | touched.get(bare(path), False)

    def cleared(keys: tuple[Any, ...], old: Any, new: Any) -> Any:
        # The state holds copies of the parameters' tree, so the longest ending names the parameter.
        parts = bare(path_of(keys)).split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        mask = touched.get(next((ending for ending in endings if ending in leaves), ""))
        return old if mask is None or mask.shape != jnp.shape(old) else jnp.where(mask, new, old)

    return jax.tree.map_with_path(cleared, state, fresh)
