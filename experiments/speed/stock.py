"""RDBP on the paper's network as a Flax user would write it, with none of our layers."""

from typing import Any

import flax.linen as nn
import jax

from rdbp_jax import Learner, extends, recipes, reludown


class Stock(nn.Module):
    width: float
    activation: Any = reludown

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for units, size in ((32, 5), (64, 3), (128, 3)):
            x = nn.Conv(round(units * self.width), (size, size), padding="VALID")(x)
            x = nn.max_pool(self.activation(x), (2, 2), (2, 2))
        x = x.reshape(len(x), -1)
        for _ in range(2):
            x = self.activation(nn.Dense(round(128 * self.width))(x))
        return nn.Dense(2, name="head")(x)


@extends(recipes.rdbp)
def stock(**base: Any) -> Learner:
    return recipes.rdbp(**base | {"model": Stock(base["width"])})
