"""Decides which runs train next, and for how many tasks."""

import dataclasses
import math
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import jax

from rdbp_jax.kernels import Kernels
from rdbp_jax.runner.groups import Group, chunk_shapes, has_convolutions, weight_count
from rdbp_jax.runner.limits import usable_cores
from rdbp_jax.runner.plan import Run
from rdbp_jax.runner.programs import Spread

CHUNK_SECONDS = 2.0
ACCELERATOR_BATCH = 40
# A core vmaps as many runs as have so many weights between them. A step of a small network costs
# less than starting its operations, which one vmap does only once. Larger ones gain nothing by it.
CORE_WEIGHTS, MOST_CORE_BATCH = 150_000, 256


class Placement(NamedTuple):
    """How runs share the machine."""

    workers: int  # How many batches of runs train at once.
    batch: int  # The most runs that one device vmaps.
    devices: int = 1  # How many a batch is sharded over.
    wave: int = sys.maxsize  # The most runs whose states the host holds at once.
    kernels: Kernels = Kernels()

    @classmethod
    def for_default_device(cls) -> "Placement":
        devices = jax.local_device_count()
        if jax.default_backend() != "cpu":
            return cls(workers=1, batch=ACCELERATOR_BATCH, devices=devices)
        if devices > 1:
            return cls(workers=1, batch=1, devices=devices)
        # A run a core stays in that core's cache, and any number of runs can share the cores.
        return cls(workers=usable_cores(), batch=1)

    def for_networks(self, groups: Iterable[Group]) -> "Placement":
        """With as large a batch as suits the largest of these networks."""
        # Runs that each fetch their own data share nothing, so they gain nothing either.
        sizes = (
            CORE_WEIGHTS if has_convolutions(g) or chunk_shapes(g).own else weight_count(g)
            for g in groups
        )
        fits = CORE_WEIGHTS // max(*sizes, 1)
        return self._replace(batch=max(self.batch, min(fits, MOST_CORE_BATCH)))

    def spread(self, runs: int) -> Spread:
        """One shape for all of a group's batches: 50 runs go as 25 and 25, and compile once."""
        rounds = math.ceil(runs / (self.batch * self.devices * self.workers))
        together = math.ceil(runs / (rounds * self.workers))
        each = math.ceil(together / self.devices)
        return Spread(math.ceil(together / each), each)


@dataclasses.dataclass(frozen=True)
class Job:
    """A chunk of tasks for a batch of runs of one group."""

    runs: tuple[Run, ...]
    tasks: range
    spread: Spread

    @property
    def group(self) -> Group:
        return self.runs[0].group

    @property
    def padded(self) -> tuple[Run, ...]:
        """Copies of the last run fill the batch, and their results are dropped."""
        return self.runs + self.runs[-1:] * (self.spread.runs - len(self.runs))


class Scheduler:
    """Hands out jobs, the run that is furthest behind first, so that all of them end together."""

    def __init__(
        self, done: Mapping[Run, int], tasks: int, placement: Placement, asked: Iterable[Run] = ()
    ) -> None:
        """``asked`` are all the command's runs, finished or not."""
        self._next_task = {run: count for run, count in done.items() if count < tasks}
        self._tasks = tasks
        self._placement = placement
        self._open_jobs: Counter[Run] = Counter()
        self._task_seconds: dict[Group, float] = {}
        left = Counter(run.group for run in self._next_task)
        # Rounding can depend on a batch's size, so on a CPU an interruption must not change that.
        counts = left | Counter(run.group for run in asked if jax.default_backend() == "cpu")
        self.spreads = {group: placement.spread(counts[group]) for group in left}
        # With several workers, a run always trains with the same others, which one worker holds.
        self._team: dict[Run, tuple[Group, int]] = {}
        places: Counter[Group] = Counter()
        for run in self._next_task:
            team = places[run.group] // self.spreads[run.group].runs * (placement.workers > 1)
            self._team[run] = run.group, team
            places[run.group] += 1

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
        team = self._team[leader]
        peers = {run: task for run, task in self._next_task.items() if self._team[run] == team}
        level = [run for run, task in peers.items() if task == first and run != leader]
        spread = self.spreads[group]
        runs = (leader, *level[: spread.runs - 1])

        end = min(first + self._chunk_length(group), self._tasks)
        if spread.runs > 1:
            # Stop level with the runs ahead, and go on in one batch with them.
            end = min([end, *(task for task in peers.values() if task > first)])
        for run in runs:
            self._open_jobs[run] += 1
            self._next_task[run] = end
            if end == self._tasks:
                del self._next_task[run]
        return Job(runs, range(first, end), spread)

    def finished(self, job: Job, seconds: float | None) -> None:
        self._open_jobs.subtract(job.runs)
        if seconds is not None:
            self._task_seconds[job.group] = seconds / len(job.tasks)

    def _chunk_length(self, group: Group) -> int:
        """Results do not depend on it, so it can follow the clock."""
        fits = int(CHUNK_SECONDS / self._task_seconds.get(group, math.inf))
        return max(1, min(fits, group.benchmark.chunk_tasks))
