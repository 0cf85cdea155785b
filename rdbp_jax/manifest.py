"""Describes a command for ``run.json``."""

import platform
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any

import jax

from rdbp_jax import kernels
from rdbp_jax.plan import Plan
from rdbp_jax.protocol import Protocol
from rdbp_jax.scheduler import Placement
from rdbp_jax.store.workdir import FORMAT, Manifest

LIBRARIES = ("rdbp_jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def describe_command(
    plan: Plan, protocol: Protocol, data: dict[str, Any], placement: Placement
) -> Manifest:
    command = {
        "configs": list(plan.parameters),
        "tasks": protocol.tasks,
        "seeds": sorted({run.seed for run in plan.runs}),
        "sweep": _swept_values(plan),
        "device": jax.devices()[0].device_kind,
        "workers": placement.workers,
        "kernel_path": kernels.default_path(),
        "versions": {"python": platform.python_version()} | {n: _version(n) for n in LIBRARIES},
    }
    return {
        "format": FORMAT,
        "data": data,
        "protocol": {"name": protocol.name, "label": protocol.label, "sizes": protocol.identity},
        "set": plan.settings,
        "configs": plan.parameters,
        "commands": [command],
    }


def _swept_values(plan: Plan) -> Mapping[str, Sequence[Any]]:
    values: dict[str, list[Any]] = {}
    for name, value in dict.fromkeys(item for run in plan.runs for item in run.swept):
        values.setdefault(name, []).append(value)
    return values


def _version(name: str) -> str:
    # A checkout can be run without being installed.
    return next((found.version for found in metadata.distributions(name=name)), "not installed")
