"""Maps the loop of one run over a batch of runs and over devices, and compiles it."""

import functools
import re
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from rdbp_jax.core.feed import Chunk
from rdbp_jax.core.loop import Span
from rdbp_jax.kernels import Kernels, using
from rdbp_jax.kernels.settings import exact_products
from rdbp_jax.learner import RUN_AXIS
from rdbp_jax.runner.groups import KEPT_PROGRAMS, Group, carry_shapes, chunk_shapes, is_small

DEVICE_AXIS = "devices"
# On a CPU such a call blocks a thread of XLA's pool while it waits for others of that pool, so as
# many at once as there are cores wait for ever. A program with one takes its runs in turn instead.
BATCHED_LAPACK = re.compile(r'@lapack_.*num_batch_dims = "[1-9]')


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

    @property
    def replicated(self) -> jax.NamedSharding | None:
        """Of an array that every run reads."""
        return self.sharding and jax.NamedSharding(self.sharding.mesh, jax.P())


class ChunkProgram:
    """`loop.run_chunk` for a batch of runs. Threads share it, and the first one compiles it."""

    def __init__(self, group: Group, spread: Spread, kernels: Kernels) -> None:
        self._group, self._spread, self._kernels = group, spread, kernels
        self._lock = threading.Lock()
        self._compiled: jax.stages.Compiled | None = None
        self.tracing_seconds = 0.0

    def compiled(self) -> jax.stages.Compiled:
        """Takes ``(carry, own, recalled, columns)`` with a row a run, ``shared`` and a span."""
        with self._lock:
            if self._compiled is None:
                started = time.perf_counter()
                # Only convolutions may round their products, and only if the kernels say so.
                with exact_products(), using(self._kernels):
                    lowered = self.lower()
                    if self._spread.each > 1 and BATCHED_LAPACK.search(lowered.as_text()):
                        lowered = self.lower(vmapped=False)
                self.tracing_seconds = time.perf_counter() - started
                # A small network's loops take longer to share between cores than to run.
                options = self._kernels.compiler_options(splits_loops=not is_small(self._group))
                self._compiled = lowered.compile(options)
            return self._compiled

    def lower(self, vmapped: bool = True) -> jax.stages.Lowered:
        group, spread, chunk = self._group, self._spread, chunk_shapes(self._group)

        def run_chunk(of_run: Any, shared: Any, span: Span) -> Any:
            carry, own, recalled, columns = of_run
            inputs = Chunk(shared, own, recalled)
            return group.run_chunk(
                carry, inputs, columns, span, batched=vmapped and spread.each > 1
            )

        def by_run(x: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((spread.runs, *x.shape), x.dtype, sharding=spread.sharding)

        def for_all(x: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=spread.replicated)

        mapped = _over_runs(run_chunk, spread.each, vmapped)
        if sharding := spread.sharding:
            specs = sharding.spec, jax.P(), jax.P()
            mapped = jax.shard_map(
                mapped, mesh=sharding.mesh, in_specs=specs, out_specs=sharding.spec, check_vma=False
            )

        def chunk_of_runs(carry: Any, own: Any, recalled: Any, columns: Any, *common: Any) -> Any:
            return mapped((carry, own, recalled, columns), *common)

        one_run = carry_shapes(group), chunk.own, chunk.recalled, group.any_columns()
        return jax.jit(chunk_of_runs, donate_argnums=0).lower(
            *jax.tree.map(by_run, one_run),
            jax.tree.map(for_all, chunk.shared),
            span_of(range(1), 1),
        )


def span_of(tasks: range, epochs: int) -> Span:
    return Span(*np.array([tasks.start, len(tasks), epochs], np.int32))


def _over_runs(run_chunk: Callable[..., Any], runs: int, vmapped: bool) -> Callable[..., Any]:
    """Map the first argument over the runs."""
    if not vmapped:
        return lambda of_runs, *common: jax.lax.map(lambda one: run_chunk(one, *common), of_runs)
    if runs > 1:
        return jax.vmap(run_chunk, in_axes=(0, None, None), axis_name=RUN_AXIS)

    # Even over one run, vmap makes XLA copy and transpose around each product: 40% slower.
    def alone(of_runs: Any, *common: Any) -> Any:
        results = run_chunk(jax.tree.map(lambda x: x[0], of_runs), *common)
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
