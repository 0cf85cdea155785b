"""The recipe whose settings the study searches for something better than RDBP."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax

from rdbp_jax import Learner, Method, extends, recipes, shrink_perturb
from rdbp_jax.activations import Activation
from rdbp_jax.learner import HEAD, Context, Net, Params, Step, cross_entropy
from rdbp_jax.methods import ElasticWeights
from rdbp_jax.models.layers import affine

# Those that a convolution takes never decrease, since it pools first.
ACTIVATIONS: dict[str, Activation] = {
    "leaky_0.1": functools.partial(jax.nn.leaky_relu, negative_slope=0.1),
    "leaky_0.7": functools.partial(jax.nn.leaky_relu, negative_slope=0.7),
    "leaky_silu": lambda x: 0.2 * x + 0.8 * jax.nn.silu(4 * x) / 4,
    "elu": jax.nn.elu,
    "normed": lambda x: jax.nn.leaky_relu(jax.nn.standardize(x), 0.3),
}


@dataclasses.dataclass(frozen=True)
class LabelSmoothing(Method):
    """Train as if ``share`` of each label were spread evenly over the classes."""

    share: float

    def extra_loss(self, state: Any, net: Net, step: Step, ctx: Context) -> jax.Array:
        # The two cross-entropies share their normaliser, so only logits are left between them.
        own = jnp.take_along_axis(step.logits, step.batch.labels[:, None], axis=1)
        return self.share * (own.mean() - step.logits.mean())


@dataclasses.dataclass(frozen=True)
class Decorrelation(Method):
    """Penalise the mean squared correlation between the last hidden layer's units."""

    weight: float

    def extra_loss(self, state: Any, net: Net, step: Step, ctx: Context) -> jax.Array:
        units = jax.nn.standardize(step.features["fc2"], axis=0, epsilon=1e-2)
        correlations = units.T @ units / len(units)
        return self.weight * jnp.square(correlations).mean(where=~jnp.eye(len(units.T), dtype=bool))


@dataclasses.dataclass(frozen=True)
class HeadDropout(Method):
    """Replace the loss by that with ``rate`` of the head's inputs dropped."""

    rate: float

    def extra_loss(self, state: Any, net: Net, step: Step, ctx: Context) -> jax.Array:
        features, labels = step.features["fc2"], step.batch.labels
        kept = jax.random.bernoulli(ctx.key, 1 - self.rate, features.shape) / (1 - self.rate)
        logits = affine(features * kept, **net.params[HEAD])
        return cross_entropy(logits, labels) - cross_entropy(step.logits, labels)


@dataclasses.dataclass(frozen=True)
class SharpnessAware(Method):
    """Replace the loss by that at ``radius`` uphill (Foret et al., ICLR 2021)."""

    radius: float

    def extra_loss(self, state: Any, net: Net, step: Step, ctx: Context) -> jax.Array:
        def loss(params: Params) -> jax.Array:
            logits, _ = ctx.forward(net._replace(params=params), step.batch.images)
            return cross_entropy(logits, step.batch.labels)

        uphill = jax.grad(loss)(jax.lax.stop_gradient(net.params))
        scale = self.radius / (optax.tree.norm(uphill) + 1e-12)
        moved = optax.tree.add_scale(net.params, scale, uphill)
        return loss(moved) - cross_entropy(step.logits, step.batch.labels)


@extends(recipes.rdbp_plus)
def candidate(
    slope: float = 0.0,
    distil_weight: float = 0.0,
    weight_decay: float = 0.0,
    noise: float = 0.0,
    ewc_strength: float = 0.0,
    smoothing: float = 0.0,
    decorrelation: float = 0.0,
    dropout: float = 0.0,
    sam_radius: float = 0.0,
    dense: str = "",
    conv: str = "",
    **base: Any,
) -> Learner:
    """At its defaults this is ``rdbp``."""
    learner = recipes.rdbp_plus(slope, distil_weight, **base)
    named = ACTIVATIONS | {"": learner.model.activation}
    learner = learner.with_model(
        activation=named[dense], conv_activation=named[conv], pool_first=True
    )
    if _is_on(weight_decay):
        learner = learner.chain(before=optax.add_decayed_weights(weight_decay))
    if _is_on(noise):
        learner = learner.chain(after=shrink_perturb(optax.identity(), 0.0, noise))
    if _is_on(ewc_strength):
        learner = learner.add(ewc=ElasticWeights(ewc_strength))
    if _is_on(smoothing):
        learner = learner.add(smoothing=LabelSmoothing(smoothing))
    if _is_on(decorrelation):
        learner = learner.add(decorrelation=Decorrelation(decorrelation))
    if _is_on(dropout):
        learner = learner.add(dropout=HeadDropout(dropout))
    if _is_on(sam_radius):
        learner = learner.add(sam=SharpnessAware(sam_radius))
    return learner


def _is_on(strength: Any) -> bool:
    """A swept strength is traced, and so has no value to compare."""
    return not isinstance(strength, float) or strength > 0
