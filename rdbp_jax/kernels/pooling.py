"""2x2 max pooling as an elementwise maximum of the window's four corners."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp

Tree = TypeVar("Tree")


def fence(x: Tree) -> Tree:
    """Makes XLA write ``x`` out, and its gradient too.

    On a CPU it would fuse a reshape into its neighbours, which then run several times slower, and
    would compute a pooling's winner again for each of its four gradients.
    """
    return jax.lax.optimization_barrier(x) if jax.default_backend() == "cpu" else x


class Corners(NamedTuple):
    """A convolution's outputs, split by their place in the pooling window.

    ``values`` holds four arrays in reading order, channels last but otherwise in whatever layout
    the path computed them. ``arrange`` takes one such array, after pooling has shrunk it, to a grid
    of four axes, and ``to_nhwc`` is the order of those that gives NHWC. A path with a quicker way
    to the gradient of the winning corners gives it as ``winners``, which works as `pick` does.
    """

    values: Sequence[jax.Array]
    arrange: Callable[[jax.Array], jax.Array]
    to_nhwc: tuple[int, ...] = (2, 0, 1, 3)
    winners: Callable[[jax.Array], jax.Array] | None = None

    def maximum(self) -> jax.Array:
        largest = max_of_four(*self.values)
        if self.winners is None:
            return largest
        return _with_gradient_of(largest, self.winners(winner(*self.values)))

    def at(self, places: jax.Array) -> jax.Array:
        picked = pick(places, self.values)
        return _with_gradient_of(picked, self.winners(places)) if self.winners else picked

    def whole(self) -> jax.Array:
        """All the outputs that pooling reads, in NHWC."""
        outputs = jnp.stack([self.arrange(v).transpose(self.to_nhwc) for v in self.values], axis=3)
        batch, height, width, _, units = outputs.shape
        outputs = fence(outputs).reshape(batch, height, width, 2, 2, units).swapaxes(2, 3)
        return fence(outputs.reshape(batch, 2 * height, 2 * width, units))


@jax.custom_jvp
def _with_gradient_of(value: jax.Array, equal: jax.Array) -> jax.Array:
    return value


_with_gradient_of.defjvp(lambda primals, tangents: (primals[0], tangents[1]))


def corners_of(outputs: jax.Array) -> Corners:
    """Of a convolution's NHWC outputs."""
    batch, height, width, units = outputs.shape
    height, width = height // 2, width // 2
    windows = resize_edges(outputs, 2 * height, 2 * width).reshape(-1, 2, width, 2 * units)
    rows = fence(jnp.split(fence(windows), 2, 1))
    values = [part for row in rows for part in jnp.split(row, 2, -1)]
    return Corners(values, lambda y: y.reshape(batch, height, width, -1), (0, 1, 2, 3))


def max_pool(x: jax.Array) -> jax.Array:
    """Of NHWC images, over 2x2 windows that do not overlap."""
    corners = corners_of(x)
    return fence(corners.arrange(corners.maximum()))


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
    return fence(jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d)))


@max_of_four.defjvp
def _max_of_four_jvp(
    primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    return max_of_four(*primals), pick(winner(*primals), tangents)


def winner(a: jax.Array, b: jax.Array, c: jax.Array, d: jax.Array) -> jax.Array:
    """Which of the four is the first to hold their maximum."""
    upper_wins = jnp.maximum(a, b) >= jnp.maximum(c, d)
    place = jnp.where(upper_wins, jnp.where(a >= b, 0, 1), jnp.where(c >= d, 2, 3))
    return fence(place.astype(jnp.int8))


def pick(places: jax.Array, values: Sequence[jax.Array]) -> jax.Array:
    return fence(jax.lax.select_n(places, *values))
