"""Maps the loop of one run over a batch of runs and over devices, and compiles it."""

import functools
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from rdbp_jax.kernels import Kernels, using
from rdbp_jax.learner import HEAD, RUN_AXIS
from rdbp_jax.sweep import KEPT_PROGRAMS, Group, carry_shapes

DEVICE_AXIS = "devices"


class Spread(NamedTuple):
    """The shape of a batch of runs: so many devices, each with so many vmapped runs."""

    devices: int = 1
    each: int = 1

    @property
    def runs(self) -> int:
        return self.devices * self.each

    @property
    def sharding(self) -> jax.NamedSharding | None:
        """Of an array with a row a run."""
        if self.devices == 1:
            return None
        mesh = jax.sharding.Mesh(np.array(jax.local_devices()[: self.devices]), (DEVICE_AXIS,))
        return jax.NamedSharding(mesh, jax.P(DEVICE_AXIS))


class ChunkProgram:
    """`loop.run_chunk` for a batch of runs. Threads share it, and the first one compiles it."""

    def __init__(self, group: Group, spread: Spread, kernels: Kernels) -> None:
        self._group, self._spread, self._kernels = group, spread, kernels
        self._lock = threading.Lock()
        self._compiled: jax.stages.Compiled | None = None
        self.tracing_seconds = 0.0

    def compiled(self) -> jax.stages.Compiled:
        """Takes ``(carry, chunk, columns, span)``, the first three with a row a run."""
        with self._lock:
            if self._compiled is None:
                started = time.perf_counter()
                # Only convolutions may round their products, and only if the kernels say so.
                with jax.default_matmul_precision("float32"), using(self._kernels):
                    lowered = self.lower()
                self.tracing_seconds = time.perf_counter() - started
                self._compiled = lowered.compile(self._kernels.compiler_options())
            return self._compiled

    def lower(self) -> jax.stages.Lowered:
        group, layout, spread = self._group, self._group.layout, self._spread

        def run_chunk(*arguments: Any) -> Any:
            return group.run_chunk(*arguments, batched=spread.each > 1)  # type: ignore[misc]

        def by_run(x: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((spread.runs, *x.shape), x.dtype, sharding=spread.sharding)

        carry = carry_shapes(group)
        one_run = carry, layout.shapes(carry.net.params[HEAD]), group.any_columns()
        mapped = _over_runs(run_chunk, spread.each)
        if sharding := spread.sharding:
            specs = (*[sharding.spec] * 3, jax.P())
            mapped = jax.shard_map(
                mapped, mesh=sharding.mesh, in_specs=specs, out_specs=sharding.spec, check_vma=False
            )
        return jax.jit(mapped, donate_argnums=0).lower(
            *jax.tree.map(by_run, one_run), layout.span(range(1), epochs=1)
        )


def _over_runs(run_chunk: Callable[..., Any], runs: int) -> Callable[..., Any]:
    """Map the first three arguments over the runs."""
    if runs > 1:
        return jax.vmap(run_chunk, in_axes=(0, 0, 0, None), axis_name=RUN_AXIS)

    # Even over one run, vmap makes XLA copy and transpose around each product: 40% slower.
    def alone(*arguments: Any) -> Any:
        results = run_chunk(*jax.tree.map(lambda x: x[0], arguments[:3]), *arguments[3:])
        return jax.tree.map(lambda x: x[None], results)

    return alone


_programs_lock = threading.Lock()
_programs = functools.lru_cache(KEPT_PROGRAMS)(ChunkProgram)


def chunk_program(group: Group, spread: Spread, kernels: Kernels) -> ChunkProgram:
    """The latest ones are kept, so that threads and later commands share them."""
    with _programs_lock:
        return _programs(group, spread, kernels)


def compile_together(programs: Collection[ChunkProgram]) -> None:
    with ThreadPoolExecutor(len(programs)) as pool:
        list(pool.map(ChunkProgram.compiled, programs))


def stack(trees: Sequence[Any]) -> Any:
    """Join the runs' trees along a new first axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
