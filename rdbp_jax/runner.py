"""`run`: what the command line does."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from rdbp_jax.console import Console
from rdbp_jax.data import Data
from rdbp_jax.experiment import PathLike, Settings, prepare
from rdbp_jax.recipes import Recipe
from rdbp_jax.report.closing import closing_words
from rdbp_jax.training import train


def run(
    config: str | Recipe | Sequence[str | Recipe] = "rdbp",
    *,
    data: Data = None,
    class_order: PathLike | None = None,
    image_size: int | str | None = None,
    pixel_range: float | None = None,
    cache_dir: PathLike | None = None,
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
    ``data`` also takes ``(images, labels)``, or two such pairs for training and testing.

    Returns:
      A row for each run and task, as in ``metrics.csv``. ``attrs["workdir"]`` is where they are.

    Raises:
      ValueError: for a bad setting or bad data.
      KeyboardInterrupt: after Ctrl-C or SIGTERM, once every finished task is saved.
    """
    experiment = prepare(Settings(**locals()))
    console = Console(quiet)
    results = train(experiment, console)
    console.say(closing_words(results, experiment.workdir))
    table = results.table()
    table.attrs["workdir"] = str(experiment.workdir)
    return table
