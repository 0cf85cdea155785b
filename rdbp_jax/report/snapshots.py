"""Figures of what the runs saved at single tasks."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from rdbp_jax.report.curves import draw_band, limit_percentages
from rdbp_jax.report.results import Results
from rdbp_jax.report.runs import SavedRun
from rdbp_jax.report.style import add_legend, colours, new_figure, panels_width, plain

TAIL = 0.02


def runs_with(results: Results, system: str, array: str) -> list[SavedRun]:
    """The system's runs that saved that array, leaving out any unfinished or diverged one."""
    sound = (run for run in results.of(system) if results.is_finished(run) and not run.diverged)
    return [run for run in sound if run.snapshot_tasks() and array in run.snapshot(0)]


def saving(results: Results, array: str) -> list[str]:
    """The systems that have a run with that array."""
    return [name for name in results.names if runs_with(results, name, array)]


def nearest_tasks(runs: Sequence[SavedRun], wanted: Sequence[int]) -> list[int]:
    """For each wanted task, the nearest at which all the runs have a snapshot."""
    common = sorted(set.intersection(*(set(run.snapshot_tasks()) for run in runs)))
    return sorted({min(common, key=lambda saved: abs(saved - task)) for task in wanted})


def preactivations(
    results: Results, systems: Sequence[str], layer: str, wanted: Sequence[int]
) -> Figure:
    name = f"{layer}/histogram"
    runs = {system: runs_with(results, system, name) for system in systems}
    tasks = nearest_tasks([run for group in runs.values() for run in group], wanted)
    note = (
        f"{results.source} Distributions of {layer}'s pre-activations, pooled over the seeds that "
        f"did not diverge. Each row's axis leaves out at most {TAIL:.0%} of a panel at either end."
    )
    size = (max(6, 0.6 + 2.3 * len(tasks)), 0.9 + 1.45 * len(systems))
    figure, grid = new_figure(len(systems), len(tasks), size, note, sharex="row")
    palette = colours(results)
    for row, system in zip(grid, systems, strict=True):
        edges = runs[system][0].snapshot(0)["histogram_edges"][1:-1]
        counts = np.sum([[run.snapshot(t)[name] for t in tasks] for run in runs[system]], axis=0)
        cdfs = counts.cumsum(1)[:, :-1] / counts.sum(1, keepdims=True)
        ends = [np.interp([TAIL, 1 - TAIL], cdf, edges) for cdf in cdfs]
        # The saved bins are uneven, and the narrow ones noisy, so draw even ones.
        room = 0.2 * np.ptp(ends)
        even = np.linspace(np.min(ends) - room, np.max(ends) + room, 81)
        for axes, task, cdf in zip(row, tasks, cdfs, strict=True):
            shares = np.diff(np.interp(even, edges, cdf))
            axes.stairs(shares, even, fill=True, color=palette[system], alpha=0.85)
            axes.set(yticks=[], ylim=(0, 1.25 * shares.max() or 1))
            axes.spines["left"].set_visible(False)
            means = [run.metrics[f"{layer}/preactivation_mean"][task] for run in runs[system]]
            axes.text(0.03, 0.88, f"mean {np.mean(means):z.1f}", transform=axes.transAxes, size=8)
            axes.set_title(f"After task {task}" if system == systems[0] else "", fontsize=10)
        row[0].set_ylabel(plain(system).replace(" ", "\n"), fontsize=9)
    return figure


def activations(results: Results, systems: Sequence[str], layer: str) -> Figure:
    note = f"{results.source} Each system's first sound seed, at its last snapshot."
    size = (max(6, 1.3 + 2.1 * len(systems)), 3.1)
    figure, [row] = new_figure(1, len(systems), size, note)
    palette = colours(results)
    for axes, system in zip(row, systems, strict=True):
        run = runs_with(results, system, f"{layer}/activation_curve")[0]
        first, last = run.snapshot(0), run.snapshot(run.snapshot_tasks()[-1])
        curves = {k.partition("/")[0]: v for k, v in last.items() if k.endswith("_curve")}
        if np.array_equal(first[f"{layer}/activation_curve"], curves[layer]):
            axes.plot(*curves[layer], color=palette[system])
        else:
            start = first[f"{layer}/activation_curve"]
            axes.plot(*start, color="black", linestyle=":", label=f"{layer} after task 0")
            for index, (name, curve) in enumerate(sorted(curves.items())):
                axes.plot(*curve, label=name, color=colormaps["viridis"](index / len(curves)))
        axes.set_title(plain(system), fontsize=10)
        axes.set(xlabel="Pre-activation", xticks=[-6, -3, 0, 3, 6])
    add_legend(figure)
    return figure


def learning_curves(results: Results, systems: Sequence[str]) -> Figure:
    runs = {system: runs_with(results, system, "epoch_loss") for system in systems}
    note = (
        f"{results.source} Means over the snapshots of the stream's second half; bands are 95% "
        "intervals over the seeds that did not diverge."
    )
    panels = {"epoch_loss": ("Training loss", 1)}
    if saving(results, "epoch_accuracy"):
        panels["epoch_accuracy"] = "Training accuracy (%)", 100
    figure, [row] = new_figure(1, len(panels), (panels_width(len(panels)), 3.7), note)
    palette = colours(results)
    for system, group in runs.items():
        tasks = nearest_tasks(group, range(results.tasks // 2, results.tasks))
        saved = {run.seed: [run.snapshot(task) for task in tasks] for run in group}
        for axes, (name, (label, scale)) in zip(row, panels.items(), strict=True):
            table = pd.DataFrame({s: np.mean([a[name] for a in v], 0) for s, v in saved.items()})
            draw_band(axes, scale * table.set_index(table.index + 1), system, palette[system])
            axes.set(xlabel="Epoch", ylabel=label)
    row[0].set_ylim(bottom=0)
    for axes in row[1:]:
        limit_percentages(axes)
    add_legend(figure)
    return figure
