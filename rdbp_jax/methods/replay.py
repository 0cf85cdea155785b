"""Replay of stored images (Chaudhry et al., arXiv:1902.10486)."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from rdbp_jax.errors import require_non_negative, require_positive
from rdbp_jax.learner import HEAD, Batch, Context, Method, Metrics, Net, Params, Step


class Buffer(NamedTuple):
    """A slot a task. A new task takes the slot of the oldest."""

    images: jax.Array  # [slot, row, H, W, C]
    labels: jax.Array
    heads: Params


@dataclasses.dataclass(frozen=True)
class Replay(Method):
    """Add the loss of stored rows to the batch's, each under its own task's frozen head.

    Where a benchmark keeps one head, they go through that head and train it.

    Attributes:
      weight: of that term, beside the mean loss of the batch.
      per_class: how many training images of each class are stored.
      tasks: of how many of the latest tasks.
      new_per_stored: a step draws one stored image for every so many new ones.
    """

    weight: float = 0.1
    per_class: int = 10
    tasks: int = 20
    new_per_stored: int = 5

    def __post_init__(self) -> None:
        require_non_negative(replay_weight=self.weight)
        require_positive(stored_per_class=self.per_class, stored_tasks=self.tasks)
        require_positive(new_per_stored=self.new_per_stored)

    def init(self, net: Net, ctx: Context) -> Buffer:
        count = len(ctx.benchmark.sample_rows(ctx.key, self.per_class))
        rows = (jax.ShapeDtypeStruct((count, *x.shape), x.dtype) for x in ctx.benchmark.example)
        entry = Buffer(*rows, _head(net, ctx))  # type: ignore[call-arg, arg-type]
        return jax.tree.map(lambda x: jnp.zeros((self.tasks, *x.shape), x.dtype), entry)

    def extra_loss(self, state: Buffer, net: Net, step: Step, ctx: Context) -> jax.Array:
        count, rows = math.ceil(len(step.logits) / self.new_per_stored), state.labels.shape[1]
        filled = jnp.minimum(ctx.task, self.tasks)
        slot, row = jnp.divmod(jax.random.randint(ctx.key, (count,), 0, filled * rows), rows)

        def under(head: Params) -> jax.Array:
            return ctx.forward(net._replace(params=net.params | head), state.images[slot, row])[0]

        # The trunk does not depend on the head, so it runs once however many heads there are.
        heads = jax.tree.map(lambda stored: stored[slot], state.heads)
        logits = jax.vmap(under, axis_size=count)(heads).diagonal().T
        return jnp.where(filled > 0, self.weight, 0) * ctx.benchmark.loss(
            logits, state.labels[slot, row]
        )

    def end_task(
        self, state: Buffer, net: Net, data: Batch, ctx: Context
    ) -> tuple[Buffer, Metrics]:
        rows = ctx.benchmark.sample_rows(ctx.key, self.per_class)
        slot, entry = jnp.mod(ctx.task, self.tasks), Buffer(*data.take(rows), _head(net, ctx))
        return jax.tree.map(lambda stored, new: stored.at[slot].set(new), state, entry), {}


def _head(net: Net, ctx: Context) -> Params:
    return {HEAD: net.params[HEAD]} if ctx.benchmark.resets_head else {}
