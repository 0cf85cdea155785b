"""ReDo on a small transformer, with Flax's own `TrainState`.

python experiments/own_loop/transformer_redo.py

Each task is to map each token to its place in a new random permutation.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax.training.train_state import TrainState

import rdbp_jax

TOKENS, LENGTH = 64, 32


class Transformer(nn.Module):
    width: int = 64
    blocks: int = 2

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        x = nn.Embed(TOKENS, self.width)(tokens)
        for block in range(self.blocks):
            x += nn.MultiHeadAttention(4)(nn.LayerNorm()(x), mask=nn.make_causal_mask(tokens))
            hidden = nn.relu(nn.Dense(4 * self.width, name=f"up{block}")(nn.LayerNorm()(x)))
            x += nn.Dense(self.width, name=f"down{block}")(hidden)
        return nn.Dense(TOKENS)(nn.LayerNorm()(x))


def make_state(model: nn.Module, tokens: jax.Array, wrap: Any) -> TrainState:
    variables = jax.jit(model.init)(jax.random.key(0), tokens)
    units = rdbp_jax.find_units(model.apply, variables, tokens)
    observed = rdbp_jax.with_features(model.apply, units)
    return TrainState.create(apply_fn=observed, params=variables, tx=wrap(optax.adam(3e-2), units))


@jax.jit
def step(state: TrainState, tokens: jax.Array, following: jax.Array) -> Any:
    def loss(params: Any) -> Any:
        logits, features = state.apply_fn(params, tokens)
        return optax.softmax_cross_entropy_with_integer_labels(logits, following).mean(), features

    (mean, features), grads = jax.value_and_grad(loss, has_aux=True)(state.params)
    # `apply_gradients` passes on no keywords, so the features ride along with the gradient.
    return state.apply_gradients(grads=(grads, features)), mean


def with_redo(optimizer: Any, units: Any) -> Any:
    return rdbp_jax.redo(optimizer, units, threshold=0.1, every_steps=100)


def main(model: Any = None, tasks: int = 10, steps: int = 70) -> tuple[float, int]:
    """Returns the last loss, and how many units were reset."""
    tokens = jax.random.randint(jax.random.key(1), (16, LENGTH), 0, TOKENS)
    state = make_state(model or Transformer(), tokens, with_redo)
    for task in range(tasks):
        following = jax.random.permutation(jax.random.key(task), jnp.arange(TOKENS))[tokens]
        for _ in range(steps):
            state, loss = step(state, tokens, following)
        dormant = rdbp_jax.diagnose(state.apply_fn(state.params, tokens)[1])[
            "params/up0/kernel/dormant"
        ]
        resets = int(sum(state.opt_state.tally.resets.values()))  # type: ignore[union-attr]
        print(f"task {task}: loss {loss:.3f}, {dormant:.0%} of up0 dormant, {resets} units reset")
    return float(loss), resets


if __name__ == "__main__":
    main()
