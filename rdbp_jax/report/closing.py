"""How a run ends: a summary table and one plot."""

import shlex
from pathlib import Path

from rdbp_jax.files import replacing
from rdbp_jax.report.cautions import cautions
from rdbp_jax.report.curves import score_curves
from rdbp_jax.report.picks import choose_baseline, few_enough, find_sweeps, picks_notes
from rdbp_jax.report.results import Results
from rdbp_jax.report.summary import caption, for_people, summarise
from rdbp_jax.workdir.layout import PLOT
from rdbp_jax.workdir.manifest import workdir_lock


def closing_words(results: Results, workdir: Path) -> str:
    """Save the plot in the workdir, and return the text to print."""
    plot, sweeps = workdir / PLOT, find_sweeps(results)
    shown = few_enough(results, sweeps, choose_baseline(results, sweeps))
    figure = score_curves(shown, shown.names)
    with workdir_lock(workdir), replacing(plot) as draft:
        figure.savefig(draft, format="png")

    table = for_people(results, summarise(results, None), None)
    lines = [list(table), *table.to_numpy()]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    rows = [
        "   ".join([system.ljust(first), *map(str.rjust, cells, widths)])
        for system, *cells in lines
    ]
    heading = f"\n{results.source}\n{caption(results)}:\n"
    notes = [*cautions(results), *picks_notes(results, sweeps)]
    more = f"For every figure: rdbp-report {shlex.quote(str(workdir))}"
    return "\n".join([heading, *rows, *notes, f"\nPlot: {plot}", more])
