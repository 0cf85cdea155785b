"""Slowly-Changing Regression, from Dohare et al. (Nature 632, 2024) and their code."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rdbp_jax.core.benchmark import Benchmark, Defaults
from rdbp_jax.core.feed import Feed
from rdbp_jax.core.scores import ONLINE_ERROR
from rdbp_jax.errors import whole_number
from rdbp_jax.learner import Batch, Context, LazyBatch, Metrics
from rdbp_jax.models.mlp import MLP

SLOW_BITS, FRESH_BITS, TARGET_UNITS, THRESHOLD = 15, 5, 100, 0.7
BITS = SLOW_BITS + FRESH_BITS


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChangingRegression(Benchmark):
    """Five hidden units learn a larger random network, while most input bits change only slowly.

    Attributes:
      examples: the length of a task, during which the slow bits stay as they are.
      flips_one: a task flips one slow bit, as in the article. The authors' code redraws them all.
      speed: DBP's.
    """

    tasks: int = 100
    examples: int = 10_000
    flips_one: bool = False
    speed: float = 1.05

    built_in_name = "changing_regression"
    protocols: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "dohare": {},
        "nature": {"tasks": 300, "flips_one": True, "speed": 1.02},
    }
    scores = (ONLINE_ERROR,)
    shuffles = False

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("examples", self.examples)

    def load(self, data: Any) -> Feed:
        super().load(data)
        return Feed({}, "synthetic bits, drawn as published", synthetic=True)

    def network(self, width: float) -> nn.Module:
        return MLP.of_width(width, 5, 1, classes=1, init_rule="kaiming")

    def training_data(self, data: Any, ctx: Context) -> LazyBatch:
        # A task has only 32 distinct inputs, so their targets are computed once and looked up.
        fresh = np.arange(2**FRESH_BITS)[:, None] >> np.arange(FRESH_BITS)[None] & 1
        slow = jnp.tile(self._slow_bits(ctx)[None], (len(fresh), 1))
        inputs = jnp.hstack([slow, fresh]).astype(jnp.float32)
        table = Batch(inputs, target(inputs, ctx.at(purpose="target", task=0).key))
        drawn = jax.random.randint(ctx.key, (self.examples,), 0, len(fresh))
        return LazyBatch(self.examples, lambda rows: table.take(drawn[rows]))

    def loss(self, outputs: jax.Array, labels: jax.Array) -> jax.Array:
        return jnp.square(outputs[:, 0] - labels).mean()

    def measure(self, outputs: jax.Array, labels: jax.Array) -> Metrics:
        return {"error": self.loss(outputs, labels)}

    def recipe_defaults(self, optimizer: str | None) -> Defaults:
        published = {"lr": 0.01, "momentum": 0.9 if optimizer == "adam" else 0.0}
        own = super().recipe_defaults(optimizer).shared
        return Defaults({"speed": self.speed, **published, **own})

    def _slow_bits(self, ctx: Context) -> jax.Array:
        def key(task: Any) -> jax.Array:
            return ctx.at(purpose="slow bits", task=task).key

        def flip(task: jax.Array, bits: jax.Array) -> jax.Array:
            return bits ^ (jnp.arange(SLOW_BITS) == jax.random.randint(key(task), (), 0, SLOW_BITS))

        bits = jax.random.bernoulli(key(0 if self.flips_one else ctx.task), shape=(SLOW_BITS,))
        return jax.lax.fori_loop(1, ctx.task + 1, flip, bits) if self.flips_one else bits


def target(inputs: jax.Array, key: jax.Array) -> jax.Array:
    """A layer of threshold units and a linear output, with every weight and bias +1 or -1."""
    hidden_key, output_key = jax.random.split(key)
    hidden = jax.random.rademacher(hidden_key, (BITS + 1, TARGET_UNITS), jnp.float32)
    output = jax.random.rademacher(output_key, (TARGET_UNITS + 1,), jnp.float32)
    weights, bias = hidden[:-1], hidden[-1:]
    # The code's offset. The article counts the negative weights, which differs where bias is -1.
    offset = (BITS - weights.sum(0, keepdims=True) + bias) / 2
    fires = inputs @ weights + bias > THRESHOLD * (BITS + 1) - offset
    return fires @ output[:-1] + output[-1]
