"""A run between two tasks, as the host keeps it."""

from typing import NamedTuple

import jax
import numpy as np

from rdbp_jax.learner import HEAD, Params
from rdbp_jax.loop import Carry


class RunState(NamedTuple):
    """The tree that a checkpoint holds. ``heads`` has a row for every finished task."""

    carry: Carry
    heads: Params

    @classmethod
    def blank(cls, carry: Carry, tasks: int = 0) -> "RunState":
        """``carry`` with room for ``tasks`` heads."""
        head = carry.net.params[HEAD]
        return cls(carry, jax.tree.map(lambda x: np.zeros((tasks, *x.shape), x.dtype), head))

    @property
    def tasks(self) -> int:
        return len(jax.tree.leaves(self.heads)[0])

    def advanced(self, carry: Carry, new_heads: Params) -> "RunState":
        return RunState(carry, jax.tree.map(lambda *h: np.concatenate(h), self.heads, new_heads))
