"""Finds the sweeps among a set of results, and picks each one's best cell on validation images."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from rdbp_jax.errors import unknown_name
from rdbp_jax.report.results import Results
from rdbp_jax.report.statistics import estimate, late_tasks, seed_means

SCORES = ("plasticity", "stability")
CRITERIA = {"both": SCORES, "plasticity": SCORES[:1], "stability": SCORES[1:]}
MOST_SYSTEMS = 12


@dataclasses.dataclass(frozen=True)
class Sweep:
    """The cells of one config that sweep the same parameters."""

    name: str
    cells: dict[str, dict[str, Any]]  # The swept values, by system.
    pick: str | None

    @property
    def axes(self) -> dict[str, list[Any]]:
        """The values of each parameter that has several, numbers in rising order."""
        table = pd.DataFrame(self.cells.values(), dtype=object)
        values = {name: list(dict.fromkeys(column)) for name, column in table.items()}
        return {
            name: found if any(isinstance(value, str) for value in found) else sorted(found)
            for name, found in values.items()
            if len(found) > 1
        }

    def through_pick(self, **changes: Any) -> str | None:
        """The system that differs from the pick, or else from the first cell, by ``changes``."""
        wanted = self.cells[self.pick or next(iter(self.cells))] | changes
        return next((system for system, cell in self.cells.items() if cell == wanted), None)


def is_validated(results: Results) -> bool:
    return "validation_per_class" in results.manifest["protocol"]["sizes"]


def find_sweeps(results: Results, pick_by: str = "both") -> list[Sweep]:
    if pick_by not in CRITERIA:
        raise unknown_name("pick_by", pick_by, CRITERIA)
    families: dict[tuple[str, ...], dict[str, dict[str, Any]]] = {}
    for run in results.runs:
        # What is left of the name is the config, and any --set values that tell workdirs apart.
        swept = "".join(f" {name}={value}" for name, value in run.swept.items())
        family = run.system.replace(swept, "", 1), *run.swept
        families.setdefault(family, {})[run.system] = run.swept
    return [
        Sweep(name, cells, _best(results, list(cells), pick_by))
        for (name, *_), cells in families.items()
        if len(cells) > 1
    ]


def picks_table(results: Results, sweeps: list[Sweep]) -> pd.DataFrame:
    def figure(system: str, column: str) -> str:
        return estimate(seed_means(results, system, column, late_tasks(results))).text()

    return pd.DataFrame(
        {
            "pick": sweep.pick,
            "cells": str(len(sweep.cells)),
            **{f"validation {s}": figure(sweep.pick, f"validation_{s}") for s in SCORES},
            **{f"test {score}": figure(sweep.pick, score) for score in SCORES},
        }
        for sweep in sweeps
        if sweep.pick
    )


def picks_notes(results: Results, sweeps: list[Sweep], pick_by: str = "both") -> list[str]:
    if sweeps and not is_validated(results):
        return [
            "No cell is picked, since choosing on test images would flatter it: "
            "sweep with --validation_per_class."
        ]
    measure = " plus ".join(CRITERIA[pick_by])
    return [
        f"Best on validation {measure}: {sweep.pick}."
        if sweep.pick
        else f"No cell of {sweep.name} can be picked: each diverged or lacks a score."
        for sweep in sweeps
    ]


def few_enough(results: Results, sweeps: list[Sweep], keep: str) -> Results:
    """Where a figure could not hold every cell, each sweep's ends and its pick stand for it."""
    if len(results.names) <= MOST_SYSTEMS:
        return results
    hidden = {name for s in sweeps for name in list(s.cells)[1:-1] if name not in (s.pick, keep)}
    return results.only([name for name in results.names if name not in hidden])


def _best(results: Results, systems: list[str], pick_by: str) -> str | None:
    """Compared on the seeds that all share. A cell in which any seed diverged is never picked."""
    if not is_validated(results):
        return None
    tasks = late_tasks(results)
    columns = [f"validation_{score}" for score in CRITERIA[pick_by]]
    totals = {s: sum(seed_means(results, s, c, tasks) for c in columns) for s in systems}
    sound = pd.DataFrame({s: v for s, v in totals.items() if not np.isnan(v).any()}).dropna()
    return None if sound.empty else sound.mean().idxmax()
