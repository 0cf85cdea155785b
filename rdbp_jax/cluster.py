"""Submits an experiment's shards as a Slurm array job, through submitit, and waits for them."""

import dataclasses
import importlib.util
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import Any

from rdbp_jax.console import Console
from rdbp_jax.errors import Interrupted, leave_now
from rdbp_jax.experiment import Experiment, Settings, prepare
from rdbp_jax.protocol import whole_number
from rdbp_jax.recorder import Recorder
from rdbp_jax.training import join, train

MINUTES = 240
MOST_REQUEUES = 1000
QUEUE_SECONDS = 30
LOGS = "slurm"


@dataclasses.dataclass(frozen=True)
class Cluster:
    jobs: int
    local: bool
    sbatch: dict[str, Any]

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "Cluster":
        """``jobs`` and ``executor`` are ours, and every other option is sbatch's."""
        given = {name: str(value) for name, value in options.items()}
        jobs, executor = given.pop("jobs", "1"), given.pop("executor", "slurm")
        if executor not in ("slurm", "local"):
            raise ValueError(f"the executor must be slurm or local, but is {executor!r}")
        for name, value in given.items():
            if not re.fullmatch("[a-z][a-z_-]*", name) or not value.isprintable():
                raise ValueError(f"{name}={value!r} is no sbatch option: write as in partition=gpu")
        if importlib.util.find_spec("submitit") is None:
            raise ValueError(
                'Slurm needs submitit: in this project\'s folder, pip install ".[slurm]"'
            )
        if executor == "slurm" and not shutil.which("sbatch"):
            raise ValueError(
                "sbatch is not on this machine: submit from the cluster, or use --shard"
            )
        sbatch = {k.replace("-", "_"): v.lower() == "true" or v for k, v in given.items()}
        count = whole_number("jobs", int(jobs) if jobs.isdigit() else jobs)
        return cls(count, executor == "local", sbatch)


@dataclasses.dataclass(frozen=True)
class ShardJob:
    """What each job of the array runs."""

    settings: Settings

    def __call__(self) -> None:
        try:
            try:
                train(prepare(self.settings), Console(quiet=False))
            except Interrupted as stop:
                # All is saved, and submitit's handler is back in place to requeue the job.
                if stop.number == signal.SIGUSR2:
                    signal.raise_signal(stop.number)
                sys.exit(128 + stop.number)
        except SystemExit as leaving:
            leave_now("Stopped.", leaving.code if isinstance(leaving.code, int) else 1)

    def checkpoint(self) -> Any:
        """submitit asks what to requeue: the same call, which resumes."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)


def submit(cluster: Cluster, settings: Settings, experiment: Experiment, console: Console) -> None:
    """Return once every run is finished."""
    import submitit

    runs, tasks, dataset, _, manifest, workdir = experiment
    unfinished = False
    for run in runs:
        with Recorder(workdir, run, dataset, tasks) as recorder:  # Refuses one that is training.
            unfinished |= recorder.done < tasks
    # The jobs add their own commands, since they know their devices.
    join(experiment._replace(manifest=manifest | {"commands": []}))
    console.header(manifest, workdir, device="as each job finds")
    if not unfinished:
        return

    folder = (workdir / LOGS).absolute()
    if cluster.local:
        executor: Any = submitit.LocalExecutor(folder, max_num_timeout=MOST_REQUEUES)
        executor.update_parameters(timeout_min=MINUTES)
    else:
        executor = submitit.SlurmExecutor(folder, max_num_timeout=MOST_REQUEUES)
        executor.update_parameters(
            job_name="rdbp", time=MINUTES, additional_parameters={"requeue": True} | cluster.sbatch
        )
    count = min(cluster.jobs, len(runs))
    shared: dict[str, Any] = {"workdir": workdir.absolute(), "slurm": None}
    shards = (dataclasses.replace(settings, shard=f"{i}/{count}", **shared) for i in range(count))
    try:
        jobs = executor.submit_array([ShardJob(shard) for shard in shards])
    except submitit.core.utils.FailedJobError as error:
        raise ValueError(f"Slurm refused the job ({error}): change the --slurm options") from None
    console.say(
        f"Submitted {', '.join(job.job_id for job in jobs)}, with logs in {folder}. "
        "The jobs go on if you stop waiting."
    )
    _wait(jobs, cluster.local, console)


def _wait(jobs: list[Any], local: bool, console: Console) -> None:
    waiting, failures, asked_at = list(jobs), [], time.monotonic()
    while waiting:
        time.sleep(0.5)
        gone = [job for job in waiting if local and job.done()]
        if not local and time.monotonic() - asked_at > QUEUE_SECONDS:
            gone, asked_at = _out_of_the_queue(waiting), time.monotonic()
        for job in [job for job in waiting if job in gone or job.paths.result_pickle.exists()]:
            waiting.remove(job)
            if not job.paths.result_pickle.exists() or job.exception() is not None:
                lines = (job.stderr() or "").strip().splitlines() or ["it left no message"]
                failures.append(f"job {job.job_id} failed ({lines[-1]}; see {job.paths.stderr})")
            console.say(f"Job {job.job_id} has ended: {len(jobs) - len(waiting)} of {len(jobs)}.")
    if failures:
        raise ValueError(f"{failures[0]}: once that is put right, the same command goes on")


def _out_of_the_queue(jobs: list[Any]) -> list[Any]:
    """submitit would ask sacct, and wait for ever on a cluster that keeps no accounts."""
    command = ["squeue", "--me", "--array", "--noheader", "--format=%i"]
    queue = subprocess.run(command, capture_output=True, text=True)
    return [job for job in jobs if not queue.returncode and job.job_id not in queue.stdout.split()]
