"""`run`: what the command line does."""

import inspect
import time
from typing import Any

import pandas as pd

from rdbp_jax.report.results import read_results
from rdbp_jax.runner.console import Console
from rdbp_jax.runner.dry_run import estimate
from rdbp_jax.runner.plan import reserved_columns
from rdbp_jax.runner.prepare import prepare
from rdbp_jax.runner.settings import Configs, Settings
from rdbp_jax.runner.slurm import Cluster, submit
from rdbp_jax.runner.train import train
from rdbp_jax.workdir.layout import run_folder


def run(config: Configs = "rdbp", **keywords: Any) -> pd.DataFrame:
    """Train, or resume, what the command line would. Each keyword is the flag of that name.

    ``config`` and ``redo`` also take recipe functions, and ``benchmark`` a class.
    ``set``, ``sweep``, ``size`` and ``slurm`` are dicts.
    ``data`` also takes ``(images, labels)``, or two such pairs for training and testing.
    ``callback`` gets each chunk's new rows as a table. After a crash, some come a second time.

    Returns:
      A row for each run and task, as in ``metrics.csv``. ``attrs["workdir"]`` is where they are.
      With ``dry_run``, a row for each cell instead, and the totals in ``attrs``.

    Raises:
      ValueError: for a bad setting or bad data.
      KeyboardInterrupt: after Ctrl-C or SIGTERM, once every finished task is saved.
    """
    settings, started = Settings(config=config, **keywords), time.monotonic()
    console, slurm = Console(settings.quiet), settings.slurm
    if slurm is not None and (settings.shard or settings.callback):
        raise ValueError("Slurm's jobs take their own shards, and no callback: leave those out")
    cluster = None if slurm is None or settings.dry_run else Cluster.from_options(slurm)
    experiment = prepare(settings)
    runs, folder = experiment.runs, experiment.workdir

    if not runs:
        console.say(f"Shard {settings.shard} has no runs: there are fewer runs than shards.")
        table = pd.DataFrame(columns=reserved_columns(experiment.benchmark))
    elif settings.dry_run:
        table = estimate(experiment, console, started)
    else:
        if cluster:
            submit(cluster, settings, experiment, console)
        else:
            train(experiment, console, settings.callback)
        from rdbp_jax.report.closing import closing_words  # Training need not wait for matplotlib.

        folders = (run_folder(folder, one.config, one.swept, one.seed) for one in runs)
        results = read_results(experiment.manifest, folders, experiment.tasks)
        console.say(closing_words(results, folder))
        table = results.table()
    table.attrs["workdir"] = str(folder)
    return table


def _with_every_setting() -> inspect.Signature:
    """So that `help` and a notebook's completion list them."""
    config, *others = inspect.signature(Settings).parameters.values()
    first = config.replace(kind=config.POSITIONAL_OR_KEYWORD)
    return inspect.signature(run).replace(parameters=[first, *others])


run.__signature__ = _with_every_setting()  # type: ignore[attr-defined]
