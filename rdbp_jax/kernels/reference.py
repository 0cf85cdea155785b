"""The textbook kernels that the fast ones are tested against. Very slow in a loop on a CPU."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from rdbp_jax.kernels.settings import AS_WRITTEN

LAYOUT = ("NHWC", "HWIO", "NHWC")


def conv(x: jax.Array, kernel: jax.Array, stride: int = 1, padding: int = 0) -> jax.Array:
    with jax.named_scope(AS_WRITTEN):
        return lax.conv_general_dilated(
            x, kernel, (stride, stride), [(padding, padding)] * 2, dimension_numbers=LAYOUT
        )


def conv_pool(
    x: jax.Array,
    kernel: jax.Array,
    bias: jax.Array,
    activation: Callable[[jax.Array], jax.Array],
    pool_first: bool = False,
) -> jax.Array:
    outputs = conv(x, kernel) + bias[None, None, None]
    return activation(_max_pool(outputs)) if pool_first else _max_pool(activation(outputs))


def _max_pool(x: jax.Array) -> jax.Array:
    with jax.named_scope(AS_WRITTEN):
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
