"""Figures that set the systems' late results side by side."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rdbp_jax.report.curves import draw_band, limit_percentages
from rdbp_jax.report.results import Results
from rdbp_jax.report.statistics import divergence_note, late_tasks, seed_means
from rdbp_jax.report.style import add_legend, colours, new_figure, plain
from rdbp_jax.report.summary import Summary

# Figure 10 of the paper: percent over ReLU, in PyTorch.
PAPER_TIMES = {"tanh": 1, "cbp": 26, "reludown": 34, "rdbp": 35, "pau": 60, "generative_replay": 81}


def _late_note(results: Results, systems: Sequence[str], intervals: str = "over seeds") -> str:
    tasks = late_tasks(results)
    means = f"Means over tasks {tasks[0]} to {tasks[-1]}, with 95% intervals {intervals}."
    return f"{results.source} {means} {divergence_note(results, systems)}".strip()


def trade_off(results: Results, summary: Summary) -> Figure:
    figure, [[axes]] = new_figure(1, 1, (7.5, 4.8), _late_note(results, results.names))
    for index, (system, colour) in enumerate(colours(results.names).items()):
        x, y = (100 * np.array(summary[system][name][:2]) for name in ("stability", "plasticity"))
        axes.errorbar(x[0], y[0], y[1], x[1], fmt="none", color=colour, alpha=0.45, linewidth=1)
        axes.plot(x[0], y[0], "os^D"[index % 4], color=colour, label=system, ms=7, mec="white")
    axes.set(xlabel="Stability (%)", ylabel="Plasticity (%)")
    add_legend(figure)
    return figure


def paired_differences(results: Results, summary: Summary, baseline: str) -> Figure:
    systems = [name for name in results.names if name != baseline]
    note = _late_note(results, results.names, "paired by seed")
    figure, [row] = new_figure(1, 2, (9, 1.5 + 0.28 * len(systems)), note, sharey=True)
    palette = colours(results.names)
    for axes, score in zip(row, ("plasticity", "stability"), strict=True):
        for place, system in enumerate(systems):
            mean, margin, _ = summary[system][f"{score}_gain"]
            axes.errorbar(100 * mean, -place, xerr=100 * margin, fmt="o", color=palette[system])
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_xlabel(plain(f"{score.capitalize()} minus {baseline}'s (points)"))
    row[0].set_yticks(-np.arange(len(systems)), map(plain, systems))
    return figure


def stability_by_lag(results: Results, systems: Sequence[str]) -> Figure:
    stream, note = results.stream, _late_note(results, systems)
    if results.pass_length:
        note += f" Classes recur every {results.pass_length} tasks, which flatters long lags."
    figure, [[axes]] = new_figure(1, 1, (7.5, 4.4), note)
    lags = [lag for lag in (1, 10, 100, 1000) if lag < results.tasks]
    tasks, palette = late_tasks(results), colours(results.names)
    for system in systems:
        scores = {lag: seed_means(results, system, f"stability_lag{lag}", tasks) for lag in lags}
        draw_band(
            axes,
            100 * pd.DataFrame(scores).T.set_index(np.log10(lags)),
            system,
            palette[system],
            marker="o",
        )
    if not stream.adds_classes:
        axes.axhline(
            100 / stream.outputs, color="black", linestyle=":", linewidth=1, label="chance"
        )
    axes.set(xlabel="Tasks since it was trained", ylabel="Test accuracy (%)")
    axes.set_xticks(np.log10(lags), map(str, lags))
    limit_percentages(axes)
    add_legend(figure)
    return figure


def relative_time(results: Results, summary: Summary, baseline: str) -> Figure:
    systems = [name for name in results.names if name != baseline]
    systems.sort(key=lambda name: summary[name]["extra_time"].mean)
    devices = sorted({command["device"] for command in results.manifest["commands"]})
    note = (
        f"{results.source} Median time of a task, scoring included, on {' and '.join(devices)}, "
        "with 95% intervals paired by seed. Only systems that trained together compare fairly."
    )
    figure, [[axes]] = new_figure(1, 1, (8, 1.7 + 0.28 * len(systems)), note)
    palette = colours(results.names)
    for place, system in enumerate(systems):
        mean, margin, _ = summary[system]["extra_time"]
        axes.barh(-place, 100 * mean, 0.65, xerr=100 * margin, color=palette[system])
        if baseline == "relu" and system in PAPER_TIMES:
            marker = {"marker": "D", "color": "white", "mec": "black", "ms": 5, "linestyle": ""}
            axes.plot(PAPER_TIMES[system], -place, label="the paper's figure", **marker)
    labels = [f"{plain(s)}  {100 * summary[s]['extra_time'].mean:+z.0f}%" for s in systems]
    axes.set_yticks(-np.arange(len(systems)), labels)
    axes.set_xlabel(plain(f"Training time over {baseline}'s (%)"))
    axes.axvline(0, color="black", linewidth=0.8)
    add_legend(figure)
    return figure
