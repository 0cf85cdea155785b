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


class GrowingRun:
    """A run under way. Its heads fill one buffer, so a task costs the same however late it is."""

    def __init__(self, state: RunState, tasks: int) -> None:
        self._heads = RunState.blank(state.carry, tasks).heads
        self.state = RunState.blank(state.carry)
        self.advance(state.carry, state.heads)

    def advance(self, carry: Carry, new_heads: Params) -> RunState:
        """Earlier states stay as they were, since rows are only ever added."""
        start = self.state.tasks

        def extended(buffer: np.ndarray, rows: np.ndarray) -> np.ndarray:
            buffer[start : start + len(rows)] = rows
            return buffer[: start + len(rows)]

        self.state = RunState(carry, jax.tree.map(extended, self._heads, new_heads))
        return self.state
