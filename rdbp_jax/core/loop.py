"""One run of one seed: pure functions, which know no benchmark and no method by name."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from rdbp_jax.core import hooks
from rdbp_jax.core.epochs import train_epochs
from rdbp_jax.core.feed import Chunk
from rdbp_jax.core.scores import ONLINE
from rdbp_jax.core.slicing import scan_groups, slice_size, with_row
from rdbp_jax.learner import Context, LazyBatch, Metrics, Net, Params, Rows, Step
from rdbp_jax.resets import with_features
from rdbp_jax.transforms import dbp_states, set_noise_key, set_task


class Carry(NamedTuple):
    """All that a run takes from one task to the next, apart from what its benchmark keeps."""

    net: Net
    methods: dict[str, Any]
    diverged: jax.Array
    memory: Any = ()  # See `Benchmark.remember`.


class Span(NamedTuple):
    """Which tasks a chunk trains. All runs share it, and one compilation serves any."""

    first: Any
    tasks: Any
    epochs: Any  # The protocol's, except in a timing probe.


def start(ctx: Context) -> Carry:
    """A run before its first task."""
    net = ctx.learner.new_net(ctx.at(purpose="init").key, ctx.benchmark.input_shape)
    return Carry(net, hooks.init(net, ctx), jnp.zeros((), bool), ctx.benchmark.first_memory())


def run_chunk(
    carry: Carry, chunk: Chunk, span: Span, ctx: Context, capacity: int
) -> tuple[Carry, Any, Metrics]:
    """Train and score a span of tasks. Also returns what they keep and their metrics.

    Both have a row for each of ``capacity`` tasks.
    """

    def blank(shapes: Any) -> Any:
        return jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), shapes)

    # Jitted so that the shapes of its metrics can be read without tracing it twice.
    @jax.jit
    def one_task(index: jax.Array, carry: Carry, kept: Any) -> tuple[Carry, Any, Metrics]:
        now = ctx.at(task=span.first + index)
        return run_task(carry, chunk._replace(kept=kept), index, span.epochs, now)

    def advance(index: jax.Array, state: tuple[Carry, Any, Metrics]) -> Any:
        carry, kept, metrics = one_task(jnp.int32(index), *state[:2])
        return carry, kept, with_row(state[2], index, metrics)

    kept = blank(jax.eval_shape(ctx.benchmark.keep, carry.net))
    metrics = blank(jax.eval_shape(one_task, jnp.int32(0), carry, kept)[2])
    return jax.lax.fori_loop(0, span.tasks, advance, (carry, kept, metrics))


def run_task(
    carry: Carry, chunk: Chunk, index: jax.Array, epochs: jax.Array, ctx: Context
) -> tuple[Carry, Any, Metrics]:
    """Train and score the chunk's task ``index``."""
    benchmark, shapes = ctx.benchmark, hooks.shapes(carry.methods)
    net = benchmark.start_task(carry.net, ctx.at(purpose="benchmark/start"))
    data = benchmark.task_data(chunk, index)
    given = benchmark.training_data(data, ctx.at(purpose="benchmark"))
    states, net, rows = hooks.start_task(carry.methods, net, given, ctx)
    rows = _with_count_of(given, rows)
    # After the hooks, so that an optimizer state which one of them renewed also learns the task.
    if dbp_states(net.opt_state):
        net = net._replace(opt_state=set_task(net.opt_state, ctx.task))
    net = net._replace(opt_state=set_noise_key(net.opt_state, ctx.at(purpose="noise").key))

    def step(carry: Carry, chosen: jax.Array, ctx: Context) -> tuple[Carry, jax.Array]:
        return train_step(carry, rows, chosen, ctx)

    carry = carry._replace(net=net, methods=states)
    carry, curves, epochs = train_epochs(step, carry, rows, data, epochs, ctx)
    net = carry.net
    chunk = chunk._replace(kept=with_row(chunk.kept, index, benchmark.keep(net)))
    scored = benchmark.score(net, benchmark.task_data(chunk, index), ctx.at(purpose="score"))
    if not isinstance(scored, dict):
        raise ValueError(f"score of {benchmark.name} must return a dict of metrics, by name")
    memory, scored = benchmark.remember(carry.memory, scored, ctx)
    metrics = _task_metrics(scored, curves, epochs, ctx)
    states, metrics = hooks.end_task(carry.methods, net, rows, metrics, ctx)
    hooks.require_shapes(shapes, states)

    finite = [jnp.isfinite(x).all() for x in (metrics["train_loss"], *jax.tree.leaves(net.params))]
    diverged = carry.diverged | metrics.get("diverged", False) | ~jnp.stack(finite).all()
    return Carry(net, states, diverged, memory), chunk.kept, metrics | {"diverged": diverged}


def train_step(carry: Carry, data: Rows, rows: jax.Array, ctx: Context) -> tuple[Carry, jax.Array]:
    """One update on ``rows`` of ``data``. Also returns the network's outputs from before it."""
    learner, net = ctx.learner, carry.net
    # Where nothing changes the batch, each slice is gathered only when its turn comes.
    given = data.take(rows)
    changed = ctx.benchmark.augment(given, ctx.at(purpose="augment"))
    changed = hooks.before_step(carry.methods, net, changed, ctx.at(rows=rows))
    source, places = (data, rows) if changed is given else (changed, jnp.arange(len(rows)))

    def objective(params: Params, collections: Any, part: jax.Array) -> tuple[jax.Array, Any]:
        batch, here = source.take(part), ctx.at(rows=part if changed is given else rows[part])

        def forward(params: Params, inputs: jax.Array) -> Any:
            return learner.forward_training(
                params, collections, inputs, here.at(purpose="model").key
            )

        if any(method.reads_units for method in learner.methods.values()):
            results, of_units = with_features(forward, ctx.units)(params, batch.inputs)
        else:
            results, of_units = forward(params, batch.inputs), None
        outputs, features, updated = results
        outputs = ctx.masked(outputs)
        loss, step = (
            ctx.benchmark.loss(outputs, batch.labels),
            Step(batch, outputs, features, None, of_units),
        )
        if jnp.ndim(loss):
            raise ValueError(
                f"loss of {ctx.benchmark.name} must return one number, as .mean() does"
            )
        loss = hooks.add_losses(loss, carry.methods, net._replace(params=params), step, here)
        return loss * (len(outputs) / len(rows)), (updated, (outputs, features, of_units))

    def add_slice(so_far: tuple[Params, Any], part: jax.Array) -> tuple[Any, Any]:
        grads, (collections, outputs) = jax.grad(objective, has_aux=True)(
            net.params, so_far[1], part
        )
        return (optax.tree.add(so_far[0], grads), collections), outputs

    nothing_yet = optax.tree.zeros_like(net.params), net.collections
    size = slice_size(learner.model, len(rows)) if hooks.losses_allow_slices(ctx) else len(rows)
    (grads, collections), (outputs, features, of_units) = scan_groups(
        add_slice, nothing_yet, places, size
    )
    updates, opt_state = learner.optimizer.update(grads, net.opt_state, net.params)
    params = optax.tree.cast_like(optax.apply_updates(net.params, updates), net.params)
    net = Net(params, opt_state, collections)

    step = Step(source.take(places), outputs, features, grads, of_units)
    states, net = hooks.after_step(carry.methods, net, step, ctx)
    return carry._replace(net=net, methods=states), outputs


def without_keys(carry: Carry) -> Carry:
    """``carry`` with each typed random key as its raw numbers, which NumPy and Orbax can hold."""
    return jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else x, carry)


def with_keys(carry: Carry, like: Carry) -> Carry:
    """Undo `without_keys`. ``like`` has the types that `start` gave."""

    def typed(raw: jax.Array, wanted: Any) -> jax.Array:
        if not _is_key(wanted):
            return raw
        return jax.random.wrap_key_data(raw, impl=jax.random.key_impl(jnp.zeros((), wanted.dtype)))

    return jax.tree.map(typed, carry, like)


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _with_count_of(given: Rows, rows: Rows) -> Rows:
    """A method that rewrites a task's rows does not change how many of them are present."""
    present = getattr(given, "present", None)
    if present is None or isinstance(rows, LazyBatch) or rows.rows != given.rows:
        return rows
    return LazyBatch(rows.rows, rows.take, present)


def _task_metrics(scored: Metrics, curves: Metrics, epochs: jax.Array, ctx: Context) -> Metrics:
    name, wanted = ctx.benchmark.name, [score.name for score in ctx.benchmark.scores]
    online = {ONLINE + measure: curve.sum(0) / epochs for measure, curve in curves.items()}
    metrics = {column: value for column, value in online.items() if column in wanted}
    metrics |= {column: jnp.asarray(value) for column, value in scored.items()}
    if missing := [column for column in wanted if column not in metrics or metrics[column].ndim]:
        raise ValueError(
            f"{name} lists {missing[0]!r} among its scores, but gives no such number: return it "
            f"from `score`, or list one of {', '.join(online | scored)}"
        )
    if ctx.benchmark.stops_early:
        trained = jnp.arange(ctx.benchmark.epochs) < epochs
        curves = {k: jnp.where(trained, curve.T, jnp.nan).T for k, curve in curves.items()}
        metrics["epochs"] = epochs
    metrics |= {f"epoch_{measure}": curve for measure, curve in curves.items()}
    return metrics | {"train_loss": curves["loss"][epochs - 1]}
