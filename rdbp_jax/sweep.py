"""Groups the runs that can share a compilation, with their seeds and swept floats as columns."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.errors import FlaxError

from rdbp_jax import loop
from rdbp_jax.activations import PAPER_HINGE
from rdbp_jax.chunks import Layout
from rdbp_jax.configs import Config, Value
from rdbp_jax.learner import HEAD, Context, Learner, Net
from rdbp_jax.methods import Diagnostics
from rdbp_jax.protocol import Protocol
from rdbp_jax.streams import PAPER_STREAM, Stream

# On a CPU a compiled program holds one or two thousand memory mappings, and Linux aborts a process
# at 65,530. So only this many stay loaded, and no more groups than that train at once.
KEPT_PROGRAMS = 20

# What differs between the runs of a batch: the seed, and the swept floats by name.
Columns = tuple[Any, dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Group:
    """Runs that share one compilation: they differ only in their seeds and ``traced`` floats."""

    config: Config
    fixed: tuple[tuple[str, Value], ...]
    traced: tuple[str, ...]
    protocol: Protocol
    image_shape: tuple[int, ...]
    stream: Stream

    @property
    def layout(self) -> Layout:
        sizes = self.protocol
        scored = sizes.test_per_class + sizes.validation_per_class
        return Layout(self.stream, self.image_shape, sizes.trained_per_class, scored)

    def context(self, columns: Columns) -> Context:
        """Calls the recipe. Inside ``vmap``, each swept float reaches it as a traced value."""
        seed, floats = columns
        values = dict(self.fixed) | floats
        learner = self.config.recipe(**values)
        if not isinstance(learner, Learner):
            raise ValueError(f"recipe {self.config.name!r} must return a Learner, not {learner!r}")
        if self.stream.outputs != PAPER_STREAM.outputs and hasattr(learner.model, "classes"):
            learner = learner.with_model(classes=self.stream.outputs)
        if self.protocol.diagnostics and "diagnostics" not in learner.methods:
            learner = learner.add(diagnostics=Diagnostics(values.get("hinge", PAPER_HINGE)))
        rows = self.protocol.rows_per_task
        return Context(learner, self.image_shape, seed, stream=self.stream, rows_per_task=rows)

    def start(self, columns: Columns) -> loop.Carry:
        return loop.start(self.context(columns))

    def columns(self, seed: int, swept: Mapping[str, Value]) -> Columns:
        return np.uint32(seed), {name: np.float32(swept[name]) for name in self.traced}

    def any_columns(self) -> Columns:
        """Of the right types, for reading shapes."""
        return self.columns(0, dict.fromkeys(self.traced, 0.0))

    def check(self) -> None:
        """Lets the recipe, the model and the methods refuse their values, without compiling."""
        _check(self)

    def tracing(self, names: Sequence[str]) -> "Group":
        """This group with ``names`` traced, except any that decides a shape, as width does."""
        fixed = tuple(item for item in self.fixed if item[0] not in names)
        group = dataclasses.replace(self, fixed=fixed, traced=(*self.traced, *names))
        if not names or _traces(group):
            return group
        return self if len(names) == 1 else self.tracing(names[:1]).tracing(names[1:])


@functools.lru_cache(256)
def _traces(group: Group) -> bool:
    """Whether the recipe and every hook accept the traced values. ``if value > 0`` does not."""
    # Tracing a whole task takes a second, and our own hooks are known to pass.
    trace = group.start if group.config.built_in else functools.partial(_one_task, group)
    try:
        with contextlib.suppress(FlaxError):  # The model's own faults are named later.
            jax.eval_shape(trace, group.any_columns())
    except TypeError:
        return False
    return True


def _one_task(group: Group, columns: Columns) -> Any:
    carry = group.start(columns)
    chunk = optax.tree.zeros_like(group.layout.shapes(carry.net.params[HEAD]))
    span = jax.tree.map(jnp.asarray, group.layout.span(range(1), epochs=1))
    return loop.run_chunk(carry, chunk, span, group.context(columns), group.protocol)


@functools.lru_cache(256)
def carry_shapes(group: Group) -> loop.Carry:
    return jax.eval_shape(group.start, group.any_columns())


@functools.lru_cache(256)
def _check(group: Group) -> None:
    def logits(columns: Columns, net: Net) -> jax.Array:
        images = jnp.zeros((1, *group.image_shape))
        forward = group.context(columns).learner.forward
        return forward(net.params, images, collections=net.collections)[0]

    name, wanted = group.config.name, group.stream.outputs
    try:
        found = jax.eval_shape(logits, group.any_columns(), carry_shapes(group).net).shape[-1]
    except FlaxError as error:
        raise ValueError(
            f"the model of {name!r} cannot be run as in scoring ({error}). Give its __call__ a "
            "`train` argument that turns off dropout and the updates of running statistics"
        ) from error
    if found < wanted or (found > wanted and group.stream.adds_classes):
        raise ValueError(
            f"the model of {name!r} has {found} logits, but the stream needs {wanted}: "
            "size its head by a field named `classes`, which is then set for you"
        )


def first_carry(group: Group, columns: Columns) -> loop.Carry:
    """One run's initial state, on the host. It is drawn alone, so neighbours cannot change it."""
    return jax.device_get(_jitted_start(group)(columns))


@functools.lru_cache(KEPT_PROGRAMS)
def _jitted_start(group: Group) -> Any:
    return jax.jit(group.start)
