"""Sentences that keep a reader from taking a summary for more than it is."""

from rdbp_jax.report.results import Results
from rdbp_jax.report.runs import SavedRun
from rdbp_jax.report.statistics import divergences

# A run has left chance once its mean over so many tasks in a row has been so far above it.
CHANCE_TASKS, CHANCE_MARGIN = 5, 0.05


def cautions(results: Results) -> list[str]:
    return [
        *results.notes,
        *unfinished_notes(results),
        *results.analysis.notes(results),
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


def chance_notes(results: Results) -> list[str]:
    """Any method at all seems to win against a system that learnt nothing."""
    if (chance := results.analysis.chance(results)) is None:
        return []

    def stayed(run: SavedRun) -> bool:
        above = run.metrics[results.scores[0].name].iloc[: results.tasks] - chance
        return above.rolling(min(CHANCE_TASKS, results.tasks)).mean().max() < CHANCE_MARGIN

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


def _span(counts: list[int]) -> str:
    return f"{min(counts)} to {max(counts)}" if min(counts) < max(counts) else str(counts[0])
