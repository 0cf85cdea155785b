"""Training steps in PyTorch: the yardsticks of ``benchmark.py``. None scores, loads data or saves.

``plain`` does RDBP's work as the published code does: eager, channels first, and the activation
before pooling. ``tuned`` has channels last, pooling first, a batched optimizer, and on a CPU a
single-threaded process a core. ``graphs`` replays the tuned step from a CUDA graph, which holds
every seed on a stream of its own. ``replay`` is plain ReLU with a step of the VAE. ``resnet``
is ResNet-18 in eager mode.
"""

import copy
import itertools
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import psutil
import torch
from torch import nn
from torch.nn import functional as F

from speed.commands import peak_bytes

if TYPE_CHECKING:  # PyTorch's processes must not import JAX, which would count as their memory.
    from rdbp_jax.benchmarks import ContinualImageNet

HINGE, DECREASE = -3.0, 0.15
BATCHES, SECONDS = 12, 4.0
KEEP_BUFFERS = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}

Step = Callable[[torch.Tensor, torch.Tensor], None]


def milliseconds_per_seed_step(
    style: str, protocol: "ContinualImageNet", device: str, cores: int, seeds: int
) -> float:
    processes = min(cores, seeds) if style == "tuned" and device == "cpu" else 1
    # glibc would hand large buffers back after every step, and PyTorch would pay in page faults.
    os.environ.update(KEEP_BUFFERS)
    job = (style, protocol.width, protocol.batch_size, device, processes > 1, seeds)
    with multiprocessing.get_context("spawn").Pool(processes) as pool:
        seconds = pool.starmap(_seconds_per_step, [job] * processes, chunksize=1)
    return 1000 * statistics.mean(seconds) / processes


def peak_bytes_of(style: str, protocol: "ContinualImageNet", device: str) -> int:
    """Of a whole process that trains, with the allocator as users have it."""
    for name in KEEP_BUFFERS:
        os.environ.pop(name, None)
    job = (style, protocol.width, protocol.batch_size, device, False, 1)
    process = multiprocessing.get_context("spawn").Process(target=_seconds_per_step, args=job)
    process.start()
    return peak_bytes(psutil.Process(process.pid), process.is_alive)


def errors(device: str, batch: int) -> tuple[float, float]:
    """Of the logits and of the gradient under PyTorch's default precision, against float64."""
    torch.manual_seed(0)
    network, images = Classifier(1.0, "plain"), torch.normal(0.0, 0.26, (batch, 3, 32, 32))
    results = []
    for where in ((device, torch.float32), ("cpu", torch.float64)):
        own = copy.deepcopy(network).to(*where)
        logits = own(images.to(*where))
        F.cross_entropy(logits, torch.arange(batch, device=where[0]) % 2).backward()
        gradient = torch.cat([parameter.grad.flatten() for parameter in own.parameters()])
        results.append([value.detach().cpu().double() for value in (logits, gradient)])
    logits, gradient = (float((a - b).norm() / b.norm()) for a, b in zip(*results, strict=True))
    return logits, gradient


def _reludown(x: torch.Tensor) -> torch.Tensor:
    return torch.relu(x) - torch.relu(HINGE - x)


class Classifier(nn.Module):
    def __init__(self, width: float, style: str) -> None:
        super().__init__()
        narrow, middle, wide = (round(units * width) for units in (32, 64, 128))
        sizes = (3, narrow, 5), (narrow, middle, 3), (middle, wide, 3)
        dense = nn.Linear(4 * wide, wide), nn.Linear(wide, wide), nn.Linear(wide, 2)
        self.layers = nn.ModuleList([*(nn.Conv2d(*size) for size in sizes), *dense])
        self.activation = torch.relu if style == "replay" else _reludown
        self.tuned = style in ("tuned", "graphs")
        self.layout = torch.channels_last if self.tuned else torch.contiguous_format

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        h, act = images.contiguous(memory_format=self.layout), self.activation
        *convolutions, first, second, head = self.layers
        for layer in convolutions:
            h = act(F.max_pool2d(layer(h), 2)) if self.tuned else F.max_pool2d(act(layer(h)), 2)
        return head(act(second(act(first(h.flatten(1))))))


def _classifier_step(style: str, width: float, device: str) -> Step:
    network = Classifier(width, style)
    network.to(device, memory_format=network.layout)
    sgd = torch.optim.SGD(network.parameters(), 0.01, 0.9, foreach=network.tuned or None)
    factors = [
        (parameter, 1 - DECREASE * depth)
        for depth, layer in enumerate(reversed(network.layers))
        for parameter in layer.parameters()
        if style != "replay"
    ]

    def step(images: torch.Tensor, labels: torch.Tensor) -> None:
        sgd.zero_grad()
        F.cross_entropy(network(images), labels).backward()
        for parameter, factor in factors:
            parameter.grad.mul_(factor)
        sgd.step()

    return step


class Block(nn.Module):
    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        stride = 1 if inputs == channels else 2
        self.first, self.second = _conv(inputs, channels, 3, stride), _conv(channels, channels, 3)
        self.shortcut = nn.Identity() if stride == 1 else _conv(inputs, channels, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.second(self.first(x).relu_()) + self.shortcut(x)).relu_()


def _conv(inputs: int, channels: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, channels, size, stride, size // 2), nn.BatchNorm2d(channels)
    )


def _resnet_step(device: str) -> Step:
    blocks = (
        Block(*pair) for pair in itertools.pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512))
    )
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 2)
    network = nn.Sequential(_conv(3, 64, 3), nn.ReLU(inplace=True), *blocks, *head).to(device)
    sgd = torch.optim.SGD(network.parameters(), 0.01, 0.9)

    def step(images: torch.Tensor, labels: torch.Tensor) -> None:
        sgd.zero_grad()
        F.cross_entropy(network(images), labels).backward()
        sgd.step()

    return step


def _vae_step(width: float, device: str) -> Step:
    a, b, c = (round(units * width) for units in (32, 64, 128))
    down = [nn.Conv2d(*pair, 4, 2, 1) for pair in ((4, a), (a, b), (b, c))]
    up = [nn.ConvTranspose2d(*pair, 4, 2, 1) for pair in ((c, b), (b, a), (a, 3))]
    encoder = nn.Sequential(*(m for layer in down for m in (layer, nn.ReLU())), nn.Flatten())
    encoder.append(nn.Linear(16 * c, 2 * c)).to(device)
    decoder = nn.Sequential(nn.Linear(c + 2, 16 * c), nn.Unflatten(1, (c, 4, 4)))
    decoder.extend([up[0], nn.ReLU(), up[1], nn.ReLU(), up[2]]).to(device)
    adam = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], 1e-3)

    def step(images: torch.Tensor, labels: torch.Tensor) -> None:
        pixels, plane = (images + 0.5).clamp(0, 1), labels.view(-1, 1, 1, 1).expand(-1, 1, 32, 32)
        mean, log_variance = encoder(torch.cat([pixels, plane], 1)).chunk(2, 1)
        latents = mean + torch.exp(log_variance / 2) * torch.randn_like(mean)
        logits = decoder(torch.cat([latents, F.one_hot(labels, 2)], 1))
        misfit = F.binary_cross_entropy_with_logits(logits, pixels, reduction="sum")
        divergence = (mean**2 + log_variance.exp() - 1 - log_variance).sum() / 2
        adam.zero_grad()
        ((misfit + divergence) / len(labels)).backward()
        adam.step()

    return step


def _graphed(steps: list[Callable[[], None]]) -> Callable[[], None]:
    torch.backends.cudnn.benchmark = True
    streams = [torch.cuda.Stream() for _ in steps]

    def side_by_side() -> None:
        for stream, step in zip(streams, steps, strict=True):
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                step()
        for stream in streams:
            torch.cuda.current_stream().wait_stream(stream)

    for _ in range(3):  # Capturing needs the optimizer's state and cuDNN's choices to exist.
        side_by_side()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        side_by_side()
    return graph.replay


def _seconds_per_step(
    style: str, width: float, batch: int, device: str, one_thread: bool, seeds: int
) -> float:
    if one_thread:
        torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    batches = 3 if (style, device) == ("resnet", "cpu") else BATCHES
    images = torch.normal(0.0, 0.26, (batches * batch, 3, 32, 32), device=device)
    labels = torch.randint(0, 2, (len(images),), device=device)
    rows = torch.arange(batch, device=device)

    def one_seed() -> Callable[[], None]:
        parts = [
            _resnet_step(device) if style == "resnet" else _classifier_step(style, width, device)
        ]
        parts += [_vae_step(width, device)] if style == "replay" else []

        def step() -> None:
            for part in parts:
                part(images[rows], labels[rows])

        return step

    steps = [one_seed() for _ in range(seeds if style == "graphs" else 1)]
    step = _graphed(steps) if style == "graphs" else steps[0]
    epochs: list[float] = []
    while len(epochs) < 4 or sum(epochs[1:]) < SECONDS:
        started = time.perf_counter()
        for chosen in torch.randperm(len(images), device=device).view(batches, batch):
            rows.copy_(chosen)
            step()
        rows[0].item()  # Waits for an accelerator.
        epochs.append(time.perf_counter() - started)
    return statistics.median(epochs[1:]) / batches / len(steps)  # The first epoch only warms up.
