"""Plasticity and stability: test accuracy of stored heads on today's trunk."""

import jax
import jax.numpy as jnp

from rdbp_jax.learner import HEAD, Batch, Context, Metrics, Params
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
    params: Params, tests: jax.Array, heads: Params, slots: jax.Array, ctx: Context
) -> Metrics:
    """Score the current task and the earlier ones. A score that does not exist yet is NaN."""

    def score_lag(index: jax.Array, scores: jax.Array) -> jax.Array:
        head = jax.tree.map(lambda stored: stored[slots[index]], heads)
        test = labelled(tests[slots[index]])
        return scores.at[index].set(_accuracy({**params, HEAD: head}, test, ctx))

    lags = jnp.array(LAGS)
    exists = lags <= ctx.task
    scores = jax.lax.fori_loop(0, exists.sum(), score_lag, jnp.full(len(LAGS), jnp.nan))
    in_window = exists & (lags >= 1) & (lags <= STABILITY_WINDOW)
    by_lag = {f"stability_lag{lag}": scores[LAGS.index(lag)] for lag in REPORTED_LAGS}
    return {"plasticity": scores[0], "stability": scores.mean(where=in_window), **by_lag}


def _accuracy(params: Params, test: Batch, ctx: Context) -> jax.Array:
    def classify(_: None, rows: jax.Array) -> tuple[None, jax.Array]:
        return None, ctx.learner.forward(params, test.take(rows).images)[0]

    count = len(test.labels)
    _, logits = scan_groups(classify, None, jnp.arange(count), slice_size(ctx.learner.model, count))
    # The argmax of NaN logits is class 0, which would pass for 50%.
    return jnp.where(jnp.isfinite(logits).all(), (logits.argmax(-1) == test.labels).mean(), jnp.nan)
