"""Keeps one run's folder in step with its training, and finds where the run can go on."""

import contextlib
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

import numpy as np

from rdbp_jax.core.feed import Feed
from rdbp_jax.files import Arrays, Busy, locked
from rdbp_jax.runner.groups import carry_shapes
from rdbp_jax.runner.plan import Run, reserved_columns
from rdbp_jax.runner.state import RunState
from rdbp_jax.workdir.checkpoints import Checkpoints, Damaged
from rdbp_jax.workdir.layout import CHECKPOINTS, LOCK, METRICS, TIMING, run_folder, saved_tasks
from rdbp_jax.workdir.snapshots import add_snapshots, is_snapshot_task
from rdbp_jax.workdir.table import Row, Table, unreadable

# A minute, less room for the chunk under way and for the saves of the other runs.
CHECKPOINT_SECONDS = 45.0


class Recorder:
    """Owns a run's folder from entry to exit."""

    def __init__(self, workdir: Path, run: Run, feed: Feed, tasks: int) -> None:
        self.folder = run_folder(workdir, run.config, run.swept, run.seed)
        self._run = run
        self._feed = feed
        self._columns = reserved_columns(run.group.benchmark)
        self._tasks = tasks
        self._lock = contextlib.ExitStack()
        self._metrics = Table(self.folder / METRICS)
        self._timing = Table(self.folder / TIMING)
        self._checkpoints = Checkpoints(self.folder / CHECKPOINTS)
        self._unwritten: list[tuple[Row, Row]] = []
        self._snapshots: dict[int, Arrays] = {}
        self._unsaved: RunState | None = None
        self.done = min(tasks, saved_tasks(self.folder))
        self.repeated_tasks = 0  # That an earlier process had trained past its last checkpoint.
        self._saved_at: float | None = None  # The clock starts when the run first has its turn.

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.enter_context(locked(self.folder / LOCK, wait=False))
        except Busy:
            raise ValueError(
                f"another process is training {self.folder}: wait for it, or choose other seeds"
            ) from None
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def resume(self, say: Callable[[str], None]) -> RunState | None:
        """The state to train on from, or ``None`` if the run has all its tasks already."""
        tasks = self._tasks
        rows, steps = len(self._metrics.read_every_task()), self._checkpoints.steps()
        # Rows are always written before their checkpoint, so no crash leaves it ahead of them.
        if steps and steps[0] > rows:
            raise unreadable(
                self._metrics.path, f"{steps[0]} tasks are saved, but it has rows for {rows}"
            )
        # Equal counts: the run ended cleanly. No checkpoint: the user has cleared them away.
        if rows > tasks or (rows == tasks and not steps):
            self.done = tasks
            return None
        # Before its first row, a run's code may still change, and its initial state with it.
        if not rows:
            self._checkpoints.begin()
        state = self._last_good_state(steps if rows else [0], say)
        if state is None:
            raise ValueError(
                f"{self.folder} has no usable checkpoint for its {rows} rows of metrics: "
                "move that folder away to train the run again"
            )
        self._checkpoints.discard_after(state.tasks)
        self.repeated_tasks, self.done = rows - state.tasks, state.tasks
        for table in (self._metrics, self._timing):
            table.keep_tasks_before(state.tasks)
        return state if state.tasks < tasks else None

    def record(
        self, tasks: range, metrics: dict[str, np.ndarray], state: RunState, seconds: float
    ) -> list[Row]:
        """Take a chunk's results, with the seconds that each task took. Returns their rows."""
        if self._saved_at is None:
            self._saved_at = time.monotonic() - seconds * len(tasks)
        for index, task in enumerate(tasks):
            values = {name: column[index] for name, column in metrics.items()}
            row = self._row(task, {k: v for k, v in values.items() if v.ndim == 0})
            timing = {"task": str(task), "seconds": "" if values["diverged"] else f"{seconds:.4g}"}
            self._unwritten.append((row, timing))
            if (is_snapshot_task(task) or task == self._tasks - 1) and not values["diverged"]:
                self._snapshots[task] = {k: v for k, v in values.items() if v.ndim > 0}
        self._unsaved, self.done = state, state.tasks
        return [row for row, _ in self._unwritten[-len(tasks) :]]

    @property
    def save_is_due(self) -> bool:
        if self._unsaved is None or self._saved_at is None:
            return False
        return self.done == self._tasks or time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS

    def write_rows(self) -> None:
        if self._snapshots:
            add_snapshots(self.folder, self._snapshots)
            self._snapshots = {}
        if self._unwritten:
            metrics, timing = zip(*self._unwritten, strict=True)
            self._metrics.append(metrics)
            self._unwritten = []
            self._timing.append(timing)

    def save(self) -> None:
        """The rows go first, so a crash between the two can only repeat tasks."""
        state, self._unsaved = self._unsaved, None
        if state is not None:
            self.write_rows()
            self._checkpoints.save(state.tasks, state.tree)
            self._saved_at = time.monotonic()

    def _last_good_state(self, steps: list[int], say: Callable[[str], None]) -> RunState | None:
        for step in steps:
            if step == 0:
                return RunState.blank(self._run.group, self._run.first_carry())
            like = RunState.blank(self._run.group, carry_shapes(self._run.group), step)
            try:
                return RunState.from_tree(self._checkpoints.restore(step, like.tree), step)
            except Damaged:
                say(f"The checkpoint at task {step} of {self.folder} is not whole: going back.")
        return None

    def _row(self, task: int, metrics: dict[str, np.ndarray]) -> Row:
        run, diverged = self._run, bool(metrics.pop("diverged"))
        place = {"seed": run.seed, "task": task, **self._feed.columns(run.seed, task)}
        row = dict.fromkeys(["config", *dict(run.swept), *self._columns], "")
        known = {"config": run.config, **dict(run.swept), **place, "diverged": int(diverged)}
        row |= {name: str(value) for name, value in known.items()}
        if taken := known.keys() & metrics.keys():
            raise ValueError(f"a metric is named {min(taken)!r}, which is taken: rename it")
        for name in sorted(metrics, key=lambda name: "/" in name):
            value = float(metrics[name])
            row[name] = "" if diverged or math.isnan(value) else f"{value:.6g}"
        return row
