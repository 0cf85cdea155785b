"""The host loop: train a chunk of tasks, write its metrics, save, resume."""

import collections
import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Mapping

import pandas as pd

from rdbp_jax.errors import Interrupted
from rdbp_jax.report.runs import as_table
from rdbp_jax.runner.console import Console
from rdbp_jax.runner.groups import KEPT_PROGRAMS, Group
from rdbp_jax.runner.loggers import Loggers
from rdbp_jax.runner.plan import Run
from rdbp_jax.runner.prepare import Experiment
from rdbp_jax.runner.recorder import Recorder
from rdbp_jax.runner.scheduler import Scheduler
from rdbp_jax.runner.signals import LAST_WARNING, stop_requests
from rdbp_jax.runner.state import RunState
from rdbp_jax.runner.workers import Workers, one_lapack_thread
from rdbp_jax.workdir.manifest import add_checksums, join_workdir
from rdbp_jax.workdir.redo import make_way

ROWS_SECONDS = 2.0
# Each write replaces a whole file, so many long files are written less often.
WRITING_SHARE = 0.01


Callback = Callable[[pd.DataFrame], object]


def train(experiment: Experiment, console: Console, callback: Callback | None = None) -> None:
    """Bring every run to the last task, a wave of as many as fit in memory at a time."""
    runs, tasks, feed, placement, manifest, workdir, *_ = experiment
    _allow_open_files(len(runs) * (1 + len(experiment.loggers)))
    notes = begin_afresh(experiment)
    with contextlib.ExitStack() as held:
        recorders = {run: held.enter_context(Recorder(workdir, run, feed, tasks)) for run in runs}
        join(experiment)
        console.header(manifest, workdir, feed.header(), notes=notes)
        held.callback(console.end)
        loggers = held.enter_context(Loggers(experiment, console))
        trained = False
        for states in _waves(recorders, placement.wave, console):
            console.begin(sum(r.done for r in recorders.values()), tasks * len(runs))
            wave = {run: recorders[run] for run in states}
            _train_wave(experiment, wave, states, console, callback, loggers)
            trained = True
        loggers.catch_up(runs)
        if not trained:
            console.say("Every run is finished already. A larger --tasks extends them.")


def begin_afresh(experiment: Experiment) -> list[str]:
    """Carry out ``--redo``. Returns all that the user should be told before training."""
    places = make_way(experiment.workdir, experiment.manifest, experiment.redo, experiment.tasks)
    moved = (f"The earlier results of {name} are set aside in {to}." for name, to in places.items())
    return [*experiment.notes, *moved]


def join(experiment: Experiment) -> None:
    """Create the workdir, or add this command to it."""
    files = experiment.feed.files()
    join_workdir(experiment.workdir, experiment.manifest, files, experiment.recipe_files)


def _waves(
    recorders: Mapping[Run, Recorder], size: int, console: Console
) -> Iterator[dict[Run, RunState]]:
    """The states to train on from. Finished runs take no room."""
    waiting = collections.deque(recorders)
    while True:
        states: dict[Run, RunState] = {}
        groups: set[Group] = set()
        while waiting and len(states) < size and len(groups | {waiting[0].group}) <= KEPT_PROGRAMS:
            run = waiting.popleft()
            if (state := recorders[run].resume(console.say)) is not None:
                states[run] = state
                groups.add(run.group)
        if not states:
            return
        if repeated := sum(recorders[run].repeated_tasks for run in states):
            console.say(f"Going back to the last good checkpoints: {repeated} tasks train again.")
        yield states


def _train_wave(
    experiment: Experiment,
    recorders: Mapping[Run, Recorder],
    states: dict[Run, RunState],
    console: Console,
    callback: Callback | None,
    loggers: Loggers,
) -> None:
    runs, tasks, feed, placement, *_ = experiment
    scheduler = Scheduler({run: s.tasks for run, s in states.items()}, tasks, placement, runs)
    workers = Workers(feed, states, tasks, placement)
    if placement.workers == 1:  # An accelerator would stand idle while each group compiled.
        workers.compile_ahead(scheduler.spreads)
    states.clear()
    writer = _Writer(experiment)

    with stop_requests() as signals, one_lapack_thread(), contextlib.ExitStack() as cleanup:
        cleanup.callback(writer.save_all)
        cleanup.callback(workers.stop)
        while len(signals) < 2 and LAST_WARNING not in signals:
            if signals and not workers.stopping:
                workers.stop()
                # A scheduler's SIGKILL may follow before a long task ends.
                writer.save_all()
                console.say("Stopping after the tasks under way. Press Ctrl-C again to drop them.")
            if not signals:
                workers.fill(scheduler)
            if not workers.busy:
                break
            has_saved = writer.write_what_is_due()
            for job, new_states, metrics, seconds in workers.finished(0 if has_saved else 0.2):
                scheduler.finished(job, seconds)
                share = (seconds or 0) / len(job.tasks) / len(job.runs)
                rows = []
                for run in job.runs:
                    own = recorders[run].record(job.tasks, metrics[run], new_states[run], share)
                    writer.expect(recorders[run])
                    loggers.add(run, own)
                    rows += own
                console.advance(metrics.values(), seconds or 0)
                if callback:
                    callback(as_table(rows, dict(job.runs[0].swept)))
    if signals:
        raise Interrupted(max(signals, key=lambda number: number == LAST_WARNING))


class _Writer:
    """Decides when results reach the disk. The checksums of their data always go first."""

    def __init__(self, experiment: Experiment) -> None:
        self._feed, self._workdir = experiment.feed, experiment.workdir
        self._unsaved: dict[Recorder, None] = {}  # In order, and only of the runs under way.
        self._checksums = 0
        self._rows_due = 0.0

    def expect(self, recorder: Recorder) -> None:
        self._unsaved[recorder] = None

    def write_what_is_due(self) -> bool:
        """Returns whether that included a checkpoint, in which case more may be due."""
        if (started := time.monotonic()) >= self._rows_due:
            self._write_checksums()
            for recorder in self._unsaved:
                recorder.write_rows()
            took = time.monotonic() - started
            self._rows_due = started + max(ROWS_SECONDS, took / WRITING_SHARE)
        # One at a time, so that the workers are given new jobs in between.
        if due := next((r for r in self._unsaved if r.save_is_due), None):
            self._write_checksums()
            due.save()
            del self._unsaved[due]
        return due is not None

    def save_all(self) -> None:
        self._write_checksums()
        for recorder in self._unsaved:
            recorder.save()
        self._unsaved.clear()

    def _write_checksums(self) -> None:
        checksums = self._feed.checksums.copy()
        if len(checksums) > self._checksums:
            add_checksums(self._workdir, checksums, self._feed.expect)
            self._checksums = len(checksums)


def _allow_open_files(locks: int) -> None:
    """Each run's lock is an open file, and the usual limit is 1024 or, on macOS, 256."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = locks + 256 if hard == resource.RLIM_INFINITY else min(locks + 256, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
