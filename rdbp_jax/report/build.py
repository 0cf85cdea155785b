"""Writes the report: one self-contained page, with its figures and tables as files."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2
import matplotlib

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


def write_report(
    workdirs: Sequence[Path],
    out: Path | None = None,
    baseline: str | None = None,
    layer: str | None = None,
    at_tasks: Sequence[int] = (),
    pick_by: str = "both",
) -> str:
    """Write ``report.html`` and the rest into ``out``, and return the text to print."""
    results, single_task = load(workdirs)
    baseline = baseline or tables.default_baseline(results)
    if baseline not in results.names:
        raise unknown_name("baseline", baseline, results.names)
    sweeps = find_sweeps(results, pick_by)
    layer = choose_layer(results, layer)
    at_tasks = at_tasks or [int(share * results.tasks) for share in (0, 0.1, 0.5, 1)]

    out = out or workdirs[0] / "report"
    (out / "figures").mkdir(parents=True, exist_ok=True)
    summary = tables.summarise(results, baseline)
    table = tables.for_people(results, summary, baseline)
    claims = judge_claims(results, single_task)
    notes = [f"{results.source} {tables.caption(results)}. Differences are paired by seed."]
    longest = max(len(run.metrics) for run in results.runs)
    if longest > results.tasks:
        notes.append(f"The runs have {results.tasks} to {longest} tasks so far.")
    notes += [*divergences(results), *picks_notes(results, sweeps, pick_by)]
    picks = picks_table(results, sweeps)

    shown = few_enough(results, sweeps, baseline)
    exhibits = [
        *sweep_exhibits(results, sweeps),
        *score_exhibits(shown, single_task, summary, baseline),
        *diagnostic_exhibits(shown, layer, at_tasks),
    ]
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    texts = {
        "report.html": templates.get_template("page.html").render(
            results=results,
            summary=table,
            notes=notes,
            picks=picks,
            claims=claims,
            claims_note=claims_note(results),
            exhibits=[(exhibit, _save(exhibit, out / "figures")) for exhibit in exhibits],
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
    return "\n".join([*notes, *heading, *sorted(findings), f"\nReport: {out / 'report.html'}"])


def _save(exhibit: Exhibit, folder: Path) -> str:
    """Write the figure as PNG and PDF, and return the PNG in base 64."""
    png = folder / f"{exhibit.name}.png"
    exhibit.figure.savefig(png)
    # Publishers refuse the default Type 3 fonts.
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        exhibit.figure.savefig(png.with_suffix(".pdf"), metadata={"CreationDate": None})
    return base64.b64encode(png.read_bytes()).decode()
