"""What each layer looks like after a task. docs/diagnostics.md has the definitions."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.custom_batching import sequential_vmap

from rdbp_jax.activations import PAPER_HINGE
from rdbp_jax.learner import Batch, Context, Method, Metrics, Net, Params
from rdbp_jax.methods.units import dormant, unit_mean
from rdbp_jax.transforms import dbp_states

DORMANT_SCORE = 0.1

# A bin is a run of floats |x| + 1/8 that share an exponent and three leading bits. That makes
# bins narrow near zero and wider in proportion further out, without a costly logarithm.
_OFFSET, _DROPPED_BITS, _BINS_A_SIDE = np.float32(0.125), 20, 104
_FIRST_BIN = int(_OFFSET.view(np.int32)) >> _DROPPED_BITS


def _histogram_edges() -> np.ndarray:
    bits = (_FIRST_BIN + np.arange(1, _BINS_A_SIDE, dtype=np.int32)) << _DROPPED_BITS
    positive = np.concatenate([bits.view(np.float32) - _OFFSET, [np.inf]])
    return np.concatenate([-positive[::-1], [0], positive])


HISTOGRAM_EDGES = _histogram_edges()


@dataclasses.dataclass(frozen=True)
class Diagnostics(Method):
    """Measures the network on a sample of the task's training rows, and changes nothing."""

    hinge: Any = PAPER_HINGE
    sample_size: int = 128

    def end_task(self, state: Any, net: Net, data: Batch, ctx: Context) -> tuple[Any, Metrics]:
        # Rows that need no shuffling are a fair sample as they stand, and sorting them is costly.
        shuffled = ctx.benchmark.shuffles
        rows = jax.random.permutation(ctx.key, data.rows) if shuffled else jnp.arange(data.rows)
        sample = data.take(rows[: self.sample_size])

        def loss(params: Params) -> tuple[jax.Array, dict[str, jax.Array]]:
            logits, features = ctx.forward(net._replace(params=params), sample.images)
            return ctx.benchmark.loss(logits, sample.labels), features

        grads, features = jax.grad(loss, has_aux=True)(net.params)
        _, preactivations = ctx.forward(net, sample.images, "preactivations")
        _, curves = ctx.forward(net, sample.images[:1], "activation_curves")

        factors = {k: v for found in dbp_states(net.opt_state) for k, v in found.factors.items()}
        by_layer = [
            *((k, preactivation_statistics(v, self.hinge)) for k, v in preactivations.items()),
            *((k, feature_statistics(v)) for k, v in features.items()),
            *((k, _weight_statistics(v, grads[k])) for k, v in net.params.items()),
            *((k, {"activation_curve": v}) for k, v in curves.items()),
            *((k, {"dbp_factor": v}) for k, v in factors.items()),
        ]
        metrics = {f"{layer}/{k}": v for layer, values in by_layer for k, v in values.items()}
        return state, metrics | {"histogram_edges": jnp.asarray(HISTOGRAM_EDGES, jnp.float32)}


def preactivation_statistics(values: jax.Array, hinge: float) -> Metrics:
    values = values.ravel().astype(jnp.float32)
    bits = jax.lax.bitcast_convert_type(jnp.abs(values) + _OFFSET, jnp.int32)
    outward = jnp.minimum((bits >> _DROPPED_BITS) - _FIRST_BIN, _BINS_A_SIDE - 1)
    bins = jnp.where(values < 0, _BINS_A_SIDE - 1 - outward, _BINS_A_SIDE + outward)
    below, above = (values < hinge).mean(), (values > 0).mean()
    return {
        "preactivation_mean": values.mean(),
        "preactivation_std": values.std(),
        "below_hinge": below,
        "hinge_to_zero": jnp.maximum(1 - below - above, 0),
        "above_zero": above,
        "histogram": jnp.zeros(2 * _BINS_A_SIDE, jnp.int32).at[bins].add(1),
    }


def feature_statistics(features: jax.Array) -> Metrics:
    features = features.astype(jnp.float32)
    # One row an image and one column a unit. LAPACK must not see a diverged run's NaN.
    matrix = features.reshape(len(features), -1, features.shape[-1]).mean(1)
    singular = _singular_values(jnp.where(jnp.isfinite(matrix), matrix, 0))
    alive, shares = singular.sum() > 0, singular / singular.sum()
    return {
        "dead": (unit_mean(jnp.abs(features)) == 0).mean(),
        "dormant": dormant(features, DORMANT_SCORE).mean(),
        "effective_rank": jnp.where(alive, jnp.exp(jax.scipy.special.entr(shares).sum()), 0),
        "srank": jnp.where(alive, 1 + (shares.cumsum() < 0.99).sum(), 0),
    }


def _singular_values(matrix: jax.Array) -> jax.Array:
    # On a CPU, a vmapped call of LAPACK would make the runner give up its vmap.
    one_by_one = sequential_vmap(jnp.linalg.svdvals)
    return (one_by_one if jax.default_backend() == "cpu" else jnp.linalg.svdvals)(matrix)


def _weight_statistics(params: Any, grads: Any) -> Metrics:
    # Kernels only: biases and an activation's coefficients have fewer axes.
    kernels = [leaf.ravel() for leaf in jax.tree.leaves(params) if leaf.ndim > 1]
    weights = {"weight_magnitude": jnp.abs(jnp.concatenate(kernels)).mean()} if kernels else {}
    return weights | {"gradient_norm": optax.tree.norm(grads)}
