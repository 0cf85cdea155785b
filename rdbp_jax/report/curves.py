"""Figures of a metric along the stream."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rdbp_jax.report.results import Results
from rdbp_jax.report.statistics import divergence_note, divergences, estimate, interval, seed_means
from rdbp_jax.report.style import add_legend, colours, new_figure, panels_width, plain


def draw_band(axes: Axes, by_seed: pd.DataFrame, label: str, colour: str, marker: str = "") -> None:
    mean, margin = interval(by_seed)
    marker = marker or ("o" if mean.count() == 1 else "")
    axes.plot(mean.index, mean, color=colour, label=label, linewidth=1.6, marker=marker, ms=4)
    axes.fill_between(mean.index, mean - margin, mean + margin, color=colour, alpha=0.12, lw=0)


def limit_percentages(axes: Axes) -> None:
    """The band of a few seeds can reach past 0% or 100%."""
    low, high = axes.get_ylim()
    axes.set_ylim(max(low, -1), min(high, 101))


def score_curves(
    results: Results, systems: Sequence[str], single_task: Results | None = None
) -> Figure:
    """The benchmark's scores side by side."""
    scores = results.scores
    titles = {score.name: score.title or score.words for score in scores}
    alike = len({(score.quantity, score.percent) for score in scores}) == 1
    note = ""
    if single_task:
        longer = single_task.epochs > results.epochs
        note = (
            f"Single task: a fresh network trained for {single_task.epochs} epochs"
            f"{', longer than the other runs' if longer else ''}, "
            f"on {single_task.tasks * len(single_task.runs)} tasks."
        )
    scales = {score.name: score.scale for score in scores if score.percent}
    figure = _panels(results, systems, titles, scales, note, sharey=alike)
    for axes, score in zip(figure.axes, scores[:1] if alike else scores, strict=False):
        axes.set_ylabel(plain(score.quantity + score.unit))
    left = figure.axes[0]
    if single_task:
        level = estimate(scores[0].scale * single_task_scores(single_task))
        left.axhline(level.mean, color="black", linestyle=":", linewidth=1.4, label="single task")
        low, high = left.get_ylim()
        left.set_ylim(min(low, level.mean - 2), max(high, level.mean + 2))
    add_legend(figure)
    return figure


def single_task_scores(single_task: Results) -> pd.Series:
    [system], score = single_task.names, single_task.scores[0]
    return seed_means(single_task, system, score.name, range(single_task.tasks))


def preactivation_drift(results: Results, systems: Sequence[str], layer: str) -> Figure:
    titles = {
        f"{layer}/preactivation_mean": f"Mean of {layer}'s pre-activations",
        f"{layer}/preactivation_std": "Their standard deviation",
    }
    figure = _panels(results, systems, titles, {})
    add_legend(figure)
    return figure


def units_and_rank(results: Results, systems: Sequence[str], layer: str) -> Figure:
    titles = {
        f"{layer}/dead": f"Dead units of {layer} (%)",
        f"{layer}/dormant": "Dormant units (%)",
        f"{layer}/effective_rank": "Effective rank",
    }
    figure = _panels(results, systems, titles, dict.fromkeys(list(titles)[:2], 100))
    add_legend(figure)
    return figure


def _panels(
    results: Results,
    systems: Sequence[str],
    titles: Mapping[str, str],
    scales: Mapping[str, float],
    note: str = "",
    sharey: bool = False,
) -> Figure:
    """A panel for each column, smoothed since single tasks differ a lot."""
    longest = max(len(run.metrics) for run in results.runs)
    # Neighbouring tasks of an online stream differ little, and its first few say the most.
    online = all(score.is_online for score in results.scores)
    window = max(1, min(100, longest // (50 if online else 10)))
    bands = f"Running mean of {window} tasks; bands" if window > 1 else "Bands"
    footnote = [results.source, f"{bands} are 95% intervals over seeds.", note]
    footnote.append(divergence_note(results, systems))
    footnote = [sentence for sentence in footnote if sentence]
    size = panels_width(len(titles)), 3.9
    figure, [row] = new_figure(1, len(titles), size, " ".join(footnote), sharey=sharey)
    palette = colours(results)
    framed: dict[str, list[float]] = {column: [] for column in titles}
    for axes, (column, title) in zip(row, titles.items(), strict=True):
        for system in systems:
            # While a run is going, its leading seeds alone would give a ragged end.
            reached = min(len(run.metrics) for run in results.of(system))
            values = scales.get(column, 1) * results.by_seed(system, column).iloc[:reached]
            smooth = values.rolling(window, center=True, min_periods=1).mean()
            smooth = smooth.where(values.notna())
            draw_band(axes, smooth, system, palette[system])
            # Before it diverges, a run's unbounded metrics would dwarf all the others.
            if column in scales or not divergences(results, [system]):
                framed[column] += smooth.mean(axis=1).dropna().tolist()
        axes.set_title(plain(title), fontsize=11)
        axes.set(xlabel="Task", xlim=(0, longest))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    for axes, column in zip(row, titles, strict=True):
        # The means set the frame: the band of two or three seeds can be many times as tall.
        means = np.concatenate(list(framed.values())) if sharey else np.array(framed[column])
        if means.size and (room := 0.15 * np.ptp(means)):
            axes.set_ylim(means.min() - room, means.max() + room)
        if column in scales:
            limit_percentages(axes)
    return figure
