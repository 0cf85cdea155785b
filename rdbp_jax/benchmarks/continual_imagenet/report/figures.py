"""The figures that only Continual ImageNet's report has."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from rdbp_jax.benchmarks.continual_imagenet.report.recurrence import pass_length, stream_of
from rdbp_jax.files import read_arrays
from rdbp_jax.report.comparisons import late_note
from rdbp_jax.report.curves import draw_band, limit_percentages
from rdbp_jax.report.results import Results
from rdbp_jax.report.snapshots import nearest_tasks, runs_with
from rdbp_jax.report.statistics import late_tasks, seed_means
from rdbp_jax.report.style import add_legend, colours, new_figure


def stability_by_lag(results: Results, systems: Sequence[str]) -> Figure:
    stream, note = stream_of(results), late_note(results, systems)
    if length := pass_length(results):
        note += f" Classes recur every {length} tasks, which flatters long lags."
    figure, [[axes]] = new_figure(1, 1, (7.5, 4.4), note)
    lags = [lag for lag in (1, 10, 100, 1000) if lag < results.tasks]
    tasks, palette = late_tasks(results), colours(results)
    for system in systems:
        scores = {lag: seed_means(results, system, f"stability_lag{lag}", tasks) for lag in lags}
        draw_band(
            axes,
            100 * pd.DataFrame(scores).T.set_index(np.log10(lags)),
            system,
            palette[system],
            marker="o",
        )
    if not stream.adds_classes:
        axes.axhline(
            100 / stream.outputs, color="black", linestyle=":", linewidth=1, label="chance"
        )
    axes.set(xlabel="Tasks since it was trained", ylabel="Test accuracy (%)")
    axes.set_xticks(np.log10(lags), map(str, lags))
    limit_percentages(axes)
    add_legend(figure)
    return figure


def dbp_factors(results: Results, system: str) -> Figure:
    figure, [[axes]] = new_figure(1, 1, (6.5, 3.8), f"{results.source} As applied in {system}.")
    factors = results.of(system)[0].metrics.filter(like="/dbp_factor")
    for index, column in enumerate(factors.min().sort_values(ascending=False).index):
        colour = colormaps["viridis"](0.9 * index / factors.shape[1])
        axes.plot(factors[column], label=column.removesuffix("/dbp_factor"), color=colour)
    axes.set(xlabel="Task", ylabel="Gradient factor", ylim=(0, 1.05))
    add_legend(figure)
    return figure


def example_images(results: Results, path: Path) -> Figure:
    images = read_arrays(path)["images"]
    return _image_rows(images, [f"class {c}" for c in range(len(images))], results.source)


def vae_samples(results: Results, system: str, wanted: Sequence[int]) -> Figure:
    run = runs_with(results, system, "vae/samples")[0]
    tasks = nearest_tasks([run], wanted)
    images = np.stack([np.concatenate(run.snapshot(task)["vae/samples"]) for task in tasks])
    note = (
        f"{results.source} {system}, seed {run.seed}. The left half has label 0, and the right "
        "half has label 1 with the same latents."
    )
    return _image_rows(images, [f"task {task}" for task in tasks], note)


def _image_rows(images: np.ndarray, labels: Sequence[str], note: str) -> Figure:
    rows, columns = images.shape[:2]
    size = (max(6, 0.9 + 0.6 * columns), 0.6 + 0.62 * rows)
    figure, [[axes]] = new_figure(1, 1, size, f"{note} Mid-grey stands in for the mean image.")
    framed = np.pad(images + 0.5, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)], constant_values=1)
    sheet = np.hstack(list(np.hstack(list(framed)))).clip(0, 1)
    axes.imshow(np.broadcast_to(sheet, (*sheet.shape[:2], 3)), interpolation="nearest")
    axes.set_xticks([])
    axes.set_yticks((np.arange(rows) + 0.5) * framed.shape[2], labels)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.grid(False)
    return figure
