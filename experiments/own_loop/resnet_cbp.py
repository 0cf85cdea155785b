"""Continual backprop with Adam on a ResNet-18, in an ordinary Flax loop.

python experiments/own_loop/resnet_cbp.py

Each task gives the same random images new random labels. The three marked lines are all that the
resets add.
"""

from typing import Any

import jax
import optax

import rdbp_jax


def make_step(model: Any, variables: Any, images: jax.Array, wrap: Any) -> tuple[Any, Any]:
    """A jitted training step, and the state that it starts from."""

    @rdbp_jax.fast_layers  # Optional: on a CPU it is faster than XLA's own convolutions.
    def forward(params: Any, stats: Any, images: jax.Array) -> Any:
        own = {"params": params, "batch_stats": stats}
        return model.apply(own, images, train=True, mutable="batch_stats")

    params, stats = variables["params"], variables["batch_stats"]
    units = rdbp_jax.find_units(forward, params, stats, images)  # 1
    observed = rdbp_jax.with_features(forward, units)  # 2
    tx = wrap(optax.adam(1e-3), units)  # 3

    def loss(params: Any, stats: Any, images: jax.Array, labels: jax.Array) -> Any:
        (logits, changed), features = observed(params, stats, images)
        mean = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
        return mean, (changed["batch_stats"], features)

    @jax.jit
    def step(state: Any, images: jax.Array, labels: jax.Array) -> Any:
        params, stats, opt_state = state
        gradient = jax.value_and_grad(loss, has_aux=True)
        (mean, (stats, features)), grads = gradient(params, stats, images, labels)
        updates, opt_state = tx.update(grads, opt_state, params, features=features)
        return (optax.apply_updates(params, updates), stats, opt_state), mean

    return step, (params, stats, tx.init(params))


def with_cbp(optimizer: Any, units: Any) -> Any:
    return rdbp_jax.continual_backprop(optimizer, units, replacement_rate=1e-3, maturity=20)


def main(model: Any = None, tasks: int = 5, steps: int = 40) -> tuple[float, int]:
    """Returns the last loss, and how many units were reset."""
    model = model or rdbp_jax.ResNet(width=0.25, classes=10)
    images = jax.random.normal(jax.random.key(0), (32, 16, 16, 3))
    step, state = make_step(model, jax.jit(model.init)(jax.random.key(1), images), images, with_cbp)
    for task in range(tasks):
        labels = jax.random.randint(jax.random.key(task), (len(images),), 0, 10)
        for _ in range(steps):
            state, loss = step(state, images, labels)
        resets = int(sum(state[2].tally.resets.values()))
        print(f"task {task}: loss {loss:.3f}, {resets} units reset so far")
    return float(loss), resets


if __name__ == "__main__":
    main()
