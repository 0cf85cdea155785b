"""One run of one seed: pure functions, with no input or output and no method known by name."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from rdbp_jax import hooks
from rdbp_jax.learner import HEAD, Batch, Context, Metrics, Net, Params, Step, cross_entropy
from rdbp_jax.protocol import Protocol
from rdbp_jax.scoring import labelled, score
from rdbp_jax.slicing import scan_groups, slice_size
from rdbp_jax.transforms import dbp_states, set_noise_key, set_task


class Carry(NamedTuple):
    """All that a run takes from one task to the next, apart from the stored heads."""

    net: Net
    methods: dict[str, Any]
    diverged: jax.Array


class Chunk(NamedTuple):
    """The inputs of a few consecutive tasks, in buffers whose shape never changes."""

    train: Any  # [task, class, example, H, W, C]
    tests: Any  # [slot, class, example, H, W, C]: of these tasks and the earlier ones they score
    heads: Any  # The stored head of each slot's task. The loop fills in those of its own tasks.


class Span(NamedTuple):
    """Which tasks a chunk trains. All runs share it, and one compilation serves any."""

    slots: Any  # [i, j]: where the chunk's task i finds the task `stream.lags[j]` before it.
    first: Any
    tasks: Any
    epochs: Any  # The protocol's, except in a timing probe.


def start(ctx: Context) -> Carry:
    """A run before its first task."""
    net = ctx.learner.new_net(ctx.at(purpose="init").key, ctx.image_shape)
    return Carry(net, hooks.init(net, ctx), jnp.zeros((), bool))


def run_chunk(
    carry: Carry,
    chunk: Chunk,
    span: Span,
    ctx: Context,
    protocol: Protocol,
) -> tuple[Carry, Params, Metrics]:
    """Train and score a span of tasks. Also returns their heads and metrics, a row a task."""
    slots, count = span.slots, span.tasks

    # Jitted so that the shapes of its metrics can be read without tracing it twice.
    @jax.jit
    def one_task(index: jax.Array, carry: Carry, heads: Params) -> tuple[Carry, Params, Metrics]:
        now = ctx.at(task=span.first + index)
        train = labelled(chunk.train[index], ctx.stream.first_label(now.task))
        return run_task(carry, train, chunk.tests, heads, slots[index], span.epochs, now, protocol)

    def advance(index: jax.Array, state: tuple[Carry, Params, Metrics]) -> Any:
        carry, heads, metrics = one_task(index, *state[:2])
        return carry, heads, _with_row(state[2], index, metrics)

    shapes = jax.eval_shape(one_task, count, carry, chunk.heads)[2]
    blank = jax.tree.map(lambda x: jnp.zeros((len(slots), *x.shape), x.dtype), shapes)
    carry, heads, metrics = jax.lax.fori_loop(0, count, advance, (carry, chunk.heads, blank))
    return carry, jax.tree.map(lambda x: x[slots[:, 0]], heads), metrics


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


def train_step(carry: Carry, data: Batch, rows: jax.Array, ctx: Context) -> tuple[Carry, jax.Array]:
    """One update on ``rows`` of ``data``. Also returns their logits from before it."""
    learner, net = ctx.learner, carry.net

    def objective(params: Params, collections: Any, part: jax.Array) -> tuple[jax.Array, Any]:
        batch, here = data.take(part), ctx.at(rows=part)
        logits, features, collections = learner.forward_training(
            params, collections, batch.images, here.at(purpose="model").key
        )
        logits = ctx.masked(logits)
        loss, step = cross_entropy(logits, batch.labels), Step(batch, logits, features, None)
        loss = hooks.add_losses(loss, carry.methods, net._replace(params=params), step, here)
        return loss * (len(logits) / len(rows)), (collections, (logits, features))

    def add_slice(so_far: tuple[Params, Any], part: jax.Array) -> tuple[Any, Any]:
        grads, (collections, outputs) = jax.grad(objective, has_aux=True)(
            net.params, so_far[1], part
        )
        return (optax.tree.add(so_far[0], grads), collections), outputs

    nothing_yet = optax.tree.zeros_like(net.params), net.collections
    size = slice_size(learner.model, len(rows)) if hooks.losses_allow_slices(ctx) else len(rows)
    (grads, collections), (logits, features) = scan_groups(add_slice, nothing_yet, rows, size)
    updates, opt_state = learner.optimizer.update(grads, net.opt_state, net.params)
    params = optax.tree.cast_like(optax.apply_updates(net.params, updates), net.params)
    net = Net(params, opt_state, collections)

    step = Step(data.take(rows), logits, features, grads)
    states, net = hooks.after_step(carry.methods, net, step, ctx)
    return carry._replace(net=net, methods=states), logits


def run_task(
    carry: Carry,
    data: Batch,
    tests: jax.Array,
    heads: Params,
    slots: jax.Array,
    epochs: jax.Array,
    ctx: Context,
    protocol: Protocol,
) -> tuple[Carry, Params, Metrics]:
    """Train and score one task. ``slots`` says where each scored task's tests and head lie."""
    net, shapes = carry.net, hooks.shapes(carry.methods)
    if not ctx.stream.keeps_head:
        net = net._replace(params={**net.params, HEAD: optax.tree.zeros_like(net.params[HEAD])})
    states, net, data = hooks.start_task(carry.methods, net, data, ctx)
    # After the hooks, so that an optimizer state which one of them renewed also learns the task.
    if dbp_states(net.opt_state):
        net = net._replace(opt_state=set_task(net.opt_state, ctx.task))
    net = net._replace(opt_state=set_noise_key(net.opt_state, ctx.at(purpose="noise").key))

    carry, curves = _train(carry._replace(net=net, methods=states), data, epochs, ctx, protocol)
    net = carry.net
    heads = _with_row(heads, slots[0], net.params[HEAD])
    metrics = score(net, tests, heads, slots, ctx, protocol.validation_per_class)
    metrics |= curves | {"train_loss": curves["epoch_loss"][epochs - 1]}

    states, metrics = hooks.end_task(carry.methods, net, data, metrics, ctx)
    hooks.require_shapes(shapes, states)

    diverged = carry.diverged | ~jnp.isfinite(metrics["plasticity"] + metrics["train_loss"])
    return Carry(net, states, diverged), heads, metrics | {"diverged": diverged}


def _train(
    carry: Carry, data: Batch, epochs: jax.Array, ctx: Context, protocol: Protocol
) -> tuple[Carry, Metrics]:
    """All the epochs of a task. Also returns each epoch's training loss and accuracy."""

    def one_batch(state: tuple[Carry, jax.Array], rows: jax.Array) -> tuple[Any, jax.Array]:
        carry, step = state
        carry, logits = train_step(carry, data, rows, ctx.at(step=step))
        return (carry, step + 1), logits

    def one_epoch(epoch: jax.Array, so_far: tuple[Any, Metrics]) -> tuple[Any, Metrics]:
        state, curves = so_far
        key = ctx.at(purpose="shuffle", step=state[1]).key
        order = jax.random.permutation(key, len(data.labels))
        state, logits = scan_groups(one_batch, state, order, protocol.batch_size)
        labels = data.labels[order]
        accuracy = (logits.argmax(-1) == labels).mean()
        row = {"epoch_loss": cross_entropy(logits, labels), "epoch_accuracy": accuracy}
        return state, _with_row(curves, epoch, row)

    blank = dict.fromkeys(("epoch_loss", "epoch_accuracy"), jnp.zeros(protocol.epochs))
    (carry, _), curves = jax.lax.fori_loop(0, epochs, one_epoch, ((carry, jnp.int32(0)), blank))
    return carry, curves


def _with_row(table: Any, index: jax.Array, row: Any) -> Any:
    return jax.tree.map(lambda column, value: column.at[index].set(value), table, row)
