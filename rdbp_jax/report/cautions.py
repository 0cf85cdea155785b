"""Sentences that keep a reader from taking a summary for more than it is."""

import numpy as np
import pandas as pd

from rdbp_jax.report.results import Results
from rdbp_jax.report.runs import SavedRun
from rdbp_jax.report.statistics import divergences, late_tasks
from rdbp_jax.store.layout import ALL_CLASSES

NOTABLE_SHARE = 0.05
# A run has left chance once its mean over so many tasks in a row has been so far above it.
CHANCE_TASKS, CHANCE_MARGIN = 5, 0.05


def cautions(results: Results) -> list[str]:
    return [
        *results.notes,
        *unfinished_notes(results),
        *recurrence_notes(results),
        *chance_notes(results),
        *divergences(results),
    ]


def unfinished_notes(results: Results) -> list[str]:
    notes, fewest = [], results.tasks
    for system in results.names:
        runs = results.of(system)
        if short := [len(run.metrics) for run in runs if not results.is_finished(run)]:
            fewest = min(fewest, *short)
            notes.append(
                f"{system} is unfinished: {len(short)} of its {len(runs)} seeds have only "
                f"{_span(short)} of the {results.tasks} tasks, and are left out of the means."
            )
    if notes:
        notes.append(f"A report with --tasks={fewest} compares every run over the same tasks.")
    lengths = [len(run.metrics) for run in results.runs]
    if max(lengths) > results.tasks:
        notes.append(f"The runs have {_span(lengths)} tasks so far.")
    return notes


def recurrence_notes(results: Results) -> list[str]:
    if (share := retrained_share(results)) <= NOTABLE_SHARE:
        return []
    return [
        f"Classes recur, which flatters stability: {share:.0%} of the earlier tasks that it scores "
        "have a class that has been trained on again since."
    ]


def retrained_share(results: Results) -> float:
    """Among the earlier tasks that the summary's stability scores, over all seeds."""
    if results.pass_length is None:
        return 0.0
    now = np.array(late_tasks(results))[:, None]
    earlier = now - np.arange(1, results.stream.window + 1)[None]
    # For a given seed, every system meets the same classes.
    by_seed = {r.seed: r for r in results.runs if results.is_finished(r) and "class_a" in r.metrics}
    retrained = [
        (_next_visits(run)[earlier.clip(0)] <= now)[earlier >= 0] for run in by_seed.values()
    ]
    return float(np.mean(retrained)) if np.size(retrained) else 0.0


def chance_notes(results: Results) -> list[str]:
    """Any method at all seems to win against a system that learnt nothing."""
    stream, tasks = results.stream, np.arange(results.tasks)
    choices = stream.first_label(tasks) + np.full(len(tasks), stream.classes_per_task)

    def stayed(run: SavedRun) -> bool:
        above = run.metrics["plasticity"].iloc[: results.tasks] - 1 / choices
        return above.rolling(min(CHANCE_TASKS, len(tasks))).mean().max() < CHANCE_MARGIN

    notes = []
    for system in results.names:
        runs = [run for run in results.of(system) if results.is_finished(run) and not run.diverged]
        if stuck := sum(map(stayed, runs)):
            which = "" if stuck == len(runs) else f" in {stuck} of {len(runs)} seeds"
            notes.append(
                f"{system} never left chance{which}, so a gain over it says little: "
                "it may need more epochs, more tasks or another step size."
            )
    return notes


def _next_visits(run: SavedRun) -> np.ndarray:
    """For each task, the next one that shares a class with it, or infinity."""
    table = run.metrics
    classes = (
        table[ALL_CLASSES].str.split(expand=True)
        if ALL_CLASSES in table
        else table[["class_a", "class_b"]]
    )
    visits = pd.DataFrame(
        {"task": np.repeat(table["task"].to_numpy(), classes.shape[1]), "class": np.ravel(classes)}
    )
    following = visits.groupby("class")["task"].shift(-1).fillna(np.inf)
    return following.groupby(visits["task"]).min().to_numpy()


def _span(counts: list[int]) -> str:
    return f"{min(counts)} to {max(counts)}" if min(counts) < max(counts) else str(counts[0])
