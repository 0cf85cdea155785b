"""The summary of a set of results, and tables as text."""

import re

import pandas as pd

from rdbp_jax.report.results import Results
from rdbp_jax.report.statistics import Estimate, estimate, extra_time, late_tasks, seed_means

Summary = dict[str, dict[str, Estimate]]


def summarise(results: Results, baseline: str | None) -> Summary:
    """By system: its late scores, and its differences from the baseline, paired by seed."""
    tasks, summary = late_tasks(results), {}
    for system in results.names:
        per_seed = {c: seed_means(results, system, c, tasks) for c in ("plasticity", "stability")}
        per_seed |= {
            f"{column}_gain": own - seed_means(results, baseline or "", column, tasks)
            for column, own in per_seed.items()
        }
        per_seed["extra_time"] = extra_time(results, system, baseline or "")
        summary[system] = {name: estimate(values) for name, values in per_seed.items()}
    return summary


def caption(results: Results) -> str:
    tasks = late_tasks(results)
    return f"Test accuracy (%) over tasks {tasks[0]} to {tasks[-1]}, ± 95% interval over seeds"


def weight_count(results: Results, system: str) -> int | None:
    """The parameters of the system's network, if its workdir has recorded them."""
    counts = (run.computation.weights(run.swept) for run in results.of(system))
    return next(filter(None, counts), None)


def for_people(results: Results, summary: Summary, baseline: str | None) -> pd.DataFrame:
    def score(system: str, name: str) -> str:
        finished = any(map(results.is_finished, results.of(system)))
        return summary[system][name].text() if finished else "unfinished"

    def differences(system: str) -> dict[str, str]:
        def against(name: str, form: str = "+z.1f") -> str:
            return "-" if system == baseline else summary[system][name].text(form=form)

        return {
            f"plasticity - {baseline}": against("plasticity_gain"),
            f"stability - {baseline}": against("stability_gain"),
            f"time over {baseline} (%)": against("extra_time", "+z.0f"),
        }

    return pd.DataFrame(
        {
            "system": system,
            "seeds": f"{row['plasticity'].seeds} of {len(results.of(system))}",
            "plasticity": score(system, "plasticity"),
            "stability": score(system, "stability"),
            "parameters": f"{count:,}" if (count := weight_count(results, system)) else "-",
            **(differences(system) if baseline else {}),
        }
        for system, row in summary.items()
    )


def for_programs(results: Results, summary: Summary, baseline: str | None) -> pd.DataFrame:
    """Fractions, each beside the half-width of its interval."""
    tasks = late_tasks(results)
    return pd.DataFrame(
        {
            "system": system,
            "seeds": len(results.of(system)),
            "sound_seeds": row["plasticity"].seeds,
            **{
                column: value
                for name, found in row.items()
                for column, value in ((name, found.mean), (f"{name}_margin", found.margin))
            },
            "baseline": baseline,
            "first_task": tasks[0],
            "last_task": tasks[-1],
            "source": results.source,
            "finished_seeds": sum(map(results.is_finished, results.of(system))),
            "parameters": weight_count(results, system),
        }
        for system, row in summary.items()
    ).astype({"parameters": "Int64"})


def markdown(table: pd.DataFrame, notes: list[str]) -> str:
    def plain(text: str) -> str:
        # An underscore inside a word is no emphasis, and config names read better without escapes.
        return re.sub(r"[\\`*|<>\[\]$&]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))

    header, *rows = (map(plain, row) for row in [table.columns, *table.to_numpy()])
    lines = [f"| {' | '.join(row)} |" for row in [header, ["---"] * table.shape[1], *rows]]
    return "\n\n".join(["\n".join(lines), *map(plain, notes)]) + "\n"


def latex(table: pd.DataFrame, notes: list[str]) -> str:
    """A booktabs tabular, under the notes as comments."""
    comments = "".join(f"% {' '.join(note.split())}\n" for note in notes)
    alignment = "l" + "r" * (table.shape[1] - 1)
    body = table.to_latex(index=False, escape=True, column_format=alignment)
    return comments + body.replace("±", r"$\pm$")
