"""A convolution and its pooling windows as one matrix product.

The four outputs of a window read one patch, a pixel larger than the kernel, and the patches lie
two pixels apart. So a quarter as many patches meet four shifted copies of the kernel.
"""

import jax
import jax.numpy as jnp

from rdbp_jax.kernels.pooling import Corners, pooled_size, resize_edges


def corners(x: jax.Array, kernel: jax.Array) -> Corners:
    batch, channels = x.shape[0], x.shape[-1]
    height, width = pooled_size(x, kernel)
    # A patch is a grid of 2x2-pixel cells, which makes each part of it one contiguous slice.
    down, across = kernel.shape[0] // 2 + 1, kernel.shape[1] // 2 + 1
    rows, columns = height + down - 1, width + across - 1
    cells = resize_edges(x, 2 * rows, 2 * columns).reshape(batch, rows, 2, columns, 2, channels)
    cells = cells.transpose(1, 3, 0, 2, 4, 5).reshape(rows, columns, batch, 4 * channels)
    patches = jnp.concatenate(
        [cells[i : i + height, j : j + width] for i in range(down) for j in range(across)], axis=-1
    )

    spare_rows, spare_columns = 2 * down - kernel.shape[0], 2 * across - kernel.shape[1]
    shifted = [
        jnp.pad(kernel, ((i, spare_rows - i), (j, spare_columns - j), (0, 0), (0, 0)))
        for i in range(2)
        for j in range(2)
    ]
    matrix = jnp.concatenate(shifted, axis=-1).reshape(down, 2, across, 2, channels, -1)
    matrix = matrix.transpose(0, 2, 1, 3, 4, 5).reshape(patches.shape[-1], -1)

    outputs = (patches.reshape(-1, len(matrix)) @ matrix).reshape(height, width, batch, -1)
    return Corners(jnp.split(outputs, 4, axis=-1), lambda y: y.transpose(2, 0, 1, 3))
