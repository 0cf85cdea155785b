"""The Padé Activation Unit (Molina et al., arXiv:1907.06732), of degrees 5 and 4."""

import functools
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

# Out here the function is a line through 0 to within rounding, and x^5 would soon overflow.
LINEAR_BEYOND = 2.0**22
COEFFICIENTS = ("numerator", "denominator")


class PAU(nn.Module):
    """A rational activation that starts as a fit to ReLU.

    Attributes:
      trainable: whether the coefficients are parameters. They need a far smaller step than the
        weights, which `with_coefficient_step` gives them.
    """

    trainable: bool = True

    costly_elementwise: ClassVar[bool] = True  # See `rdbp_jax.kernels.conv_pool`.

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        numerator, denominator = (
            self.param(name, lambda _, fit: jnp.asarray(fit), fit) if self.trainable else fit
            for name, fit in zip(COEFFICIENTS, relu_fit(), strict=True)
        )
        return rational(x, jnp.asarray(numerator), jnp.asarray(denominator))


def with_coefficient_step(
    optimizer: optax.GradientTransformation, share: ArrayLike
) -> optax.GradientTransformation:
    """``optimizer``, with every PAU's coefficients taking only ``share`` of their step.

    One coefficient acts on every unit of its layer, and multiplies up to the fifth power of the
    input. At the weights' own step size, training therefore diverges.
    """

    def scaled(path: tuple[Any, ...], update: jax.Array) -> jax.Array:
        return update * share if getattr(path[-1], "key", None) in COEFFICIENTS else update

    def update(grads: optax.Updates, state: Any, params: Any = None, **extra: Any) -> Any:
        updates, state = optimizer.update(grads, state, params, **extra)
        return jax.tree.map_with_path(scaled, updates), state

    return optax.GradientTransformationExtraArgs(optimizer.init, update)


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
