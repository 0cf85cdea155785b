"""The Padé Activation Unit (Molina et al., arXiv:1907.06732), of degrees 5 and 4."""

import functools
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

# Out here the function is a line through 0 to within rounding, and x^5 would soon overflow.
LINEAR_BEYOND = 2.0**22


class PAU(nn.Module):
    """A trainable rational activation that starts as a fit to ReLU."""

    costly_elementwise: ClassVar[bool] = True  # See `rdbp_jax.kernels.conv_pool`.

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        numerator = self.param("numerator", lambda _: jnp.asarray(relu_fit()[0]))
        denominator = self.param("denominator", lambda _: jnp.asarray(relu_fit()[1]))
        return rational(x, numerator, denominator)


@jax.custom_jvp
def rational(x: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    """``(a0 + a1 x + ... + a5 x^5) / (1 + |b1 x + ... + b4 x^4|)``, with ``b`` from ``b1``."""
    near = _clipped(x)
    ratio = _polynomial(near, a) / (1 + jnp.abs(near * _polynomial(near, b)))
    return ratio * jnp.maximum(jnp.abs(x) / LINEAR_BEYOND, 1)


@rational.defjvp
def _rational_jvp(
    primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    """By hand, since autodiff would square the denominator, and keep a dozen arrays."""
    (x, a, b), (dx, da, db) = primals, tangents
    near, stretch = _clipped(x), jnp.maximum(jnp.abs(x) / LINEAR_BEYOND, 1)
    inner = near * _polynomial(near, b)
    reciprocal = 1 / (1 + jnp.abs(inner))
    ratio = _polynomial(near, a) * reciprocal
    signed = jnp.where(inner < 0, -ratio, ratio)
    rising = _polynomial(near, a[1:] * np.arange(1, 6, dtype=a.dtype))
    slope = reciprocal * (rising - signed * _polynomial(near, b * np.arange(1, 5, dtype=b.dtype)))
    moved = _polynomial(near, da) - signed * near * _polynomial(near, db)
    return ratio * stretch, slope * dx + (stretch * reciprocal) * moved


def _clipped(x: jax.Array) -> jax.Array:
    return jnp.clip(x, -LINEAR_BEYOND, LINEAR_BEYOND)


def _polynomial(x: jax.Array, coefficients: jax.Array) -> jax.Array:
    return functools.reduce(lambda total, next: total * x + next, list(coefficients)[::-1])


@functools.cache
def relu_fit() -> tuple[np.ndarray, np.ndarray]:
    """The coefficients of the least-squares fit to ReLU on [-3, 3].

    ReLU is ``x/2 + |x|/2``. The odd half is matched exactly, which leaves five coefficients
    to fit: an even rational function for ``|x|/2``.
    """
    from scipy.optimize import curve_fit  # Slow to import, and nothing else needs it.

    def even(x: np.ndarray, a0: float, a2: float, a4: float, b2: float, b4: float) -> np.ndarray:
        return (a0 + a2 * x**2 + a4 * x**4) / (1 + b2 * x**2 + b4 * x**4)

    x = np.linspace(0, 3, 3001)
    fit, _ = curve_fit(even, x, x / 2, p0=[0, 1, 1, 1, 1], xtol=1e-14, ftol=1e-14)
    # Rounded, so that every machine starts from the same numbers.
    a0, a2, a4, b2, b4 = fit.round(4)
    return (
        np.array([a0, 0.5, a2, b2 / 2, a4, b4 / 2], np.float32),
        np.array([0, b2, 0, b4], np.float32),
    )
