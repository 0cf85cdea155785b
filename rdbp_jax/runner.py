"""`run`: what the command line does."""

import dataclasses
import time
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from rdbp_jax.cluster import Cluster, submit
from rdbp_jax.console import Console
from rdbp_jax.data import Data, PathLike
from rdbp_jax.experiment import Settings, prepare
from rdbp_jax.extending import Recipe
from rdbp_jax.probe import estimate
from rdbp_jax.report.closing import closing_words
from rdbp_jax.report.results import read_results
from rdbp_jax.store.layout import RESERVED_COLUMNS, run_folder
from rdbp_jax.training import Callback, train


def run(
    config: str | Recipe | Sequence[str | Recipe] = "rdbp",
    *,
    data: Data = None,
    class_order: PathLike | None = None,
    image_size: int | str | None = None,
    pixel_range: float | None = None,
    cache_dir: PathLike | None = None,
    protocol: str | None = None,
    stream: str | None = None,
    classes_per_task: int | None = None,
    tasks: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    train_per_class: int | None = None,
    test_per_class: int | None = None,
    validation_per_class: int | None = None,
    width: float | None = None,
    diagnostics: bool = True,
    seeds: int = 5,
    first_seed: int = 0,
    set: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    workdir: PathLike | None = None,
    redo: str | Recipe | Sequence[str | Recipe] = (),
    shard: str | None = None,
    slurm: Mapping[str, Any] | None = None,
    precision: str | None = None,
    kernel_path: str | None = None,
    deterministic: bool = False,
    dry_run: bool = False,
    callback: Callback | None = None,
    quiet: bool = False,
) -> pd.DataFrame:
    """Train, or resume, what the command line would. Each argument is the flag of that name.

    ``config`` and ``redo`` also take recipe functions,
    and ``set``, ``sweep`` and ``slurm`` are dicts.
    ``data`` also takes ``(images, labels)``, or two such pairs for training and testing.
    ``callback`` gets each chunk's new rows as a table. After a crash, some come a second time.

    Returns:
      A row for each run and task, as in ``metrics.csv``. ``attrs["workdir"]`` is where they are.
      With ``dry_run``, a row for each cell instead, and the totals in ``attrs``.

    Raises:
      ValueError: for a bad setting or bad data.
      KeyboardInterrupt: after Ctrl-C or SIGTERM, once every finished task is saved.
    """
    arguments, started, console = dict(locals()), time.monotonic(), Console(quiet)
    settings = Settings(
        **{field.name: arguments[field.name] for field in dataclasses.fields(Settings)}
    )
    if slurm is not None and (shard or callback):
        raise ValueError("Slurm's jobs take their own shards, and no callback: leave those out")
    cluster = None if slurm is None or dry_run else Cluster.from_options(slurm)
    experiment = prepare(settings)
    runs, folder = experiment.runs, experiment.workdir

    if not runs:
        console.say(f"Shard {shard} has no runs: there are fewer runs than shards.")
        table = pd.DataFrame(columns=RESERVED_COLUMNS)
    elif dry_run:
        table = estimate(experiment, console, started)
    else:
        if cluster:
            submit(cluster, settings, experiment, console)
        else:
            train(experiment, console, callback)
        folders = (run_folder(folder, one.config, one.swept, one.seed) for one in runs)
        results = read_results(experiment.manifest, folders, experiment.tasks)
        console.say(closing_words(results, folder))
        table = results.table()
    table.attrs["workdir"] = str(folder)
    return table
