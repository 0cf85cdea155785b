"""The user's own methods and models."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import ROOT, chunk_text, easy_images, metrics_files, saved_arrays, tiny

import rdbp_jax
from rdbp_jax import Learner, Method, cli, recipes
from rdbp_jax.runner import scheduler
from rdbp_jax.runner.configs import find_config


def test_the_worked_example_is_short_and_does_what_it_says(small_run):
    example = ROOT / "experiments/custom_method.py"
    assert len(example.read_text().splitlines()) < 40
    table = small_run(f"{example}:anchored", sweep={"pull": [0, 0.1]}, seeds=1)
    free, pulled = (rows for _, rows in table.groupby("pull"))
    np.testing.assert_allclose(free["train_loss"], small_run(seeds=1)["train_loss"], atol=1e-4)
    assert 0 < pulled["drift"].max() < free["drift"].min()


class Ordinary(nn.Module):
    rate: float

    @nn.compact
    def __call__(self, x, train: bool):
        x = nn.Conv(4, (3, 3), strides=4, name="conv")(x)
        x = nn.relu(nn.BatchNorm(not train, momentum=0.5, name="norm")(x))
        x = nn.max_pool(x, (4, 4), (4, 4)).reshape(len(x), -1)
        return nn.Dense(2, name="head")(nn.Dropout(self.rate)(x, deterministic=not train))


def ordinary(rate=0.2, lr=0.01):
    scale = rdbp_jax.dbp((("conv", "norm"), "head"), steps_per_task=None)
    return Learner(Ordinary(rate), optax.chain(optax.adam(lr), scale))


def test_a_model_with_batch_norm_and_dropout_is_swept_resumed_and_loaded(
    small_run, tmp_path, monkeypatch
):
    sweep = {"lr": [0.0, 0.01]}
    small_run(ordinary, sweep=sweep, tasks=2)
    table = small_run(ordinary, sweep=sweep, tasks=4)
    small_run(ordinary, sweep=sweep, tasks=4, workdir=tmp_path / "whole")
    assert metrics_files(tmp_path / "work") == metrics_files(tmp_path / "whole")
    assert (table.query("lr > 0")["plasticity"] == 1).all()

    # With the weights still, the running mean follows the last task's training images.
    state = saved_arrays(tmp_path / "work/ordinary/lr=0.0/seed0", 4)
    conv = {name: state[f"carry.net.params.conv.{name}"] for name in ("kernel", "bias")}
    pair = table.loc[3, ["class_a", "class_b"]].tolist()
    outputs = nn.Conv(4, (3, 3), 4).apply({"params": conv}, easy_images()[pair, :12])
    running = state["carry.net.collections.batch_stats.norm.mean"]
    np.testing.assert_allclose(running, outputs.mean((0, 1, 2, 3)), atol=0.1)
    assert np.abs(running).max() > 0.1

    trained = rdbp_jax.load(tmp_path / "work", ordinary, lr=0.01)
    together, alone = (trained.logits(easy_images()[:count, 0]) for count in (8, 1))
    np.testing.assert_allclose(together[:1], alone, atol=1e-5)

    placement = scheduler.Placement(workers=1, batch=4)
    monkeypatch.setattr(scheduler.Placement, "for_default_device", lambda: placement)
    vmapped = small_run(ordinary, sweep=sweep, tasks=1, workdir=tmp_path / "vmapped")
    np.testing.assert_allclose(
        vmapped["train_loss"], table.query("task == 0")["train_loss"], atol=1e-3
    )


class Dropping(nn.Module):
    training: bool = True

    @nn.compact
    def __call__(self, images):
        kept = nn.Dropout(0.5, deterministic=not self.training)(jnp.ones((len(images), 4)))
        self.sow("features", "kept", kept)
        return nn.Dense(2, name="head")(images.mean((1, 2)))


@dataclasses.dataclass(frozen=True)
class MeanMask(Method):
    def init(self, net, ctx):
        return jnp.zeros((8, 4))

    def after_step(self, state, net, step, ctx):
        return state + step.features["kept"] / 240, net

    def end_task(self, state, net, data, ctx):
        scoring = ctx.learner.forward(net.params, data.images)[1]["kept"]
        return 0 * state, {"spread": state.std(), "scoring_spread": scoring.std()}


def test_dropout_draws_anew_at_each_step_and_is_off_in_scoring(small_run):
    def dropping():
        return Learner(Dropping(), optax.sgd(0.1), {"mask": MeanMask()})

    table = small_run(dropping)
    np.testing.assert_allclose(table["spread"], 240**-0.5, rtol=0.5)
    assert table["spread"].nunique() == 6 and not table["scoring_spread"].any()


def test_a_model_that_cannot_stop_training_is_refused(small_run):
    class Always(nn.Module):
        @nn.compact
        def __call__(self, images):
            return nn.Dense(2, name="head")(nn.BatchNorm(False)(images[:, 0, 0]))

    def always():
        return Learner(Always(), optax.sgd(0.1))

    with pytest.raises(ValueError, match="a `train` argument"):
        small_run(always)


def test_a_hook_that_branches_on_a_swept_float_gets_plain_numbers(small_run):
    @dataclasses.dataclass(frozen=True)
    class Branching(Method):
        level: float

        def end_task(self, state, net, data, ctx):
            return state, {"high": 1 if self.level > 0.5 else 0}

    def branching(level=0.0):
        return tiny().add(own=Branching(level))

    table = small_run(branching, sweep={"level": [0.2, 0.8]}, seeds=1, tasks=1)
    assert table["high"].tolist() == [0, 1]


def test_an_ordinary_convolution_stays_off_the_slow_path():
    assert ("convolution(" in chunk_text(find_config(ordinary))) == (jax.default_backend() != "cpu")


def test_an_extended_recipe_takes_its_parents_parameters_in_order(capsys):
    assert recipes.rdbp(-2.0, 0.1, 1.01, 0.02, 0.8, 0.5).model.width == 0.5
    with pytest.raises(TypeError, match="widht"):
        recipes.rdbp(widht=1)
    with pytest.raises(SystemExit):
        cli.main(["--help"])
    # All but upgd, which is an optimizer itself.
    assert capsys.readouterr().out.count("optimizer=sgd") == len(recipes.RECIPES) - 1


def test_a_recipe_may_share_a_baselines_name_but_never_its_runs(small_run, tmp_path):
    def ewc(lr=0.01):
        return tiny(lr)

    small_run(ewc, seeds=1, tasks=1)
    assert rdbp_jax.load(tmp_path / "work", ewc).learner.methods.keys() == {"diagnostics"}
    with pytest.raises(ValueError, match="ewc is your own recipe"):
        rdbp_jax.load(tmp_path / "work")
    with pytest.raises(ValueError, match=r"ewc has changed .*it is built in now"):
        small_run("ewc", seeds=1)
    ewc.__name__ = "rdbp"
    with pytest.raises(ValueError, match="rename your recipe"):
        small_run(ewc)
