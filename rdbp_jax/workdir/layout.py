"""Where a workdir keeps each of its files."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

MANIFEST, METRICS, TIMING = "run.json", "metrics.csv", "timing.csv"
CHECKSUMS, PLOT = "checksums.json", "curves.png"
CHECKPOINTS, LOCK = "checkpoints", ".lock"
# These folders have hyphens in their names, which no config's name can have.
SINGLE_TASK = "single-task"  # A workdir inside a workdir, for longer-trained `reset` runs.
RECIPE_FILES = "recipe-files"  # In a config's folder: a copy of the user's code.
SET_ASIDE = "set-aside"  # It holds a workdir for each time that a config was redone.
# There, metrics have another name, so that a search for metrics.csv never mixes old and new rows.
OLD_METRICS = "old-metrics.csv"


def run_folder(workdir: Path, config: str, swept: Iterable[tuple[str, Any]], seed: int) -> Path:
    cell = ",".join(f"{name}={quote(str(value), safe='')}" for name, value in swept)
    return workdir / config / cell / f"seed{seed}"


def place_of(folder: Path) -> tuple[str, dict[str, str], int]:
    """Undo `run_folder`: the config, the swept values as text, and the seed."""
    seed = int(folder.name.removeprefix("seed"))
    if "=" not in folder.parent.name:
        return folder.parent.name, {}, seed
    pairs = (item.partition("=") for item in folder.parent.name.split(","))
    return folder.parent.parent.name, {name: unquote(text) for name, _, text in pairs}, seed


def run_folders(workdir: Path, config: str) -> list[Path]:
    """The folder of each run of the config that has been started."""
    return [
        folder
        for pattern in ("seed*", "*=*/seed*")
        for folder in sorted((workdir / config).glob(pattern))
        if re.fullmatch("seed[0-9]+", folder.name) and folder.is_dir()
    ]


def metrics_file(folder: Path) -> Path:
    """That of a run, which may have been set aside."""
    return folder / OLD_METRICS if (folder / OLD_METRICS).exists() else folder / METRICS


def checkpoint_steps(folder: Path) -> list[int]:
    """Those in a folder of checkpoints, newest first. Format 1 has them as folders, unzipped."""
    names = (file.name.removesuffix(".zip") for file in folder.glob("[0-9]*"))
    return sorted({int(name) for name in names if name.isdigit()}, reverse=True)


def saved_tasks(folder: Path) -> int:
    """How many tasks a run's newest checkpoint holds."""
    return max(checkpoint_steps(folder / CHECKPOINTS), default=0)


def has_results(folder: Path) -> bool:
    return metrics_file(folder).exists() or saved_tasks(folder) > 0
