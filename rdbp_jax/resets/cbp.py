"""Continual Backpropagation (Dohare et al., Nature 632, 2024)."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from rdbp_jax.errors import require, require_non_negative, require_share, unknown_name
from rdbp_jax.resets.features import Features
from rdbp_jax.resets.reset import Chosen
from rdbp_jax.resets.rule import Rule
from rdbp_jax.resets.tracing.places import units_last
from rdbp_jax.resets.units import Axis, Layers, Units, bare, by_path, unit_mean

VARIANTS = ("dense", "convolutional")


def continual_backprop(
    optimizer: optax.GradientTransformation,
    units: Layers,
    replacement_rate: float = 1e-4,
    maturity: int = 100,
    seed: ArrayLike = 0,
    **options: Any,
) -> optax.GradientTransformationExtraArgs:
    """After each step, reset the least useful mature units at a steady rate.

    A unit's utility is a running mean of its mean absolute output times its mean absolute outgoing
    weight. Call ``update(grads, state, params, features=features)``.

    Args:
      units: from `rdbp_jax.find_units`.
      replacement_rate: the share of a layer's units that is reset each step.
      maturity: only a unit older than this many steps can be reset.
      **options: the other fields of `LeastUseful` and of `Rule`.
    """
    rule = LeastUseful(replacement_rate=replacement_rate, maturity=maturity, **options)
    return rule.wrap(optimizer, units, seed)


class Record(NamedTuple):
    """Of one layer. The running means are stored without their bias correction."""

    age: jax.Array
    utility: jax.Array
    mean: jax.Array
    owed: jax.Array  # Resets that have accrued: their whole part falls due.


@dataclasses.dataclass(frozen=True, kw_only=True)
class LeastUseful(Rule):
    """The rule of `continual_backprop`.

    Attributes:
      decay: of the running means.
      adaptable: measure activity about its running mean, and divide by the incoming weights.
      variant: Dohare's ``dense`` code accrues resets for each mature unit, and his
        ``convolutional`` code for all of a layer's units once any is mature. By default, the second
        is for networks with a convolution.
    """

    replacement_rate: float = 1e-4
    maturity: int = 100
    decay: float = 0.99
    adaptable: bool = False
    variant: str = ""

    def __post_init__(self) -> None:
        require("replacement_rate", self.replacement_rate, lambda v: 0 <= v <= 1, "from 0 to 1")
        require_share(decay=self.decay)
        require_non_negative(maturity=self.maturity)
        if self.variant not in ("", *VARIANTS):
            raise unknown_name("variant", self.variant, VARIANTS)

    def new_state(self, layers: Layers) -> dict[str, Record]:
        kinds = jnp.int32, jnp.float32, jnp.float32
        return {
            name: Record(*(jnp.zeros(units.width, kind) for kind in kinds), owed=jnp.float32(0))  # type: ignore[misc]
            for name, units in layers.items()
        }

    def observe(
        self, state: Any, layers: Layers, params: Any, features: Features
    ) -> tuple[Any, Any]:
        leaves = by_path(params)
        kernels = (leaves[bare(path)] for units in layers.values() for path in units.incoming)
        dense = self.variant == "dense" if self.variant else all(k.ndim == 2 for k in kernels)
        state = {k: self._observed(state[k], layers[k], leaves, features[k], dense) for k in layers}
        return state, jnp.stack([record.owed for record in state.values()]).max() >= 1

    def choose(self, state: Any, layers: Layers) -> tuple[Any, Chosen]:
        after, chosen = {}, {}
        for name, record in state.items():
            mature, due = record.age > self.maturity, jnp.floor(record.owed)
            utility = jnp.where(mature, self.corrected(record.utility, record.age), jnp.inf)
            chosen[name] = own = mature & (utility.argsort().argsort() < due)
            age, utility, mean = (jnp.where(own, 0, values) for values in record[:3])
            after[name] = Record(age, utility, mean, record.owed - due)
        return after, chosen

    def corrected(self, running_mean: jax.Array, age: jax.Array) -> jax.Array:
        """A running mean, freed of its zero start by each unit's own age."""
        return running_mean / (1 - self.decay ** age.astype(jnp.float32))

    def _observed(
        self, record: Record, units: Units, leaves: dict[str, Any], features: jax.Array, dense: bool
    ) -> Record:
        age, mean = record.age + 1, record.mean
        if self.adaptable:
            mean = self.decay * mean + (1 - self.decay) * self.over_devices(unit_mean(features))
            features -= jnp.broadcast_to(self.corrected(mean, age), features.shape)
        sizes = [_sizes(leaves[bare(k)], axis, units.width) for k, axis in units.outgoing.items()]
        # After a flatten, each position of a channel has weights of its own.
        positions = len(sizes[0]) if all(size.shape == sizes[0].shape for size in sizes) else 1
        activity = unit_mean(jnp.abs(features).reshape(-1, positions * units.width))
        activity = self.over_devices(activity).reshape(positions, -1)
        utility = sum((activity * size).mean(0) for size in sizes)
        if self.adaptable:
            own = [_sizes(leaves[bare(k)], axis, units.width) for k, axis in units.incoming.items()]
            utility /= jnp.concatenate(own).mean(0)
        mature = age > self.maturity
        accruing = mature.sum() if dense else mature.any() * units.width
        utility = self.decay * record.utility + (1 - self.decay) * utility
        owed = record.owed + self.replacement_rate * accruing
        return Record(age, *(jnp.asarray(x, jnp.float32) for x in (utility, mean, owed)))


def _sizes(kernel: jax.Array, axis: Axis, width: int) -> jax.Array:
    """The mean absolute weight, as ``[position, unit]``."""
    others = [other for other in range(kernel.ndim) if other != axis.axis % kernel.ndim]
    along = jnp.abs(kernel).mean(others, dtype=jnp.promote_types(kernel.dtype, jnp.float32))
    return units_last(along, axis.repeat, width).reshape(-1, width)
