"""Statistics and resets of single units. In a convolution, a unit is a channel."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rdbp_jax.learner import Context, Net, Params
from rdbp_jax.models import LAYERS

# The redraw's bound times sqrt(fan_in), for convolutions and for dense layers.
GAINS = {
    "kaiming": (math.sqrt(6), math.sqrt(6)),
    "kaiming_dense": (1.0, math.sqrt(6)),
    "pytorch": (1.0, 1.0),
}

Chosen = Mapping[str, jax.Array]  # For each hidden layer, a mask of its units.


def chain_of(ctx: Context, given: Sequence[str] = ()) -> Sequence[str]:
    """The layers in order, each feeding the next: those given, or the model's, or the paper's."""
    return given or getattr(ctx.learner.model, "layer_names", LAYERS)


def hidden_widths(net: Net, layers: Sequence[str]) -> dict[str, int]:
    """Of ``layers``, which each feed the next and end with the head."""
    if missing := [layer for layer in layers if layer not in net.params]:
        raise ValueError(f"the model has no layer {missing[0]!r}: give the method its `layers`")
    return {layer: len(net.params[layer]["bias"]) for layer in layers[:-1]}


def unit_mean(values: jax.Array) -> jax.Array:
    """The mean over all but the last axis, which holds the units of features and of kernels."""
    return values.reshape(-1, values.shape[-1]).mean(0)


def dormant(features: jax.Array, threshold: ArrayLike) -> jax.Array:
    """The units whose mean absolute output is at most ``threshold`` times their layer's."""
    activity = unit_mean(jnp.abs(features))
    return activity <= threshold * activity.mean()


def outgoing(next_kernel: jax.Array, units: int) -> jax.Array:
    """The next layer's kernel as ``[place, unit, output]``.

    A place is a kernel position in a convolution, a pixel after an NHWC flatten, and the only
    one between dense layers.
    """
    return next_kernel.reshape(-1, units, next_kernel.shape[-1])


def reset_units(
    params: Params, layers: Sequence[str], chosen: Chosen, key: jax.Array, redraw: str = "pytorch"
) -> Params:
    """Redraw the chosen units' incoming weights, and zero their biases and outgoing weights."""
    params = dict(params)
    for index, (layer, next_layer) in enumerate(itertools.pairwise(layers)):
        kernel, next_kernel = params[layer]["kernel"], params[next_layer]["kernel"]
        bound = GAINS[redraw][kernel.ndim == 2] / math.sqrt(math.prod(kernel.shape[:-1]))
        own_key = jax.random.fold_in(key, index)
        fresh = jax.random.uniform(own_key, kernel.shape, kernel.dtype, -bound, bound)
        incoming, leaving = _weights_of(chosen[layer], kernel, next_kernel)
        params[layer] = {
            **params[layer],
            "kernel": jnp.where(incoming, fresh, kernel),
            "bias": jnp.where(chosen[layer], 0, params[layer]["bias"]),
        }
        params[next_layer] = {**params[next_layer], "kernel": jnp.where(leaving, 0, next_kernel)}
    return params


def renew_optimizer(net: Net, fresh_state: Any, layers: Sequence[str], chosen: Chosen) -> Net:
    """Whatever the optimizer keeps for the chosen units' weights becomes as in ``fresh_state``."""
    touched: dict[tuple[str, ...], jax.Array] = {}
    for layer, next_layer in itertools.pairwise(layers):
        kernels = net.params[layer]["kernel"], net.params[next_layer]["kernel"]
        incoming, touched[next_layer, "kernel"] = _weights_of(chosen[layer], *kernels)
        touched[layer, "kernel"] = incoming | touched.get((layer, "kernel"), False)
        touched[layer, "bias"] = chosen[layer]

    def renewed(path: tuple[Any, ...], old: jax.Array, new: jax.Array) -> jax.Array:
        mask = touched.get(tuple(getattr(part, "key", "") for part in path[-2:]))
        return old if mask is None or mask.shape != old.shape else jnp.where(mask, new, old)

    return net._replace(opt_state=jax.tree.map_with_path(renewed, net.opt_state, fresh_state))


def _weights_of(
    chosen: jax.Array, kernel: jax.Array, next_kernel: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Masks of the chosen units' incoming and outgoing weights."""
    by_unit = jnp.broadcast_to(chosen[None, :, None], outgoing(next_kernel, len(chosen)).shape)
    return jnp.broadcast_to(chosen, kernel.shape), by_unit.reshape(next_kernel.shape)
