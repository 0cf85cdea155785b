"""Self-Normalized Resets (Farias and Jozefiak, ICLR 2025, arXiv:2410.20098)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rdbp_jax.errors import require, require_positive, require_share
from rdbp_jax.learner import Batch, Context, Method, Metrics, Net, Params, Step
from rdbp_jax.methods.units import chain_of, hidden_widths, reset_units

# Thresholds stand on a ladder, so that a unit's gaps can be kept as a fixed number of counts.
RUNGS_A_DOUBLING, DOUBLINGS = 2, 16
LADDER = 2 ** (np.arange(RUNGS_A_DOUBLING * DOUBLINGS + 1) / RUNGS_A_DOUBLING)


class Units(NamedTuple):
    """Of all the hidden units, one layer after another. Waits and gaps count examples."""

    waited: jax.Array  # Since the unit last fired or was reset.
    rung: jax.Array  # Of its threshold.
    gaps: jax.Array  # How many have ended since the thresholds last moved.
    long_gaps: jax.Array  # [rung, unit]: how many of those reached that rung.
    resets: jax.Array  # Made in this task.


@dataclasses.dataclass(frozen=True)
class SelfNormalisedResets(Method):
    """Reset a unit once it has been silent for longer than its own gaps make likely.

    A unit fires on an example if any of its outputs is not zero. A gap that begins and ends within
    one batch counts as shorter than ``least_wait``.

    Attributes:
      quantile: of a unit's gaps. If lower than its threshold it becomes the threshold, rounded up
        to ``least_wait`` times a power of the root of 2. Otherwise the threshold doubles.
      every_tasks: how often thresholds move.
      least_wait: the first threshold, and the lowest.
      layers: the model's layers in order, each feeding the next, and ending with the head. By
        default, its ``layer_names``.
    """

    quantile: float = 0.99
    every_tasks: int = 16
    least_wait: float = 100.0
    layers: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require_share(quantile=self.quantile)
        require_positive(every_tasks=self.every_tasks)
        require("least_wait", self.least_wait, lambda v: 1 <= v <= 1e9, "from 1 to 1e9")

    def init(self, net: Net, ctx: Context) -> Units:
        none = jnp.zeros(sum(hidden_widths(net, chain_of(ctx, self.layers)).values()), jnp.int32)
        return Units(none, none, none, jnp.tile(none[None], (len(LADDER), 1)), none)

    def after_step(self, state: Units, net: Net, step: Step, ctx: Context) -> tuple[Units, Net]:
        outputs = [step.features[layer] for layer in chain_of(ctx, self.layers)[:-1]]
        largest = [jnp.abs(h).reshape(len(h), -1, h.shape[-1]).max(1) for h in outputs]
        fired = jnp.concatenate(largest, axis=1) > 0
        rows, waits = len(fired), self.least_wait * jnp.asarray(LADDER, jnp.float32)
        place = jnp.arange(1, rows + 1)[:, None]
        first, last = jnp.where(fired, place, rows).min(0), jnp.where(fired, place, 0).max(0)
        gap = state.waited + first
        waited = jnp.where(last > 0, rows - last, gap)
        due = waited >= waits[state.rung]
        # A reset ends a gap too, which is how a threshold that is too low comes to be doubled.
        ended = jnp.where(due, waited, jnp.where(last > 0, gap, 0))
        state = Units(
            waited=jnp.where(due, 0, waited),
            rung=state.rung,
            gaps=state.gaps + fired.sum(0, dtype=jnp.int32) + due,
            long_gaps=state.long_gaps + (ended[None] >= waits[:, None]),
            resets=state.resets + due,
        )

        def reset() -> Params:
            return reset_units(
                net.params, chain_of(ctx, self.layers), self._by_layer(due, net, ctx), ctx.key
            )

        params = jax.lax.cond(ctx.in_any_run(due.any()), reset, lambda: net.params)
        return state, net._replace(params=params)

    def end_task(self, state: Units, net: Net, data: Batch, ctx: Context) -> tuple[Units, Metrics]:
        # The lowest rung that the quantile lies below.
        above = (state.long_gaps >= (1 - self.quantile) * state.gaps[None]).sum(0, dtype=jnp.int32)
        doubled = jnp.minimum(state.rung + RUNGS_A_DOUBLING, len(LADDER) - 1)
        rung = jnp.where(above <= state.rung, above, doubled)
        moved = self.init(net, ctx)._replace(waited=state.waited, rung=rung)
        counts = {f"{k}/resets": n.sum() for k, n in self._by_layer(state.resets, net, ctx).items()}
        kept = state._replace(resets=moved.resets)
        due = (jnp.asarray(ctx.task) + 1) % self.every_tasks == 0
        return jax.lax.cond(due, lambda: moved, lambda: kept), counts

    def _by_layer(self, values: jax.Array, net: Net, ctx: Context) -> dict[str, jax.Array]:
        widths = hidden_widths(net, chain_of(ctx, self.layers))
        return dict(zip(widths, jnp.split(values, np.cumsum([*widths.values()])), strict=False))
