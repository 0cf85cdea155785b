"""The Padé Activation Unit (Molina et al., arXiv:1907.06732), of degrees 5 and 4."""

import functools
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np


class PAU(nn.Module):
    """A trainable rational activation that starts as a fit to ReLU."""

    costly_elementwise: ClassVar[bool] = True  # See `rdbp_jax.kernels.conv_pool`.

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        numerator = self.param("numerator", lambda _: jnp.asarray(relu_fit()[0]))
        denominator = self.param("denominator", lambda _: jnp.asarray(relu_fit()[1]))
        return rational(x, numerator, denominator)


def rational(x: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    """``(a0 + a1 x + ... + a5 x^5) / (1 + |b1 x + ... + b4 x^4|)``, with ``b`` from ``b1``."""
    # Both polynomials are divided by a power of max(1, |x|). That leaves the value as it is, but
    # x^5 would overflow from 5e7 on, and the gradient's squared denominator far sooner.
    scale = jax.lax.stop_gradient(jnp.maximum(jnp.abs(x), 1))
    shrink = 1 / scale
    small = x * shrink
    above = a[5] * small + a[4] * shrink
    below, power = b[3] * small + b[2] * shrink, shrink
    for k in (3, 2):
        power *= shrink
        above, below = above * small + a[k] * power, below * small + b[k - 2] * power
    power *= shrink
    above = (above * small + a[1] * power) * small + a[0] * power * shrink
    return scale * (above / (power + jnp.abs(below * small)))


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
