"""Steps on one example at a time, on random data: the yardsticks of the online benchmarks.

``backprop`` and ``cbp`` do the work that Dohare et al.'s PyTorch loop does. ``scan`` is the
textbook ``lax.scan`` over Flax and optax, and records nothing but its hits.
"""

import itertools
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

SECONDS, LR = 3.0, 0.003
DECAY, RATE, MATURITY = 0.99, 1e-4, 100


def microseconds_a_step(style: str, sizes: Sequence[int], device: str, cores: int) -> float:
    """With a single-threaded process on each core, so that the whole machine works for both."""
    jobs = [(style, sizes, device, core) for core in range(cores)]
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        return 1e6 * statistics.mean(pool.starmap(_seconds_a_step, jobs, chunksize=1)) / cores


def _seconds_a_step(style: str, sizes: Sequence[int], device: str, core: int) -> float:
    if device == "cpu" and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[core]})
    random, count = np.random.default_rng(0), max(200, 100_000 // max(sizes[1], 50))
    # As in MNIST, a fifth of the inputs are lit.
    inputs = np.float32(random.random((count, sizes[0])) < 0.2)
    labels = random.integers(0, max(sizes[-1], 2), count)
    train = (
        _scan(sizes, inputs, labels)
        if style == "scan"
        else _loop(style, sizes, inputs, labels, device)
    )
    passes: list[float] = []
    while len(passes) < 4 or sum(passes[1:]) < SECONDS:
        started = time.perf_counter()
        train()
        passes.append(time.perf_counter() - started)
    return statistics.median(passes[1:]) / count  # The first pass only warms up.


def _scan(sizes: Sequence[int], inputs: Any, labels: Any) -> Callable[[], object]:
    import flax.linen as nn
    import jax
    import optax

    layers: list[Any] = [part for units in sizes[1:] for part in (nn.Dense(units), nn.relu)]
    network, sgd = nn.Sequential(layers[:-1]), optax.sgd(LR)
    params = network.init(jax.random.key(0), inputs[:1])

    def loss(params: Any, x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        logits = network.apply(params, x)
        hit = jax.numpy.argmax(logits) == y  # type: ignore[arg-type]
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean(), hit  # type: ignore[arg-type]

    def step(state: Any, example: Any) -> tuple[Any, jax.Array]:
        grads, hit = jax.grad(loss, has_aux=True)(state[0], *example)
        updates, opt_state = sgd.update(grads, state[1])
        return (optax.apply_updates(state[0], updates), opt_state), hit

    scan = jax.jit(lambda state, examples: jax.lax.scan(step, state, examples))
    examples = jax.device_put((inputs[:, None], labels[:, None]))
    return lambda: jax.block_until_ready(scan((params, sgd.init(params)), examples))


def _loop(
    style: str, sizes: Sequence[int], inputs: Any, labels: Any, device: str
) -> Callable[[], object]:
    import torch
    from torch.nn import functional as F

    torch.set_num_threads(1)
    layers = [torch.nn.Linear(*pair, device=device) for pair in itertools.pairwise(sizes)]
    sgd = torch.optim.SGD([value for layer in layers for value in layer.parameters()], LR)
    x, y = torch.tensor(inputs, device=device), torch.tensor(labels, device=device)
    scores, regresses = torch.zeros(len(x), device=device), sizes[-1] == 1
    y = y[:, None].float() if regresses else y
    resets = [_resets(*pair) for pair in itertools.pairwise(layers) if style == "cbp"]

    def train() -> float:
        for i in range(len(x)):
            features, label = [x[i : i + 1]], y[i : i + 1]
            for layer in layers[:-1]:
                features.append(layer(features[-1]).relu())
            outputs = layers[-1](features[-1])
            loss = (F.mse_loss if regresses else F.cross_entropy)(outputs, label)
            sgd.zero_grad()
            loss.backward()
            sgd.step()
            with torch.no_grad():
                for reset, seen in zip(resets, features[1:], strict=False):
                    reset(seen)
                scores[i] = loss if regresses else (outputs.argmax(1) == label).float().mean()
        return scores[-1].item()  # Waits for an accelerator.

    return train


def _resets(layer: Any, reader: Any) -> Callable[[Any], None]:
    """Continual backprop for one layer. The published step keeps both of its utilities' terms."""
    import torch

    age, utility, mean = torch.zeros(3, layer.out_features, device=layer.weight.device)
    owed, bound = 0.0, (6 / layer.in_features) ** 0.5

    def step(features: torch.Tensor) -> None:
        nonlocal owed
        correction = 1 - DECAY ** age.add_(1)
        usual = mean.mul_(DECAY).add_((1 - DECAY) * features.mean(0)) / correction
        outgoing, incoming = reader.weight.abs().mean(0), layer.weight.abs().mean(1)
        latest = outgoing * (features - usual).abs().mean(0) / incoming
        ranked = utility.mul_(DECAY).add_((1 - DECAY) * latest) / correction
        [mature] = torch.where(age > MATURITY)
        due, owed = divmod(owed + RATE * len(mature), 1)
        if due:
            chosen = mature[ranked[mature].topk(int(due), largest=False).indices]
            layer.weight[chosen] = layer.weight[chosen].uniform_(-bound, bound)
            for values in (layer.bias, reader.weight.T, age, utility, mean):
                values[chosen] = 0

    return step
