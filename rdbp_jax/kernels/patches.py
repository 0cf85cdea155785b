"""Patches two pixels apart, which turn a convolution into one matrix product."""

from typing import Any

import jax
import jax.numpy as jnp

from rdbp_jax.kernels.pooling import fence
from rdbp_jax.kernels.products import product


def stride_two_product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """An unpadded convolution at stride 2, from NHWC to ``[height, width, batch, unit]``.

    The sides of both the images and the kernel must be even.
    """
    batch, channels = x.shape[0], x.shape[-1]
    # A patch is a grid of 2x2-pixel cells, which makes each part of it one contiguous slice.
    rows, columns = x.shape[1] // 2, x.shape[2] // 2
    down, across = kernel.shape[0] // 2, kernel.shape[1] // 2
    height, width = rows - down + 1, columns - across + 1
    cells = x.reshape(batch, rows, 2, columns, 2, channels).transpose(1, 3, 0, 2, 4, 5)
    cells = fence(cells.reshape(rows, columns, batch, 4 * channels))
    patches = jnp.concatenate(
        [cells[i : i + height, j : j + width] for i in range(down) for j in range(across)], axis=-1
    )
    matrix = kernel.reshape(down, 2, across, 2, channels, -1).transpose(0, 2, 1, 3, 4, 5)
    matrix = matrix.reshape(patches.shape[-1], -1)
    return product(patches.reshape(-1, len(matrix)), matrix).reshape(height, width, batch, -1)


def runs_of(values: jax.Array, starts: Any, length: int) -> jax.Array:
    """A row for each of the ``starts``, with so many neighbours from the flattened ``values``."""
    rows = jax.lax.GatherDimensionNumbers((1,), (), (0,))
    places = starts.reshape(-1, 1).astype("int32")
    return jax.lax.gather(values.ravel(), places, rows, (length,), mode="promise_in_bounds")
