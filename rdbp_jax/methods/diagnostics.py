"""What each layer looks like after a task. docs/diagnostics.md has the definitions."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rdbp_jax.activations import PAPER_HINGE
from rdbp_jax.core.slicing import scan_groups, slice_size
from rdbp_jax.learner import RECORDS, Batch, Context, Method, Metrics, Net, Params, layer_name
from rdbp_jax.models.layers import cached_images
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

        def loss(params: Params, batch: Batch) -> tuple[jax.Array, Any]:
            logits, sown = ctx.learner.recording(params, batch.images, RECORDS, net.collections)
            share = batch.rows / sample.rows
            return share * ctx.benchmark.loss(ctx.masked(logits), batch.labels), (share, *sown)

        def add_slice(so_far: Params, part: jax.Array) -> tuple[Params, Any]:
            batch = sample.take(part)
            grads, (share, features, before, curves) = jax.grad(loss, has_aux=True)(
                net.params, batch
            )
            if not features:  # The model sows none, so they are read off its trace.
                found = ctx.learner.unit_features(net, batch.images)
                features = {layer_name(path): values for path, values in found.items()}
                before = before or {layer_name(k): v for k, v in found.preactivations.items()}
            spreads = {k: preactivation_statistics(v, self.hinge) for k, v in before.items()}
            by_slice = jax.tree.map(lambda x: jnp.asarray(x)[None], (share, spreads, curves))
            return optax.tree.add(so_far, grads), (features, *by_slice)

        # Running statistics are all that joins a batch's rows, and here they stand still.
        limit = cached_images() if "batch_stats" in net.collections else None
        places, size = jnp.arange(sample.rows), slice_size(ctx.learner.model, sample.rows, limit)
        grads, (features, shares, spreads, curves) = scan_groups(
            add_slice, optax.tree.zeros_like(net.params), places, size
        )

        factors = {k: v for found in dbp_states(net.opt_state) for k, v in found.factors.items()}
        by_layer = [
            *((k, _over_slices(v, shares)) for k, v in spreads.items()),
            *((k, layer_statistics(v)) for k, v in features.items()),
            *((k, _weight_statistics(v, grads[k])) for k, v in net.params.items()),
            *((k, {"activation_curve": v[0]}) for k, v in curves.items()),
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


def _over_slices(by_slice: Metrics, shares: jax.Array) -> Metrics:
    """The `preactivation_statistics` of all the slices together."""
    whole = {k: v.sum(0) if k == "histogram" else (shares * v).sum() for k, v in by_slice.items()}
    offsets = by_slice["preactivation_mean"] - whole["preactivation_mean"]
    variance = (shares * (by_slice["preactivation_std"] ** 2 + offsets**2)).sum()
    return whole | {"preactivation_std": jnp.sqrt(variance)}


def _weight_statistics(params: Any, grads: Any) -> Metrics:
    # Kernels only: biases and an activation's coefficients have fewer axes.
    kernels = [leaf.ravel() for leaf in jax.tree.leaves(params) if leaf.ndim > 1]
    weights = {"weight_magnitude": jnp.abs(jnp.concatenate(kernels)).mean()} if kernels else {}
    return weights | {"gradient_norm": optax.tree.norm(grads)}
