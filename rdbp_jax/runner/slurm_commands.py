"""Asks Slurm about jobs, and has them requeued, through its own commands."""

import os
import re
import subprocess

ANSWER_SECONDS = 60


class SlurmError(Exception):
    """A command failed, and this is what it said."""


def queued_jobs(clusters: str | None) -> list[str]:
    """The user's unfinished jobs. Not every cluster keeps the accounts that sacct would read."""
    where = [f"--clusters={clusters}"] if clusters else []
    return _ask("squeue", "--me", "--all", "--array", "--noheader", "--format=%i", *where).split()


def was_preempted(job: str) -> bool:
    """Pre-emption and scancel both send SIGTERM, so only Slurm's record tells them apart."""
    record = _ask("scontrol", "show", "job", job)
    marked = re.search(r"\b(PreemptTime=\d|JobState=PREEMPTED)", record)
    return bool(marked) and "JobState=CANCELLED" not in record


def requeue(job: str) -> None:
    _ask("scontrol", "requeue", job)


def _ask(*command: str) -> str:
    # A user's own defaults could hide jobs, or change how times are written.
    hidden = ("SQUEUE_", "SLURM_TIME_FORMAT")
    plain = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", env=plain, timeout=ANSWER_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SlurmError(str(error)) from None
    if done.returncode:
        said = " ".join(done.stderr.split())
        raise SlurmError(said or f"{command[0]} ended with status {done.returncode}")
    return done.stdout
