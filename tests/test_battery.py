"""What every recipe must do."""

import numpy as np
import optax
import pytest
from support import SMALL, metrics_files, saved_arrays

from rdbp_jax import ConvNet, Learner, Method, scheduler
from rdbp_jax.configs import find_config
from rdbp_jax.plan import make_grid
from rdbp_jax.protocol import choose_protocol
from rdbp_jax.recipes import RECIPES
from rdbp_jax.sweep import ChunkProgram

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


@every_recipe
def test_vmapped_with_every_float_swept_it_matches_its_solo_run(
    config, small_run, tmp_path, monkeypatch, compilations
):
    solo = small_run(config, tasks=1, workdir=tmp_path / "solo")
    values = find_config(config).defaults | {"speed": 1.05}
    floats = [k for k, v in find_config(config).defaults.items() if isinstance(v, float)]
    sweep = {name: [values[name]] for name in floats if name != "width"} | {"lr": [0.01, 0.002]}
    placement = scheduler.Placement(workers=1, batch=4)
    monkeypatch.setattr(scheduler.Placement, "for_default_device", lambda: placement)
    if config != "rdbp":
        skip_diagnostics(monkeypatch)
    compilations.clear()
    table = small_run(config, tasks=1, sweep=sweep)

    assert len(compilations) == 2  # The initial state and the chunk.
    slow, batched = (rows for _, rows in table.groupby("lr"))
    np.testing.assert_allclose(batched["train_loss"], solo["train_loss"], atol=1e-4)
    assert not np.allclose(slow["train_loss"], solo["train_loss"], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("config", "off", "baseline"),
    [
        ("dbp", {"decrease": 0}, "relu"),
        ("rdbp", {"speed": 1}, "reludown"),
        ("rdbp_mirrored", {"decrease": 0, "hinge": -1e9}, "relu"),
        ("reludown", {"hinge": -1e9}, "relu"),
        ("cbp", {"replacement_rate": 0}, "relu"),
        ("cbp_tuned", {"replacement_rate": 0}, "relu"),
        ("generative_replay", {"replay_fraction": 0}, "relu"),
    ],
)
def test_zero_strength_equals_the_baseline(config, off, baseline, small_run, tmp_path, monkeypatch):
    expected = small_run(baseline, workdir=tmp_path / "baseline")
    skip_diagnostics(monkeypatch)
    actual = small_run(config, set=off)
    np.testing.assert_allclose(actual["train_loss"], expected["train_loss"], atol=1e-5)


@every_recipe
def test_diagnostics_leave_the_weights_unchanged(config, small_run, tmp_path):
    def bare(width=1.0, speed=1.0):
        values = {"width": width, "speed": speed}
        own = {k: v for k, v in values.items() if k in find_config(config).defaults}
        return RECIPES[config](**own).add(diagnostics=Method())

    table = small_run([config, bare], seeds=1)
    assert table.groupby("config")["fc1/dormant"].count().to_dict() == {config: 3, "bare": 0}
    measured, plain = (saved_arrays(tmp_path / "work" / c / "seed0", 3) for c in (config, "bare"))
    np.testing.assert_equal(measured, plain)


@every_recipe
def test_no_convolution_falls_onto_the_slow_path(config):
    assert "convolution(" not in chunk_text(find_config(config))


def test_the_check_for_convolutions_can_fail():
    def textbook(width=1.0):
        return Learner(ConvNet(width=width, kernel_path="reference"), optax.sgd(0.1))

    assert "convolution(" in chunk_text(find_config(textbook))


def chunk_text(config):
    sizes = {k: v for k, v in SMALL.items() if k not in ("protocol", "seeds")} | {"tasks": 1}
    protocol = choose_protocol("short", **sizes)
    [run] = make_grid([config], protocol, [0], {}, {}).runs(protocol, (32, 32, 3))
    return ChunkProgram(run.group, 1).lower().as_text()
