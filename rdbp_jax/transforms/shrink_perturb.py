"""Shrink-and-perturb as an optax transformation."""

from typing import Any

import optax
from jax.typing import ArrayLike

from rdbp_jax.errors import require_non_negative
from rdbp_jax.transforms.noise import NoiseState


def shrink_perturb(
    optimizer: optax.GradientTransformation,
    weight_decay: optax.ScalarOrSchedule = 1e-5,
    noise: optax.ScalarOrSchedule = 1e-5,
    *,
    seed: ArrayLike = 0,
) -> optax.GradientTransformationExtraArgs:
    """Shrink-and-perturb at every step (Dohare et al., Nature 632, 2024, after Ash and Adams).

    ``optimizer`` gets the gradient plus ``weight_decay`` times the weights. Then every parameter
    gets Gaussian noise whose standard deviation is ``noise``. Both may be optax schedules.

    >>> import jax.numpy as jnp
    >>> params = {"w": jnp.ones(())}
    >>> optimizer = shrink_perturb(optax.sgd(0.5), weight_decay=0.5, noise=0.0)
    >>> float(optimizer.update({"w": jnp.ones(())}, optimizer.init(params), params)[0]["w"])
    -0.75
    """
    require_non_negative(weight_decay=weight_decay, noise=noise)

    def perturb(std: Any) -> optax.GradientTransformation:
        return optax.GradientTransformation(
            lambda params: NoiseState.from_seed(seed),
            lambda updates, state, params=None: state.add_to(updates, std),
        )

    # Only a schedule needs a count in the state.
    noisy = optax.inject_hyperparams(perturb)(noise) if callable(noise) else perturb(noise)
    return optax.chain(optax.add_decayed_weights(weight_decay), optimizer, noisy)
