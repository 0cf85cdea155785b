"""Slurm jobs, on submitit's local executor."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from support import FLAGS, ROOT, metrics_files, tiny, wait_for_rows

pytest.importorskip("submitit")


def test_a_preempted_job_is_requeued_and_all_gather_in_one_workdir(small_run, easy_data, tmp_path):
    work = tmp_path / "on a cluster"
    own = f"--config={ROOT}/tests/support.py:tiny", f"--data={easy_data}", f"--workdir={work}"
    slurm = "--slurm=executor=local", "--slurm=jobs=2"
    command = [sys.executable, ROOT / "experiments/main.py", *FLAGS, *own, *slurm, "--tasks=1500"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as submitter:
        try:
            wait_for_rows(submitter, work / "tiny/seed1/metrics.csv", 1)
            [job] = [
                child
                for child in psutil.Process(submitter.pid).children(recursive=True)
                if any(file.path.endswith("seed1/.lock") for file in child.open_files())
            ]
            os.kill(job.pid, signal.SIGUSR2)
            out, _ = submitter.communicate(timeout=240)
        finally:
            submitter.kill()
    assert submitter.returncode == 0 and "2 of 2" in out
    logs = "".join(file.read_text() for file in work.glob("slurm/*.out"))
    assert logs.count("Requeued job") == logs.count("Resuming") == 1 and "Going back" not in logs
    small_run(tiny, tasks=1500)
    assert metrics_files(work) == metrics_files(tmp_path / "work")


def test_a_failed_job_is_named_with_its_log(small_run):
    def only_here():
        if "SUBMITIT_LOCAL_JOB_ID" in os.environ:
            raise ValueError("no licence on this node")
        return tiny()

    with pytest.MonkeyPatch.context() as patch, pytest.raises(ValueError, match=r"licence.*\.err"):
        patch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
        small_run(only_here, slurm={"executor": "local"})
