"""Figures of a sweep: a curve along each parameter, and a heat map over each pair."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from rdbp_jax.report.picks import SCORES, Sweep, is_validated
from rdbp_jax.report.results import Results
from rdbp_jax.report.statistics import estimate, interval, late_tasks, seed_means
from rdbp_jax.report.style import add_legend, new_figure, plain

MOST_PAIRS, MOST_TICKS = 6, 12


def sweep_curves(results: Results, sweep: Sweep) -> Figure:
    along = sweep.axes
    note = _note(results, sweep, "Bars are 95% intervals over seeds.", len(along) > 1)
    figure, grid = new_figure(len(along), 2, (10, 0.7 + 3 * len(along)), note)
    splits = [("test", "", "#CC3311", 0.0)]
    splits += [("validation", "validation_", "#0077BB", 0.05)] if is_validated(results) else []
    for row, (name, values) in zip(grid, along.items(), strict=True):
        systems = [sweep.through_pick(**{name: value}) for value in values]
        for axes, score in zip(row, SCORES, strict=True):
            for label, prefix, colour, shift in splits:
                by_seed = pd.DataFrame([_late(results, s, prefix + score) for s in systems])
                mean, margin = interval(by_seed.astype(float))
                places = np.arange(len(values)) + shift
                axes.errorbar(places, mean, margin, fmt="none", color=colour, alpha=0.45)
                axes.plot(places, mean, "o-", color=colour, label=label, ms=4)
            if sweep.pick:
                axes.axvline(systems.index(sweep.pick), color="black", linestyle=":", label="pick")
            axes.set_xticks(*_ticks(values))
            axes.set(xlabel=plain(name), ylabel=f"{score.capitalize()} (%)")
    add_legend(figure)
    return figure


def sweep_heat_maps(results: Results, sweep: Sweep) -> Figure:
    """On validation images if there are any, so that the eye does not pick on test images."""
    split, prefix = ("Validation", "validation_") if is_validated(results) else ("Test", "")
    pairs = list(itertools.combinations(sweep.axes.items(), 2))[:MOST_PAIRS]
    remark = "The pick is framed." if sweep.pick else ""
    note = _note(results, sweep, remark, len(sweep.axes) > 2)
    figure, grid = new_figure(len(pairs), 2, (10, 0.7 + 3.3 * len(pairs)), note)
    for row, ((down, ys), (across, xs)) in zip(grid, pairs, strict=True):
        systems = [[sweep.through_pick(**{down: y, across: x}) for x in xs] for y in ys]
        for axes, score in zip(row, SCORES, strict=True):
            _heat_map(axes, results, systems, prefix + score, sweep.pick)
            axes.set_xticks(*_ticks(xs))
            axes.set_yticks(*_ticks(ys))
            axes.set(xlabel=plain(across), ylabel=plain(down))
            axes.set_title(f"{split} {score} (%)", fontsize=11)
    return figure


def _heat_map(
    axes: Axes, results: Results, systems: list[list[str | None]], column: str, pick: str | None
) -> None:
    by_seed = [[_late(results, system, column) for system in row] for row in systems]
    means = np.array([[estimate(cell).mean for cell in row] for row in by_seed])
    image = axes.imshow(means, aspect="auto", origin="lower", cmap="viridis")
    axes.grid(False)
    labelled = max(means.shape) <= MOST_TICKS
    for (y, x), mean in np.ndenumerate(means):
        lost = "*" if by_seed[y][x].isna().any() else ""
        if labelled:
            text = lost if np.isnan(mean) else f"{mean:.1f}{lost}"
            colour = "white" if mean < np.mean(image.get_clim()) else "black"
            axes.text(x, y, text, ha="center", va="center", color=colour, fontsize=9)
        if pick and systems[y][x] == pick:
            frame = Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, color="#CC3311", lw=2.5)
            axes.add_patch(frame).set_clip_on(False)
    if not labelled:
        axes.figure.colorbar(image, ax=axes)


def _late(results: Results, system: str | None, column: str) -> pd.Series:
    if system is None:
        return pd.Series(dtype=float)
    return 100 * seed_means(results, system, column, late_tasks(results))


def _ticks(values: list[Any]) -> tuple[range, list[str]]:
    """Values stand evenly apart, which suits both linear and logarithmic grids."""
    places = range(0, len(values), -(-len(values) // MOST_TICKS))
    shown = (values[place] for place in places)
    return places, [f"{v:g}" if isinstance(v, float) else plain(str(v)) for v in shown]


def _note(results: Results, sweep: Sweep, remark: str, has_others: bool) -> str:
    tasks = late_tasks(results)
    held = f"Other parameters are as in {sweep.through_pick()}." if has_others else ""
    lost = any(run.diverged for run in results.only(list(sweep.cells)).runs)
    sentences = [
        f"{results.source} {sweep.name}, over tasks {tasks[0]} to {tasks[-1]}.",
        remark,
        held,
        "Seeds that diverged drop out, and a heat map stars their cells." if lost else "",
    ]
    return " ".join(filter(None, sentences))
