"""One block of the network (convolution, activation, 2x2 max pooling) on any kernel path."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from rdbp_jax.activations import Activation
from rdbp_jax.kernels import folded, reference, winograd
from rdbp_jax.kernels.general import FEW_CHANNELS, conv_as_product
from rdbp_jax.kernels.pooling import (
    Corners,
    corners_of,
    fence,
    max_of_four,
    max_pool,
    pooled_size,
    winner,
)
from rdbp_jax.kernels.settings import Kernels, at_precision, default_path, defined_as, using


def conv_pool(
    x: jax.Array,
    kernel: jax.Array,
    bias: jax.Array,
    activation: Activation,
    *,
    pool_first: bool = False,
    path: str | None = None,
    observe: Callable[[jax.Array], object] | None = None,
) -> jax.Array:
    """``max_pool(activation(conv(x, kernel) + bias))``: NHWC images, an HWIO kernel, no padding.

    ``pool_first`` activates a quarter as many values. It is only right for an activation that
    never decreases. Any other activation whose gradient is costly, and whose outputs each depend
    on one input, can say so with a true attribute ``costly_elementwise``. One that
    needs an image's whole NHWC map at once, as a normalisation does, has a true ``spans_units``.
    ``observe`` is called with the `preactivations`.
    """
    if getattr(activation, "spans_units", False):
        whole = preactivations(x, kernel, bias, path=path)
        if observe:
            observe(whole)
        return max_pool(activation(whole))
    path = _checked(path, x, kernel)
    with at_precision(x, kernel) as operands:
        corners = _corners(*operands, path, pool_first)
        if observe:
            observe(corners.whole() + bias[None, None, None])
        if path == "reference":
            return reference.conv_pool(*operands, bias, activation, pool_first)
    values, arrange, to_nhwc, _ = corners

    def activated(value: jax.Array) -> jax.Array:
        return activation(value + jnp.expand_dims(bias, range(value.ndim - 1)))

    if pool_first:
        pooled = activated(arrange(corners.maximum()))
    elif getattr(activation, "costly_elementwise", False):
        # Activating the winner once more leaves the backward pass a quarter of the values.
        pooled = activated(arrange(corners.at(winner(*map(activated, values)))))
    else:
        pooled = arrange(max_of_four(*map(activated, values)))
    plain = functools.partial(reference.conv_pool, x, kernel, bias, activation, pool_first=False)
    return defined_as(fence(pooled).transpose(to_nhwc), plain)


def preactivations(
    x: jax.Array, kernel: jax.Array, bias: jax.Array, *, path: str | None = None
) -> jax.Array:
    """``conv(x, kernel) + bias`` at every position that pooling reads, in NHWC."""
    path = _checked(path, x, kernel)
    with at_precision(x, kernel) as operands:
        return _corners(*operands, path).whole() + bias[None, None, None]


def _corners(x: jax.Array, kernel: jax.Array, path: str, pool_first: bool = False) -> Corners:
    if winograd.suits(path, x):
        if kernel.shape[:2] == (3, 3):
            return winograd.corners_3x3(x, kernel)
        if kernel.shape[0] == 5:
            return winograd.corners_5_rows(x, kernel, may_pair=pool_first)
    if path == "patches" and x.shape[-1] > FEW_CHANNELS:
        return corners_of(conv_as_product(x, kernel))
    if path == "reference":
        return corners_of(reference.conv(x, kernel))
    return folded.corners(x, kernel)


def _checked(path: str | None, x: jax.Array, kernel: jax.Array) -> str:
    if min(pooled_size(x, kernel)) < 1:
        raise ValueError(
            f"a {x.shape[1]}x{x.shape[2]} map is too small for a {kernel.shape[0]}x"
            f"{kernel.shape[1]} convolution and pooling: use larger images, in NHWC order"
        )
    path = Kernels(path).checked().path or default_path()
    return "reference" if using.value.by_definition else path
