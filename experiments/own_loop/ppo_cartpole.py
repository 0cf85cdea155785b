"""PPO on a CartPole whose observations shift with each task (Tang et al., C-CHAIN, ICML 2025).

python experiments/own_loop/ppo_cartpole.py --method=l2_init

The method decides only the activation and the line that makes the optimizer.
"""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from absl import app, flags

import rdbp_jax

STEPS, LONGEST_EPISODE, EPOCHS, BATCH, DISCOUNT, GAE = 800, 400, 5, 32, 0.99, 0.95
LEAKY = functools.partial(nn.leaky_relu, negative_slope=0.1)
ADAM = optax.adam(1e-3)
METHODS: dict[str, Any] = {
    "plain": (LEAKY, lambda units, seed: ADAM),
    "l2_init": (LEAKY, lambda units, seed: optax.chain(rdbp_jax.l2_init(1e-3), ADAM)),
    "reludown": (rdbp_jax.reludown, lambda units, seed: ADAM),
    "cbp": (LEAKY, lambda units, seed: rdbp_jax.continual_backprop(ADAM, units, seed=seed)),
}


class Agent(nn.Module):
    activation: Any

    @nn.compact
    def __call__(self, observations: jax.Array) -> tuple[jax.Array, jax.Array]:
        logits = rdbp_jax.MLP((256,) * 3, 2, self.activation, name="policy")(observations)
        return logits, rdbp_jax.MLP((256,) * 3, 1, self.activation, name="value")(observations)[
            :, 0
        ]


def cartpole(state: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
    """One step of 0.02 seconds (Barto, Sutton and Anderson, 1983), and whether the pole is lost."""
    _, speed, angle, spin = state
    push = (20 * action - 10 + 0.05 * spin**2 * jnp.sin(angle)) / 1.1
    turn = (9.8 * jnp.sin(angle) - jnp.cos(angle) * push) / (2 / 3 - jnp.cos(angle) ** 2 / 22)
    state += 0.02 * jnp.stack([speed, push - turn * jnp.cos(angle) / 22, spin, turn])
    return state, (jnp.abs(state[0]) > 2.4) | (jnp.abs(state[2]) > jnp.radians(12))


def roll_out(forward: Any, params: Any, shift: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
    """An iteration's rows to train on, and its mean episode return."""
    starts = jax.random.uniform(key, (STEPS + 1, 4), minval=-0.05, maxval=0.05)
    noise = jax.random.gumbel(jax.random.fold_in(key, 1), (STEPS, 2))

    def act(now: Any, drawn: Any) -> Any:
        (state, age), (start, noise) = now, drawn
        action = (forward(params, (state + shift)[None])[0][0] + noise).argmax()
        after, lost = cartpole(state, action)
        ends = lost | (age + 1 == LONGEST_EPISODE)
        now = jnp.where(ends, start, after), jnp.where(ends, 0, age + 1)
        return now, (state + shift, action, after + shift, lost, ends)

    _, (seen, actions, after, lost, ends) = jax.lax.scan(act, (starts[0], 0), (starts[1:], noise))
    (logits, values), ends = forward(params, seen), ends.at[-1].set(True)
    next_values = jnp.where(lost, 0, forward(params, after)[1])

    def back(later: Any, row: Any) -> Any:
        value, next_value, end = row
        advantage = 0.05 + DISCOUNT * (next_value + GAE * jnp.where(end, 0, later[0])) - value
        both = advantage, 0.05 + DISCOUNT * jnp.where(end, next_value, later[1])
        return both, both

    _, (gains, returns) = jax.lax.scan(back, (0.0, 0.0), (values, next_values, ends), reverse=True)
    chosen = nn.log_softmax(logits)[jnp.arange(STEPS), actions]
    gains = (gains - gains.mean()) / (gains.std() + 1e-8)
    return (seen, actions, chosen, gains, returns), STEPS / ends.sum()


def train(method: str, seed: int, tasks: int, iterations: int) -> jax.Array:
    """Each task's mean return."""
    activation, optimizer = METHODS[method]
    agent, (init_key, shift_key, key) = Agent(activation), jax.random.split(jax.random.key(seed), 3)
    params = agent.init(init_key, jnp.zeros((1, 4)))
    units = rdbp_jax.find_units(agent.apply, params, jnp.zeros((BATCH, 4)))
    observed, tx = rdbp_jax.with_features(agent.apply, units), optimizer(units, seed)

    def loss(params: Any, rows: Any) -> Any:
        seen, actions, chosen, gains, returns = rows
        (logits, values), features = observed(params, seen)
        odds = nn.log_softmax(logits)
        ratio = jnp.exp(odds[jnp.arange(BATCH), actions] - chosen)
        gain = jnp.minimum(ratio * gains, ratio.clip(0.8, 1.2) * gains).mean()
        entropy = -(jnp.exp(odds) * odds).sum(1).mean()
        return 0.5 * jnp.square(values - returns).mean() - gain - 0.01 * entropy, features

    def update(state: Any, rows: Any) -> Any:
        params, opt_state = state
        grads, features = jax.grad(loss, has_aux=True)(params, rows)
        updates, opt_state = tx.update(grads, opt_state, params, features=features)
        return (optax.apply_updates(params, updates), opt_state), None

    def iterate(state: Any, task: Any) -> Any:
        shift, (play_key, order_key) = task[0], jax.random.split(task[1])
        rows, score = roll_out(agent.apply, state[0], shift, play_key)
        places = jnp.tile(jnp.arange(STEPS), (EPOCHS, 1))
        order = jax.random.permutation(order_key, places, 1, independent=True).reshape(-1, BATCH)
        return jax.lax.scan(update, state, jax.tree.map(lambda x: x[order], rows))[0], score

    shifts = (2 * jax.random.normal(shift_key, (tasks, 4))).at[0].set(0).repeat(iterations, 0)
    stream = shifts, jax.random.split(key, len(shifts))
    _, scores = jax.lax.scan(iterate, (params, tx.init(params)), stream)
    return scores.reshape(tasks, iterations).mean(1)


if __name__ == "__main__":
    METHOD = flags.DEFINE_enum("method", "l2_init", list(METHODS), "how to keep plasticity")
    SEEDS = flags.DEFINE_list("seeds", "0,1,2,3,4", "which seeds")
    TASKS = flags.DEFINE_integer("tasks", 10, "each has a new shift")
    ITERATIONS = flags.DEFINE_integer("iterations", 200, "of 800 steps, in each task")

    def main(_: list[str]) -> None:
        for seed in SEEDS.value:
            scores = train(METHOD.value, int(seed), TASKS.value, ITERATIONS.value)
            by_task = " ".join(f"{score:.0f}" for score in scores)
            print(f"{METHOD.value}, seed {seed}: return {scores.mean():.1f}; by task {by_task}")

    app.run(main)
