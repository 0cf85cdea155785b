"""Any convolution as a matrix product, for models that are built from ``nn.Conv``."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from rdbp_jax.kernels.patches import product
from rdbp_jax.kernels.pooling import fence
from rdbp_jax.kernels.settings import at_precision, defined_as, using


def own_convolutions() -> contextlib.AbstractContextManager[None]:
    """Has each ``nn.Conv`` that is called inside follow the kernels' precision, and be fast."""
    return nn.intercept_methods(_swap_convolution)


def _swap_convolution(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    module = context.module
    if isinstance(module, nn.Conv) and module.conv_general_dilated is None:
        # Modules are frozen, but this is the bound copy that one call of `apply` has made.
        object.__setattr__(module, "conv_general_dilated", _convolve)
    return method(*args, **kwargs)


def _convolve(x: jax.Array, kernel: jax.Array, *args: Any, **options: Any) -> jax.Array:
    as_product = jax.default_backend() == "cpu" and not using.value.by_definition
    convolve: Any = conv_as_product if as_product else jax.lax.conv_general_dilated
    with at_precision(x, kernel) as operands:
        outputs = convolve(*operands, *args, **options).astype(x.dtype)
    plain = functools.partial(jax.lax.conv_general_dilated, x, kernel, *args, **options)
    return defined_as(outputs, plain) if as_product else outputs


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
    **_: Any,
) -> jax.Array:
    """``lax.conv_general_dilated`` as ``nn.Conv`` calls it: channels last, in any dimension."""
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
