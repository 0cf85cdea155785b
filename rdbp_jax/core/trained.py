"""A run at its last checkpoint, as `rdbp_jax.load` gives it."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from rdbp_jax.kernels.settings import exact_products
from rdbp_jax.learner import Context, Learner, Net, Params

BATCH = 256


@dataclasses.dataclass(frozen=True)
class TrainedRun:
    """A benchmark may subclass it to take raw data.

    Attributes:
      history: what the benchmark has kept, with a row a task.
      rows: those of ``metrics.csv``, as text.
      data: the data's entry in ``run.json``.
    """

    context: Context
    net: Net
    history: Mapping[str, Any]
    rows: Sequence[dict[str, str]]
    data: Mapping[str, Any]
    workdir: Path

    @property
    def learner(self) -> Learner:
        return self.context.learner

    @property
    def tasks(self) -> int:
        return len(self.rows)

    def params(self) -> Params:
        return self.net.params

    def outputs(self, inputs: ArrayLike, params: Params | None = None) -> np.ndarray:
        """The network's outputs for a batch of inputs, given as the benchmark gives them to it."""
        inputs, wanted = np.asarray(inputs, np.float32), self.context.benchmark.input_shape
        if inputs.shape[1:] != wanted:
            raise ValueError(f"inputs must have the shape (rows, *{wanted}), not {inputs.shape}")
        net = self.net._replace(params=params or self.net.params)
        with exact_products():
            batches = np.array_split(inputs, range(BATCH, len(inputs), BATCH))
            return np.concatenate([self._forward(net, batch) for batch in batches])

    @functools.cached_property
    def _forward(self) -> Any:
        def forward(net: Net, inputs: jax.Array) -> jax.Array:
            return self.context.at(task=self.tasks - 1).forward(net, inputs)[0]

        return jax.jit(forward)
