"""Hyperparameters that are either a number or an optax schedule."""

from typing import Any

import jax
import optax


def value_at(value: optax.ScalarOrSchedule, step: jax.Array) -> Any:
    """``step`` counts the updates from 0, as it does in optax."""
    return value(step) if callable(value) else value


def refuse_schedules(remedy: str, **values: Any) -> None:
    for name, value in values.items():
        if callable(value):
            raise ValueError(f"{name} must be a number, but is a schedule: {remedy}")
