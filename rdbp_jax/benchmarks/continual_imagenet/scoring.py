"""Plasticity and stability: test accuracy of this task and of earlier ones, on today's trunk."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rdbp_jax.benchmarks.continual_imagenet.chunks import TaskData
from rdbp_jax.benchmarks.continual_imagenet.streams import LONG_LAGS, STABILITY_WINDOW, Stream
from rdbp_jax.core.slicing import scan_groups, slice_size
from rdbp_jax.learner import HEAD, Batch, Context, Metrics, Net

REPORTED_LAGS = (1, STABILITY_WINDOW, *LONG_LAGS)


def labelled(images: jax.Array, first_label: ArrayLike = 0) -> Batch:
    """``[class, example, ...]`` images as rows. Training and test labels both come from here."""
    classes, examples, *image_shape = images.shape
    labels = jnp.arange(classes * examples) // examples + first_label
    return Batch(images.reshape(-1, *image_shape), labels)


def score(net: Net, data: TaskData, ctx: Context, stream: Stream, validation: int) -> Metrics:
    """Score the current task and the earlier ones. A score that does not exist yet is NaN.

    Each class's last ``validation`` images in ``data.tests`` validate, and are scored apart.
    """
    tests, slots = data.tests, data.slots
    test_count, lags = tests.shape[2] - validation, jnp.array(stream.lags)

    def score_lag(index: jax.Array, scores: jax.Array) -> jax.Array:
        stored = data.head(lags[index], slots[index])
        scorer = net if stream.keeps_head else net._replace(params={**net.params, HEAD: stored})
        test = labelled(tests[slots[index]], stream.first_label(ctx.task - lags[index]))
        hits = _hits(scorer, test, ctx).reshape(tests.shape[1:3])
        parts = jnp.split(hits, [test_count] if validation else [], axis=1)
        return scores.at[:, index].set(jnp.stack([part.mean() for part in parts]))

    exists = lags <= ctx.task
    blank = jnp.full((2 if validation else 1, len(lags)), jnp.nan)
    scores = jax.lax.fori_loop(0, exists.sum(), score_lag, blank)
    in_window = exists & (lags >= 1) & (lags <= stream.window)
    metrics = {f"stability_lag{lag}": scores[0].mean(where=lags == lag) for lag in REPORTED_LAGS}
    for prefix, by_lag in zip(("", "validation_"), scores, strict=False):
        metrics[f"{prefix}plasticity"] = by_lag[0]
        metrics[f"{prefix}stability"] = by_lag.mean(where=in_window)
        if stream.adds_classes:
            metrics[f"{prefix}seen_accuracy"] = by_lag.mean(where=exists)
    return metrics | {"diverged": jnp.isnan(metrics["plasticity"])}


def _hits(net: Net, test: Batch, ctx: Context) -> jax.Array:
    """1 for each image that is classified rightly."""

    def classify(_: None, rows: jax.Array) -> tuple[None, jax.Array]:
        return None, ctx.forward(net, test.take(rows).images)[0]

    count = len(test.labels)
    _, logits = scan_groups(classify, None, jnp.arange(count), slice_size(ctx.learner.model, count))
    # The argmax of NaN logits is class 0, which would pass for chance.
    return jnp.where(jnp.isfinite(logits).all(), logits.argmax(-1) == test.labels, jnp.nan)
