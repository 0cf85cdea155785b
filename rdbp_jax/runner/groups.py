"""Groups the runs that can share a compilation, with their seeds and swept floats as columns."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.errors import FlaxError

from rdbp_jax.activations import PAPER_HINGE
from rdbp_jax.benchmarks import BENCHMARKS
from rdbp_jax.core import loop
from rdbp_jax.core.benchmark import Benchmark
from rdbp_jax.core.feed import Chunk
from rdbp_jax.core.recipe import building_for
from rdbp_jax.kernels import Kernels, using
from rdbp_jax.learner import Context, Learner, Net
from rdbp_jax.methods import Diagnostics
from rdbp_jax.runner.configs import Config, Value
from rdbp_jax.runner.digests import Source, read_source, trace_digest

# On a CPU a compiled program holds one or two thousand memory mappings, and Linux aborts a process
# at 65,530. So only this many stay loaded, and no more groups than that train at once.
KEPT_PROGRAMS = 20
CORE_WEIGHTS = 150_000  # So many stay in a core's own cache.
# The code that every run goes through, besides its recipe and its benchmark.
LOOP = (loop.start, loop.run_task, Context, Learner)

# What differs between the runs of a batch: the seed, and the swept floats by name.
Columns = tuple[Any, dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Group:
    """Runs that share one compilation: they differ only in their seeds and ``traced`` floats.

    Compiled programs are kept by group. ``code`` and ``trace`` are digests of its source and of its
    traced program, so a recipe whose helper has been redefined makes another group.
    """

    config: Config
    fixed: tuple[tuple[str, Value], ...]
    traced: tuple[str, ...]
    benchmark: Benchmark = dataclasses.field(compare=False)
    diagnostics: bool
    source: Source = dataclasses.field(compare=False)
    trace: str = ""
    # Release 0.2.0 gave a recipe that another one calls none of the protocol's values.
    supplies_defaults: bool = True
    # A longer run reuses the compilation. If the count of tasks matters, it shows in the trace.
    sizes: tuple[Any, ...] = dataclasses.field(init=False)
    code: tuple[str, str] = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        fields = (f.name for f in dataclasses.fields(self.benchmark) if f.name != "tasks")
        sizes = type(self.benchmark), *(getattr(self.benchmark, name) for name in fields)
        object.__setattr__(self, "sizes", sizes)
        object.__setattr__(self, "code", (self.source.user, self.source.ours))

    def context(self, columns: Columns) -> Context:
        """Calls the recipe. Inside ``vmap``, each swept float reaches it as a traced value."""
        seed, floats = columns
        values = dict(self.fixed) | floats
        with building_for(self.benchmark, self.supplies_defaults):
            learner = self.config.recipe(**values)
        if not isinstance(learner, Learner):
            raise ValueError(f"recipe {self.config.name!r} must return a Learner, not {learner!r}")
        learner = self.benchmark.adapt(learner)
        if self.diagnostics and "diagnostics" not in learner.methods:
            learner = learner.add(diagnostics=Diagnostics(values.get("hinge", PAPER_HINGE)))
        return Context(learner, self.benchmark, seed)

    def takes_defaults(self) -> bool:
        """Whether the recipe calls another, and leaves one of its values to the benchmark."""
        with building_for(self.benchmark, self.supplies_defaults) as supplied:
            values = dict(self.fixed)
            jax.eval_shape(lambda c: self.config.recipe(**values | c[1]) and (), self.any_columns())
        return bool(supplied)

    def start(self, columns: Columns) -> loop.Carry:
        return loop.without_keys(loop.start(self.context(columns)))

    def run_chunk(
        self, carry: loop.Carry, chunk: Chunk, columns: Columns, span: loop.Span, batched: bool
    ) -> Any:
        """`loop.run_chunk`, on a carry as `start` gives it."""
        typed = loop.with_keys(carry, _typed_shapes(self))
        ctx = self.context(columns).at(batched=batched)
        carry, kept, metrics = loop.run_chunk(typed, chunk, span, ctx, self.benchmark.chunk_tasks)
        return loop.without_keys(carry), kept, metrics

    def columns(self, seed: int, swept: Mapping[str, Value]) -> Columns:
        return np.uint32(seed), {name: np.float32(swept[name]) for name in self.traced}

    def any_columns(self) -> Columns:
        """Of the right types, for reading shapes."""
        return self.columns(0, dict.fromkeys(self.traced, 0.0))

    def check(self) -> None:
        """Lets the recipe, the model and the methods refuse their values, without compiling."""
        _check(self)

    def tracing(self, names: Sequence[str], traces: "Traces") -> "Group":
        """This group with its `trace`, and with ``names`` as inputs of that where they can be.

        One that decides a shape or a branch, as width does, stays fixed. ``traces`` holds what one
        command has traced so far.
        """

        def with_inputs(group: Group, names: Sequence[str]) -> Group:
            fixed = tuple(item for item in group.fixed if item[0] not in names)
            wider = dataclasses.replace(group, fixed=fixed, traced=(*group.traced, *names))
            if wider not in traces:
                traces[wider] = None
                # This is how `if value > 0` fails on a traced value.
                with contextlib.suppress(*[TypeError] * bool(names)):
                    traces[wider] = _trace_of(wider)
            if traces[wider]:
                return wider
            if len(names) == 1:
                return group
            return with_inputs(with_inputs(group, names[:1]), names[1:])

        group = with_inputs(self, names)
        if group not in traces:
            traces[group] = _trace_of(group)
        return dataclasses.replace(group, trace=traces[group] or "")


Traces = dict[Group, str | None]


def source_of(config: Config, benchmark: Benchmark) -> Source:
    """The code that a run of the config reaches."""
    return read_source(config.recipe, LOOP, type(benchmark))


def is_all_ours(config: Config, benchmark: Benchmark) -> bool:
    """If not, the user's code may read a file or the environment, which only a trace shows."""
    return config.built_in and benchmark.name in BENCHMARKS


def _trace_of(group: Group) -> str:
    return (_built_in_trace if is_all_ours(group.config, group.benchmark) else _trace)(group)


def _trace(group: Group) -> str:
    """A digest of a run's start and of one task, which is the same on every device."""
    benchmark, bare = group.benchmark, dataclasses.replace(group, diagnostics=False)

    def one_task(columns: Columns, chunk: Chunk, task: Any, epochs: Any) -> Any:
        ctx = bare.context(columns)
        return loop.run_chunk(loop.start(ctx), chunk, loop.Span(task, 1, epochs), ctx, capacity=1)

    with jax.default_matmul_precision("float32"), using(Kernels(by_definition=True)):
        kept = jax.eval_shape(lambda c: _first_kept(bare.context(c)), group.any_columns())
        inputs = group.any_columns(), benchmark.chunk_shapes(kept, 1), *np.zeros(2, np.int32)
        traced, results = jax.make_jaxpr(one_task, return_shape=True)(*inputs)

    names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(results)]
    return trace_digest(traced, names, benchmark.host_draws())


def metric_names(group: Group) -> list[str]:
    """The columns that a task will add to ``metrics.csv``, found without training."""
    inputs = carry_shapes(group), chunk_shapes(group), group.any_columns(), loop.Span(0, 1, 1)
    metrics = jax.eval_shape(functools.partial(group.run_chunk, batched=False), *inputs)[2]
    return [name for name, column in metrics.items() if column.ndim == 1]


def _first_kept(ctx: Context) -> Any:
    return ctx.benchmark.keep(ctx.learner.new_net(ctx.key, ctx.benchmark.input_shape))


_built_in_trace = functools.lru_cache(256)(_trace)


@functools.lru_cache(256)
def _typed_shapes(group: Group) -> loop.Carry:
    return jax.eval_shape(lambda columns: loop.start(group.context(columns)), group.any_columns())


@functools.lru_cache(256)
def carry_shapes(group: Group) -> loop.Carry:
    return jax.eval_shape(loop.without_keys, _typed_shapes(group))


@functools.lru_cache(256)
def kept_shapes(group: Group) -> dict[str, Any]:
    return jax.eval_shape(group.benchmark.keep, carry_shapes(group).net)


def chunk_shapes(group: Group) -> Chunk:
    return group.benchmark.chunk_shapes(kept_shapes(group), group.benchmark.chunk_tasks)


def has_convolutions(group: Group) -> bool:
    return any(leaf.ndim > 2 for leaf in jax.tree.leaves(carry_shapes(group).net.params))


def weight_count(group: Group) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(carry_shapes(group).net.params))


def is_small(group: Group) -> bool:
    return not has_convolutions(group) and weight_count(group) <= CORE_WEIGHTS


@functools.lru_cache(256)
def _check(group: Group) -> None:
    def outputs(columns: Columns) -> tuple[Net, jax.Array]:
        ctx = group.context(columns)
        net, inputs = (
            ctx.learner.new_net(ctx.key, ctx.benchmark.input_shape),
            jnp.zeros((1, *ctx.benchmark.input_shape)),
        )
        return net, ctx.learner.forward(net.params, inputs, collections=net.collections)[0]

    name = group.config.name
    try:
        net, found = jax.eval_shape(outputs, group.any_columns())
    except FlaxError as error:
        raise ValueError(
            f"the model of {name!r} cannot be run as in scoring ({error}). Give its __call__ a "
            "`train` argument that turns off dropout and the updates of running statistics"
        ) from error
    group.benchmark.check(net, found.shape[1:], name)
    _typed_shapes(group)  # The methods have their say.


def first_carry(group: Group, columns: Columns) -> loop.Carry:
    """One run's initial state, on the host. It is drawn alone, so neighbours cannot change it."""
    return jax.device_get(_jitted_start(group)(columns))


@functools.lru_cache(KEPT_PROGRAMS)
def _jitted_start(group: Group) -> Any:
    return jax.jit(group.start)
