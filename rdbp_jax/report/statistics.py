"""Means over seeds, with their intervals."""

import math
from typing import NamedTuple

import pandas as pd
from scipy import special

from rdbp_jax.report.results import Results


class Estimate(NamedTuple):
    """A mean over seeds and the half-width of its 95% Student t interval (NaN for one seed)."""

    mean: float
    margin: float
    seeds: int

    def text(self, scale: float = 100, form: str = ".1f") -> str:
        if math.isnan(self.mean):
            return "-"
        margin = "" if math.isnan(self.margin) else f" ± {scale * self.margin:{form.lstrip('+')}}"
        return f"{scale * self.mean:{form}}{margin}"


def interval(by_seed: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """The mean and margin of each row, over the seeds that have a value there."""
    return by_seed.mean(axis=1), by_seed.sem(axis=1) * special.stdtrit(
        by_seed.count(axis=1) - 1, 0.975
    )


def estimate(per_seed: pd.Series) -> Estimate:
    mean, margin = interval(per_seed.astype(float).to_frame().T)
    return Estimate(float(mean.iloc[0]), float(margin.iloc[0]), int(per_seed.count()))


def late_tasks(results: Results) -> range:
    """The second half of the tasks that every run has reached."""
    last = results.metrics.groupby([results.systems, "seed"])["task"].max().min()
    return range((int(last) + 1) // 2, int(last) + 1)


def seed_means(results: Results, system: str, column: str, tasks: range) -> pd.Series:
    """Each seed's mean over ``tasks``. A seed that has diverged by their end has none."""
    diverged = results.by_seed(system, "diverged").reindex(tasks).max() > 0
    return results.by_seed(system, column).reindex(tasks).mean().mask(diverged)


def divergences(results: Results) -> list[str]:
    """A sentence for each run that diverged."""
    rows = results.metrics[results.metrics["diverged"] > 0]
    first = rows.groupby([results.systems[rows.index], "seed"], sort=False)["task"].min()
    return [
        f"{system}, seed {seed}, diverged at task {task} and has no scores from there on."
        for (system, seed), task in first.items()
    ]
