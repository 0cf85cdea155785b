"""RDBP's training step in PyTorch: the yardstick of ``benchmark.py``.

``plain`` does the work as the published code does: eager, channels first, and the activation
before pooling. ``tuned`` is the fastest form we know: channels last, pooling first, a batched
optimizer, and on a CPU a single-threaded process a core. Neither scores, loads data or saves.
"""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable

import torch
from torch import nn

from rdbp_jax.protocol import Protocol

HINGE, DECREASE = -3.0, 0.15
BATCHES, SECONDS = 12, 4.0


def milliseconds_per_seed_step(style: str, protocol: Protocol, device: str, cores: int) -> float:
    processes = cores if style == "tuned" and device == "cpu" else 1
    # glibc would hand large buffers back after every step, and PyTorch would pay in page faults.
    os.environ["MALLOC_MMAP_THRESHOLD_"] = str(32 << 20)
    os.environ["MALLOC_TRIM_THRESHOLD_"] = str(1 << 30)
    job = (style == "tuned", protocol.width, protocol.batch_size, device, processes > 1)
    with multiprocessing.get_context("spawn").Pool(processes) as pool:
        seconds = pool.starmap(_seconds_per_step, [job] * processes, chunksize=1)
    return 1000 * statistics.mean(seconds) / processes


def _reludown(x: torch.Tensor) -> torch.Tensor:
    return torch.relu(x) - torch.relu(HINGE - x)


def _training_step(tuned: bool, width: float, device: str) -> Callable[..., torch.Tensor]:
    narrow, middle, wide = (round(units * width) for units in (32, 64, 128))
    convolutions = [
        nn.Conv2d(3, narrow, 5),
        nn.Conv2d(narrow, middle, 3),
        nn.Conv2d(middle, wide, 3),
    ]
    dense, head = [nn.Linear(4 * wide, wide), nn.Linear(wide, wide)], nn.Linear(wide, 2)
    memory_format = torch.channels_last if tuned else torch.contiguous_format
    network = nn.Sequential(*convolutions, *dense, head).to(device, memory_format=memory_format)
    sgd = torch.optim.SGD(network.parameters(), 0.01, 0.9, foreach=True if tuned else None)
    factors = [
        (parameter, 1 - DECREASE * (len(network) - 1 - index))
        for index, layer in enumerate(network)
        for parameter in layer.parameters()
    ]
    pool = nn.MaxPool2d(2)

    def step(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        h = images.contiguous(memory_format=memory_format)
        for layer in convolutions:
            h = _reludown(pool(layer(h))) if tuned else pool(_reludown(layer(h)))
        h = h.flatten(1)
        for layer in dense:
            h = _reludown(layer(h))
        loss = nn.functional.cross_entropy(head(h), labels)
        sgd.zero_grad()
        loss.backward()
        for parameter, factor in factors:
            parameter.grad.mul_(factor)
        sgd.step()
        return loss

    return step


def _seconds_per_step(
    tuned: bool, width: float, batch: int, device: str, one_thread: bool
) -> float:
    if one_thread:
        torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    step = _training_step(tuned, width, device)
    images = torch.normal(0.0, 0.26, (BATCHES * batch, 3, 32, 32), device=device)
    labels = torch.randint(0, 2, (len(images),), device=device)

    epochs: list[float] = []
    while len(epochs) < 4 or sum(epochs[1:]) < SECONDS:
        started = time.perf_counter()
        order = torch.randperm(len(images), device=device).view(BATCHES, batch)
        losses = [step(images[rows], labels[rows]).detach() for rows in order]
        losses[-1].item()  # Waits for an accelerator.
        epochs.append(time.perf_counter() - started)
    return statistics.median(epochs[1:]) / BATCHES  # The first epoch only warms up.
