"""Statistics and resets of single units. In a convolution, a unit is a channel."""

import math

import jax
import jax.numpy as jnp

from rdbp_jax.learner import Params


def unit_mean(values: jax.Array) -> jax.Array:
    """The mean over all but the last axis, which holds the units of features and of kernels."""
    return values.reshape(-1, values.shape[-1]).mean(0)


def outgoing(next_kernel: jax.Array, units: int) -> jax.Array:
    """The next layer's kernel as ``[place, unit, output]``.

    A place is a kernel position in a convolution, a pixel after an NHWC flatten, and the only
    one between dense layers.
    """
    return next_kernel.reshape(-1, units, next_kernel.shape[-1])


def reset_units(
    params: Params, layer: str, next_layer: str, chosen: jax.Array, key: jax.Array, gain: float
) -> Params:
    """Redraw the chosen units' incoming weights, and zero their biases and outgoing weights.

    The draw is uniform within ``gain / sqrt(fan_in)``.
    """
    kernel, next_kernel = params[layer]["kernel"], params[next_layer]["kernel"]
    bound = gain / math.sqrt(math.prod(kernel.shape[:-1]))
    fresh = jax.random.uniform(key, kernel.shape, kernel.dtype, -bound, bound)
    incoming = {
        "kernel": jnp.where(jnp.broadcast_to(chosen, kernel.shape), fresh, kernel),
        "bias": jnp.where(chosen, 0, params[layer]["bias"]),
    }
    silenced = jnp.where(chosen[None, :, None], 0, outgoing(next_kernel, len(chosen)))
    return {
        **params,
        layer: {**params[layer], **incoming},
        next_layer: {**params[next_layer], "kernel": silenced.reshape(next_kernel.shape)},
    }
