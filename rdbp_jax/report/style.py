"""The look that all figures share."""

import itertools
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

# Paul Tol's palettes, which stay distinct under colour blindness.
COLOURS = {
    "relu": "#555555",
    "reludown": "#0077BB",
    "dbp": "#999933",
    "rdbp": "#CC3311",
    "rdbp_mirrored": "#EE3377",
}
SPARE_COLOURS = ("#4477AA", "#EE6677", "#228833", "#CCBB44", "#66CCEE", "#AA3377", "#000000")


def colours(systems: Sequence[str]) -> dict[str, str]:
    spare = itertools.cycle(SPARE_COLOURS)
    return {system: COLOURS.get(system) or next(spare) for system in systems}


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
    wrapped = textwrap.fill(footnote, int(16 * size[0]))
    figure.supxlabel(wrapped, fontsize=8, color="#444444", parse_math=False)
    return figure, grid


def add_legend(figure: Figure) -> None:
    """One legend for all the axes, beside them."""
    lines = (line for axes in figure.axes for line in axes.get_lines())
    entries = {str(line.get_label()): line for line in lines}
    labels = [label for label in entries if not label.startswith("_child")]
    handles = [entries[label] for label in labels]
    legend = figure.legend(handles, labels, loc="outside right upper", frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)
