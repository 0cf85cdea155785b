"""The VAE's 4x4 convolutions at stride 2 and padding 1, as matrix products."""

import jax
import jax.numpy as jnp

from rdbp_jax.kernels import reference
from rdbp_jax.kernels.patches import stride_two_product
from rdbp_jax.kernels.pooling import fence
from rdbp_jax.kernels.settings import at_precision, using


def conv_down(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Halve the even sides of NHWC images. The kernel is ``[4, 4, in, out]``."""
    if using.value.by_definition:
        return reference.conv(x, kernel, stride=2, padding=1)
    padded = jnp.pad(fence(x), ((0, 0), (1, 1), (1, 1), (0, 0)))
    with at_precision(padded, kernel) as operands:
        return fence(stride_two_product(*operands)).transpose(2, 0, 1, 3).astype(x.dtype)


def conv_up(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Double the sides, as the transpose of `conv_down`. The kernel is ``[4, 4, out, in]``."""
    batch, height, width, _ = x.shape
    large = jax.ShapeDtypeStruct((batch, 2 * height, 2 * width, kernel.shape[2]), x.dtype)
    return jax.linear_transpose(lambda images: conv_down(images, kernel), large)(x)[0]
