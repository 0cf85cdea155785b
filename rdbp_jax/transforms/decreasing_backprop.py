"""Decreasing Backpropagation as an optax transformation."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from rdbp_jax.transforms.annealing import annealed_share
from rdbp_jax.transforms.depths import Layers, depths_from_head, prefix_of
from rdbp_jax.transforms.schedules import refuse_schedules


class DBPState(NamedTuple):
    """The task count, the updates made in this task, and each prefix's last applied factor."""

    task: jax.Array
    step: jax.Array
    factors: dict[str, jax.Array]


def dbp(
    layers: Layers,
    decrease: ArrayLike = 0.15,
    speed: ArrayLike = 1.005,
    *,
    steps_per_task: int | None,
    shape: str | optax.Schedule = "exponential",
    floors: Sequence[ArrayLike] | None = None,
) -> optax.GradientTransformationExtraArgs:
    """Scale each layer's updates by ``1 - l f + l f a^-n`` (Künzel et al., arXiv:2507.10637).

    ``n`` counts tasks from 0 and ``l`` counts layers back from the head, whose factor stays 1.
    Chain it before SGD with momentum, as the paper does, but *after* Adam, RMSProp or Lion,
    which would cancel a scale that came before them.

    Args:
      layers: parameter-path prefixes from the input to the head. A tuple of prefixes shares one
        depth. A prefix matches whole path parts, with or without a leading ``params``, and the
        longest match wins. What `rdbp_jax.find_units` returns can stand for this list.
      decrease: ``f``. Layer ``l`` anneals to ``1 - l f``.
      speed: ``a``, at least 1. Larger anneals sooner.
      steps_per_task: the number of updates in a task, or ``None`` if you call `set_task`.
      shape: what stands for ``a^-n``. ``linear`` and ``cosine`` fall from 1 to 0 over ``2 / ln(a)``
        tasks, ``constant`` is 0 throughout, and an optax schedule is called with the task.
      floors: for each entry of ``layers``, the factor that it anneals to, instead of ``1 - l f``.

    Raises:
      ValueError: for a parameter that no prefix matches, a factor that would turn negative, or a
        speed below 1. Traced values cannot be checked: check them before you trace them.

    >>> params = {"body": jnp.ones(()), "head": jnp.ones(())}
    >>> scale = dbp(("body", "head"), decrease=0.5, speed=2.0, steps_per_task=None)
    >>> updates, _ = scale.update(params, set_task(scale.init(params), 1))
    >>> float(updates["body"]), float(updates["head"])
    (0.75, 1.0)
    """
    layers = getattr(layers, "layers", layers)
    depths = depths_from_head(layers)
    refuse_schedules("give the schedule as shape", decrease=decrease, speed=speed)
    _check(len(layers), decrease if floors is None else None, speed, steps_per_task, floors)
    share_at = annealed_share(shape, speed)

    def drop(depth: int, share: jax.Array) -> jax.Array:
        return depth * (decrease * share) if floors is None else (1 - floors[-1 - depth]) * share

    def factors_at(task: jax.Array) -> dict[str, jax.Array]:
        share = share_at(task)
        return {
            prefix: jnp.maximum(1 - drop(depth, share), 0).astype(jnp.float32)
            for prefix, depth in depths.items()
        }

    def init(params: optax.Params) -> DBPState:
        for path, _ in jax.tree.leaves_with_path(params):
            prefix_of(path, depths)
        task = jnp.zeros((), jnp.int32)
        return DBPState(task, jnp.zeros((), jnp.int32), factors_at(task))

    def update(
        updates: optax.Updates, state: Any, params: optax.Params | None = None
    ) -> tuple[optax.Updates, DBPState]:
        factors = factors_at(state.task)
        scaled = jax.tree.map_with_path(
            lambda path, leaf: (leaf * factors[prefix_of(path, depths)]).astype(
                jnp.result_type(leaf)
            ),
            updates,
        )
        task, step = state.task, jnp.asarray(optax.safe_increment(state.step))
        if steps_per_task is not None:
            finished = step >= steps_per_task
            task, step = task + finished, jnp.where(finished, 0, step)
        return scaled, DBPState(task, step, factors)

    return optax.with_extra_args_support(optax.GradientTransformation(init, update))


def set_task(opt_state: optax.OptState, n: ArrayLike) -> optax.OptState:
    """Return ``opt_state`` with every `dbp` inside it at the start of task ``n``."""
    if not dbp_states(opt_state):
        raise ValueError("this optimizer state holds no dbp(): pass the state of the whole chain")
    if isinstance(n, int | float) and not (n >= 0 and n % 1 == 0):
        raise ValueError(f"tasks are whole numbers that count from 0, but n is {n}")

    def filled(field: Any, value: ArrayLike) -> Any:
        # Mapping keeps the wrappers that NNX puts around arrays.
        return jax.tree.map(lambda old: jnp.full_like(old, value), field)

    def move(node: Any) -> Any:
        if not _is_dbp_state(node):
            return node
        return node._replace(task=filled(node.task, n), step=filled(node.step, 0))

    return jax.tree.map(move, opt_state, is_leaf=_is_dbp_state)


def dbp_states(opt_state: optax.OptState) -> list[DBPState]:
    """Every `dbp` state inside ``opt_state``, found by type since field names can collide."""
    return [n for n in jax.tree.leaves(opt_state, is_leaf=_is_dbp_state) if _is_dbp_state(n)]


def _is_dbp_state(node: Any) -> bool:
    return isinstance(node, DBPState)


def _check(layer_count: int, decrease: Any, speed: Any, steps_per_task: Any, floors: Any) -> None:
    def known(value: Any) -> bool:
        return value is not None and not isinstance(value, jax.core.Tracer)

    if known(decrease):
        if not 0 <= float(decrease) < math.inf:
            raise ValueError(f"decrease must be 0 or more, but is {decrease}")
        # The slack admits the limit itself after rounding to float32.
        if (layer_count - 1) * float(decrease) > 1 + 1e-6:
            largest = math.floor(1e6 / (layer_count - 1)) / 1e6
            raise ValueError(
                f"decrease={float(decrease):g} would turn the first layer's factor negative: "
                f"with {layer_count} layers use at most {largest:g}, or give floors"
            )
    if floors is not None:
        if len(floors) != layer_count:
            raise ValueError(
                f"there are {len(floors)} floors for {layer_count} layers: "
                "give one for each, from the input to the head"
            )
        if not all(0 <= float(floor) < math.inf for floor in floors if known(floor)):
            raise ValueError(f"floors must be 0 or more, but are {list(floors)}")
    if known(speed) and not 1 <= float(speed) < math.inf:
        raise ValueError(f"speed must be at least 1, but is {speed}: the paper uses 1.005")
    if known(steps_per_task) and not (steps_per_task >= 1 and steps_per_task % 1 == 0):
        raise ValueError(
            f"steps_per_task must be a positive whole number, but is {steps_per_task}: "
            "pass None to count tasks yourself with set_task"
        )
