"""How a run ends: a summary table and one plot."""

from pathlib import Path

from rdbp_jax.report.curves import score_curves
from rdbp_jax.report.results import Results
from rdbp_jax.report.statistics import divergences, estimate, late_tasks, seed_means
from rdbp_jax.store.files import replacing
from rdbp_jax.store.workdir import workdir_lock


def closing_words(results: Results, workdir: Path) -> str:
    """Save the plot in the workdir, and return the text to print."""
    plot = workdir / "curves.png"
    figure = score_curves(results, results.names)
    with workdir_lock(workdir), replacing(plot) as draft:
        figure.savefig(draft, format="png")

    tasks = late_tasks(results)
    table = [("config", "seeds", "plasticity", "stability")]
    for system in results.names:
        per_seed = [seed_means(results, system, name, tasks) for name in table[0][2:]]
        plasticity, stability = map(estimate, per_seed)
        seeds = f"{plasticity.seeds} of {len(per_seed[0])}"
        table.append((system, seeds, plasticity.text(), stability.text()))
    width = max(len(row[0]) for row in table)
    return "\n".join(
        [
            "",
            results.source,
            f"Test accuracy (%) over tasks {tasks[0]} to {tasks[-1]}, ± 95% interval over seeds:",
            "",
            *(f"{a:<{width}}  {b:>8}  {c:>12}  {d:>12}" for a, b, c, d in table),
            *divergences(results),
            "",
            f"Plot: {plot}",
        ]
    )
