"""The look that all figures share."""

import itertools
import textwrap
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rdbp_jax.report.results import Results

# From Paul Tol's palettes, which stay distinct under colour blindness.
FIRST_COLOURS = ("#555555", "#CC3311", "#0077BB", "#EE7733", "#009988", "#332288")
SPARE_COLOURS = ("#AA4499", "#DDAA33", "#6699CC", "#882255", "#44BB99", "#994F00", "#000000")


def colours(results: Results) -> dict[str, str]:
    fixed = results.analysis.colours
    spare = itertools.cycle(c for c in FIRST_COLOURS + SPARE_COLOURS if c not in fixed.values())
    return {system: fixed.get(system) or next(spare) for system in results.names}


def plain(text: str) -> str:
    """Keeps matplotlib from reading a user's dollar signs as mathematics."""
    return text.replace("$", r"\$")


def panels_width(panels: int) -> float:
    return 7.5 if panels == 1 else 10


def new_figure(
    rows: int, columns: int, size: tuple[float, float], footnote: str, **shared: Any
) -> tuple[Figure, np.ndarray]:
    """A grid of plain axes above a footnote. It bypasses pyplot, whose state is the user's."""
    figure = Figure(figsize=size, dpi=150, layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, **shared)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#E8E8E8", linewidth=0.6)
        axes.set_axisbelow(True)
        axes.tick_params(labelsize=9)
    wrapped = textwrap.fill(footnote, int(15.5 * size[0]))
    figure.supxlabel(plain(wrapped), fontsize=8, color="#444444")
    return figure, grid


def add_legend(figure: Figure) -> None:
    """One legend for all the axes, beside them."""
    lines = (line for axes in figure.axes for line in axes.get_lines())
    entries = {str(line.get_label()): line for line in lines}
    named = {plain(k): line for k, line in entries.items() if not k.startswith(("_child", "_no"))}
    figure.legend(
        list(named.values()), list(named), loc="outside right upper", frameon=False, fontsize=9
    )
