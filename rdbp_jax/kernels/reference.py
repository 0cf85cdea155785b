"""The textbook kernels that the fast ones are tested against. Very slow in a loop on a CPU."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

LAYOUT = ("NHWC", "HWIO", "NHWC")


def conv(x: jax.Array, kernel: jax.Array, stride: int = 1, padding: int = 0) -> jax.Array:
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), [(padding, padding)] * 2, dimension_numbers=LAYOUT
    )


def conv_pool(
    x: jax.Array, kernel: jax.Array, bias: jax.Array, activation: Callable[[jax.Array], jax.Array]
) -> jax.Array:
    activated = activation(conv(x, kernel) + bias[None, None, None])
    return lax.reduce_window(activated, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
