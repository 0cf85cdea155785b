"""Online Elastic Weight Consolidation (Schwarz et al., ICML 2018, after Kirkpatrick et al.)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from rdbp_jax.errors import require_non_negative, require_positive, require_share
from rdbp_jax.learner import Batch, Context, Method, Metrics, Net, Params, Step, mean_over_rows


class Anchor(NamedTuple):
    weights: Params
    fisher: Params


@dataclasses.dataclass(frozen=True)
class ElasticWeights(Method):
    """Add ``strength / 2 * sum(F (w - the last task's w)^2)`` to the loss.

    A task's Fisher diagonal is the mean square of its per-example gradients, scaled to a mean of 1:
    unscaled, it would vanish with the training loss. A head that each task zeroes is left out.

    Attributes:
      decay: ``F`` is the running mean of the tasks' diagonals, from a start of 0.
      samples: how many training rows each diagonal is taken on.
    """

    strength: float = 0.02
    decay: float = 0.9
    samples: int = 100

    def __post_init__(self) -> None:
        require_non_negative(ewc_strength=self.strength)
        require_share(fisher_decay=self.decay)
        require_positive(fisher_samples=self.samples)

    def init(self, net: Net, ctx: Context) -> Anchor:
        weights = _kept(net.params, ctx)
        return Anchor(weights, optax.tree.zeros_like(weights))

    @mean_over_rows
    def extra_loss(self, state: Anchor, net: Net, step: Step, ctx: Context) -> jax.Array:
        terms = jax.tree.map(lambda w, old, f: f * (w - old) ** 2, _kept(net.params, ctx), *state)
        return self.strength / 2 * optax.tree.sum(terms)

    def end_task(
        self, state: Anchor, net: Net, data: Batch, ctx: Context
    ) -> tuple[Anchor, Metrics]:
        weights = _kept(net.params, ctx)

        def loss(weights: Params, example: Batch) -> jax.Array:
            logits, _ = ctx.forward(net._replace(params=net.params | weights), example.images)
            return ctx.benchmark.loss(logits, example.labels)

        def add_example(total: Params, row: jax.Array) -> tuple[Params, None]:
            gradient = jax.grad(loss)(weights, data.take(row[None]))
            return jax.tree.map(lambda t, g: t + g**2, total, gradient), None

        rows = jax.random.permutation(ctx.key, data.rows)[: self.samples]
        squares, _ = jax.lax.scan(add_example, optax.tree.zeros_like(weights), rows)
        mean = optax.tree.sum(squares) / optax.tree.size(squares)
        scaled = jax.tree.map(lambda x: x / jnp.where(mean > 0, mean, 1), squares)
        return Anchor(weights, optax.tree.update_moment(scaled, state.fisher, self.decay, 1)), {}


def _kept(params: Params, ctx: Context) -> Params:
    renewed = ctx.benchmark.head if ctx.benchmark.resets_head else None
    return {name: group for name, group in params.items() if name != renewed}
