"""ReDo, which recycles dormant units (Sokar et al., ICML 2023)."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from rdbp_jax.errors import require_non_negative, require_positive
from rdbp_jax.resets.features import Features
from rdbp_jax.resets.reset import Chosen
from rdbp_jax.resets.rule import Rule
from rdbp_jax.resets.units import Layers, unit_mean


def redo(
    optimizer: optax.GradientTransformation,
    units: Layers,
    threshold: float = 0.1,
    every_steps: int = 1000,
    seed: ArrayLike = 0,
    **options: Any,
) -> optax.GradientTransformationExtraArgs:
    """After every so many steps, reset the units that are dormant on that step's batch.

    Call ``update(grads, state, params, features=features)``.

    Args:
      units: from `rdbp_jax.find_units`.
      threshold: a unit is dormant if its mean absolute output is at most this share of its layer's.
      **options: the fields of `Rule`.
    """
    return Dormant(threshold=threshold, every_steps=every_steps, **options).wrap(
        optimizer, units, seed
    )


def is_dormant(activity: jax.Array, threshold: ArrayLike) -> jax.Array:
    return activity <= threshold * activity.mean()


class Activity(NamedTuple):
    steps: jax.Array  # Since the last turn.
    means: dict[str, jax.Array]  # Each unit's mean absolute output on the last batch.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dormant(Rule):
    """The rule of `redo`."""

    threshold: float = 0.1
    every_steps: int = 1000

    def __post_init__(self) -> None:
        require_non_negative(threshold=self.threshold)
        require_positive(every_steps=self.every_steps)

    def new_state(self, layers: Layers) -> Activity:
        return Activity(
            jnp.int32(0), {k: jnp.zeros(v.width, jnp.float32) for k, v in layers.items()}
        )

    def observe(
        self, state: Any, layers: Layers, params: Any, features: Features
    ) -> tuple[Any, Any]:
        # Taking these in every step costs far less than handing the features to a branch.
        means = {k: self.over_devices(unit_mean(jnp.abs(v))) for k, v in features.items()}
        state = Activity(state.steps + 1, optax.tree.cast_like(means, state.means))
        return state, state.steps >= self.every_steps

    def choose(self, state: Any, layers: Layers) -> tuple[Any, Chosen]:
        due = state.steps >= self.every_steps
        chosen = {k: due & is_dormant(means, self.threshold) for k, means in state.means.items()}
        return state._replace(steps=jnp.where(due, 0, state.steps)), chosen
