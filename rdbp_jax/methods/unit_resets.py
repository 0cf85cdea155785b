"""The rules of `rdbp_jax.resets` as methods, which know where a task ends."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from rdbp_jax.errors import require_non_negative, require_positive
from rdbp_jax.learner import Batch, Context, Method, Metrics, Net, Step, layer_name
from rdbp_jax.resets.cbp import LeastUseful
from rdbp_jax.resets.dormant import Dormant
from rdbp_jax.resets.rule import Rule, Tally, Weights
from rdbp_jax.resets.self_normalized import TooSilent
from rdbp_jax.resets.units import Layers


@dataclasses.dataclass(frozen=True)
class UnitResets(Method):
    """Applies a rule to the units that `rdbp_jax.find_units` finds, and counts its resets.

    Attributes:
      layers: path prefixes, to reset only the layers that lie under them.
    """

    layers: tuple[str, ...] = dataclasses.field(default=(), kw_only=True)

    reads_units: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self.rule()  # It refuses bad values.

    def rule(self) -> Rule:
        raise NotImplementedError

    def init(self, net: Net, ctx: Context) -> Tally:
        return self.rule().begin(self._units(ctx), net.params)

    def after_step(self, state: Tally, net: Net, step: Step, ctx: Context) -> tuple[Tally, Net]:
        weights = Weights(net.params, net.opt_state, ctx.learner.optimizer)
        state, params, opt_state = self.rule().step(
            state, self._units(ctx), step.unit_features, weights, ctx.key, ctx.in_any_run
        )
        return state, net._replace(params=params, opt_state=opt_state)

    def end_task(self, state: Tally, net: Net, data: Batch, ctx: Context) -> tuple[Tally, Metrics]:
        counts = {f"{layer_name(path)}/resets": count for path, count in state.resets.items()}
        return state._replace(resets=jax.tree.map(jnp.zeros_like, state.resets)), counts

    def _units(self, ctx: Context) -> Layers:
        if not self.layers:
            return ctx.units
        prefixes = tuple(f"{layer}/" for layer in self.layers)
        return {path: units for path, units in ctx.units.items() if path.startswith(prefixes)}


@dataclasses.dataclass(frozen=True)
class ContinualBackprop(UnitResets):
    """`rdbp_jax.continual_backprop`, whose arguments these are."""

    replacement_rate: float = 1e-4
    decay: float = 0.99
    maturity: int = 100
    adaptable: bool = False
    redraw: str = "kaiming"
    variant: str = ""
    clear_optimizer: bool = True

    def rule(self) -> LeastUseful:
        return LeastUseful(**{k: v for k, v in vars(self).items() if k != "layers"})


@dataclasses.dataclass(frozen=True)
class ReDo(UnitResets):
    """`rdbp_jax.redo`.

    Attributes:
      every_tasks: a turn comes after the first step of every so many tasks.
      every_steps: if positive, a turn comes after every so many steps instead.
    """

    threshold: float = 0.1
    every_tasks: int = 5
    every_steps: int = 0

    def rule(self) -> Dormant:
        require_non_negative(every_steps=self.every_steps)
        require_positive(every_tasks=self.every_tasks)
        return Dormant(threshold=self.threshold, every_steps=self.every_steps or 2)

    def after_step(self, state: Tally, net: Net, step: Step, ctx: Context) -> tuple[Tally, Net]:
        if not self.every_steps:
            # The rule's count is set so that this step either completes its two or begins them.
            task = jnp.asarray(ctx.task)
            due = jnp.equal(ctx.step, 0) & (task > 0) & (task % self.every_tasks == 0)
            state = state._replace(rule=state.rule._replace(steps=due.astype(jnp.int32)))
        return super().after_step(state, net, step, ctx)


@dataclasses.dataclass(frozen=True)
class SelfNormalisedResets(UnitResets):
    """`rdbp_jax.snr`, with thresholds that move after every so many tasks."""

    quantile: float = 0.99
    every_tasks: int = 16
    least_wait: float = 100.0

    def rule(self) -> TooSilent:
        require_positive(every_tasks=self.every_tasks)
        return TooSilent(quantile=self.quantile, every_steps=0, least_wait=self.least_wait)

    def end_task(self, state: Any, net: Net, data: Batch, ctx: Context) -> tuple[Tally, Metrics]:
        due = (jnp.asarray(ctx.task) + 1) % self.every_tasks == 0
        moved = state._replace(rule=self.rule().move_thresholds(state.rule, due))
        return super().end_task(moved, net, data, ctx)
