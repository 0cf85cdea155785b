"""Reads saved runs into one table."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from rdbp_jax.store.workdir import METRICS, Manifest


@dataclasses.dataclass(frozen=True)
class Results:
    """Runs on one data set under one protocol. A *system* is a config with its swept values."""

    manifest: Manifest
    metrics: pd.DataFrame
    systems: pd.Series  # The system of each row of ``metrics``.

    @property
    def source(self) -> str:
        """The data and the protocol, which every table and figure names."""
        protocol = self.manifest["protocol"]["label"]
        settings = "".join(f"; {name}={value}" for name, value in self.manifest["set"].items())
        data = self.manifest["data"]
        return (
            f"Data: {data['classes']} classes of {data['label']}. Protocol: {protocol}{settings}."
        )

    @property
    def names(self) -> list[str]:
        return list(self.systems.unique())

    def first(self, tasks: int) -> "Results":
        kept = self.metrics["task"] < tasks
        metrics, systems = (x[kept].reset_index(drop=True) for x in (self.metrics, self.systems))
        return dataclasses.replace(self, metrics=metrics, systems=systems)

    def by_seed(self, system: str, column: str) -> pd.DataFrame:
        """One column of one system, with a row a task and a column a seed."""
        rows = self.metrics[self.systems == system]
        return rows.pivot(index="task", columns="seed", values=column)


def read_runs(manifest: Manifest, folders: Sequence[Path]) -> Results:
    tables = [_read_metrics(folder / METRICS) for folder in folders]
    systems = [pd.Series(_system(table), index=table.index) for table in tables]
    metrics = pd.concat(tables, ignore_index=True)
    return Results(manifest, metrics, pd.concat(systems, ignore_index=True))


def _read_metrics(path: Path) -> pd.DataFrame:
    # Only an empty cell is missing: "None" and "nan" are fine names for a config or a value.
    return pd.read_csv(path, keep_default_na=False, na_values=[""], dtype={"config": str})


def _system(table: pd.DataFrame) -> str:
    # The swept parameters stand between the config and the seed.
    config, *swept = table.columns[: table.columns.get_loc("seed")]
    return " ".join([table[config].iloc[0], *(f"{name}={table[name].iloc[0]}" for name in swept)])
