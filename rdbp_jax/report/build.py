"""Writes the report: one self-contained page, with its figures and tables as files."""

import base64
import dataclasses
import html
import os
from collections.abc import Sequence
from pathlib import Path

import jinja2
import matplotlib
import pandas as pd

from rdbp_jax.errors import unknown_name
from rdbp_jax.report import summary as tables
from rdbp_jax.report.claims import claims_note, judge_claims
from rdbp_jax.report.figures import (
    Exhibit,
    choose_layer,
    diagnostic_exhibits,
    score_exhibits,
    sweep_exhibits,
)
from rdbp_jax.report.picks import few_enough, find_sweeps, picks_notes, picks_table
from rdbp_jax.report.pooling import load
from rdbp_jax.report.statistics import divergences


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """A report on disk. A notebook shows it whole, and ``print`` gives its findings.

    Attributes:
      page: ``report.html``.
      figures: each figure's PNG file, by name.
      summary: the table at the top of the page.
    """

    page: Path
    figures: dict[str, Path]
    summary: pd.DataFrame
    findings: str

    def __repr__(self) -> str:
        return f"{self.findings}\n\nReport: {self.page}"

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles out of the notebook's.
        page = html.escape(self.page.read_text(encoding="utf-8"))
        return f'<iframe srcdoc="{page}" style="width: 100%; height: 50rem; border: 0"></iframe>'


def write_report(
    *workdirs: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    baseline: str | None = None,
    layer: str | None = None,
    at_tasks: Sequence[int] = (),
    pick_by: str = "both",
) -> Report:
    """What ``rdbp-report`` does. Each keyword is the flag of that name."""
    if not workdirs:
        raise ValueError("no workdir is given: name the folder that a run printed")
    paths = [Path(workdir).expanduser() for workdir in workdirs]
    results, single_task = load(paths)
    baseline = baseline or tables.default_baseline(results)
    if baseline not in results.names:
        raise unknown_name("baseline", baseline, results.names)
    sweeps = find_sweeps(results, pick_by)
    layer = choose_layer(results, layer)
    at_tasks = at_tasks or [int(share * results.tasks) for share in (0, 0.1, 0.5, 1)]

    out = Path(out).expanduser() if out else paths[0] / "report"
    (out / "figures").mkdir(parents=True, exist_ok=True)
    summary = tables.summarise(results, baseline)
    table = tables.for_people(results, summary, baseline)
    claims = judge_claims(results, single_task)
    notes = [f"{results.source} {tables.caption(results)}. Differences are paired by seed."]
    longest = max(len(run.metrics) for run in results.runs)
    if longest > results.tasks:
        notes.append(f"The runs have {results.tasks} to {longest} tasks so far.")
    notes += tables.recurrence_notes(results)
    notes += [*divergences(results), *picks_notes(results, sweeps, pick_by)]
    picks = picks_table(results, sweeps)

    shown = few_enough(results, sweeps, baseline)
    exhibits = [
        *sweep_exhibits(results, sweeps),
        *score_exhibits(shown, single_task, summary, baseline),
        *diagnostic_exhibits(shown, layer, at_tasks),
    ]
    figures = {exhibit.name: out / "figures" / f"{exhibit.name}.png" for exhibit in exhibits}
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    texts = {
        "report.html": templates.get_template("page.html").render(
            results=results,
            summary=table,
            notes=notes,
            picks=picks,
            claims=claims,
            claims_note=claims_note(results),
            exhibits=[(exhibit, _save(exhibit, figures[exhibit.name])) for exhibit in exhibits],
        ),
        "summary.csv": tables.for_programs(results, summary, baseline).to_csv(
            index=False, float_format="%.5f", lineterminator="\n"
        ),
        "summary.md": tables.markdown(table, notes),
        "summary.tex": tables.latex(table, notes),
        "claims.md": tables.markdown(claims, [results.source, claims_note(results)]),
    }
    if not picks.empty:
        texts["picks.md"] = tables.markdown(picks, notes)
    for name, text in texts.items():
        (out / name).write_text(text, encoding="utf-8")

    findings = [f"{c.verdict:<10} {c.claim} ({c.measure}: {c.ours})" for c in claims.itertuples()]
    heading = ["", "The paper's claims, on this data and protocol:"] if findings else []
    text = "\n".join([*notes, *heading, *sorted(findings)])
    return Report(out / "report.html", figures, table, text)


def _save(exhibit: Exhibit, png: Path) -> str:
    """Write the figure as PNG and PDF, and return the PNG in base 64."""
    exhibit.figure.savefig(png)
    # Publishers refuse the default Type 3 fonts.
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        exhibit.figure.savefig(png.with_suffix(".pdf"), metadata={"CreationDate": None})
    return base64.b64encode(png.read_bytes()).decode()
