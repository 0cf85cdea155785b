"""Describes a command for ``run.json``."""

import functools
import platform
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any

import jax

from rdbp_jax.plan import Grid
from rdbp_jax.scheduler import Placement
from rdbp_jax.store.workdir import FORMAT, Manifest

LIBRARIES = ("rdbp_jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def describe_command(
    grid: Grid, record: dict[str, Any], tasks: int, placement: Placement, shard: str | None
) -> Manifest:
    """``record`` has the entries that describe the benchmark, its data and its protocol."""
    command = {
        "configs": list(grid.parameters),
        "tasks": tasks,
        "seeds": list(grid.seeds),
        "sweep": _swept_values(grid),
        "device": jax.devices()[0].device_kind,
        "devices": placement.devices,
        "workers": placement.workers,
        "shard": shard,
        "kernel_path": placement.kernels.path,
        "precision": placement.kernels.precision,
        "deterministic": placement.kernels.deterministic,
        "versions": {"python": platform.python_version()} | {n: _version(n) for n in LIBRARIES},
    }
    return {
        "format": FORMAT,
        **record,
        # Other precisions are no less exact than the published code, and may share a workdir.
        **({"precision": "bfloat16"} if placement.kernels.precision == "bfloat16" else {}),
        "set": grid.settings,
        "configs": grid.parameters,
        "commands": [command],
    }


def _swept_values(grid: Grid) -> Mapping[str, Sequence[Any]]:
    values: dict[str, list[Any]] = {}
    for name, value in dict.fromkeys(item for _, swept in grid.cells for item in swept):
        values.setdefault(name, []).append(value)
    return values


@functools.cache
def _version(name: str) -> str:
    # A checkout can be run without being installed.
    return next((found.version for found in metadata.distributions(name=name)), "not installed")
