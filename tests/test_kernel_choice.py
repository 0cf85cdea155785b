"""How a command's kernel path and precision are chosen, and kept."""

import json

import pytest

from rdbp_jax.runner import kernel_choice


def last_command(workdir):
    return json.loads((workdir / "run.json").read_text())["commands"][-1]


def test_the_fastest_path_is_recorded_and_kept_until_a_flag_overrides_it(
    small_run, tmp_path, monkeypatch
):
    timed, step_seconds = [], kernel_choice.step_seconds

    def handicapped(run, feed, spread, kernels):
        timed.append(step_seconds(run, feed, spread, kernels))
        return timed[-1] + (kernels.path != "patches")

    monkeypatch.setattr(kernel_choice, "candidate_paths", lambda: ["matmul", "patches"])
    monkeypatch.setattr(kernel_choice, "step_seconds", handicapped)
    monkeypatch.setattr(kernel_choice, "TIMING_SECONDS", 0.01)
    for flags, expected in [
        ({}, "patches"),
        ({"tasks": 4}, "patches"),
        ({"tasks": 5, "kernel_path": "matmul"}, "matmul"),
        ({"tasks": 6}, "matmul"),
    ]:
        small_run("relu", seeds=1, diagnostics=False, **flags)
        assert (last_command(tmp_path / "work")["kernel_path"], len(timed)) == (expected, 2)
    small_run("relu", seeds=1, diagnostics=False, deterministic=True, workdir=tmp_path / "untimed")
    assert (last_command(tmp_path / "untimed")["kernel_path"], len(timed)) == ("matmul", 2)


def test_bfloat16_changes_the_results_so_it_gets_a_workdir_of_its_own(small_run, tmp_path):
    exact = small_run("relu", seeds=1, tasks=1, precision="float32")
    with pytest.raises(ValueError, match="precision unset against bfloat16"):
        small_run("relu", precision="bfloat16")
    rounded = small_run("relu", seeds=1, tasks=1, precision="bfloat16", workdir=tmp_path / "b")
    assert 0 < abs(rounded["conv1/gradient_norm"][0] / exact["conv1/gradient_norm"][0] - 1) < 0.5
