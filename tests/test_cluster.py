"""Slurm jobs, on submitit's local executor."""

import dataclasses
import os
import signal
import time
from pathlib import Path

import jax
import pytest
from support import ROOT, metrics_files, tiny

from rdbp_jax import Method

pytest.importorskip("submitit")


@pytest.fixture(autouse=True)
def jobs_find_the_tests(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


@dataclasses.dataclass(frozen=True)
class WarnsOnce(Method):
    """Sends Slurm's warning to the job that first brings seed 1 to task 50."""

    def end_task(self, state, net, data, ctx):
        def warn(seed, task):
            if (seed, task) == (1, 50) and not Path("warned").exists():
                Path("warned").touch()
                os.kill(os.getpid(), signal.SIGUSR2)
                time.sleep(1)

        jax.debug.callback(warn, ctx.seed, ctx.task)
        return state, {}


def preempted():
    return tiny().add(warning=WarnsOnce())


def test_a_preempted_job_is_requeued_and_all_gather_in_one_workdir(small_run, tmp_path):
    work = tmp_path / "on a cluster"
    table = small_run(preempted, tasks=100, workdir=work, slurm={"executor": "local", "jobs": 2})
    logs = "".join(file.read_text() for file in work.glob("slurm/*.out"))
    assert logs.count("Requeued job") == logs.count("Resuming") == 1 and "Going back" not in logs
    assert len(table) == len(small_run(preempted, tasks=100)) == 200
    assert metrics_files(work) == metrics_files(tmp_path / "work")


def test_a_failed_job_is_named_with_its_log(small_run):
    def only_here():
        if "SUBMITIT_LOCAL_JOB_ID" in os.environ:
            raise ValueError("no licence on this node")
        return tiny()

    with pytest.raises(ValueError, match=r"licence.*\.err"):
        small_run(only_here, slurm={"executor": "local"})
