"""`diagnose`: how many of a layer's units are dead or dormant, and the rank of its features."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap

from rdbp_jax.resets.dormant import is_dormant
from rdbp_jax.resets.units import unit_mean

DORMANT_SCORE = 0.1


def diagnose(features: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
    """For each layer, ``dead``, ``dormant``, ``effective_rank`` and ``srank``.

    docs/diagnostics.md defines them. The first axis of the features counts the examples.

    >>> found = diagnose({"fc": jnp.array([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]])})
    >>> round(float(found["fc/dead"]), 3), round(float(found["fc/effective_rank"]), 3)
    (0.333, 2.0)
    """
    by_layer = ((name, layer_statistics(values)) for name, values in features.items())
    return {f"{name}/{kind}": value for name, found in by_layer for kind, value in found.items()}


def layer_statistics(features: jax.Array) -> dict[str, jax.Array]:
    features = jnp.atleast_2d(features).astype(jnp.float32)
    # One row an example and one column a unit. LAPACK must not see a diverged run's NaN.
    matrix = features.reshape(len(features), -1, features.shape[-1]).mean(1)
    singular = _singular_values(jnp.where(jnp.isfinite(matrix), matrix, 0))
    alive, shares = singular.sum() > 0, singular / singular.sum()
    activity = unit_mean(jnp.abs(features))
    return {
        "dead": (activity == 0).mean(),
        "dormant": is_dormant(activity, DORMANT_SCORE).mean(),
        "effective_rank": jnp.where(alive, jnp.exp(jax.scipy.special.entr(shares).sum()), 0),
        "srank": jnp.where(alive, 1 + (shares.cumsum() < 0.99).sum(), 0),
    }


def _singular_values(matrix: jax.Array) -> jax.Array:
    # On a CPU, vmapped calls of LAPACK can wait on each other for ever.
    one_by_one = sequential_vmap(jnp.linalg.svdvals)
    return (one_by_one if jax.default_backend() == "cpu" else jnp.linalg.svdvals)(matrix)
