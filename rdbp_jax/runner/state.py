"""A run between two tasks, as the host keeps it."""

from typing import Any, NamedTuple

import jax
import numpy as np

from rdbp_jax.core.loop import Carry
from rdbp_jax.runner.groups import Group, kept_shapes


class RunState(NamedTuple):
    """``history`` is what the benchmark keeps, with a row for each of the finished ``tasks``."""

    carry: Carry
    history: dict[str, Any]
    tasks: int

    @classmethod
    def blank(cls, group: Group, carry: Carry, tasks: int = 0) -> "RunState":
        """``carry`` with a history of zeros."""
        rows = jax.tree.map(lambda x: np.zeros((tasks, *x.shape), x.dtype), kept_shapes(group))
        return cls(carry, rows, tasks)

    @classmethod
    def from_tree(cls, tree: dict[str, Any], tasks: int) -> "RunState":
        return cls(tree["carry"], {k: v for k, v in tree.items() if k != "carry"}, tasks)

    @property
    def tree(self) -> dict[str, Any]:
        """What a checkpoint holds."""
        return {**self.history, "carry": self.carry}


class GrowingRun:
    """A run under way. Its history fills one buffer, so a late task costs what an early one did."""

    def __init__(self, group: Group, state: RunState, tasks: int) -> None:
        self._history = RunState.blank(group, state.carry, tasks).history
        self.state = RunState.blank(group, state.carry)
        self.advance(*state)

    def advance(self, carry: Carry, kept: dict[str, Any], tasks: int) -> RunState:
        """Earlier states stay as they were, since rows are only ever added."""
        start, end = self.state.tasks, self.state.tasks + tasks

        def extended(buffer: np.ndarray, rows: np.ndarray) -> np.ndarray:
            buffer[start:end] = rows[:tasks]
            return buffer[:end]

        self.state = RunState(carry, jax.tree.map(extended, self._history, kept), end)
        return self.state
