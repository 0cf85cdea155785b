"""Patches two pixels apart, which turn a convolution into one matrix product."""

from typing import Any

import jax
import jax.numpy as jnp

from rdbp_jax.kernels.pooling import fence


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


def product(patches: jax.Array, matrix: jax.Array, precision: Any = None) -> jax.Array:
    if jax.default_backend() != "cpu" or len(matrix) < matrix.shape[1]:
        return jnp.matmul(patches, matrix, precision=precision)
    # The matrix's gradient is up to three times as fast with the narrower operand transposed.
    return jax.lax.dot_general(fence(matrix.T), patches, (((1,), (1,)), ((), ())), precision).T
