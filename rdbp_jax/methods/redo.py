"""ReDo, which recycles dormant units (Sokar et al., ICML 2023)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from rdbp_jax.errors import require_non_negative, require_positive
from rdbp_jax.learner import Batch, Context, Method, Metrics, Net, Step
from rdbp_jax.methods.units import chain_of, dormant, hidden_widths, renew_optimizer, reset_units


class Recycling(NamedTuple):
    steps: jax.Array  # Since the last turn.
    resets: dict[str, jax.Array]  # Made in this task.


@dataclasses.dataclass(frozen=True)
class ReDo(Method):
    """Now and then, reset the units that are dormant on one batch, with their optimizer state.

    Attributes:
      threshold: a unit is dormant if its mean absolute output is at most this share of its layer's.
      every_tasks: a turn comes after the first step of every so many tasks.
      every_steps: if positive, a turn comes after every so many steps instead.
      layers: the model's layers in order, each feeding the next, and ending with the head. By
        default, its ``layer_names``.
    """

    threshold: float = 0.1
    every_tasks: int = 5
    every_steps: int = 0
    layers: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require_non_negative(threshold=self.threshold, every_steps=self.every_steps)
        require_positive(every_tasks=self.every_tasks)

    def init(self, net: Net, ctx: Context) -> Recycling:
        return Recycling(
            jnp.int32(0),
            dict.fromkeys(hidden_widths(net, chain_of(ctx, self.layers)), jnp.int32(0)),
        )

    def after_step(
        self, state: Recycling, net: Net, step: Step, ctx: Context
    ) -> tuple[Recycling, Net]:
        state, task = state._replace(steps=state.steps + 1), jnp.asarray(ctx.task)
        if self.every_steps:
            due = ctx.in_any_run(state.steps >= self.every_steps)
        else:
            due = jnp.equal(ctx.step, 0) & (task > 0) & (task % self.every_tasks == 0)

        def recycle() -> tuple[Recycling, Net]:
            chosen = {k: dormant(step.features[k], self.threshold) for k in state.resets}
            params = reset_units(net.params, chain_of(ctx, self.layers), chosen, ctx.key)
            fresh = ctx.learner.optimizer.init(params)
            resets = {k: n + chosen[k].sum(dtype=jnp.int32) for k, n in state.resets.items()}
            renewed = renew_optimizer(
                net._replace(params=params), fresh, chain_of(ctx, self.layers), chosen
            )
            return Recycling(jnp.int32(0), resets), renewed

        return jax.lax.cond(due, recycle, lambda: (state, net))

    def end_task(
        self, state: Recycling, net: Net, data: Batch, ctx: Context
    ) -> tuple[Recycling, Metrics]:
        counts = {f"{layer}/resets": count for layer, count in state.resets.items()}
        return self.init(net, ctx)._replace(steps=state.steps), counts
