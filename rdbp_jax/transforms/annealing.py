"""How DBP's factors go from 1 to their floors as tasks pass."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

# Each gives the share of the way to the floor at x = n ln(a). The linear and the cosine shapes
# arrive at x = 2, so that all three leave the same area above the floor.
SHAPES: dict[str, Callable[[jax.Array], jax.Array]] = {
    "exponential": lambda x: -jnp.expm1(-x),
    "linear": lambda x: jnp.minimum(x / 2, 1),
    "cosine": lambda x: jnp.sin(jnp.pi / 2 * jnp.minimum(x / 2, 1)) ** 2,
    "constant": jnp.ones_like,
}


def annealed_share(shape: str | optax.Schedule, speed: Any) -> Callable[[jax.Array], Any]:
    """From the task to how far the factors have fallen: 0 at first, and 1 at their floors."""
    if callable(shape):
        return lambda task: 1 - jnp.asarray(shape(task))
    if shape not in SHAPES:
        raise ValueError(
            f"unknown shape {shape!r}: give {', '.join(SHAPES)} or, from Python, an optax schedule"
        )
    # The host's float64 keeps a^-n accurate: rounding a to float32 first is amplified n times.
    log_speed = math.log(speed) if isinstance(speed, int | float) else jnp.log(speed)
    return lambda task: SHAPES[shape](task.astype(jnp.float32) * log_speed)
