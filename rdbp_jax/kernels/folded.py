"""A convolution and its pooling windows as one matrix product.

The four outputs of a window read one patch, a pixel larger than the kernel, and the patches lie
two pixels apart. So a quarter as many patches meet four shifted copies of the kernel.
"""

import jax
import jax.numpy as jnp

from rdbp_jax.kernels.patches import stride_two_product
from rdbp_jax.kernels.pooling import Corners, fence, pooled_size, resize_edges


def corners(x: jax.Array, kernel: jax.Array) -> Corners:
    height, width = pooled_size(x, kernel)
    # One spare row and column to shift into, or two where that keeps the patch even.
    spare_rows, spare_columns = 2 - kernel.shape[0] % 2, 2 - kernel.shape[1] % 2
    shifted = [
        jnp.pad(kernel, ((i, spare_rows - i), (j, spare_columns - j), (0, 0), (0, 0)))
        for i in range(2)
        for j in range(2)
    ]
    wide = jnp.concatenate(shifted, axis=-1)
    x = resize_edges(x, 2 * (height - 1) + wide.shape[0], 2 * (width - 1) + wide.shape[1])
    return Corners(jnp.split(fence(stride_two_product(x, wide)), 4, axis=-1), lambda y: y)
