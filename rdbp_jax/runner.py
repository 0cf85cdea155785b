"""The host loop: train a chunk of tasks, write its metrics, save, resume."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from rdbp_jax.configs import find_config
from rdbp_jax.console import Console
from rdbp_jax.data import Dataset, open_source
from rdbp_jax.errors import Interrupted
from rdbp_jax.manifest import describe_command
from rdbp_jax.plan import Run, make_plan
from rdbp_jax.protocol import choose_protocol, whole_number
from rdbp_jax.recipes import Recipe
from rdbp_jax.recorder import Recorder
from rdbp_jax.report.closing import closing_words
from rdbp_jax.report.results import Results, read_run
from rdbp_jax.scheduler import Placement, Scheduler
from rdbp_jax.signals import stop_requests
from rdbp_jax.store.workdir import default_workdir, join_workdir
from rdbp_jax.workers import Workers

PathLike = str | os.PathLike[str]


def run(
    config: str | Recipe | Sequence[str | Recipe] = "rdbp",
    *,
    data: PathLike | None = None,
    protocol: str | None = None,
    tasks: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    train_per_class: int | None = None,
    test_per_class: int | None = None,
    width: float | None = None,
    seeds: int = 5,
    first_seed: int = 0,
    set: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    workdir: PathLike | None = None,
    quiet: bool = False,
) -> pd.DataFrame:
    """Train, or resume, what the command line would. Each argument is the flag of that name.

    ``config`` also takes recipe functions, and ``set`` and ``sweep`` are dicts by parameter.

    Returns:
      A row for each run and task, as in ``metrics.csv``. ``attrs["workdir"]`` is where they are.

    Raises:
      ValueError: for a bad setting or bad data.
      KeyboardInterrupt: after Ctrl-C or SIGTERM, once every finished task is saved.
    """
    if isinstance(config, str):
        config = [name.strip() for name in config.split(",") if name.strip()]
    configs = [find_config(one) for one in ([config] if callable(config) else config)]
    sizes = choose_protocol(
        protocol or ("demo" if data is None else "paper"),
        width,
        tasks=tasks,
        epochs=epochs,
        batch_size=batch_size,
        train_per_class=train_per_class,
        test_per_class=test_per_class,
    )
    first_seed = whole_number("first_seed", first_seed, least=0)
    seed_range = range(first_seed, first_seed + whole_number("seeds", seeds))
    dataset = Dataset(open_source(data), sizes.train_per_class, sizes.test_per_class)
    # The loop does not depend on the number of tasks, so a longer run reuses its compilation.
    per_task = dataclasses.replace(sizes, tasks=1)
    plan = make_plan(configs, per_task, dataset.image_shape, seed_range, set or {}, sweep or {})
    placement = Placement.for_default_device()
    manifest = describe_command(plan, sizes, dataset.describe(), placement)

    folder = default_workdir(manifest) if workdir is None else Path(workdir).expanduser()
    join_workdir(folder, manifest, dataset.examples())
    console = Console(quiet)
    with contextlib.ExitStack() as held:
        recorders = {
            one: held.enter_context(Recorder(folder, one, dataset.classes, sizes.tasks))
            for one in plan.runs
        }
        console.header(manifest, folder)
        _train(recorders, dataset, sizes.tasks, placement, console)
        results = Results(manifest, [read_run(r.folder, sizes.tasks) for r in recorders.values()])
    console.say(closing_words(results, folder))
    table = results.table()
    table.attrs["workdir"] = str(folder)
    return table


def _train(
    recorders: Mapping[Run, Recorder],
    dataset: Dataset,
    tasks: int,
    placement: Placement,
    console: Console,
) -> None:
    resumed = {one: recorder.resume(console.say) for one, recorder in recorders.items()}
    states = {one: state for one, state in resumed.items() if state is not None}
    if not states:
        console.say("Every run is finished already. A larger --tasks extends them.")
        return
    scheduler = Scheduler({one: state.tasks for one, state in states.items()}, tasks, placement)
    workers = Workers(dataset, states, placement.workers)
    total = tasks * len(recorders)
    console.begin(total - sum(tasks - state.tasks for state in states.values()), total)

    with stop_requests() as signals, contextlib.ExitStack() as cleanup:
        for recorder in recorders.values():
            cleanup.callback(recorder.save)
        cleanup.callback(console.end)
        cleanup.callback(workers.stop)
        while len(signals) < 2:
            if signals and not workers.stopping:
                workers.stop()
                console.say("Stopping after the tasks under way. Press Ctrl-C again to drop them.")
                # A scheduler's SIGKILL may follow before a long task ends.
                for recorder in recorders.values():
                    recorder.save()
            while not signals and workers.has_room and (job := scheduler.next_job()):
                workers.submit(job)
            if not workers.busy:
                break
            for job, new_states, metrics, seconds in workers.finished(timeout=0.2):
                scheduler.finished(job, seconds)
                share = seconds / len(job.tasks) / len(job.runs)
                for one in job.runs:
                    recorders[one].record(job.tasks, metrics[one], new_states[one], share)
                console.advance(metrics.values(), seconds)
            for recorder in recorders.values():
                recorder.save(only_if_due=True)
    if signals:
        raise Interrupted(signals[0])
