"""The protocol itself, checked against a plain NumPy version of it."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    PAPER,
    Tiny,
    easy_images,
    metrics_files,
    saved_arrays,
    tiny,
    worst_error,
    write_classes,
)

from rdbp_jax import ConvNet, Learner, Method
from rdbp_jax.core import loop
from rdbp_jax.core.slicing import scan_groups, slice_size
from rdbp_jax.learner import Batch, Context, mean_over_rows
from rdbp_jax.runner import scheduler


def numpy_stream(images, pairs, initial, epochs, train, test):
    """`support.tiny` by full-batch descent in float64. Yields each task's loss, head and scores."""
    p = [np.float64(initial[f"carry.net.params.{n}"]) for n in ("body.kernel", "body.bias")]
    velocity, heads = [0, 0, 0, 0], []

    def rows(pair, part):
        x = np.concatenate([images[c][part][:, 0, 0] for c in pair])
        return x, np.repeat([0, 1], len(x) // 2)

    for task, pair in enumerate(pairs):
        p[2:] = np.zeros((5, 2)), np.zeros(2)
        x, y = rows(pair, slice(train))
        factor = 1 - 0.5 + 0.5 * 1.05**-task
        for _ in range(epochs):
            hidden = np.tanh(x @ p[0] + p[1])
            odds = np.exp(hidden @ p[2] + p[3])
            odds /= odds.sum(1, keepdims=True)
            loss = -np.log(odds[np.arange(len(y)), y]).mean()
            top = (odds - np.eye(2)[y]) / len(y)
            low = factor * (top @ p[2].T) * (1 - hidden**2)
            grads = x.T @ low, low.sum(0), hidden.T @ top, top.sum(0)
            velocity = [0.9 * v + g for v, g in zip(velocity, grads, strict=True)]
            p = [w - 0.1 * v for w, v in zip(p, velocity, strict=True)]
        heads.append(p[2:])
        scores = []
        for earlier in range(task, -1, -1):
            x, y = rows(pairs[earlier], slice(-test, None))
            logits = np.tanh(x @ p[0] + p[1]) @ heads[earlier][0] + heads[earlier][1]
            scores.append(np.mean(logits.argmax(1) == y))
        yield loss, p[2], scores


@pytest.mark.parametrize("batch", [1, 2])
def test_a_stream_matches_numpy(first_arrays, small_run, tmp_path, monkeypatch, batch):
    placement = scheduler.Placement(workers=2 // batch, batch=batch)
    monkeypatch.setattr(scheduler.Placement, "for_default_device", lambda: placement)
    images = easy_images(examples=40, noise=0.35)
    data = write_classes(tmp_path / "noisy", images)
    table = small_run(tiny, data=data, tasks=40, epochs=8, batch_size=24, test_per_class=20)

    for seed, rows in table.groupby("seed"):
        folder = tmp_path / "work" / "tiny" / f"seed{seed}"
        pairs = rows[["class_a", "class_b"]].to_numpy()
        stream = numpy_stream(images, pairs, first_arrays[folder], 8, 12, 20)
        losses, heads, scores = zip(*stream, strict=True)
        np.testing.assert_allclose(rows["train_loss"], losses, rtol=1e-3)
        np.testing.assert_allclose(saved_arrays(folder, 40)["heads.kernel"], heads, atol=1e-3)
        np.testing.assert_allclose(rows["plasticity"], [s[0] for s in scores], atol=1e-6)
        stability = [np.nan] + [np.mean(s[1:11]) for s in scores[1:]]
        np.testing.assert_allclose(rows["stability"], stability, atol=1e-6)
        np.testing.assert_allclose(
            rows["stability_lag10"][10:], [s[10] for s in scores[10:]], atol=1e-6
        )
        assert 0.6 < rows["plasticity"].mean() < 0.95


def test_labels_still_agree_thousands_of_tasks_into_a_stream(small_run):
    table = small_run(frozen_trunk, tasks=2100, epochs=20, batch_size=24, seeds=1)
    assert (table["plasticity"] == 1).all()
    # With the trunk frozen, a stored head is right only on its own task's images and labels.
    for lag in (1, 10, 100, 1000):
        scores = table[f"stability_lag{lag}"]
        assert scores[:lag].isna().all() and (scores[lag:] == 1).all()


class MeanColour(nn.Module):
    @nn.compact
    def __call__(self, images):
        return nn.Dense(2, name="head")(images.mean((1, 2)))


def frozen_trunk():
    return Learner(MeanColour(), optax.sgd(1.0))


def test_reset_starts_each_task_afresh(small_run, tmp_path):
    small_run(["reset", "relu"], seeds=1, set={"lr": 0}, diagnostics=False)
    reset, relu = (saved_arrays(tmp_path / "work" / c / "seed0", 3) for c in ("reset", "relu"))
    assert len(np.unique(reset["heads.kernel"], axis=0)) == 3 and not relu["heads.kernel"].any()
    assert (reset["carry.net.params.conv1.kernel"] != relu["carry.net.params.conv1.kernel"]).all()


def test_results_do_not_depend_on_the_length_of_chunks(small_run, tmp_path, monkeypatch):
    for seconds in (0, 1000):
        monkeypatch.setattr(scheduler, "CHUNK_SECONDS", seconds)
        small_run("rdbp", tasks=21, workdir=tmp_path / str(seconds))
    assert metrics_files(tmp_path / "0") == metrics_files(tmp_path / "1000")


@dataclasses.dataclass(frozen=True)
class Tally(Method):
    def init(self, net, ctx):
        return {"steps": jnp.int32(0), "sum": jnp.float32(0), "order": jnp.float32(0)}

    def start_task(self, state, net, data, ctx):
        return self.init(net, ctx), net, data

    def after_step(self, state, net, step, ctx):
        seen = step.batch.images[:, 0, 0, 0].sum()
        added = {"steps": 1, "sum": seen, "order": seen * (ctx.step % 3 == 0)}
        return jax.tree.map(jnp.add, state, added), net

    def end_task(self, state, net, data, ctx):
        first_batch = data.images[:10, 0, 0, 0].sum()
        return state, {**state, "data": data.images[:, 0, 0, 0].sum(), "unshuffled": first_batch}


def tallied(lr=0.1):
    return tiny(lr).add(tally=Tally())


def test_every_row_trains_once_an_epoch_in_an_order_that_only_the_seed_sets(small_run):
    table = small_run(tallied, epochs=8, batch_size=10, sweep={"lr": [0.1, 0.01]})
    assert (table["steps"] == 8 * 3).all()
    np.testing.assert_allclose(table["sum"], 8 * table["data"], rtol=1e-4, atol=1e-3)
    assert not np.isclose(table["order"], 8 * table["unshuffled"]).any()
    assert (table.groupby(["seed", "task"])["order"].nunique() == 1).all()
    assert table["order"].nunique() == 2 * 3


@dataclasses.dataclass(frozen=True)
class Penalty(Method):
    @mean_over_rows
    def extra_loss(self, state, net, step, ctx):
        return self.of(net.params, step.features)

    def of(self, params, features):
        return jnp.square(params["fc1"]["bias"]).sum() + features["conv2"].mean()


class Coupled(Penalty):
    def extra_loss(self, state, net, step, ctx):
        return self.of(net.params, step.features)

    def of(self, params, features):
        return 100 * features["conv1"].mean((1, 2)).var(0).sum()


@pytest.mark.parametrize("penalty", [Penalty(), Coupled()])
def test_a_step_has_the_gradient_of_the_whole_batch_whatever_the_slices(penalty):
    model = ConvNet(width=0.125)
    ctx = Context(Learner(model, optax.sgd(1.0), {"penalty": penalty}), PAPER, seed=0)
    batch = Batch(easy_images().reshape(-1, 32, 32, 3)[:67], np.arange(67) % 2)
    carry = jax.jit(lambda: loop.start(ctx))()
    after, _ = jax.jit(lambda c, b: loop.train_step(c, b, jnp.arange(67), ctx))(carry, batch)

    def loss(params):
        logits, features = ctx.learner.forward(params, batch.images)
        fit = -jax.nn.log_softmax(logits)[np.arange(67), batch.labels].mean()
        return fit + penalty.of(params, features)

    step = jax.tree.map(np.subtract, carry.net.params, after.net.params)
    assert worst_error(step, jax.jit(jax.grad(loss))(carry.net.params)) < 2e-3


@given(st.integers(1, 12), st.integers(1, 12))
def test_groups_cover_the_rows_in_order(rows, size):
    count, seen = scan_groups(lambda n, part: (n + 1, part), 0, jnp.arange(rows), size)
    assert (int(count), seen.tolist()) == (-(-rows // size), list(range(rows)))


@given(st.integers(1, 1000))
def test_slices_stay_within_the_models_limit(rows):
    limit = ConvNet().slice_size or rows
    assert min(rows, limit) / 4 < slice_size(ConvNet(), rows) <= limit
    assert slice_size(Tiny(), rows) == rows


def test_a_diverged_run_has_no_scores_and_spares_the_others(small_run, capsys):
    table = small_run("relu", sweep={"lr": [0.01, 1e9]}, quiet=False)
    sound, lost = (rows for _, rows in table.groupby("lr"))
    assert sound["plasticity"].notna().all()
    assert lost[["plasticity", "stability", "train_loss"]].isna().all(axis=None)
    assert (sound["diverged"].max(), lost["diverged"].min()) == (0, 1)
    assert "seed 1, diverged at task 0" in capsys.readouterr().out
