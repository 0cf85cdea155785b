"""A method of your own: after each step, pull the weights back to where the task found them.

python experiments/main.py --config=experiments/custom_method.py:anchored --sweep=pull=0,0.01
"""

import dataclasses
from typing import Any

import optax

from rdbp_jax import Learner, Method, extends, recipes
from rdbp_jax.learner import Batch, Context, Metrics, Net, Params, Step


@dataclasses.dataclass(frozen=True)
class Anchor(Method):
    pull: float

    def init(self, net: Net, ctx: Context) -> Params:
        return net.params  # The state is checkpointed for you.

    def start_task(self, state: Params, net: Net, data: Batch, ctx: Context) -> Any:
        return net.params, net, data

    def after_step(self, state: Params, net: Net, step: Step, ctx: Context) -> tuple[Params, Net]:
        pulled: Any = optax.incremental_update(state, net.params, self.pull)
        return state, net._replace(params=pulled)

    def end_task(self, state: Params, net: Net, data: Batch, ctx: Context) -> tuple[Any, Metrics]:
        return state, {"drift": optax.tree.norm(optax.tree.sub(net.params, state))}


@extends(recipes.rdbp)  # Its parameters can be set and swept too.
def anchored(pull: float = 1e-3, **base: Any) -> Learner:
    return recipes.rdbp(**base).add(anchor=Anchor(pull))
