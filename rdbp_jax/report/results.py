"""Saved runs as one table."""

import dataclasses
import functools
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rdbp_jax.protocol import saved_protocol
from rdbp_jax.store.snapshots import read_arrays, snapshot_path, snapshot_tasks
from rdbp_jax.store.table import Row
from rdbp_jax.store.workdir import METRICS, TIMING, Manifest
from rdbp_jax.streams import Stream


@dataclasses.dataclass(frozen=True)
class SavedRun:
    """One seed of a *system*, which is a config with the values that set it apart."""

    system: str
    config: str
    seed: int
    folder: Path
    metrics: pd.DataFrame
    swept: dict[str, Any]

    def snapshot_tasks(self) -> list[int]:
        # After a crash, a snapshot can be ahead of the metrics.
        return [task for task in snapshot_tasks(self.folder) if task < len(self.metrics)]

    def snapshot(self, task: int) -> dict[str, np.ndarray]:
        return read_arrays(snapshot_path(self.folder, task))

    def seconds_a_task(self) -> float:
        """The median, which a busy spell of the machine does not move."""
        path = self.folder / TIMING
        return float(pd.read_csv(path)["seconds"].median()) if path.exists() else np.nan


@dataclasses.dataclass(frozen=True)
class Results:
    """Runs on one data set under one protocol."""

    manifest: Manifest
    runs: list[SavedRun]

    @property
    def source(self) -> str:
        """The data and the protocol, which every table and figure names."""
        data, protocol = self.manifest["data"], self.manifest["protocol"]["label"]
        settings = "".join(f"; {name}={value}" for name, value in self.manifest["set"].items())
        settings += f"; {self.manifest['precision']}" if "precision" in self.manifest else ""
        return (
            f"Data: {data['classes']} classes of {data['label']}. Protocol: {protocol}{settings}."
        )

    @functools.cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(run.system for run in self.runs))

    @property
    def epochs(self) -> int:
        return self.manifest["protocol"]["sizes"]["epochs"]

    @functools.cached_property
    def stream(self) -> Stream:
        return saved_protocol(self.manifest)[1]

    @property
    def pass_length(self) -> int | None:
        """How many tasks show every class once, in a stream that then starts on them again."""
        classes, stream = self.manifest["data"]["classes"], self.stream
        return None if stream.keeps_head else classes // stream.classes_per_task

    @functools.cached_property
    def tasks(self) -> int:
        """How many tasks every run has reached."""
        return min(len(run.metrics) for run in self.runs)

    def of(self, system: str) -> list[SavedRun]:
        return [run for run in self.runs if run.system == system]

    def only(self, systems: Sequence[str]) -> "Results":
        return Results(self.manifest, [run for run in self.runs if run.system in systems])

    def systems_of(self, configs: Sequence[str]) -> list[str]:
        return [name for c in configs for name in self.names if self.of(name)[0].config == c]

    def having(self, column: str) -> list[str]:
        return [name for name in self.names if self.by_seed(name, column).notna().any(axis=None)]

    def by_seed(self, system: str, column: str) -> pd.DataFrame:
        """One column of one system, with a row a task and a column a seed."""
        return pd.DataFrame(
            {run.seed: run.metrics.reindex(columns=[column])[column] for run in self.of(system)}
        )

    def table(self) -> pd.DataFrame:
        return pd.concat([run.metrics for run in self.runs], ignore_index=True)


def read_run(folder: Path, tasks: int | None = None) -> SavedRun:
    """The first ``tasks`` rows of a run, which must have at least one."""
    metrics = _parsed(folder / METRICS, tasks)
    # The swept parameters stand between the config and the seed.
    names = metrics.columns[1 : metrics.columns.get_loc("seed")]
    swept = metrics.iloc[:1][names].fillna("").to_dict("records")[0] if len(names) else {}
    config, seed = metrics["config"][0], int(metrics["seed"][0])
    system = " ".join([config, *(f"{name}={value}" for name, value in swept.items())])
    return SavedRun(system, config, seed, folder, metrics, swept)


def as_table(rows: Sequence[Row]) -> pd.DataFrame:
    """Rows as they will be read back from their file."""
    return _parsed(io.StringIO(pd.DataFrame(rows).to_csv(index=False)))


def _parsed(file: Path | io.StringIO, rows: int | None = None) -> pd.DataFrame:
    # Only an empty cell is missing: "None" and "nan" are fine names for a config or a value.
    return pd.read_csv(
        file, nrows=rows, keep_default_na=False, na_values=[""], dtype={"config": str}
    )
