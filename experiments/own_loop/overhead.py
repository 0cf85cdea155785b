"""Times what each rule adds to a step of the two examples at batch 64, and `find_units` itself.

python experiments/own_loop/overhead.py
"""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import resnet_cbp
import transformer_redo

import rdbp_jax

BATCH, ROUNDS, ROUND_SECONDS = 64, 9, 0.3
RULES = {
    "plain": lambda optimizer, units: optimizer,
    "continual_backprop": rdbp_jax.continual_backprop,
    "redo": rdbp_jax.redo,
    "snr": rdbp_jax.snr,
}


class ResNet50(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def conv(x: jax.Array, channels: int, size: int, stride: int = 1) -> jax.Array:
            return nn.BatchNorm(False)(nn.Conv(channels, (size, size), stride, use_bias=False)(x))

        x = nn.max_pool(nn.relu(conv(x, 64, 7, 2)), (3, 3), (2, 2), "SAME")
        for stage, blocks in enumerate((3, 4, 6, 3)):
            for block in range(blocks):
                width, stride = 64 * 2**stage, 2 if stage and not block else 1
                y = nn.relu(conv(nn.relu(conv(x, width, 1)), width, 3, stride))
                x = nn.relu(conv(y, 4 * width, 1) + (x if block else conv(x, 4 * width, 1, stride)))
        return nn.Dense(1000)(x.mean((1, 2)))


def compare(title: str, contenders: dict[str, tuple[Callable[[Any], Any], Any]]) -> None:
    """The contenders take turns, and each ratio is taken within a round."""
    states = {
        name: jax.block_until_ready(step(first)[0]) for name, (step, first) in contenders.items()
    }
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, (step, _) in contenders.items():
            started, count = time.perf_counter(), 0
            while time.perf_counter() - started < ROUND_SECONDS:
                states[name], count = jax.block_until_ready(step(states[name])[0]), count + 1
            times[name].append((time.perf_counter() - started) / count)
    plain = times.pop("plain")
    print(f"{title}: {1000 * statistics.median(plain):.1f} ms a plain step")
    for name, own in times.items():
        ratio = statistics.median(a / b for a, b in zip(own, plain, strict=True))
        print(f"  {name:<20}{ratio - 1:+.0%}", flush=True)


def time_resnet() -> None:
    model, key = rdbp_jax.ResNet(width=0.25, classes=10), jax.random.key(0)
    images, labels = jax.random.normal(key, (BATCH, 32, 32, 3)), jnp.arange(BATCH) % 10
    variables, contenders = jax.jit(model.init)(key, images), {}
    for name, wrap in RULES.items():
        step, state = resnet_cbp.make_step(model, variables, images, wrap)
        contenders[name] = functools.partial(step, images=images, labels=labels), state
    compare("ResNet-18 at a quarter of its width, on 32x32 images", contenders)  # type: ignore[arg-type]


def time_transformer() -> None:
    tokens = jax.random.randint(jax.random.key(0), (BATCH, transformer_redo.LENGTH), 0, 64)
    step = functools.partial(transformer_redo.step, tokens=tokens, following=tokens[:, ::-1])
    make = functools.partial(transformer_redo.make_state, transformer_redo.Transformer(), tokens)
    rules = RULES | {"plain": lambda optimizer, units: _without_features(optimizer)}
    compare("The transformer", {name: (step, make(wrap)) for name, wrap in rules.items()})


def _without_features(optimizer: Any) -> Any:
    return type(optimizer)(optimizer.init, lambda pair, *rest: optimizer.update(pair[0], *rest))


def time_finding() -> None:
    images = jax.ShapeDtypeStruct((BATCH, 224, 224, 3), jnp.float32)
    variables = jax.eval_shape(ResNet50().init, jax.random.key(0), images)
    forward = functools.partial(ResNet50().apply, mutable="batch_stats")
    started = time.perf_counter()
    units = rdbp_jax.find_units(forward, variables, images)
    print(f"find_units on ResNet-50: {len(units)} layers in {time.perf_counter() - started:.2f} s")


if __name__ == "__main__":
    print(f"Device: {jax.devices()[0].device_kind}. Random inputs, batch {BATCH}.")
    time_finding()
    time_transformer()
    time_resnet()
