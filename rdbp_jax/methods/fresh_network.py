"""Methods that start the whole network again."""

import dataclasses
from typing import Any

from rdbp_jax.learner import Batch, Context, Method, Net


@dataclasses.dataclass(frozen=True)
class FreshNetwork(Method):
    """A new network for each task, with its random head and a new optimizer state."""

    def start_task(self, state: Any, net: Net, data: Batch, ctx: Context) -> tuple[Any, Net, Batch]:
        return state, ctx.learner.new_net(ctx.key, ctx.image_shape), data
