"""Which figures a set of results supports, and which systems each one shows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from matplotlib.figure import Figure

from rdbp_jax.errors import unknown_name
from rdbp_jax.report import comparisons, curves, snapshots
from rdbp_jax.report.picks import Sweep
from rdbp_jax.report.results import Results
from rdbp_jax.report.summary import Summary
from rdbp_jax.report.sweeps import sweep_curves, sweep_heat_maps
from rdbp_jax.store.layout import EXAMPLES

ACTIVATIONS = ("relu", "tanh", "pau", "reludown")
METHODS = ("relu", "cbp", "generative_replay", "rdbp")
# Shown beside the systems that the paper does not have, for scale.
ANCHORS = ("relu", "rdbp")


class Exhibit(NamedTuple):
    name: str
    title: str
    in_paper: str
    figure: Figure


def choose_layer(results: Results, layer: str | None) -> str:
    """The layer that the diagnostics' figures show, or nothing if none was recorded."""
    columns = {column: None for run in results.runs for column in run.metrics}
    layers = [column.removesuffix("/dormant") for column in columns if column.endswith("/dormant")]
    if layer is not None and layer not in layers:
        raise unknown_name("layer", layer, layers)
    return layer or ("fc1" if "fc1" in layers else next(iter(layers), ""))


def sweep_exhibits(results: Results, sweeps: Sequence[Sweep]) -> Iterator[Exhibit]:
    for number, sweep in enumerate(sweeps, 1):
        title = f"{sweep.name} by {' and '.join(sweep.axes)}"
        if len(sweep.axes) > 1:
            yield Exhibit(f"sweep{number}_map", title, "", sweep_heat_maps(results, sweep))
            title += ", one at a time"
        yield Exhibit(f"sweep{number}_curves", title, "", sweep_curves(results, sweep))


def score_exhibits(
    results: Results, single_task: Results | None, summary: Summary, baseline: str | None
) -> Iterator[Exhibit]:
    shown: set[str] = set()
    for kind, configs, paper in (
        ("method", METHODS, "3, 8, 9"),
        ("activation", ACTIVATIONS, "2, 8, 9"),
    ):
        if set(systems := results.systems_of(configs)) - {"relu"}:
            figure = curves.score_curves(results, systems, single_task)
            title = f"Plasticity and stability by {kind}"
            yield Exhibit(f"scores_by_{kind}", title, f"Figures {paper}", figure)
            shown |= set(systems)
    if set(results.names) - shown:
        systems = [name for name in results.names if name not in shown or name in ANCHORS]
        figure = curves.score_curves(results, systems, single_task)
        title = f"Plasticity and stability{' of the other systems' if shown else ''}"
        yield Exhibit("scores_of_others" if shown else "scores", title, "", figure)

    figure = comparisons.trade_off(results, summary)
    yield Exhibit("trade_off", "Plasticity against stability", "", figure)
    if results.tasks > 1:
        figure = comparisons.stability_by_lag(results, _featured(results, results.names))
        yield Exhibit("stability_by_lag", "Stability by lag", "", figure)
    if baseline and len(results.names) > 1:
        figure = comparisons.paired_differences(results, summary, baseline)
        yield Exhibit("paired_differences", f"Differences from {baseline}", "", figure)
        figure = comparisons.relative_time(results, summary, baseline)
        yield Exhibit("training_time", "Relative training time", "Figure 10", figure)


def diagnostic_exhibits(results: Results, layer: str, tasks: Sequence[int]) -> Iterator[Exhibit]:
    def saving(array: str) -> list[str]:
        return [name for name in results.names if snapshots.runs_with(results, name, array)]

    if systems := _featured(results, saving(f"{layer}/histogram"), (*ACTIVATIONS, "rdbp")):
        figure = snapshots.preactivations(results, systems, layer, tasks)
        yield Exhibit("preactivations", "Pre-activation distributions", "Figure 2, A.5.4", figure)
        figure = curves.preactivation_drift(results, systems, layer)
        yield Exhibit("preactivation_drift", "Pre-activation drift", "", figure)
    if systems := _featured(results, results.having(f"{layer}/dormant")):
        figure = curves.units_and_rank(results, systems, layer)
        yield Exhibit("units_and_rank", "Dormant units and rank", "", figure)
    if systems := _featured(results, saving("epoch_loss")):
        figure = snapshots.learning_curves(results, systems)
        yield Exhibit("learning_curves", "Learning within a task", "", figure)
    drawn = saving(f"{layer}/activation_curve")
    if systems := _featured(results, drawn, (*ACTIVATIONS, "rdbp_mirrored")):
        figure = snapshots.activations(results, systems, layer)
        yield Exhibit("activations", "The activations", "Figure 6", figure)
    if systems := _featured(results, results.having("head/dbp_factor"), ("rdbp",)):
        figure = curves.dbp_factors(results, systems[0])
        yield Exhibit("dbp_factor", "DBP's factor by layer", "Figure 7", figure)
    if systems := saving("vae/samples"):
        figure = snapshots.vae_samples(results, systems[0], tasks)
        yield Exhibit("vae_samples", "The VAE's samples", "", figure)
    for path in (folder / EXAMPLES for folder in results.runs[0].folder.parents):
        if path.exists():
            figure = snapshots.example_images(results, path)
            yield Exhibit("examples", "Example images", "Figure 5", figure)
            break


def _featured(
    results: Results, systems: Sequence[str], preferred: Sequence[str] = (*ACTIVATIONS, *METHODS)
) -> list[str]:
    """All of a few systems. Of more than a figure can hold, the preferred ones if there are any."""
    if len(systems) <= 5:
        return sorted(systems, key=lambda name: name not in preferred)
    return [name for name in dict.fromkeys(preferred) if name in systems] or list(systems[:7])
