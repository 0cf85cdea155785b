"""The look that all figures share."""

import itertools
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

# From Paul Tol's palettes. Systems that share a figure stay distinct under colour blindness.
COLOURS = {
    "relu": "#555555",
    "tanh": "#EE7733",
    "pau": "#009988",
    "reludown": "#0077BB",
    "dbp": "#999933",
    "rdbp": "#CC3311",
    "rdbp_mirrored": "#EE99AA",
    "cbp": "#332288",
    "cbp_tuned": "#33BBEE",
    "generative_replay": "#117733",
    "reset": "#AAAAAA",
}
SPARE_COLOURS = ("#AA4499", "#DDAA33", "#6699CC", "#882255", "#44BB99", "#994F00", "#000000")


def colours(systems: Sequence[str]) -> dict[str, str]:
    spare = itertools.cycle(SPARE_COLOURS)
    return {system: COLOURS.get(system) or next(spare) for system in systems}


def plain(text: str) -> str:
    """Keeps matplotlib from reading a user's dollar signs as mathematics."""
    return text.replace("$", r"\$")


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
