"""Plasticity and stability: test accuracy of stored heads on today's trunk."""

import jax
import jax.numpy as jnp

from rdbp_jax.learner import HEAD, Batch, Context, Metrics, Net, Params
from rdbp_jax.slicing import scan_groups, slice_size

STABILITY_WINDOW = 10
# How many tasks back each scored task lies, in rising order. Lag 0 is the current task.
LAGS = (*range(STABILITY_WINDOW + 1), 100, 1000)
REPORTED_LAGS = (1, 10, 100, 1000)


def labelled(pair: jax.Array) -> Batch:
    """``[class, example, ...]`` images as rows. Training and test labels both come from here."""
    classes, examples, *image_shape = pair.shape
    return Batch(pair.reshape(-1, *image_shape), jnp.arange(classes * examples) // examples)


def score(
    net: Net, tests: jax.Array, heads: Params, slots: jax.Array, ctx: Context, validation: int
) -> Metrics:
    """Score the current task and the earlier ones. A score that does not exist yet is NaN.

    Each class's last ``validation`` images in ``tests`` are not test images, and are scored apart.
    """
    test_count = tests.shape[2] - validation

    def score_lag(index: jax.Array, scores: jax.Array) -> jax.Array:
        head = jax.tree.map(lambda stored: stored[slots[index]], heads)
        hits = _hits(net._replace(params={**net.params, HEAD: head}), tests[slots[index]], ctx)
        parts = jnp.split(hits, [test_count] if validation else [], axis=1)
        return scores.at[:, index].set(jnp.stack([part.mean() for part in parts]))

    lags = jnp.array(LAGS)
    exists = lags <= ctx.task
    blank = jnp.full((2 if validation else 1, len(LAGS)), jnp.nan)
    scores = jax.lax.fori_loop(0, exists.sum(), score_lag, blank)
    in_window = exists & (lags >= 1) & (lags <= STABILITY_WINDOW)
    metrics = {f"stability_lag{lag}": scores[0, LAGS.index(lag)] for lag in REPORTED_LAGS}
    for prefix, by_lag in zip(("", "validation_"), scores, strict=False):
        metrics[f"{prefix}plasticity"] = by_lag[0]
        metrics[f"{prefix}stability"] = by_lag.mean(where=in_window)
    return metrics


def _hits(net: Net, pair: jax.Array, ctx: Context) -> jax.Array:
    """1 for each image of ``[class, example, ...]`` that is classified rightly."""
    test = labelled(pair)

    def classify(_: None, rows: jax.Array) -> tuple[None, jax.Array]:
        images = test.take(rows).images
        return None, ctx.learner.forward(net.params, images, collections=net.collections)[0]

    count = len(test.labels)
    _, logits = scan_groups(classify, None, jnp.arange(count), slice_size(ctx.learner.model, count))
    # The argmax of NaN logits is class 0, which would pass for 50%.
    hits = jnp.where(jnp.isfinite(logits).all(), logits.argmax(-1) == test.labels, jnp.nan)
    return hits.reshape(pair.shape[:2])
