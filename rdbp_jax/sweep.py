"""Maps the loop of one run over a batch of seeds and swept values, and compiles it."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rdbp_jax import loop
from rdbp_jax.activations import PAPER_HINGE
from rdbp_jax.chunks import Layout
from rdbp_jax.configs import Config, Value
from rdbp_jax.learner import HEAD, RUN_AXIS, Context, Learner
from rdbp_jax.methods import Diagnostics
from rdbp_jax.protocol import Protocol
from rdbp_jax.scoring import LAGS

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

    @property
    def layout(self) -> Layout:
        return Layout(self.image_shape, self.protocol.train_per_class, self.protocol.test_per_class)

    def context(self, columns: Columns) -> Context:
        """Calls the recipe. Inside ``vmap``, each swept float reaches it as a traced value."""
        seed, floats = columns
        values = dict(self.fixed) | floats
        learner = self.config.recipe(**values)
        if not isinstance(learner, Learner):
            raise ValueError(f"recipe {self.config.name!r} must return a Learner, not {learner!r}")
        if "diagnostics" not in learner.methods:
            learner = learner.add(diagnostics=Diagnostics(values.get("hinge", PAPER_HINGE)))
        return Context(learner, self.image_shape, seed)

    def start(self, columns: Columns) -> loop.Carry:
        return loop.start(self.context(columns))

    def columns(self, seed: int, swept: Mapping[str, Value]) -> Columns:
        return np.uint32(seed), {name: np.float32(swept[name]) for name in self.traced}

    def any_columns(self) -> Columns:
        """Of the right types, for reading shapes."""
        return self.columns(0, dict.fromkeys(self.traced, 0.0))

    def check(self) -> None:
        """Lets the recipe, the model and the methods refuse their values, without compiling."""
        carry_shapes(self)

    def tracing(self, name: str) -> "Group":
        """This group with ``name`` traced, or unchanged if it decides a shape, as width does."""
        fixed = tuple(item for item in self.fixed if item[0] != name)
        group = dataclasses.replace(self, fixed=fixed, traced=(*self.traced, name))
        try:
            group.check()
        except TypeError:
            return self
        return group


@functools.lru_cache(256)
def carry_shapes(group: Group) -> loop.Carry:
    return jax.eval_shape(group.start, group.any_columns())


def first_carry(group: Group, columns: Columns) -> loop.Carry:
    """One run's initial state, on the host. It is drawn alone, so neighbours cannot change it."""
    return jax.device_get(_jitted_start(group)(columns))


@functools.lru_cache(64)
def _jitted_start(group: Group) -> Any:
    return jax.jit(group.start)


class ChunkProgram:
    """`loop.run_chunk` for a batch of runs. Threads share it, and the first one compiles it."""

    def __init__(self, group: Group, runs: int) -> None:
        self._group, self._runs = group, runs
        self._lock = threading.Lock()
        self._compiled: jax.stages.Compiled | None = None

    def compiled(self) -> jax.stages.Compiled:
        """Takes ``(carry, chunk, columns, slots, first task, count)``, the first three by run."""
        with self._lock:
            if self._compiled is None:
                # Accelerators would otherwise round their products to TF32 or bfloat16.
                with jax.default_matmul_precision("float32"):
                    self._compiled = self.lower().compile()
            return self._compiled

    def lower(self) -> jax.stages.Lowered:
        group, layout = self._group, self._group.layout

        def run_chunk(
            carry: loop.Carry,
            chunk: loop.Chunk,
            columns: Columns,
            slots: jax.Array,
            first: jax.Array,
            count: jax.Array,
        ) -> Any:
            ctx = group.context(columns).at(task=first, batched=self._runs > 1)
            return loop.run_chunk(carry, chunk, slots, count, ctx, group.protocol)

        def rows(tree: Any, *leading: int) -> Any:
            return jax.tree.map(lambda x: jax.ShapeDtypeStruct((*leading, *x.shape), x.dtype), tree)

        carry = carry_shapes(group)
        chunk = loop.Chunk(
            jax.ShapeDtypeStruct(layout.train_shape(self._runs), jnp.float32),
            jax.ShapeDtypeStruct(layout.tests_shape(self._runs), jnp.float32),
            rows(carry.net.params[HEAD], self._runs, layout.slot_count),
        )
        columns = rows(group.any_columns(), self._runs)
        slots = jax.ShapeDtypeStruct((layout.capacity, len(LAGS)), jnp.int32)
        return jax.jit(_over_runs(run_chunk, self._runs), donate_argnums=0).lower(
            rows(carry, self._runs), chunk, columns, slots, np.int32(0), np.int32(0)
        )


def _over_runs(run_chunk: Callable[..., Any], runs: int) -> Callable[..., Any]:
    """Map the first three arguments over the runs."""
    if runs > 1:
        return jax.vmap(run_chunk, in_axes=(0, 0, 0, None, None, None), axis_name=RUN_AXIS)

    # Even over one run, vmap makes XLA copy and transpose around each product: 40% slower.
    def alone(*arguments: Any) -> Any:
        results = run_chunk(*jax.tree.map(lambda x: x[0], arguments[:3]), *arguments[3:])
        return jax.tree.map(lambda x: x[None], results)

    return alone


_programs_lock = threading.Lock()
_programs = functools.lru_cache(256)(ChunkProgram)


def chunk_program(group: Group, runs: int) -> jax.stages.Compiled:
    """The compiled chunk, kept for the life of the process."""
    with _programs_lock:
        program = _programs(group, runs)
    return program.compiled()


def stack(trees: Sequence[Any]) -> Any:
    """Join the runs' trees along a new first axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
