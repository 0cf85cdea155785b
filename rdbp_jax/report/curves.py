"""Scores along the stream."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rdbp_jax.report.results import Results
from rdbp_jax.report.statistics import interval
from rdbp_jax.report.style import add_legend, colours, new_figure


def smoothing(results: Results) -> int:
    """How many tasks a point of a curve averages, since single tasks differ a lot."""
    return max(1, min(100, (int(results.metrics["task"].max()) + 1) // 10))


def band_note(results: Results) -> str:
    window = smoothing(results)
    running = f"Running mean of {window} tasks; bands" if window > 1 else "Bands"
    return f"{results.source} {running} are 95% intervals over seeds."


def draw_band(axes: Axes, by_seed: pd.DataFrame, label: str, colour: str, marker: str = "") -> None:
    mean, margin = interval(by_seed)
    marker = marker or ("o" if mean.count() == 1 else "")
    axes.plot(mean.index, mean, color=colour, label=label, linewidth=1.6, marker=marker, ms=4)
    axes.fill_between(mean.index, mean - margin, mean + margin, color=colour, alpha=0.13, lw=0)


def draw_curves(
    axes: Axes, results: Results, systems: Sequence[str], column: str, scale: float = 100
) -> None:
    palette = colours(results.names)
    for system in systems:
        values = scale * results.by_seed(system, column)
        smooth = values.rolling(smoothing(results), center=True, min_periods=1).mean()
        draw_band(axes, smooth.where(values.notna()), system, palette[system])
    axes.set_xlabel("Task")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.margins(x=0.01)


def score_curves(results: Results, systems: Sequence[str]) -> Figure:
    """Plasticity and stability side by side."""
    figure, [[left, right]] = new_figure(1, 2, (10, 3.9), band_note(results), sharey=True)
    for axes, column, title in (
        (left, "plasticity", "Plasticity: the task just trained"),
        (right, "stability", "Stability: the ten tasks before it"),
    ):
        draw_curves(axes, results, systems, column)
        axes.set_title(title, fontsize=11)
    low, high = left.get_ylim()
    left.set(ylabel="Test accuracy (%)", ylim=(max(low, 0), min(high, 100)))
    add_legend(figure)
    return figure
