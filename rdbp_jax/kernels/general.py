"""Any convolution as matrix products, for networks that are built from stock layers."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rdbp_jax.kernels import winograd
from rdbp_jax.kernels.pooling import fence, resize_edges
from rdbp_jax.kernels.products import product
from rdbp_jax.kernels.settings import at_precision, default_path, using

FEW_CHANNELS = 4
# Winograd's transforms are dense along each axis, so their cost grows with a map's side.
LONGEST_SIDE = 64


def convolution(
    x: jax.Array, kernel: jax.Array, *, dimension_numbers: Any, precision: Any, **params: Any
) -> jax.Array:
    """Takes the parameters of JAX's primitive. The kernels' precision outranks its own."""
    precision = None if using.value.precision else precision
    strides, padding = params["window_strides"], params["padding"]
    names = "lhs_dilation", "rhs_dilation", "feature_group_count"
    options = {name: params[name] for name in names} | {"precision": precision}
    with at_precision(x, kernel) as (x, kernel):
        if jax.default_backend() != "cpu":
            return jax.lax.conv_general_dilated(
                x, kernel, strides, padding, dimension_numbers=dimension_numbers, **options
            )
        # Each of these orders has the batch or the units first, then the channels, then the rest.
        of_x, of_kernel, of_outputs = dimension_numbers
        x = x.transpose(of_x[0], *of_x[2:], of_x[1])
        kernel = kernel.transpose(*of_kernel[2:], of_kernel[1], of_kernel[0])
        is_plain = {*strides, *options["lhs_dilation"], *options["rhs_dilation"]} == {1}
        outputs = None
        if is_plain and x.ndim == 4 and options["feature_group_count"] == 1:
            outputs = _by_winograd(x, kernel, padding)
        if outputs is None:
            outputs = conv_as_product(x, kernel, strides, padding, **options)
    return outputs.transpose(np.argsort([of_outputs[0], *of_outputs[2:], of_outputs[1]]))


def _by_winograd(x: jax.Array, kernel: jax.Array, padding: Any) -> jax.Array | None:
    """``None`` where it does not pay."""
    if not winograd.suits(default_path(), x) or max(x.shape[1:3]) > LONGEST_SIDE:
        return None
    if kernel.shape[:2] == (3, 3) and x.shape[-1] > FEW_CHANNELS and np.min(padding) >= 0:
        return winograd.conv_3x3(x, kernel, padding)
    if kernel.shape[0] != 5:
        return None
    x = jax.lax.pad(x, jnp.zeros((), x.dtype), [(a, b, 0) for a, b in [(0, 0), *padding, (0, 0)]])
    height, width = (x.shape[axis + 1] - kernel.shape[axis] + 1 for axis in range(2))
    # Corners come in whole windows.
    x = resize_edges(x, x.shape[1] + height % 2, x.shape[2] + width % 2)
    return winograd.corners_5_rows(x, kernel, may_pair=False).whole()[:, :height, :width]


def conv_as_product(
    x: jax.Array,
    kernel: jax.Array,
    strides: Sequence[int] = (1, 1),
    padding: Any = "VALID",
    *,
    lhs_dilation: Sequence[int] = (1, 1),
    rhs_dilation: Sequence[int] = (1, 1),
    feature_group_count: int = 1,
    precision: Any = None,
) -> jax.Array:
    """``lax.conv_general_dilated`` with channels last, in any dimension."""
    *window, group_channels, units = kernel.shape
    spans = [(size - 1) * gap + 1 for size, gap in zip(window, rhs_dilation, strict=True)]
    if isinstance(padding, str):
        padding = jax.lax.padtype_to_pads(x.shape[1:-1], spans, strides, padding)
    edges = [(low, high, gap - 1) for (low, high), gap in zip(padding, lhs_dilation, strict=True)]
    x = jax.lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *edges, (0, 0, 0)])

    # For each axis, the slice of the input that each of the kernel's places meets.
    places = [
        [slice(i * gap, length - span + i * gap + 1, stride) for i in range(size)]
        for size, gap, span, stride, length in zip(
            window, rhs_dilation, spans, strides, x.shape[1:-1], strict=True
        )
    ]
    shifted = [x[:, *place] for place in itertools.product(*places)]
    if (groups := feature_group_count) == 1:
        patches = fence(jnp.concatenate(shifted, axis=-1)).reshape(-1, kernel.size // units)
        outputs = product(patches, kernel.reshape(-1, units), precision)
    else:
        patches = jnp.stack([part.reshape(-1, groups, group_channels) for part in shifted], 1)
        by_group = kernel.reshape(len(shifted), group_channels, groups, -1)
        outputs = jnp.einsum("npgc,pcgu->ngu", patches, by_group, precision=precision)
    return fence(outputs.reshape(*shifted[0].shape[:-1], units))
