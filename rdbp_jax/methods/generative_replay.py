"""Generative replay from a conditional VAE, as in the RDBP paper's appendix."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from rdbp_jax.benchmarks import ContinualImageNet
from rdbp_jax.benchmarks.continual_imagenet.streams import Stream
from rdbp_jax.core.slicing import scan_groups, slice_size
from rdbp_jax.errors import require_non_negative, require_share
from rdbp_jax.learner import Batch, Context, Method, Metrics, Net, Params, Step
from rdbp_jax.models.vae import VAE

SHOWN_SAMPLES = 8


class Generator(NamedTuple):
    vae: Net
    # The extremes of the real pixels so far, which stand for 0 and 1 inside the VAE. The mean
    # image that was taken from the data is unknown, so the true pixel values cannot be restored.
    low: jax.Array
    high: jax.Array
    loss: jax.Array


@dataclasses.dataclass(frozen=True)
class GenerativeReplay(Method):
    """From task 1 on, samples replace a share of each class's rows, and keep those rows' labels.

    Where each task has new labels, the samples take earlier ones at random instead.
    The VAE takes one Adam step on each of the classifier's batches, samples included.

    Attributes:
      fraction: the share of the rows that are samples.
      lr: the VAE's step size.
      width: the VAE's width multiplier.
      renew: draw a new VAE for each task, once the old one has given its samples.
    """

    fraction: float = 1 / 6
    lr: float = 1e-3
    width: float = 1.0
    renew: bool = False

    def __post_init__(self) -> None:
        require_share(replay_fraction=self.fraction)
        require_non_negative(vae_lr=self.lr)

    def init(self, net: Net, ctx: Context) -> Generator:
        model = self._model(ctx)
        images, labels = jnp.zeros((1, *ctx.image_shape), jnp.float32), jnp.zeros(1, jnp.int32)
        params = model.init(ctx.key, images, labels, jnp.zeros((1, model.latents)))["params"]
        vae = Net(params, optax.adam(self.lr).init(params))
        return Generator(vae, jnp.float32(0), jnp.float32(0), jnp.float32(0))

    def start_task(
        self, state: Generator, net: Net, data: Batch, ctx: Context
    ) -> tuple[Generator, Net, Batch]:
        rows_key, latent_key = jax.random.split(ctx.key)
        latents = jax.random.normal(latent_key, (len(data.labels), self._model(ctx).latents))
        first = _stream(ctx).first_label(ctx.task)
        replayed = self._replayed_rows(data.labels - first, rows_key, ctx) & jnp.greater(
            ctx.task, 0
        )
        earlier = jax.random.randint(jax.random.fold_in(rows_key, 1), replayed.shape, 0, first)
        labels = jnp.where(replayed & (first > 0), earlier, data.labels)
        samples = self._samples(state, latents, labels, ctx)
        state = state._replace(
            vae=self.init(net, ctx).vae if self.renew else state.vae,
            low=jnp.minimum(state.low, data.images.min()),
            high=jnp.maximum(state.high, data.images.max()),
        )
        mixed = jnp.where(replayed[:, None, None, None], samples, data.images)
        return state, net, Batch(mixed, labels)

    def after_step(
        self, state: Generator, net: Net, step: Step, ctx: Context
    ) -> tuple[Generator, Net]:
        model, (images, labels) = self._model(ctx), step.batch
        noise = jax.random.normal(ctx.key, (len(labels), model.latents))

        def objective(params: Params, rows: jax.Array) -> jax.Array:
            pixels = (images[rows] - state.low) / (state.high - state.low)
            mean: Any = model.apply({"params": params}, pixels, labels[rows], noise[rows])
            return mean * (len(rows) / len(labels))

        def add_slice(total: Any, rows: jax.Array) -> tuple[Any, None]:
            return optax.tree.add(
                total, jax.value_and_grad(objective)(state.vae.params, rows)
            ), None

        nothing_yet = jnp.float32(0), optax.tree.zeros_like(state.vae.params)
        rows, size = jnp.arange(len(labels)), slice_size(model, len(labels))
        (loss, grads), _ = scan_groups(add_slice, nothing_yet, rows, size)
        updates, opt_state = optax.adam(self.lr).update(grads, state.vae.opt_state)
        vae = Net(optax.apply_updates(state.vae.params, updates), opt_state)
        return state._replace(vae=vae, loss=loss), net

    def end_task(
        self, state: Generator, net: Net, data: Batch, ctx: Context
    ) -> tuple[Generator, Metrics]:
        # The same latents for both labels and all tasks, so that the pictures can be compared.
        latents = jax.random.normal(ctx.at(task=0).key, (SHOWN_SAMPLES, self._model(ctx).latents))
        labels = jnp.repeat(jnp.arange(2), SHOWN_SAMPLES)
        samples = self._samples(state, jnp.tile(latents, (2, 1)), labels, ctx)
        by_label = samples.reshape(2, SHOWN_SAMPLES, *ctx.image_shape)
        return state, {"vae/loss": state.loss, "vae/samples": by_label}

    def _model(self, ctx: Context) -> VAE:
        return VAE(ctx.image_shape, self.width, _stream(ctx).outputs)

    def _samples(
        self, state: Generator, latents: jax.Array, labels: jax.Array, ctx: Context
    ) -> jax.Array:
        variables = {"params": state.vae.params}
        logits: Any = self._model(ctx).apply(variables, latents, labels, method="decode")
        return state.low + (state.high - state.low) * jax.nn.sigmoid(logits)

    def _replayed_rows(self, labels: jax.Array, key: jax.Array, ctx: Context) -> jax.Array:
        """A mask of random rows, the same share of each class."""
        order = jax.random.permutation(key, len(labels))
        members = jax.nn.one_hot(labels[order], _stream(ctx).classes_per_task)
        quota = jnp.round(self.fraction * members.sum(0, keepdims=True))
        chosen = ((members > 0) & (members.cumsum(0) <= quota)).any(1)
        return jnp.zeros(len(labels), bool).at[order].set(chosen)


def _stream(ctx: Context) -> Stream:
    if not isinstance(ctx.benchmark, ContinualImageNet):
        raise ValueError(
            "generative replay's convolutional VAE models photographs of a few classes, which "
            f"{ctx.benchmark.name} does not show: choose replay, which stores examples instead"
        )
    return ctx.benchmark.rules
