"""Puts the study's tables into a page, between their markers, and draws its figure."""

from pathlib import Path

import pandas as pd
import study_tables as tables
from matplotlib.figure import Figure
from study_plan import FRESH_SEEDS, STORE_IMAGES
from study_summaries import SCORES, Summaries

from rdbp_jax.files import replacing
from rdbp_jax.report.statistics import estimate
from rdbp_jax.report.style import new_figure
from rdbp_jax.report.summary import markdown

TABLES = (
    tables.leaderboard,
    tables.controls,
    tables.target,
    tables.search,
    tables.tuning,
    tables.streams,
)
FIGURE, END = "trade_off.png", "<!-- end -->"
KINDS = {"With RDBP": "#CC3311", "Other methods": "#0077BB", "Store images": "#117733"}


def write_page(summaries: Summaries, page: Path) -> str:
    """Returns the text to print. The page's other words stay as they are."""
    summaries.data()
    with summaries.lock():
        text = filled(page.read_text("utf-8") if page.exists() else _skeleton(), summaries)
        with replacing(page) as draft:
            draft.write_text(text, "utf-8")
        with replacing(summaries.folder / FIGURE) as draft:
            trade_off(summaries).savefig(draft, format="png")
    return f"Tables: {page}\nFigure: {summaries.folder / FIGURE}"


def filled(text: str, summaries: Summaries) -> str:
    for rows in TABLES:
        table = pd.DataFrame(rows(summaries))
        body = "Not run yet.\n" if table.empty else markdown(table, [])
        start = f"<!-- {rows.__name__} -->\n"
        before, found, rest = text.partition(start)
        if found and END in rest:
            text = f"{before}{start}\n{body}\n{rest[rest.index(END) :]}"
    return text


def trade_off(summaries: Summaries) -> Figure:
    data, ranked = summaries.data(), tables.ranking(summaries)
    note = (
        f"Data: {data['classes']} classes of {data['label']}. Protocol: short. Test accuracy over "
        f"tasks 100 to 199, with 95% intervals over {len(FRESH_SEEDS)} seeds. Each dotted line is "
        "a level of forgetting, in points."
    )
    figure, [[axes]] = new_figure(1, 1, (9, 6.2), note)
    for index, (config, rank) in enumerate(tables.ranks(list(ranked)).items()):
        kind = 2 if config in STORE_IMAGES else int("rdbp" not in config)
        colour = list(KINDS.values())[kind]
        (y, y_margin, _), (x, x_margin, _) = (estimate(100 * ranked[config][s]) for s in SCORES)
        axes.errorbar(x, y, y_margin, x_margin, color=colour, alpha=0.2, linewidth=1)
        ring = {"boxstyle": "circle,pad=0.2", "fc": colour, "ec": "white", "lw": 0.5}
        centred = {"ha": "center", "va": "center", "zorder": 99 - index}
        axes.text(x, y, rank, color="white", size=6.5, bbox=ring, **centred)
        key = {"transform": axes.transAxes, "color": colour, "size": 8.5, "va": "top"}
        axes.text(1.06, 1 - index / 27, rank, ha="right", **key)
        axes.text(1.075, 1 - index / 27, config, **key)
    axes.set(xlabel="Stability (%)", ylabel="Plasticity (%)", xlim=axes.get_xlim())
    low, high = axes.set_ylim(axes.get_ylim())
    for points in (0, 5, 10, 15):
        axes.plot([low - points, high - points], [low, high], ":", color="#999999", linewidth=0.8)
        end = min(high - points, axes.get_xlim()[1] - 0.2)
        axes.annotate(points, (end, end + points), ha="center", va="bottom", size=8, c="#666666")
    marks = [axes.plot([], [], "o", color=colour, label=name)[0] for name, colour in KINDS.items()]
    axes.legend(handles=marks, loc="lower right", frameon=False, fontsize=9)
    return figure


def _skeleton() -> str:
    names = (rows.__name__ for rows in TABLES)
    return "\n".join(f"## {name.capitalize()}\n\n<!-- {name} -->\n{END}\n" for name in names)
