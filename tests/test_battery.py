"""What every recipe must do."""

import numpy as np
import pytest
from support import metrics_files, saved_arrays

from rdbp_jax import scheduler
from rdbp_jax.configs import find_config
from rdbp_jax.recipes import RECIPES

every_recipe = pytest.mark.parametrize("config", RECIPES)


@every_recipe
def test_it_learns_an_easy_stream(config, small_run):
    table = small_run(config, tasks=24)
    assert table["plasticity"][table["task"] >= 16].mean() > 0.85


@every_recipe
def test_resumed_equals_uninterrupted_and_nothing_recompiles(
    config, small_run, tmp_path, compilations
):
    small_run(config, tasks=2, workdir=tmp_path / "parts")
    compilations.clear()
    small_run(config, tasks=13, workdir=tmp_path / "parts")
    small_run(config, tasks=13, workdir=tmp_path / "whole")
    assert not compilations
    assert metrics_files(tmp_path / "parts") == metrics_files(tmp_path / "whole")
    parts, whole = (saved_arrays(tmp_path / w / config / "seed1", 13) for w in ("parts", "whole"))
    np.testing.assert_equal(parts, whole)


@every_recipe
def test_vmapped_with_every_float_swept_it_matches_its_solo_run(
    config, small_run, tmp_path, monkeypatch, compilations
):
    solo = small_run(config, workdir=tmp_path / "solo")
    values = find_config(config).defaults | {"speed": 1.05}
    floats = [k for k, v in find_config(config).defaults.items() if isinstance(v, float)]
    sweep = {name: [values[name]] for name in floats if name != "width"} | {"lr": [0.01, 0.002]}
    placement = scheduler.Placement(workers=1, batch=4)
    monkeypatch.setattr(scheduler.Placement, "for_default_device", lambda: placement)
    compilations.clear()
    table = small_run(config, sweep=sweep)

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
    ],
)
def test_zero_strength_equals_the_baseline(config, off, baseline, small_run, tmp_path):
    actual = small_run(config, set=off)
    expected = small_run(baseline, workdir=tmp_path / "baseline")
    np.testing.assert_allclose(actual["train_loss"], expected["train_loss"], atol=1e-5)
