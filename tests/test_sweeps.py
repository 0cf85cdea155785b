"""Grids, validation, shards, the callback and the dry run."""

import collections
import functools
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FLAGS, ROOT, easy_images, metrics_files, saved_arrays, tiny, write_classes

from rdbp_jax import cli
from rdbp_jax.runner import dry_run, scheduler
from rdbp_jax.runner.plan import shard_of

GRID = {"lr": [0.02, 0.05, 0.1, float("inf")], "decrease": [0.0, 0.3, 0.6]}


@pytest.mark.parametrize("placement", [scheduler.Placement(2, 1), scheduler.Placement(1, 16)])
def test_a_sweep_compiles_once_and_a_cell_ignores_its_neighbours(
    small_run, tmp_path, monkeypatch, compilations, placement
):
    def unshared(lr=0.1, decrease=0.5):
        return tiny(lr, decrease)

    small_run = functools.partial(small_run, diagnostics=False)
    solo = small_run(tiny, seeds=5, set={"lr": 0.05, "decrease": 0.3}, workdir=tmp_path / "solo")
    monkeypatch.setattr(scheduler.Placement, "for_default_device", lambda: placement)
    compilations.clear()
    table = small_run(unshared, seeds=5, sweep=GRID)
    assert len(compilations) == 2  # The initial state and the chunk, though 60 is not 4 x 16.

    cell = table.query("lr == 0.05 and decrease == 0.3")
    columns = ["seed", "task", "class_a", "class_b", "train_loss"]
    np.testing.assert_allclose(cell[columns], solo[columns], atol=1e-4)
    assert table.groupby("lr")["diverged"].mean().tolist() == [0, 0, 0, 1]
    assert table.query("task == 2 and seed == 0")["train_loss"].nunique() == 9


def test_more_values_train_only_the_new_cells_and_the_callback_sees_each_row(small_run):
    small_run(tiny, sweep={"lr": [0.1]})
    chunks = []
    table = small_run(tiny, sweep={"lr": [0.1, 0.2]}, callback=chunks.append)
    seen = pd.concat(chunks).sort_values(["seed", "task"], ignore_index=True)
    expected = table.query("lr == 0.2").reset_index(drop=True)
    pd.testing.assert_frame_equal(seen, expected, check_dtype=False)


def test_validation_images_are_held_out_and_scored_as_test_images_are(small_run, tmp_path):
    images = easy_images(examples=24, noise=0.35)
    data = write_classes(tmp_path / "data", images)
    held = small_run(tiny, data=data, train_per_class=16, validation_per_class=4, tasks=12)
    plain = small_run(tiny, data=data, tasks=12, workdir=tmp_path / "plain")
    as_tests = write_classes(tmp_path / "first 16", images[:, :16])
    swapped = small_run(tiny, data=as_tests, tasks=12, workdir=tmp_path / "swapped")
    for score in ("plasticity", "stability"):
        np.testing.assert_allclose(held[score], plain[score], atol=1e-6)
        np.testing.assert_allclose(held[f"validation_{score}"], swapped[score], atol=1e-6)
        assert not plain[score].equals(swapped[score])


@given(st.integers(0, 50), st.integers(1, 60))
def test_shards_part_the_runs_evenly(runs, count):
    shards = [shard_of(list(range(runs)), index, count) for index in range(count)]
    assert [run for shard in shards for run in shard] == list(range(runs))
    assert np.ptp(list(map(len, shards))) <= 1


def test_three_shards_cover_every_cell_exactly_once(small_run, tmp_path):
    sweep = {"lr": [0.1, 0.2], "decrease": [0.0, 0.3]}
    parts = pd.concat([small_run(tiny, sweep=sweep, shard=f"{i}/3") for i in range(3)])
    counts = collections.Counter(map(tuple, parts[["lr", "decrease", "seed", "task"]].to_numpy()))
    assert len(counts) == 4 * 2 * 3 and set(counts.values()) == {1}
    small_run(tiny, sweep=sweep, workdir=tmp_path / "whole")
    assert metrics_files(tmp_path / "work") == metrics_files(tmp_path / "whole")
    assert small_run(tiny, shard="9/10").empty


@pytest.mark.parametrize(("devices", "batch", "shards"), [(2, 1, 2), (2, 40, 2), (8, 1, 5)])
def test_five_runs_are_sharded_and_their_checkpoints_move_between_device_counts(
    small_run, easy_data, tmp_path, devices, batch, shards
):
    small_run = functools.partial(small_run, diagnostics=batch > 1)
    small_run(tiny, seeds=5, tasks=2)
    script = f"""
from rdbp_jax import cli
from rdbp_jax.runner import programs
from rdbp_jax.runner import scheduler
default = scheduler.Placement.for_default_device()
scheduler.Placement.for_default_device = lambda: default._replace(batch={batch})
compiled = programs.ChunkProgram.compiled
def watched(self):
    assert len(compiled(self).output_shardings[0].diverged.device_set) == {shards}
    return compiled(self)
programs.ChunkProgram.compiled = watched
cli.main()
"""
    own = f"--config={ROOT}/tests/support.py:tiny", f"--data={easy_data}", "--workdir=work"
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", script, *FLAGS, *own, "--seeds=5", "--tasks=5"]
    command.append(f"--diagnostics={batch > 1}")
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and f"{devices} devices" in done.stdout, done.stderr

    moved = small_run(tiny, seeds=5, tasks=7)
    whole = small_run(tiny, seeds=5, tasks=7, workdir=tmp_path / "whole")
    columns = ["seed", "class_a", "class_b", "plasticity", "stability", "train_loss"]
    np.testing.assert_allclose(moved[columns], whole[columns], atol=1e-4)
    heads = (
        saved_arrays(tmp_path / w / "tiny/seed4", 7)["heads.kernel"] for w in ("work", "whole")
    )
    np.testing.assert_allclose(*heads, atol=1e-3)


def test_a_dry_run_lists_what_is_left_and_writes_nothing(
    small_run, easy_data, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(dry_run, "PROBE_SECONDS", 0)
    work, sweep = tmp_path / "work", {"lr": [0.1, 0.2]}
    own = f"--config={ROOT}/tests/support.py:tiny", f"--data={easy_data}", f"--workdir={work}"
    cli.main([*FLAGS, *own, "--sweep=lr=0.1,0.2", "--dry_run"])
    assert "2 cells, 4 runs" in capsys.readouterr().out and not work.exists()

    small_run(tiny, sweep={"lr": [0.1]}, tasks=300)
    cells = small_run(tiny, sweep=sweep, tasks=300, dry_run=True)
    assert cells[["lr", "runs", "tasks_left"]].to_numpy().tolist() == [[0.1, 2, 0], [0.2, 2, 600]]
    assert cells["seconds"][0] == 0 < cells["seconds"][1] < cells.attrs["seconds"]
    written = sum(file.stat().st_size for file in (work / "tiny").rglob("*") if file.is_file())
    assert cells.attrs["disk"] == pytest.approx(written, rel=0.25)


def test_more_groups_than_stay_loaded_go_in_waves(small_run, monkeypatch):
    def styled(style=0):
        return tiny()

    monkeypatch.setattr("rdbp_jax.runner.train.KEPT_PROGRAMS", 2)
    seen = []
    own = {"seeds": 1, "diagnostics": False, "callback": lambda rows: seen.extend(rows["style"])}
    small_run(styled, sweep={"style": [0, 1, 2]}, **own)
    assert sorted(seen[:6]) == [0, 0, 0, 1, 1, 1] and seen[6:] == [2, 2, 2]
