"""Convolutions by Winograd's minimal filtering, with every transform a matrix product."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from rdbp_jax.kernels.patches import runs_of
from rdbp_jax.kernels.pooling import Corners, fence, pooled_size
from rdbp_jax.kernels.toom_cook import transforms

FEW_UNITS = 8

# The transforms amplify rounding, so they must never drop to TF32 or bfloat16 products.
_matmul = functools.partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


def suits(path: str, x: jax.Array) -> bool:
    """Half precision cannot absorb the rounding that the transforms amplify."""
    return path == "winograd" and x.dtype.itemsize >= 4


def conv_3x3(x: jax.Array, kernel: jax.Array, padding: Sequence[Sequence[int]]) -> jax.Array:
    """From NHWC to NHWC, with zeros before and after each of the two axes."""
    height, width = (side + sum(p) - 2 for side, p in zip(x.shape[1:3], padding, strict=True))
    down, across, to_outputs = -(-height // 4), -(-width // 4), transforms(3).outputs
    products = _tile_products(fence(x), kernel, (down, across), [before for before, _ in padding])
    outputs = _transform(np.kron(to_outputs, to_outputs), products)
    outputs = fence(outputs.reshape(4, 4, down, across, len(x), -1))
    outputs = fence(outputs.transpose(4, 2, 0, 3, 1, 5))
    return fence(outputs.reshape(len(x), 4 * down, 4 * across, -1)[:, :height, :width])


def corners_3x3(x: jax.Array, kernel: jax.Array) -> Corners:
    batch, units, (height, width) = len(x), kernel.shape[-1], pooled_size(x, kernel)
    down, across, along = -(-height // 2), -(-width // 2), transforms(3)
    products = _tile_products(x, kernel, (down, across), (0, 0))
    # Rows go by corner first, so that pooling reads four contiguous quarters.
    by_corner = np.kron(along.outputs, along.outputs).reshape(2, 2, 2, 2, 36)
    outputs = _transform(by_corner.transpose(1, 3, 0, 2, 4), products).reshape(-1, units)

    def arrange(y: jax.Array) -> jax.Array:
        y = y.reshape(2, 2, down, across, batch, -1).transpose(2, 0, 3, 1, 4, 5)
        return y.reshape(2 * down, 2 * across, batch, -1)[:height, :width]

    return Corners(jnp.split(fence(outputs), 4), arrange)


def corners_5_rows(x: jax.Array, kernel: jax.Array, may_pair: bool) -> Corners:
    """F(4, 5) down the image, with each window's two columns folded into the kernel.

    For 5x5 that is a third of the products of folding both ways. Transforming across as well would
    cost more than it saves, with as few channels as an image has. With ``may_pair``, the last axis
    of the corners may hold two windows, so that nothing but pooling can come before ``arrange``.
    """
    (batch, rows, _, channels), units = x.shape, kernel.shape[-1]
    height, width = pooled_size(x, kernel)
    down, along = -(-height // 2), transforms(5)
    lines = _transform_each(along.along_axis(down, rows), x.reshape(batch, rows, -1))
    # With few units, two windows side by side share a patch, so that pooling fills a whole vector.
    together = 2 if may_pair and units <= FEW_UNITS and width % 2 == 0 else 1
    columns, across = 2 * together, width // together
    span, starts = (
        (kernel.shape[1] + columns - 1) * channels,
        columns * channels * np.arange(across),
    )
    line_starts = lines.shape[-1] * np.arange(batch * 8 * down).reshape(batch, 8, down, 1)
    patches = runs_of(lines, (line_starts + starts).transpose(1, 2, 3, 0), span)
    flat = _transform(along.kernel, kernel).reshape(8, -1, units)
    # The left column of each window, then the right ones.
    shifts = (*range(0, columns, 2), *range(1, columns, 2))
    edges = [(shift * channels, (columns - 1 - shift) * channels) for shift in shifts]
    shifted = jnp.concatenate([jnp.pad(flat, ((0, 0), edge, (0, 0))) for edge in edges], -1)
    products = _matmul(patches.reshape(8, -1, span), shifted)
    # The upper rows of the two windows that a tile has, then the lower ones.
    outputs = fence(_transform(along.outputs[[0, 2, 1, 3]], products).reshape(-1, columns * units))

    def arrange(y: jax.Array) -> jax.Array:
        y = y.reshape(2, down, across, batch, together, -1).transpose(1, 0, 2, 4, 3, 5)
        return y.reshape(2 * down, width, batch, -1)[:height]

    def winners(places: jax.Array) -> jax.Array:
        # Its gradient is one pass, which writes no zeros for the corners that lost.
        by_column = fence(products.reshape(8, -1, 2, together * units))
        is_right = np.arange(2, dtype=places.dtype).reshape(1, 1, 2, 1)
        by_row = along.outputs.reshape(2, 2, 8, 1, 1, 1).astype(products.dtype)
        sums = []
        for own, (upper, lower) in zip(jnp.split(places[None, :, None], 2, 1), by_row, strict=True):
            factors = jnp.where(own & 1 == is_right, jnp.where(own < 2, upper, lower), 0)
            sums.append((factors * by_column).sum((0, 2)))
        return fence(jnp.concatenate(sums))

    values = [q for half in jnp.split(outputs, 2) for q in jnp.split(half, 2, -1)]
    return Corners(values, arrange, winners=winners if together * units > FEW_UNITS else None)


def _tile_products(
    x: jax.Array, kernel: jax.Array, counts: Sequence[int], padding: Sequence[int]
) -> jax.Array:
    """F(4x4, 3x3): a 6x6 tile gives 4x4 outputs from 36 products a channel pair instead of 144."""
    (_, rows, columns, channels), (down, across) = x.shape, counts
    by_row, by_column = map(transforms(3).along_axis, counts, (rows, columns), padding)
    grid = x.transpose(1, 2, 0, 3)
    if down == across == 1:
        tiles = _transform(np.kron(by_row[:, 0], by_column[:, 0]), grid)
    else:
        half_done = _transform(by_row, grid).reshape(6 * down, columns, -1)
        tiles = _transform_each(by_column, half_done).reshape(6, down, 6, -1).swapaxes(1, 2)
    return _products(tiles.reshape(36, -1, channels), kernel)


def _transform(matrix: np.ndarray, values: jax.Array) -> jax.Array:
    """Along the first axes of ``values``."""
    length = matrix.shape[-1]
    return _matmul(matrix.reshape(-1, length).astype(values.dtype), values.reshape(length, -1))


def _transform_each(matrix: np.ndarray, values: jax.Array) -> jax.Array:
    """Along the middle axis. As a batch of products, which spares transposing ``values``."""
    flat = jnp.asarray(matrix.reshape(-1, matrix.shape[-1]), values.dtype)
    return _matmul(fence(jnp.broadcast_to(flat, (len(values), *flat.shape))), values)


def _kernel_tiles(kernel: jax.Array) -> jax.Array:
    matrix = transforms(3).kernel
    return _transform(np.kron(matrix, matrix), kernel).reshape(36, *kernel.shape[2:])


@jax.custom_jvp
def _products(tiles: jax.Array, kernel: jax.Array) -> jax.Array:
    return _matmul(tiles, _kernel_tiles(kernel))


@_products.defjvp
def _products_jvp(
    primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    tiles, kernel = primals
    # The backward pass would transpose the 36 tiles of the kernel, for every slice of a batch.
    # Transposing its 9 and transforming those again is quicker.
    turned = fence(_kernel_tiles(kernel.swapaxes(2, 3)))
    from_tiles = jnp.einsum("pnc,puc->pnu", tangents[0], turned, precision="highest")
    return _products(tiles, kernel), from_tiles + _matmul(tiles, _kernel_tiles(tangents[1]))
