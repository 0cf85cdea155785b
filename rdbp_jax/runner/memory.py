"""Estimates from shapes alone how much memory runs take, and how many fit at once."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from rdbp_jax.core.feed import Feed
from rdbp_jax.core.slicing import slice_size
from rdbp_jax.methods import Diagnostics
from rdbp_jax.runner.groups import Group, carry_shapes, chunk_shapes, kept_shapes
from rdbp_jax.runner.limits import host_bytes
from rdbp_jax.runner.plan import Run
from rdbp_jax.runner.scheduler import Placement

# Python, JAX, the compiler and the data that a `Feed` keeps.
PROCESS_BYTES = 1e9
USABLE_SHARE = 0.75  # The estimates are rough, and other programs need room too.
ROW_BYTES = 2000  # A task's metrics in the returned table, with its copies.


class Needs(NamedTuple):
    """The bytes of one run."""

    waiting: int  # On the host, for as long as its wave lasts.
    staged: int  # On the host, while a chunk of it is loaded or training.
    training: int  # On the device.


@functools.lru_cache(256)
def needs(group: Group, tasks: int) -> Needs:
    state, chunk, benchmark = tree_bytes(carry_shapes(group)), chunk_shapes(group), group.benchmark
    data = tree_bytes([chunk.own, chunk.recalled])
    curves = 2 * 4 * benchmark.chunk_tasks * benchmark.epochs
    # An epoch's order, the keys that are sorted to draw it, and its outputs.
    epoch = 4 * benchmark.rows_per_task * (4 + 2 * benchmark.outputs)
    staged = data + 2 * state + curves
    waiting = 2 * state + tasks * kept_bytes(group)
    return Needs(waiting, staged, 2 * data + 4 * state + curves + epoch + _activation_bytes(group))


def fitted(runs: Sequence[Run], tasks: int, placement: Placement) -> Placement:
    """``placement``, cut down until it fits. Refuses runs of which not even one does."""
    most, total = _largest(runs, tasks), host_bytes()
    shared = tree_bytes(chunk_shapes(runs[0].group).shared)
    fixed = PROCESS_BYTES + 2 * shared + len(runs) * tasks * ROW_BYTES
    on_host, batch = most.waiting + 2 * most.staged, placement.batch
    if device := _device_bytes():
        _require(shared + most.training, device, "the device")
        batch = min(batch, max(1, int((USABLE_SHARE * device - shared) / most.training)))
    else:
        on_host += most.training
    _require(fixed + on_host, total, "this machine")

    room = max(USABLE_SHARE * total - fixed, on_host)
    at_once = int(room / on_host)
    workers = min(placement.workers, at_once)
    devices = min(placement.devices, at_once // workers)
    batch = min(batch, at_once // workers // devices)
    together = workers * devices * batch
    wave = together * (1 + int((room - together * on_host) / most.waiting / together))
    return Placement(workers, batch, devices, wave)


def growth(runs: Sequence[Run], tasks: int, placement: Placement, feed: Feed) -> float:
    """What the host comes to hold over a whole command, beyond what training a chunk takes."""
    waiting = sum(needs(run.group, tasks).waiting for run in runs[: placement.wave])
    return waiting + len(runs) * tasks * ROW_BYTES + feed.bytes_still_to_keep()


def kept_bytes(group: Group) -> int:
    return tree_bytes(kept_shapes(group))


def _device_bytes() -> int | None:
    """``None`` where the device uses the host's memory."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def _largest(runs: Sequence[Run], tasks: int) -> Needs:
    groups = {run.group for run in runs}
    return Needs(*map(max, zip(*(needs(group, tasks) for group in groups), strict=True)))


def _require(needed: float, total: float, whose: str) -> None:
    if needed > total:
        raise ValueError(
            f"training takes about {needed / 1e9:,.1f} GB even a run at a time, too much for "
            f"{whose}'s {total / 1e9:,.1f} GB: lower --width, --batch_size, the data of a task, "
            "--tasks or --seeds"
        )


def _activation_bytes(group: Group) -> int:
    """What the backward pass keeps, and as much again for the gradients that flow through it."""

    def residuals(columns: Any, net: Any) -> Any:
        learner = group.context(columns).learner
        rows = min(group.benchmark.batch_size, group.benchmark.rows_per_task)
        rows = max(slice_size(learner.model, rows), Diagnostics.sample_size)
        inputs = jax.numpy.zeros((rows, *group.benchmark.input_shape))
        forward = functools.partial(learner.forward, images=inputs, collections=net.collections)
        return jax.vjp(lambda params: forward(params)[0], net.params)[1]

    return 3 * tree_bytes(jax.eval_shape(residuals, group.any_columns(), carry_shapes(group).net))


def tree_bytes(shapes: Any) -> int:
    return sum(math.prod(x.shape) * np.dtype(x.dtype).itemsize for x in jax.tree.leaves(shapes))
