"""Groups the runs that can share a compilation, with their seeds and swept floats as columns."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.errors import FlaxError

from rdbp_jax import loop
from rdbp_jax.activations import PAPER_HINGE
from rdbp_jax.chunks import Layout
from rdbp_jax.configs import Config, Value
from rdbp_jax.data import task_classes
from rdbp_jax.digests import Source, read_source, trace_digest
from rdbp_jax.kernels import Kernels, using
from rdbp_jax.learner import HEAD, Context, Learner, Net
from rdbp_jax.methods import Diagnostics
from rdbp_jax.protocol import Protocol
from rdbp_jax.scoring import labelled
from rdbp_jax.streams import PAPER_STREAM, Stream

# On a CPU a compiled program holds one or two thousand memory mappings, and Linux aborts a process
# at 65,530. So only this many stay loaded, and no more groups than that train at once.
KEPT_PROGRAMS = 20
# The code that every run goes through, besides its recipe and its stream.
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
    protocol: Protocol
    image_shape: tuple[int, ...]
    stream: Stream
    code: tuple[str, ...] = ()
    trace: str = ""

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
        return loop.without_keys(loop.start(self.context(columns)))

    def run_chunk(
        self, carry: loop.Carry, chunk: loop.Chunk, columns: Columns, span: loop.Span, batched: bool
    ) -> Any:
        """`loop.run_chunk`, on a carry as `start` gives it."""
        typed = loop.with_keys(carry, _typed_shapes(self))
        ctx = self.context(columns).at(batched=batched)
        carry, heads, metrics = loop.run_chunk(typed, chunk, span, ctx, self.protocol)
        return loop.without_keys(carry), heads, metrics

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


def source_of(config: Config, stream: Stream) -> Source:
    """The code that a run of the config reaches."""
    return read_source(config.recipe, LOOP, type(stream))


def _trace_of(group: Group) -> str:
    # The user's recipe may read a file or the environment, which `Group.code` cannot see.
    return (_built_in_trace if group.config.built_in else _trace)(group)


def _trace(group: Group) -> str:
    """A digest of a run's start and of one task, which is the same on every device."""
    stream, layout = group.stream, group.layout
    bare = dataclasses.replace(group.protocol, diagnostics=False)
    slots = np.arange(len(stream.lags))

    def one_task(columns: Columns, train: Any, tests: Any, task: Any, epochs: Any) -> Any:
        ctx = dataclasses.replace(group, protocol=bare).context(columns)
        carry = loop.start(ctx)
        heads = jax.tree.map(lambda x: jnp.zeros((len(slots), *x.shape)), carry.net.params[HEAD])
        data, now = labelled(train, stream.first_label(task)), ctx.at(task=task)
        return loop.run_task(carry, data, tests, heads, jnp.asarray(slots), epochs, now, bare)

    train, tests, _ = layout.shapes({})
    images = (train.shape[1:], (len(slots), *tests.shape[1:]))
    inputs = (
        *(jax.ShapeDtypeStruct(shape, np.float32) for shape in images),
        *np.zeros(2, np.int32),
    )
    with jax.default_matmul_precision("float32"), using(Kernels(by_definition=True)):
        traced, results = jax.make_jaxpr(one_task, return_shape=True)(group.any_columns(), *inputs)

    # The order of the classes and the views of the images are drawn on the host.
    image = np.arange(math.prod(group.image_shape), dtype=np.float32) % 251
    view = stream.view(image.reshape(1, *group.image_shape), 0, 1).ravel()[:12].round()
    names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(results)]
    return trace_digest(traced, names, view, task_classes(0, 7, 10))


_built_in_trace = functools.lru_cache(256)(_trace)


@functools.lru_cache(256)
def _typed_shapes(group: Group) -> loop.Carry:
    return jax.eval_shape(lambda columns: loop.start(group.context(columns)), group.any_columns())


@functools.lru_cache(256)
def carry_shapes(group: Group) -> loop.Carry:
    return jax.eval_shape(loop.without_keys, _typed_shapes(group))


def weight_count(group: Group) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(carry_shapes(group).net.params))


@functools.lru_cache(256)
def _check(group: Group) -> None:
    def logits(columns: Columns, net: Net) -> jax.Array:
        images = jnp.zeros((1, *group.image_shape))
        forward = group.context(columns).learner.forward
        return forward(net.params, images, collections=net.collections)[0]

    name, wanted = group.config.name, group.stream.outputs
    try:
        found = jax.eval_shape(logits, group.any_columns(), _typed_shapes(group).net).shape[-1]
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
