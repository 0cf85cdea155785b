"""What every recipe must do."""

import numpy as np
import optax
import pytest
from support import chunk_text, metrics_files, saved_arrays

from rdbp_jax import ConvNet, Learner, Method, scheduler
from rdbp_jax.configs import find_config
from rdbp_jax.recipes import RECIPES

every_recipe = pytest.mark.parametrize("config", RECIPES)


def skip_diagnostics(monkeypatch):
    """They double the time to compile. Only for programs that no other test shares."""
    monkeypatch.setattr("rdbp_jax.sweep.Diagnostics", lambda hinge: Method())


@every_recipe
def test_it_learns_an_easy_stream(config, small_run):
    # Guessing gets a task's eight images right once in 256. The bar allows for a slow start.
    assert (small_run(config, tasks=6)["plasticity"] == 1).mean() >= 0.5


@every_recipe
def test_resumed_equals_uninterrupted_and_nothing_recompiles(
    config, small_run, tmp_path, compilations
):
    small_run(config, tasks=2, workdir=tmp_path / "parts")
    compilations.clear()
    small_run(config, tasks=11, workdir=tmp_path / "parts")
    small_run(config, tasks=11, workdir=tmp_path / "whole")
    assert not compilations
    assert metrics_files(tmp_path / "parts") == metrics_files(tmp_path / "whole")
    parts, whole = (saved_arrays(tmp_path / w / config / "seed1", 11) for w in ("parts", "whole"))
    np.testing.assert_equal(parts, whole)


# The values at which a recipe becomes a simpler one.
ZERO_STRENGTH = {
    "dbp": ({"decrease": 0.0}, "relu"),
    "rdbp": ({"speed": 1.0}, "reludown"),
    "rdbp_mirrored": ({"decrease": 0.0, "hinge": -1e9}, "relu"),
    "reludown": ({"hinge": -1e9}, "relu"),
    "cbp": ({"replacement_rate": 0.0}, "relu"),
    "cbp_tuned": ({"replacement_rate": 0.0}, "relu"),
    "generative_replay": ({"replay_fraction": 0.0}, "relu"),
}


@every_recipe
def test_vmapped_with_every_float_swept_it_matches_its_solo_run_and_its_baseline(
    config, small_run, tmp_path, monkeypatch, compilations
):
    def swept(**changes):
        sweep = {name: [changes.get(name, values[name])] for name in floats}
        table = small_run(config, tasks=2, sweep=sweep | {"lr": [0.01, 0.002]})
        return [rows["train_loss"] for _, rows in table.groupby("lr")]

    off, baseline = ZERO_STRENGTH.get(config, ({}, config))
    solo, simpler = (
        small_run(name, tasks=2, workdir=tmp_path / "solo")["train_loss"]
        for name in (config, baseline)
    )
    values = find_config(config).defaults | {"speed": 1.05}
    floats = [
        k for k, v in find_config(config).defaults.items() if type(v) is float and k != "width"
    ]
    placement = scheduler.Placement(workers=1, batch=4)
    monkeypatch.setattr(scheduler.Placement, "for_default_device", lambda: placement)
    # The solo runs had diagnostics, so this also shows that they change nothing.
    if config != "rdbp":
        skip_diagnostics(monkeypatch)
    compilations.clear()
    slow, batched = swept()

    np.testing.assert_allclose(batched, solo, atol=1e-4)
    assert not np.allclose(slow, solo, atol=1e-4, rtol=0)
    np.testing.assert_allclose(swept(**off)[1], simpler, atol=1e-4)
    assert len(compilations) == 2  # The initial state and the chunk.


def test_diagnostics_leave_every_bit_of_the_state_unchanged(small_run, tmp_path):
    def bare(width=1.0):
        return RECIPES["cbp"](width=width).add(diagnostics=Method())

    table = small_run(["cbp", bare], seeds=1)
    assert table.groupby("config")["fc1/dormant"].count().to_dict() == {"cbp": 3, "bare": 0}
    measured, plain = (saved_arrays(tmp_path / "work" / c / "seed0", 3) for c in ("cbp", "bare"))
    np.testing.assert_equal(measured, plain)


@every_recipe
def test_no_convolution_falls_onto_the_slow_path(config):
    assert "convolution(" not in chunk_text(find_config(config))


def test_the_check_for_convolutions_can_fail():
    def textbook(width=1.0):
        return Learner(ConvNet(width=width, kernel_path="reference"), optax.sgd(0.1))

    assert "convolution(" in chunk_text(find_config(textbook))
