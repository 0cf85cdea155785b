"""Reads one saved run."""

import contextlib
import dataclasses
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rdbp_jax.workdir.computations import Computation
from rdbp_jax.workdir.layout import TIMING, metrics_file, place_of
from rdbp_jax.workdir.snapshots import read_snapshot, snapshot_tasks
from rdbp_jax.workdir.table import Row, require_columns, require_every_task, unreadable


@dataclasses.dataclass(frozen=True)
class SavedRun:
    """One seed of a *system*, which is a config with the values that set it apart."""

    config: str
    seed: int
    folder: Path
    metrics: pd.DataFrame
    swept: dict[str, Any]
    computation: Computation
    marks: tuple[str, ...] = ()  # What tells it from the same config in another workdir.

    @property
    def system(self) -> str:
        return system_name(self.config, self.swept, self.marks)

    @property
    def diverged(self) -> bool:
        return bool(self.metrics["diverged"].any())

    def snapshot_tasks(self) -> list[int]:
        # After a crash, a snapshot can be ahead of the metrics.
        return [task for task in snapshot_tasks(self.folder) if task < len(self.metrics)]

    def snapshot(self, task: int) -> dict[str, np.ndarray]:
        return read_snapshot(self.folder, task)

    def seconds_a_task(self) -> float:
        """The median, which a busy spell of the machine does not move."""
        path = self.folder / TIMING
        return float(_read(path, ["seconds"])["seconds"].median()) if path.exists() else np.nan


def system_name(config: str, swept: Mapping[str, Any], marks: Sequence[str] = ()) -> str:
    return " ".join([config, *(f"{name}={value}" for name, value in swept.items()), *marks])


def read_run(
    folder: Path, computation: Computation, scores: Sequence[str], tasks: int | None = None
) -> SavedRun:
    """The first ``tasks`` tasks of a run."""
    config, texts, seed = place_of(folder)
    path = metrics_file(folder)
    metrics = _read(path, ["seed", "task", *scores, "diverged"]).sort_values(
        "task", ignore_index=True
    )
    require_every_task(path, metrics["task"].tolist())
    if (metrics["seed"] != seed).any():
        raise unreadable(path, "it has rows of another seed")
    # The folder's name holds the swept values exactly, whatever a spreadsheet made of the file's.
    is_text = {name: isinstance(computation.parameters.get(name), str) for name in texts}
    swept = {name: text if is_text[name] else _number(text) for name, text in texts.items()}
    metrics = metrics.astype(dict.fromkeys(("seed", "task"), int)).iloc[:tasks].copy()
    for name, value in swept.items():
        metrics[name] = value
    return SavedRun(config, seed, folder, metrics, swept, computation)


def as_table(rows: Sequence[Row], swept: Mapping[str, Any]) -> pd.DataFrame:
    """Rows as they will be read back from their file."""
    texts = {name: value for name, value in swept.items() if isinstance(value, str)}
    return _parsed(io.StringIO(pd.DataFrame(rows).to_csv(index=False))).assign(**texts)


def _read(path: Path, numbers: Sequence[str]) -> pd.DataFrame:
    try:
        table = _parsed(path).dropna(how="all")
    except ValueError as error:
        raise unreadable(path, error) from error
    require_columns(path, table.columns, numbers)
    if len(table) and (texts := [name for name in numbers if table[name].dtype.kind not in "if"]):
        raise unreadable(path, f"its column {texts[0]} holds more than plain numbers")
    return table


def _parsed(file: Path | io.StringIO) -> pd.DataFrame:
    # Only an empty cell is missing: "None" and "nan" are fine names for a config.
    return pd.read_csv(file, keep_default_na=False, na_values=[""], dtype={"config": str})


def _number(text: str) -> Any:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return {"True": True, "False": False}.get(text, text)
