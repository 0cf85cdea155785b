"""Self-Normalized Resets (Farias and Jozefiak, ICLR 2025, arXiv:2410.20098)."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from rdbp_jax.errors import require, require_non_negative, require_share
from rdbp_jax.resets.features import Features
from rdbp_jax.resets.reset import Chosen
from rdbp_jax.resets.rule import Rule
from rdbp_jax.resets.units import Layers

# Thresholds stand on a ladder, so that a unit's gaps can be kept as a fixed number of counts.
RUNGS_A_DOUBLING, DOUBLINGS = 2, 16
LADDER = 2 ** (np.arange(RUNGS_A_DOUBLING * DOUBLINGS + 1) / RUNGS_A_DOUBLING)


def snr(
    optimizer: optax.GradientTransformation, units: Layers, seed: ArrayLike = 0, **options: Any
) -> optax.GradientTransformationExtraArgs:
    """Reset a unit once it has been silent for longer than its own gaps make likely.

    A unit fires on an example if its pre-activation is positive at any position. Call
    ``update(grads, state, params, features=features)``.

    Args:
      units: from `rdbp_jax.find_units`.
      **options: the fields of `TooSilent` and of `Rule`.
    """
    return TooSilent(**options).wrap(optimizer, units, seed)


class Silences(NamedTuple):
    """Of all the units, one layer after another. Waits and gaps count examples."""

    waited: jax.Array  # Since the unit last fired or was reset.
    rung: jax.Array  # Of its threshold.
    gaps: jax.Array  # How many silences have ended since the thresholds last moved.
    long_gaps: jax.Array  # [rung, unit]: how many of those reached that rung.
    due: jax.Array
    steps: jax.Array  # Since the thresholds last moved.


@dataclasses.dataclass(frozen=True, kw_only=True)
class TooSilent(Rule):
    """The rule of `snr`. A gap that lies within one batch counts as shorter than ``least_wait``.

    Attributes:
      quantile: of a unit's gaps. If lower than its threshold it becomes the threshold, rounded up
        to ``least_wait`` times a power of the root of 2. Otherwise the threshold doubles.
      every_steps: how often thresholds move. With 0, only `move_thresholds` moves them.
      least_wait: the first threshold, and the lowest.
    """

    quantile: float = 0.99
    every_steps: int = 1000
    least_wait: float = 100.0

    def __post_init__(self) -> None:
        require_share(quantile=self.quantile)
        require_non_negative(every_steps=self.every_steps)
        require("least_wait", self.least_wait, lambda v: 1 <= v <= 1e9, "from 1 to 1e9")

    def new_state(self, layers: Layers) -> Silences:
        count = sum(units.width for units in layers.values())
        waited, rung, gaps = (jnp.zeros(count, jnp.int32) for _ in range(3))
        long_gaps = jnp.zeros((len(LADDER), count), jnp.int32)
        return Silences(waited, rung, gaps, long_gaps, jnp.zeros(count, bool), jnp.int32(0))

    def observe(
        self, state: Any, layers: Layers, params: Any, features: Features
    ) -> tuple[Any, Any]:
        inputs = (jnp.atleast_2d(features.preactivations.get(k, v)) for k, v in features.items())
        by_layer = [
            self._whole_batch(z.reshape(len(z), -1, z.shape[-1]).max(1) > 0) for z in inputs
        ]
        ends = np.cumsum([fired.shape[1] for fired in by_layer])[:-1]
        counts = map(_silences, by_layer, jnp.split(state.waited, ends))
        waited, gap, gaps = map(jnp.concatenate, zip(*counts, strict=True))
        waits = self.least_wait * jnp.asarray(LADDER, jnp.float32)
        due = waited >= waits[state.rung]
        # A reset ends a gap too, which is how a threshold that is too low comes to be doubled.
        ended = jnp.where(due, waited, gap)
        state = Silences(
            waited=jnp.where(due, 0, waited),
            rung=state.rung,
            gaps=state.gaps + gaps + due,
            long_gaps=state.long_gaps + (ended[None] >= waits[:, None]),
            due=due,
            steps=state.steps + 1,
        )
        if self.every_steps:
            state = self.move_thresholds(state, state.steps >= self.every_steps)
        return state, due.any()

    def choose(self, state: Any, layers: Layers) -> tuple[Any, Chosen]:
        ends = np.cumsum([units.width for units in layers.values()])[:-1]
        return state, dict(zip(layers, jnp.split(state.due, ends), strict=True))

    def move_thresholds(self, state: Silences, now: jax.Array) -> Silences:
        """A unit that has had no gap keeps its threshold."""
        # The lowest rung that the quantile lies below.
        above = (state.long_gaps >= (1 - self.quantile) * state.gaps[None]).sum(0, dtype=jnp.int32)
        doubled = jnp.minimum(state.rung + RUNGS_A_DOUBLING, len(LADDER) - 1)
        rung = jnp.where(above <= state.rung, above, doubled)
        afresh = {k: jnp.where(now, 0, getattr(state, k)) for k in ("gaps", "long_gaps", "steps")}
        return state._replace(rung=jnp.where(now & (state.gaps > 0), rung, state.rung), **afresh)

    def _whole_batch(self, fired: jax.Array) -> jax.Array:
        if not self.axis_name:
            return fired
        # Unlike that of all_gather, the result of a sum is known to be the same on every device.
        own = jnp.arange(jax.lax.axis_size(self.axis_name)) == jax.lax.axis_index(self.axis_name)
        placed = jnp.where(own[:, None, None], fired[None], 0)
        return jax.lax.psum(placed, self.axis_name).reshape(-1, fired.shape[1]) > 0


def _silences(fired: jax.Array, waited: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The wait after this batch, the gap that its first firing ends, and how many gaps end in it.

    A unit that fires on two examples in a row has no gap between them.
    """
    rows = len(fired)
    place = jnp.arange(1, rows + 1, dtype=jnp.int32)[:, None]
    first, last = jnp.where(fired, place, rows).min(0), jnp.where(fired, place, 0).max(0)
    was_silent = jnp.concatenate([(waited > 0)[None], ~fired[:-1]])
    gap = jnp.where((last > 0) & (waited + first > 1), waited + first, 0)
    gaps = (fired & was_silent).sum(0, dtype=jnp.int32)
    return jnp.where(last > 0, rows - last, waited + rows), gap, gaps
