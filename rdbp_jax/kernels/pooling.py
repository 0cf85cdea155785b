"""2x2 max pooling as an elementwise maximum of the window's four corners."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp


class Corners(NamedTuple):
    """A convolution's outputs, split by their place in the pooling window.

    ``values`` holds four arrays in reading order, channels last but otherwise in whatever layout
    the path computed them. ``to_nhwc`` rearranges one such array, after pooling has shrunk it.
    """

    values: Sequence[jax.Array]
    to_nhwc: Callable[[jax.Array], jax.Array]


def pooled_size(x: jax.Array, kernel: jax.Array) -> tuple[int, int]:
    """Height and width after an unpadded convolution and pooling, which drops an odd edge."""
    return (x.shape[1] - kernel.shape[0] + 1) // 2, (x.shape[2] - kernel.shape[1] + 1) // 2


def resize_edges(x: jax.Array, height: int, width: int) -> jax.Array:
    """Crop or zero-pad the bottom and right of NHWC images."""
    edges = [(0, 0, 0), (0, height - x.shape[1], 0), (0, width - x.shape[2], 0), (0, 0, 0)]
    return jax.lax.pad(x, jnp.zeros((), x.dtype), edges)


@jax.custom_jvp
def max_of_four(a: jax.Array, b: jax.Array, c: jax.Array, d: jax.Array) -> jax.Array:
    """The maximum. As in PyTorch, a tie sends the whole gradient to the first."""
    return jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d))


@max_of_four.defjvp
def _max_of_four_jvp(
    primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    return max_of_four(*primals), jax.lax.select_n(winner(*primals), *tangents)


def winner(a: jax.Array, b: jax.Array, c: jax.Array, d: jax.Array) -> jax.Array:
    """Which of the four is the first to hold their maximum."""
    upper_wins = jnp.maximum(a, b) >= jnp.maximum(c, d)
    place = jnp.where(upper_wins, jnp.where(a >= b, 0, 1), jnp.where(c >= d, 2, 3))
    return place.astype(jnp.int8)
