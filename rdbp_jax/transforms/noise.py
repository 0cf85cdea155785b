"""Gaussian noise for optimizers."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from rdbp_jax.transforms.quick_keys import quick

GENERATOR = "threefry2x32"


class NoiseState(NamedTuple):
    """A key's raw numbers, which unlike the key itself any checkpointer can store."""

    key: jax.Array

    @classmethod
    def from_seed(cls, seed: ArrayLike) -> "NoiseState":
        return cls(jax.random.key_data(jax.random.key(seed, impl=GENERATOR)))

    def split(self) -> tuple[jax.Array, "NoiseState"]:
        """A key, and the state for the next one."""
        now, later = jax.random.split(jax.random.wrap_key_data(self.key, impl=GENERATOR))
        return now, NoiseState(jax.random.key_data(later))

    def add_to(self, tree: Any, std: ArrayLike) -> tuple[Any, "NoiseState"]:
        """``tree`` plus noise, and the state for the next draw."""
        now, later = self.split()
        leaves, structure = jax.tree.flatten(tree)
        ends = list(itertools.accumulate(leaf.size for leaf in leaves))
        # One draw for all the leaves: `optax.add_noise` starts the generator's loop for each.
        draw = jax.lax.optimization_barrier(jax.random.normal(quick(now), (max(ends, default=0),)))
        parts = jnp.split(std * draw, ends)
        noisy = [
            x + z.reshape(x.shape).astype(x.dtype) for x, z in zip(leaves, parts, strict=False)
        ]
        return jax.tree.unflatten(structure, noisy), later


def set_noise_key(opt_state: optax.OptState, key: jax.Array) -> optax.OptState:
    """Return ``opt_state`` with each source of noise inside it started anew from ``key``."""
    count = itertools.count()

    def is_noise(node: Any) -> bool:
        return isinstance(node, NoiseState)

    def renewed(node: Any) -> Any:
        if not is_noise(node):
            return node
        return NoiseState(jax.random.key_data(jax.random.fold_in(key, next(count))))

    return jax.tree.map(renewed, opt_state, is_leaf=is_noise)
