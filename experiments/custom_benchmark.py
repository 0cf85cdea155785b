"""A benchmark of your own: four clouds of points, which turn a little further with each task.

python experiments/main.py --benchmark=experiments/custom_benchmark.py:Turning --config=relu,rdbp
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from rdbp_jax import MLP, Batch, Benchmark, Score
from rdbp_jax.learner import Context, Metrics, Net


@dataclasses.dataclass(frozen=True)
class Turning(Benchmark):
    tasks: int = 20  # Each field is a size, which a flag or --size=NAME=VALUE can set.
    batch_size: int = 10
    degrees: float = 30.0

    defaults: ClassVar[Mapping[str, Any]] = {"lr": 0.05, "momentum": 0.0}
    scores = (Score("online_accuracy", "Online accuracy"), Score("first_task", "Test accuracy"))

    def load(self, data: Any) -> dict[str, np.ndarray]:
        """A real benchmark reads the path in ``data``. These arrays go to the device once."""
        labels = np.arange(1200) % 4
        centres = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
        points = centres[labels] + np.random.RandomState(0).normal(0, 0.3, (1200, 2))
        return {"points": points, "labels": labels}

    def network(self, width: float) -> MLP:
        return MLP(hidden=(32, 32), classes=4, width=width)

    def training_data(self, data: dict[str, jax.Array], ctx: Context) -> Batch:
        angle = jnp.radians(self.degrees * jnp.asarray(ctx.task))
        turn = jnp.array([[jnp.cos(angle), jnp.sin(angle)], [-jnp.sin(angle), jnp.cos(angle)]])
        return Batch(data["points"][:1000] @ turn, data["labels"][:1000])

    def score(self, net: Net, data: dict[str, jax.Array], ctx: Context) -> Metrics:
        logits, _ = ctx.forward(net, data["points"][1000:])
        return {"first_task": (logits.argmax(-1) == data["labels"][1000:]).mean()}
