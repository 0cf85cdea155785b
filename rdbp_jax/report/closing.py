"""How a run ends: a summary table and one plot."""

import shlex
from pathlib import Path

from rdbp_jax.report.curves import score_curves
from rdbp_jax.report.picks import few_enough, find_sweeps, picks_notes
from rdbp_jax.report.results import Results
from rdbp_jax.report.statistics import divergences
from rdbp_jax.report.summary import (
    caption,
    default_baseline,
    for_people,
    recurrence_notes,
    summarise,
)
from rdbp_jax.store.files import replacing
from rdbp_jax.store.workdir import workdir_lock


def closing_words(results: Results, workdir: Path) -> str:
    """Save the plot in the workdir, and return the text to print."""
    plot = workdir / "curves.png"
    baseline, sweeps = default_baseline(results), find_sweeps(results)
    shown = few_enough(results, sweeps, baseline)
    figure = score_curves(shown, shown.names)
    with workdir_lock(workdir), replacing(plot) as draft:
        figure.savefig(draft, format="png")

    table = for_people(results, summarise(results, baseline), baseline).iloc[:, :4]
    width = max(map(len, ["system", *results.names]))
    rows = [f"{a:<{width}}  {b:>8}  {c:>12}  {d:>12}" for a, b, c, d in [table, *table.to_numpy()]]
    heading = f"\n{results.source}\n{caption(results)}:\n"
    notes = [*recurrence_notes(results), *divergences(results), *picks_notes(results, sweeps)]
    more = f"For every figure: rdbp-report {shlex.quote(str(workdir))}"
    return "\n".join([heading, *rows, *notes, f"\nPlot: {plot}", more])
