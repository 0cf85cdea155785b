"""3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray, arXiv:1509.09308).

A 6x6 tile of input gives a 4x4 tile of output with 36 products a channel pair instead of 144.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import polynomial

from rdbp_jax.kernels.pooling import Corners, pooled_size, resize_edges


def _transforms() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The input, kernel and output transforms of a flattened tile, by Toom-Cook interpolation."""
    points = np.array([0.0, 1.0, -1.0, 2.0, -2.0])  # The sixth point is infinity.
    others = [np.delete(points, i) for i in range(5)]

    def evaluation(size: int) -> np.ndarray:
        return np.vstack([np.vander(points, size, increasing=True), np.eye(size)[-1]])

    basis = [np.append(polynomial.polyfromroots(roots), 0) for roots in others]
    inputs = np.vstack([*basis, polynomial.polyfromroots(points)])
    scales = [np.prod(point - roots) for point, roots in zip(points, others, strict=True)]
    kernels = evaluation(3) / np.array([*scales, 1.0])[:, None]
    outputs = np.kron(evaluation(4).T, evaluation(4).T)
    # Rows go by corner first, so that pooling reads four contiguous quarters.
    by_corner = outputs.reshape(2, 2, 2, 2, 36).transpose(1, 3, 0, 2, 4).reshape(16, 36)
    return np.kron(inputs, inputs), np.kron(kernels, kernels), by_corner


_INPUT, _KERNEL, _OUTPUT = _transforms()

# The transforms amplify rounding, so they must never drop to TF32 or bfloat16 products.
_matmul = functools.partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


def corners(x: jax.Array, kernel: jax.Array) -> Corners:
    batch, channels, units = x.shape[0], x.shape[-1], kernel.shape[-1]
    height, width = pooled_size(x, kernel)
    down, across = -(-height // 2), -(-width // 2)
    grid = resize_edges(x, 4 * down + 2, 4 * across + 2).transpose(1, 2, 0, 3)
    tiles = _tiles(grid, down, across)

    def transform(matrix: np.ndarray, values: jax.Array) -> jax.Array:
        return _matmul(matrix.astype(x.dtype), values.reshape(matrix.shape[1], -1))

    products = _matmul(
        transform(_INPUT, tiles).reshape(36, -1, channels),
        transform(_KERNEL, kernel).reshape(36, channels, units),
    )
    outputs = transform(_OUTPUT, products).reshape(16, down, across, batch, units)

    def to_nhwc(y: jax.Array) -> jax.Array:
        y = y.reshape(2, 2, down, across, batch, -1).transpose(2, 0, 3, 1, 4, 5)
        return y.reshape(2 * down, 2 * across, batch, -1)[:height, :width].transpose(2, 0, 1, 3)

    return Corners(jnp.split(outputs, 4), to_nhwc)


def _tiles(grid: jax.Array, down: int, across: int) -> jax.Array:
    """Overlapping tiles: ``[row in tile, column in tile, tile row, tile column, ...]``."""
    if down == across == 1:
        return grid
    rows = jnp.stack([jax.lax.slice_in_dim(grid, i, i + 4 * down - 3, 4, 0) for i in range(6)])
    return jnp.stack([jax.lax.slice_in_dim(rows, j, j + 4 * across - 3, 4, 2) for j in range(6)], 1)
