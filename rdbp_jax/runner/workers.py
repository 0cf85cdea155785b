"""Trains jobs on threads, while another thread loads the data of the next one.

JAX releases the interpreter lock, so threads keep every core busy with one compiled program.
"""

import contextlib
import importlib
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import jax
import numpy as np

from rdbp_jax.core.feed import Feed
from rdbp_jax.runner.groups import Group
from rdbp_jax.runner.plan import Run
from rdbp_jax.runner.programs import Spread, chunk_program, span_of, stack
from rdbp_jax.runner.scheduler import Job, Placement, Scheduler
from rdbp_jax.runner.state import GrowingRun, RunState

COMPILERS = 4


def one_lapack_thread() -> contextlib.AbstractContextManager[Any]:
    """Each worker's singular values would otherwise start threads that spin on every core."""
    if jax.default_backend() != "cpu":
        return contextlib.nullcontext()
    from threadpoolctl import threadpool_limits

    importlib.import_module("scipy.linalg")  # It loads the LAPACK that JAX will call.
    return threadpool_limits(1, "blas")


class Outcome(NamedTuple):
    job: Job
    states: dict[Run, RunState]
    metrics: dict[Run, dict[str, np.ndarray]]  # Each with a row a task.
    seconds: float | None  # On the device, without loading and compiling. None: nothing trained.


class Workers:
    def __init__(
        self,
        feed: Feed,
        states: Mapping[Run, RunState],
        tasks: int,
        placement: Placement,
        epochs: int | None = None,
    ) -> None:
        """``epochs`` cuts tasks short, for timing them."""
        self._epochs = epochs
        self._feed = feed
        self._count = count = placement.workers
        self._kernels = placement.kernels
        self.stopping = False
        self._runs = {run: GrowingRun(run.group, state, tasks) for run, state in states.items()}
        self._last_job: dict[Run, Future[Outcome]] = {}
        self._open: list[Future[Outcome]] = []
        self._loaders = ThreadPoolExecutor(count, "load")
        self._trainers = ThreadPoolExecutor(count, "train")
        self._compilers = ThreadPoolExecutor(COMPILERS, "compile")

    @property
    def busy(self) -> bool:
        return bool(self._open)

    def compile_ahead(self, spreads: Mapping[Group, Spread]) -> None:
        """Compile at once what would otherwise wait for its turn. A fault shows at that turn."""
        for group, spread in spreads.items():
            self._compilers.submit(chunk_program(group, spread, self._kernels).compiled)

    def fill(self, scheduler: Scheduler, spare: int = 1) -> None:
        """A job for each worker, and a ``spare`` that is loaded when one of them comes free."""
        while len(self._open) < self._count + spare and (job := scheduler.next_job()):
            self._submit(job)

    def _submit(self, job: Job) -> None:
        data = self._loaders.submit(self._load, job)
        earlier = {self._last_job[run] for run in job.runs if run in self._last_job}
        future = self._trainers.submit(self._train, job, data, earlier)
        self._last_job |= dict.fromkeys(job.runs, future)
        self._open.append(future)

    def finished(self, timeout: float) -> Iterator[Outcome]:
        """The jobs that end within ``timeout`` seconds, each run's in order."""
        wait(self._open, timeout, FIRST_COMPLETED)
        # Newest first: a job that is seen to be done then has its predecessors seen so too.
        done = [future for future in reversed(self._open) if future.done()]
        for future in reversed(done):
            self._open.remove(future)
            if not isinstance(future.exception(), _Dropped):
                yield future.result()

    def stop(self) -> None:
        """Drop the jobs that have not begun to train. The others run to their end."""
        self.stopping = True
        self._trainers.shutdown(wait=False)
        self._loaders.shutdown(wait=False)
        self._compilers.shutdown(wait=False, cancel_futures=True)

    def _load(self, job: Job) -> Any:
        own = self._feed.fetch([run.seed for run in job.padded], job.tasks)
        shared = self._feed.shared(job.tasks, job.spread.replicated)
        return jax.device_put(own, job.spread.sharding), shared

    def _train(self, job: Job, data: Future[Any], earlier: set[Future[Outcome]]) -> Outcome:
        group = job.group
        for future in earlier:
            future.result()
        program = (
            None if self.stopping else chunk_program(group, job.spread, self._kernels).compiled()
        )
        if program is None or self.stopping:  # A stop may also come while it compiles.
            raise _Dropped
        before = [self._runs[run].state for run in job.padded]
        if all(state.carry.diverged for state in before):
            return self._passed_over(job)
        recalled = stack([self._feed.recall(state.history, job.tasks) for state in before])
        own, shared = jax.block_until_ready(data.result())
        arguments = (
            stack([state.carry for state in before]),
            own,
            recalled,
            stack([run.columns for run in job.padded]),
            shared,
            span_of(job.tasks, self._epochs or group.benchmark.epochs),
        )
        started = time.perf_counter()
        results = jax.device_get(program(*arguments))
        outcome = Outcome(job, {}, {}, time.perf_counter() - started)

        for index, run in enumerate(job.runs):
            carry, *by_task = jax.tree.map(lambda x, index=index: np.array(x[index]), results)
            kept, outcome.metrics[run] = jax.tree.map(lambda x: x[: len(job.tasks)], by_task)
            outcome.states[run] = self._runs[run].advance(carry, kept, len(job.tasks))
        return outcome

    def _passed_over(self, job: Job) -> Outcome:
        """Runs that have diverged get their empty rows without training."""
        outcome = Outcome(job, {}, {}, None)
        for run in job.runs:
            blank = RunState.blank(run.group, self._runs[run].state.carry, len(job.tasks))
            outcome.states[run] = self._runs[run].advance(*blank)
            outcome.metrics[run] = {"diverged": np.ones(len(job.tasks), bool)}
        return outcome


class _Dropped(Exception):
    """Ends a job that was still waiting when the workers stopped."""
