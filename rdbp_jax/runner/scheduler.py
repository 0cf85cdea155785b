"""Decides which runs train next, and for how many tasks."""

import dataclasses
import heapq
import math
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import jax

from rdbp_jax.kernels import Kernels
from rdbp_jax.runner.groups import CORE_WEIGHTS, Group, chunk_shapes, has_convolutions, weight_count
from rdbp_jax.runner.limits import usable_cores
from rdbp_jax.runner.plan import Run
from rdbp_jax.runner.programs import Spread

CHUNK_SECONDS = 2.0
ACCELERATOR_BATCH = 40
COHORT = 128
# A core vmaps as many runs as have so many weights between them. A step of a small network costs
# less than starting its operations, which one vmap does only once. Larger ones gain nothing by it.
CORE_BATCH = CORE_WEIGHTS, 256  # Those weights, and the most runs.
ACCELERATOR_DENSE_BATCH = 2**27, 1024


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
        on_cpu = jax.default_backend() == "cpu"
        weights, most = CORE_BATCH if on_cpu else ACCELERATOR_DENSE_BATCH
        # Runs that each fetch their own data share nothing, so they gain nothing either.
        sizes = (
            weights if has_convolutions(g) or chunk_shapes(g).own else weight_count(g)
            for g in groups
        )
        fits = weights // max(*sizes, 1)
        return self._replace(batch=max(self.batch, min(fits, most)))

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


@dataclasses.dataclass
class _Team:
    """Runs of one group that may share a batch."""

    number: int
    cohort: int
    waiting: dict[int, list[Run]]  # By the task that they train next.
    open_jobs: int = 0


class Scheduler:
    """Hands out jobs, the run that is furthest behind first, so that all of them end together.

    Very many runs go a cohort at a time. Each run under way is saved every so often, and that would
    otherwise leave no time for training.
    """

    def __init__(
        self, done: Mapping[Run, int], tasks: int, placement: Placement, asked: Iterable[Run] = ()
    ) -> None:
        """``asked`` are all the command's runs, finished or not."""
        unfinished = {run: count for run, count in done.items() if count < tasks}
        self._tasks = tasks
        self._avoids_busy = placement.workers > 1
        self._task_seconds: dict[Group, float] = {}
        left = Counter(run.group for run in unfinished)
        # Rounding can depend on a batch's size, so on a CPU an interruption must not change that.
        counts = left | Counter(run.group for run in asked if jax.default_backend() == "cpu")
        self.spreads = {group: placement.spread(counts[group]) for group in left}
        self._teams: list[_Team] = []
        self._team_of: dict[Run, _Team] = {}
        latest: dict[Group, _Team] = {}
        places: Counter[Group] = Counter()
        for place, (run, count) in enumerate(unfinished.items()):
            # With several workers, a run always trains with the same others, on one worker.
            size = self.spreads[run.group].runs
            size *= 1 if placement.workers > 1 else math.ceil(COHORT / size)
            if places[run.group] % size == 0:
                latest[run.group] = _Team(len(self._teams), place // COHORT, {})
                self._teams.append(latest[run.group])
            places[run.group] += 1
            self._team_of[run] = latest[run.group]
            latest[run.group].waiting.setdefault(count, []).append(run)
        # A heap. A team is added again whenever its rank changes, and outdated entries are skipped.
        self._queue = sorted(map(self._rank, self._teams))

    def next_job(self) -> Job | None:
        """``None`` once every task is handed out. A job may follow one that is still open."""
        while self._queue:
            rank = heapq.heappop(self._queue)
            team = self._teams[rank[-1]]
            if team.waiting and rank == self._rank(team):
                job = self._job_of(team)
                self._count(team, +1)
                return job
        return None

    def finished(self, job: Job, seconds: float | None) -> None:
        self._count(self._team_of[job.runs[0]], -1)
        if seconds is not None:
            self._task_seconds[job.group] = seconds / len(job.tasks)

    def _job_of(self, team: _Team) -> Job:
        first, *ahead = sorted(team.waiting)
        level = team.waiting.pop(first)
        group = level[0].group
        spread = self.spreads[group]
        end = min(first + self._chunk_length(group), self._tasks)
        if spread.runs > 1:
            # Stop level with the runs ahead, and go on in one batch with them.
            end = min([end, *ahead])
        runs, rest = level[: spread.runs], level[spread.runs :]
        if rest:
            team.waiting[first] = rest
        if end < self._tasks:
            team.waiting.setdefault(end, []).extend(runs)
        return Job(tuple(runs), range(first, end), spread)

    def _count(self, team: _Team, change: int) -> None:
        team.open_jobs += change
        if team.waiting and (self._avoids_busy or change > 0):
            heapq.heappush(self._queue, self._rank(team))

    def _rank(self, team: _Team) -> tuple[int, ...]:
        # A job that must wait for its run's last one would leave a worker idle.
        return self._avoids_busy * team.open_jobs, team.cohort, min(team.waiting), team.number

    def _chunk_length(self, group: Group) -> int:
        """Results do not depend on it, so it can follow the clock."""
        fits = int(CHUNK_SECONDS / self._task_seconds.get(group, math.inf))
        return max(1, min(fits, group.benchmark.chunk_tasks))
