"""Working through rows in groups, with no padding and no row left out."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def scan_groups(
    body: Callable[[Any, jax.Array], tuple[Any, Any]], carry: Any, rows: jax.Array, size: int
) -> tuple[Any, Any]:
    """Scan ``body(carry, group)`` over groups of ``size`` rows, and then over the remainder.

    The body's outputs have a leading axis of rows, along which they are joined.
    """
    if len(rows) <= size:
        return body(carry, rows)
    whole = len(rows) - len(rows) % size
    carry, outputs = jax.lax.scan(body, carry, rows[:whole].reshape(-1, size))
    outputs = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), outputs)
    if whole < len(rows):
        carry, rest = body(carry, rows[whole:])
        outputs = jax.tree.map(lambda *parts: jnp.concatenate(parts), outputs, rest)
    return carry, outputs


def slice_size(model: Any, rows: int, otherwise: int | None = None) -> int:
    """How many of ``rows`` images to give the model at once, within any ``slice_size`` of its."""
    limit = getattr(model, "slice_size", None) or otherwise or rows
    even = math.ceil(rows / math.ceil(rows / limit))
    # A remainder compiles the model a second time, so prefer a divisor unless it is far smaller.
    return next((size for size in range(even, even // 2, -1) if rows % size == 0), even)


def with_row(table: Any, index: Any, row: Any) -> Any:
    """A tree of arrays, each with one entry of its first axis replaced."""
    return jax.tree.map(lambda column, value: column.at[index].set(value), table, row)
