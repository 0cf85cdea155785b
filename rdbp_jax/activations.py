"""ReLUDown with its mirrored and leaky forms, and the activations that rival it."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from rdbp_jax.transforms.quick_keys import quick

Activation = Callable[[jax.Array], jax.Array]

PAPER_HINGE = -3.0


def reludown(x: ArrayLike, hinge: ArrayLike = PAPER_HINGE) -> jax.Array:
    """ReLUDown: ``max(0, x) - max(0, hinge - x)``, from Künzel et al. (arXiv:2507.10637).

    The slope is 1 above zero, 0 from the hinge to zero (both ends included), and 1 below it.

    >>> reludown(jnp.array([-5.0, -1.0, 2.0])).tolist()
    [-2.0, 0.0, 2.0]
    """
    return _ramp(x) - _depth_below(x, hinge)


def reludown_mirrored(x: ArrayLike, hinge: ArrayLike = PAPER_HINGE) -> jax.Array:
    """``max(0, x) + max(0, hinge - x)``: the sign that the first author's code uses.

    >>> reludown_mirrored(jnp.array([-5.0, -1.0, 2.0])).tolist()
    [2.0, 0.0, 2.0]
    """
    return _ramp(x) + _depth_below(x, hinge)


def leaky_reludown(
    x: ArrayLike, hinge: ArrayLike = PAPER_HINGE, slope: ArrayLike = 0.3
) -> jax.Array:
    """ReLUDown with ``slope`` from the hinge to zero, where it would be flat.

    >>> leaky_reludown(jnp.array([-5.0, -1.0, 2.0]), slope=0.5).tolist()
    [-3.5, -0.5, 2.0]
    """
    return reludown(x, hinge) * (1 - slope) + jnp.multiply(x, slope)


def crelu(x: ArrayLike) -> jax.Array:
    """ReLU of ``x`` beside ReLU of ``-x``, along the last axis (Abbas et al., CoLLAs 2023).

    >>> crelu(jnp.array([-1.0, 2.0])).tolist()
    [0.0, 2.0, 1.0, 0.0]
    """
    return _ramp(jnp.concatenate([x, jnp.negative(x)], axis=-1))


def smooth_leaky(x: ArrayLike, slope: ArrayLike = 0.1, sharpness: ArrayLike = 5 / 3) -> jax.Array:
    """``slope x + (1 - slope) x sigmoid(sharpness x)``: Lillo and Cheney's (arXiv:2509.22562).

    Their ``c / p`` is the ``sharpness``.

    >>> smooth_leaky(jnp.array([-100.0, 0.0, 100.0]), slope=0.25).tolist()
    [-25.0, 0.0, 100.0]
    """
    gate = jax.nn.sigmoid(jnp.multiply(x, sharpness))
    return jnp.multiply(x, gate + (1 - gate) * slope)


def randomised_smooth_leaky(
    x: ArrayLike,
    key: jax.Array | None,
    lower: ArrayLike = 1 / 8,
    upper: ArrayLike = 1 / 3,
    sharpness: ArrayLike = 5 / 3,
) -> jax.Array:
    """`smooth_leaky` with a slope from ``lower`` to ``upper``, drawn uniformly for each element.

    For testing, give ``None`` as the key. The slope is then the middle of that range.

    >>> randomised_smooth_leaky(jnp.array([-100.0]), None, lower=0.25, upper=0.75).tolist()
    [-50.0]
    """
    dtype = jnp.result_type(x, 0.0)
    share = 0.5 if key is None else jax.random.uniform(quick(key), jnp.shape(x), dtype)
    return smooth_leaky(x, jnp.subtract(upper, lower) * share + lower, sharpness)


def deep_fourier(x: ArrayLike) -> jax.Array:
    """``sin(x)`` beside ``cos(x)``, along the last axis (Lewandowski et al., arXiv:2410.20634).

    >>> deep_fourier(jnp.zeros(2)).tolist()
    [0.0, 0.0, 1.0, 1.0]
    """
    return jnp.concatenate([jnp.sin(x), jnp.cos(x)], axis=-1)


class NonDecreasing(functools.partial):  # type: ignore[type-arg]
    """An activation with its keywords, whose maker has checked that it never decreases."""


def is_non_decreasing(activation: Activation) -> bool:
    """Whether the activation is known to commute with max pooling. Unknown functions are not."""
    if isinstance(activation, NonDecreasing):
        return True
    while isinstance(activation, functools.partial):
        activation = activation.func
    return any(activation is known for known in (reludown, jax.nn.relu, jnp.tanh))


def _ramp(x: ArrayLike) -> jax.Array:
    # Unlike jnp.maximum, this has PyTorch's slope of 0 at the corner. NaN still passes through.
    return jnp.where(jnp.less_equal(x, 0), 0, x)


def _depth_below(x: ArrayLike, hinge: ArrayLike) -> jax.Array:
    if not isinstance(hinge, jax.core.Tracer) and not np.all(np.asarray(hinge) <= 0):
        raise ValueError(f"hinge must not be positive, but is {hinge}: the paper uses -3")
    return _ramp(jnp.asarray(hinge, jnp.result_type(x, 0.0)) - x)
