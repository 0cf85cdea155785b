"""``--dry_run``: trains each group for a moment, and scales up what it took."""

import collections
import math
import statistics
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import psutil
from tqdm import tqdm

from rdbp_jax.runner import memory
from rdbp_jax.runner.console import Console
from rdbp_jax.runner.groups import Group
from rdbp_jax.runner.plan import Run
from rdbp_jax.runner.prepare import Experiment
from rdbp_jax.runner.programs import Spread, chunk_program
from rdbp_jax.runner.recorder import CHECKPOINT_SECONDS, Recorder
from rdbp_jax.runner.scheduler import Scheduler
from rdbp_jax.runner.state import RunState
from rdbp_jax.runner.workers import Outcome, Workers, one_lapack_thread
from rdbp_jax.workdir.redo import starting_afresh
from rdbp_jax.workdir.snapshots import SNAPSHOTS, is_snapshot_task

# Late enough for scoring to have as many earlier tasks as it mostly will, and a snapshot's task.
FIRST_TASK = 19
TASK_SECONDS, PROBE_SECONDS = 1.0, 3.0


class Cost(NamedTuple):
    """Of one run."""

    task_seconds: float  # Of one worker, and shared between the runs of a batch.
    save_seconds: float
    disk_bytes: float


def estimate(experiment: Experiment, console: Console, started: float) -> pd.DataFrame:
    """A row a cell. ``attrs`` has the whole command's ``seconds``, ``memory`` and ``disk``."""
    runs, tasks, feed, placement, manifest, workdir, redo, *_ = experiment
    seconds = time.monotonic() - started
    console.header(manifest, workdir, feed.header())
    afresh = starting_afresh(workdir, manifest, redo, tasks)
    left = {
        run: tasks - (0 if run.config in afresh else Recorder(workdir, run, feed, tasks).done)
        for run in runs
    }
    unfinished = [run for run in runs if left[run]]
    workers = min(placement.workers, len(unfinished))
    by_group = collections.defaultdict(list)
    for run in unfinished:
        by_group[run.group].append(run)

    costs: dict[Group, Cost] = {}
    rss = psutil.Process().memory_info().rss
    for number, (group, members) in enumerate(by_group.items(), 1):
        console.say(f"Probing {number} of {len(by_group)}.")
        spread = placement.spread(len(members))
        with one_lapack_thread():
            costs[group], peak = _probe(experiment, members[0], spread, workers)
        seconds += chunk_program(group, spread, placement.kernels).tracing_seconds
        rss = max(rss, peak)

    def of_cell(run: Run) -> dict[str, float]:
        cost = costs[run.group] if left[run] else Cost(0, 0, 0)
        training = left[run] * cost.task_seconds / max(workers, 1)
        return {
            "runs": 1,
            "tasks_left": left[run],
            # The last checkpoint holds up everything else.
            "seconds": training + cost.save_seconds,
            "disk": cost.disk_bytes * left[run] / tasks,
        }

    rows = pd.DataFrame({"config": r.config, **dict(r.swept), **of_cell(r)} for r in runs)
    keys = [name for name in rows if name not in of_cell(runs[0])]
    cells = rows.groupby(keys, sort=False, dropna=False, as_index=False).sum()
    saving = sum(costs[run.group].save_seconds for run in unfinished[: placement.wave])
    cells["seconds"] *= 1 + min(saving / CHECKPOINT_SECONDS, 0.05)
    cells.attrs = {
        "seconds": seconds + cells["seconds"].sum(),
        "memory": rss + memory.growth(unfinished, tasks, placement, feed),
        "disk": cells["disk"].sum(),
    }
    console.say(as_text(cells, "cells"))
    return cells


def _probe(experiment: Experiment, like: Run, spread: Spread, workers: int) -> tuple[Cost, int]:
    """The cost of a run, and the most memory that the process was seen to hold."""
    epochs, process = like.group.benchmark.epochs, psutil.Process()
    placement = experiment.placement._replace(workers=workers, batch=spread.each)
    # Seeds of the command, since the data may have tasks only for some.
    seeds = experiment.manifest["commands"][0]["seeds"]
    copies = [
        Run(like.group, (*like.swept, ("copy", index)), seeds[index % len(seeds)])
        for index in range(workers * spread.runs)
    ]
    first = min(FIRST_TASK, experiment.tasks - 1)
    end = max(first + 1, min(first + 200, experiment.tasks))
    task_sizes = [like.group.benchmark.task_size(task) for task in range(experiment.tasks)]
    if len(set(task_sizes)) > 1:  # The first task of a growing stream is the quickest to probe.
        first, end = 0, 1
    state = RunState.blank(like.group, like.first_carry(), first)
    sizes = [process.memory_info().rss]

    def train(epochs: int, seconds: float) -> list[Outcome]:
        scheduler = Scheduler(dict.fromkeys(copies, first), end, placement)
        pool = Workers(experiment.feed, dict.fromkeys(copies, state), end, placement, epochs)
        outcomes: list[Outcome] = []
        deadline = time.monotonic() + seconds
        try:
            pool.fill(scheduler, spare=int(seconds > 0))
            while pool.busy:
                for outcome in pool.finished(timeout=0.1):
                    scheduler.finished(outcome.job, outcome.seconds)
                    outcomes.append(outcome)
                sizes.append(process.memory_info().rss)
                if time.monotonic() < deadline:
                    pool.fill(scheduler)
            return [outcome for outcome in outcomes if outcome.seconds]
        finally:
            pool.stop()

    def task_seconds(outcomes: list[Outcome]) -> float:
        return statistics.median((o.seconds or 0) / len(o.job.tasks) for o in outcomes)

    train(1, 0)  # Compiles.
    one = task_seconds(train(1, 0))
    # A long task is cut short, and the rest of its epochs are taken to cost what these do.
    some = min(epochs, max(2, math.ceil(TASK_SECONDS / one)))
    outcomes = train(some, PROBE_SECONDS)
    measured = task_seconds(outcomes)
    each_epoch = max(measured - one, 0) / (some - 1) if some < epochs else 0
    share = (measured + (epochs - some) * each_epoch) / spread.runs
    share *= statistics.mean(task_sizes) / task_sizes[first]
    return Cost(share, *_storage(experiment, outcomes[0])), max(sizes)


def _storage(experiment: Experiment, outcome: Outcome) -> tuple[float, float]:
    """The seconds of one checkpoint, and the bytes of a finished run."""
    run, task, tasks = outcome.job.runs[0], outcome.job.tasks.start, experiment.tasks
    state = outcome.states[run]
    with tempfile.TemporaryDirectory() as scratch:

        def size(pattern: str) -> int:
            return sum(f.stat().st_size for f in Path(scratch).rglob(pattern) if f.is_file())

        with Recorder(Path(scratch), run, experiment.feed, task + 1) as recorder:
            recorder.record(range(task, task + 1), outcome.metrics[run], state, 0)
            started = time.monotonic()
            recorder.save()
            seconds = time.monotonic() - started
        row = sum(len(f.read_bytes().splitlines()[-1]) for f in Path(scratch).rglob("*.csv"))
        snapshots = size(SNAPSHOTS) * sum(map(is_snapshot_task, range(tasks)))
        checkpoint = size("checkpoints/*") + (tasks - state.tasks) * memory.kept_bytes(run.group)
    return seconds, row * tasks + snapshots + 2 * checkpoint


def as_text(cells: pd.DataFrame, kind: str) -> str:
    def in_bytes(count: float) -> str:
        return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"

    formats = {"seconds": tqdm.format_interval, "disk": in_bytes}
    table = cells.assign(**{name: cells[name].map(show) for name, show in formats.items()})
    total = cells.attrs
    return (
        f"\n{table.rename(columns={'seconds': 'time'}).to_string(index=False, na_rep='')}\n\n"
        f"{len(cells)} {kind}, {cells['runs'].sum()} runs. On this machine they would take about "
        f"{tqdm.format_interval(total['seconds'])} ({total['seconds']:.0f} s), "
        f"{in_bytes(total['memory'])} of memory and {in_bytes(total['disk'])} of disk. "
        "The workdir is unchanged."
    )
