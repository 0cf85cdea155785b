"""What each layer looks like after a task. docs/diagnostics.md has the definitions."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rdbp_jax.activations import PAPER_HINGE
from rdbp_jax.learner import Batch, Context, Method, Metrics, Net, Params, layer_name
from rdbp_jax.resets.diagnose import layer_statistics
from rdbp_jax.transforms import dbp_states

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
        if not features:  # The model sows none, so they are read off its trace.
            found = ctx.learner.unit_features(net, sample.images)
            features = {layer_name(path): values for path, values in found.items()}
            preactivations = preactivations or {
                layer_name(k): v for k, v in found.preactivations.items()
            }

        factors = {k: v for found in dbp_states(net.opt_state) for k, v in found.factors.items()}
        by_layer = [
            *((k, preactivation_statistics(v, self.hinge)) for k, v in preactivations.items()),
            *((k, layer_statistics(v)) for k, v in features.items()),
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


def _weight_statistics(params: Any, grads: Any) -> Metrics:
    # Kernels only: biases and an activation's coefficients have fewer axes.
    kernels = [leaf.ravel() for leaf in jax.tree.leaves(params) if leaf.ndim > 1]
    weights = {"weight_magnitude": jnp.abs(jnp.concatenate(kernels)).mean()} if kernels else {}
    return weights | {"gradient_norm": optax.tree.norm(grads)}
