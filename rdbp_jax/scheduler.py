"""Decides which runs train next, and for how many tasks."""

import dataclasses
import math
import os
import sys
from collections import Counter
from collections.abc import Mapping

import jax

from rdbp_jax.plan import Run
from rdbp_jax.sweep import Group

CHUNK_SECONDS = 2.0
ACCELERATOR_BATCH = 40


@dataclasses.dataclass(frozen=True)
class Placement:
    """How runs share the machine."""

    workers: int  # How many batches of runs train at once.
    batch: int  # The most runs in a vmapped batch.
    wave: int = sys.maxsize  # The most runs whose states the host holds at once.

    @classmethod
    def for_default_device(cls) -> "Placement":
        if jax.default_backend() != "cpu":
            return cls(workers=1, batch=ACCELERATOR_BATCH)
        # A run a core stays in that core's cache, and any number of runs can share the cores.
        usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        return cls(workers=len(usable) if usable else os.cpu_count() or 1, batch=1)


@dataclasses.dataclass(frozen=True)
class Job:
    """A chunk of tasks for a batch of runs of one group."""

    runs: tuple[Run, ...]
    tasks: range

    @property
    def group(self) -> Group:
        return self.runs[0].group


class Scheduler:
    """Hands out jobs, the run that is furthest behind first, so that all of them end together."""

    def __init__(self, done: Mapping[Run, int], tasks: int, placement: Placement) -> None:
        self._next_task = {run: count for run, count in done.items() if count < tasks}
        self._tasks = tasks
        self._placement = placement
        self._open_jobs: Counter[Run] = Counter()
        self._task_seconds: dict[Group, float] = {}
        # Even waves: 50 runs go as 25 and 25, which is one compilation rather than two.
        self._batch = {
            group: math.ceil(runs / math.ceil(runs / placement.batch))
            for group, runs in Counter(run.group for run in self._next_task).items()
        }

    def next_job(self) -> Job | None:
        """``None`` once every task is handed out. A job may follow one that is still open."""
        if not self._next_task:
            return None
        # A job that must wait for its run's last one would leave a worker idle.
        avoid_busy = self._placement.workers > 1
        leader = min(
            self._next_task,
            key=lambda run: (avoid_busy and self._open_jobs[run], self._next_task[run]),
        )
        group, first = leader.group, self._next_task[leader]
        peers = {run: task for run, task in self._next_task.items() if run.group == group}
        level = [run for run, task in peers.items() if task == first and run != leader]
        runs = (leader, *level[: self._batch[group] - 1])

        end = min(first + self._chunk_length(group), self._tasks)
        if self._batch[group] > 1:
            # Stop level with the runs ahead, and go on in one batch with them.
            end = min([end, *(task for task in peers.values() if task > first)])
        for run in runs:
            self._open_jobs[run] += 1
            self._next_task[run] = end
            if end == self._tasks:
                del self._next_task[run]
        return Job(runs, range(first, end))

    def finished(self, job: Job, seconds: float | None) -> None:
        self._open_jobs.subtract(job.runs)
        if seconds is not None:
            self._task_seconds[job.group] = seconds / len(job.tasks)

    def _chunk_length(self, group: Group) -> int:
        """Results do not depend on it, so it can follow the clock."""
        fits = int(CHUNK_SECONDS / self._task_seconds.get(group, math.inf))
        return max(1, min(fits, group.layout.capacity))
