"""Continual Backpropagation (Dohare et al., Nature 632, 2024)."""

import dataclasses
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from rdbp_jax.errors import require, require_non_negative, require_share, unknown_name
from rdbp_jax.learner import Batch, Context, Method, Metrics, Net, Params, Step
from rdbp_jax.methods.units import GAINS, chain_of, hidden_widths, outgoing, reset_units, unit_mean


class Units(NamedTuple):
    """One hidden layer's record. The running means are stored without their bias correction."""

    age: jax.Array
    utility: jax.Array
    mean: jax.Array
    owed: jax.Array  # Resets that have accrued: their whole part falls due.
    resets: jax.Array  # Made in this task.


State = dict[str, Units]


@dataclasses.dataclass(frozen=True)
class ContinualBackprop(Method):
    """After each step, reset the least useful mature units at a steady rate.

    Attributes:
      replacement_rate: the share of a layer's units that is reset each step.
      decay: of the running means.
      maturity: only a unit older than this many steps can be reset.
      adaptable: measure activity about its running mean, and divide by the incoming weights.
      redraw: ``kaiming``, ``pytorch``, or ``kaiming_dense`` (Kaiming for dense layers only).
      layers: the model's layers in order, each feeding the next, and ending with the head. By
        default, its ``layer_names``.
    """

    replacement_rate: float = 1e-4
    decay: float = 0.99
    maturity: int = 100
    adaptable: bool = False
    redraw: str = "kaiming"
    layers: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require("replacement_rate", self.replacement_rate, lambda v: 0 <= v <= 1, "from 0 to 1")
        require_share(decay=self.decay)
        require_non_negative(maturity=self.maturity)
        if self.redraw not in GAINS:
            raise unknown_name("redraw", self.redraw, GAINS)

    def init(self, net: Net, ctx: Context) -> State:
        def new(units: int) -> Units:
            ages, means = jnp.zeros(units, jnp.int32), jnp.zeros(units, jnp.float32)
            return Units(ages, means, means, jnp.float32(0), jnp.int32(0))

        return {
            layer: new(width)
            for layer, width in hidden_widths(net, chain_of(ctx, self.layers)).items()
        }

    def after_step(self, state: State, net: Net, step: Step, ctx: Context) -> tuple[State, Net]:
        state = {
            layer: self._observe(
                state[layer],
                step.features[layer],
                net.params[layer]["kernel"],
                net.params[next_layer]["kernel"],
            )
            for layer, next_layer in itertools.pairwise(chain_of(ctx, self.layers))
        }
        due = jnp.stack([units.owed for units in state.values()]).max() >= 1
        state, params = jax.lax.cond(
            ctx.in_any_run(due),
            lambda: self._replace(state, net.params, ctx),
            lambda: (state, net.params),
        )
        return state, net._replace(params=params)

    def end_task(self, state: State, net: Net, data: Batch, ctx: Context) -> tuple[State, Metrics]:
        counts = {f"{layer}/resets": units.resets for layer, units in state.items()}
        return {k: units._replace(resets=jnp.int32(0)) for k, units in state.items()}, counts

    def corrected(self, running_mean: jax.Array, age: jax.Array) -> jax.Array:
        """A running mean, freed of its zero start by each unit's own age."""
        return running_mean / (1 - self.decay ** age.astype(jnp.float32))

    def _observe(
        self, units: Units, features: jax.Array, kernel: jax.Array, next_kernel: jax.Array
    ) -> Units:
        width, age = len(units.age), units.age + 1
        mean = units.mean
        if self.adaptable:
            mean = self.decay * mean + (1 - self.decay) * unit_mean(features)
            features -= jnp.broadcast_to(self.corrected(mean, age), features.shape)
        weight = jnp.abs(outgoing(next_kernel, width)).mean(-1)
        if next_kernel.ndim == 2:
            # A dense layer has its own weights for each pixel of a channel.
            activity = jnp.abs(features).mean(0).reshape(weight.shape)
        else:
            activity = unit_mean(jnp.abs(features))[None]
        utility = (activity * weight).mean(0)
        if self.adaptable:
            utility /= unit_mean(jnp.abs(kernel))
        return units._replace(
            age=age,
            utility=self.decay * units.utility + (1 - self.decay) * utility,
            mean=mean,
            owed=units.owed + (age > self.maturity).any() * (self.replacement_rate * width),
        )

    def _replace(self, state: State, params: Params, ctx: Context) -> tuple[State, Params]:
        after, chosen = {}, {}
        for layer, units in state.items():
            mature, due = units.age > self.maturity, jnp.floor(units.owed)
            utility = jnp.where(mature, self.corrected(units.utility, units.age), jnp.inf)
            chosen[layer] = own = mature & (utility.argsort().argsort() < due)
            after[layer] = Units(
                age=jnp.where(own, 0, units.age),
                utility=jnp.where(own, 0, units.utility),
                mean=jnp.where(own, 0, units.mean),
                owed=units.owed - due,
                resets=units.resets + own.sum(dtype=jnp.int32),
            )
        return after, reset_units(params, chain_of(ctx, self.layers), chosen, ctx.key, self.redraw)
