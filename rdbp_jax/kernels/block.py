"""One block of the network (convolution, activation, 2x2 max pooling) on any kernel path."""

import jax
import jax.numpy as jnp

from rdbp_jax.activations import Activation
from rdbp_jax.kernels import folded, reference, winograd
from rdbp_jax.kernels.pooling import Corners, max_of_four, pooled_size, winner

PATHS = ("winograd", "matmul", "reference")


def default_path() -> str:
    """The path for the default device.

    On an accelerator, vmapped seeds turn ``matmul`` into batched matrix products, where the
    reference would become grouped convolutions. It is also safe at reduced precision.
    """
    return "winograd" if jax.default_backend() == "cpu" else "matmul"


def conv_pool(
    x: jax.Array,
    kernel: jax.Array,
    bias: jax.Array,
    activation: Activation,
    *,
    pool_first: bool = False,
    path: str | None = None,
) -> jax.Array:
    """``max_pool(activation(conv(x, kernel) + bias))``: NHWC images, an HWIO kernel, no padding.

    ``pool_first`` activates a quarter as many values. It is only right for an activation that
    never decreases. Any other activation whose gradient is costly, and whose outputs each depend
    on one input, can say so with a true attribute ``costly_elementwise``.
    """
    path = _checked(path, x, kernel)
    if path == "reference":
        return reference.conv_pool(x, kernel, bias, activation)
    values, to_nhwc = _corners(x, kernel, path)
    bias = jnp.expand_dims(bias, range(values[0].ndim - 1))
    if pool_first:
        return to_nhwc(activation(max_of_four(*values) + bias))
    activated = [activation(value + bias) for value in values]
    if not getattr(activation, "costly_elementwise", False):
        return to_nhwc(max_of_four(*activated))
    # Activating the winner once more leaves the backward pass a quarter of the values.
    return to_nhwc(activation(jax.lax.select_n(winner(*activated), *values) + bias))


def preactivations(
    x: jax.Array, kernel: jax.Array, bias: jax.Array, *, path: str | None = None
) -> jax.Array:
    """``conv(x, kernel) + bias`` at every position that pooling reads, in NHWC."""
    path = _checked(path, x, kernel)
    height, width = pooled_size(x, kernel)
    if path == "reference":
        outputs = reference.conv(x, kernel)[:, : 2 * height, : 2 * width]
    else:
        values, to_nhwc = _corners(x, kernel, path)
        outputs = jnp.stack([to_nhwc(value) for value in values], axis=3)
        outputs = outputs.reshape(len(x), height, width, 2, 2, -1).swapaxes(2, 3)
    return outputs.reshape(len(x), 2 * height, 2 * width, -1) + bias[None, None, None]


def _corners(x: jax.Array, kernel: jax.Array, path: str) -> Corners:
    # Half precision cannot absorb the rounding that Winograd's transforms amplify.
    if path == "winograd" and kernel.shape[:2] == (3, 3) and x.dtype.itemsize >= 4:
        return winograd.corners(x, kernel)
    return folded.corners(x, kernel)


def _checked(path: str | None, x: jax.Array, kernel: jax.Array) -> str:
    if min(pooled_size(x, kernel)) < 1:
        raise ValueError(
            f"a {x.shape[1]}x{x.shape[2]} map is too small for a {kernel.shape[0]}x"
            f"{kernel.shape[1]} convolution and pooling: use larger images, in NHWC order"
        )
    if path is not None and path not in PATHS:
        raise ValueError(f"unknown kernel path {path!r}: choose from {', '.join(PATHS)}")
    return path or default_path()
