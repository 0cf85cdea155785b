"""How soon a saved run's classes came round again."""

import numpy as np
import pandas as pd

from rdbp_jax.benchmarks.continual_imagenet.sizes import ALL_CLASSES
from rdbp_jax.benchmarks.continual_imagenet.streams import PAPER_STREAM, Stream, stream_on
from rdbp_jax.report.results import Results
from rdbp_jax.report.runs import SavedRun
from rdbp_jax.report.statistics import late_tasks


def stream_of(results: Results) -> Stream:
    data, sizes = results.manifest["data"], results.manifest["protocol"]["sizes"]
    per_task = sizes.get("classes_per_task", PAPER_STREAM.classes_per_task)
    name = sizes.get("stream", "task_incremental")
    return stream_on(name, per_task, data["classes"], data["image_shape"])


def pass_length(results: Results) -> int | None:
    """How many tasks show every class once, in a stream that then starts on them again."""
    classes, stream = results.manifest["data"]["classes"], stream_of(results)
    return None if stream.keeps_head else classes // stream.classes_per_task


def retrained_share(results: Results) -> float:
    """Among the earlier tasks that the summary's stability scores, over all seeds."""
    if pass_length(results) is None:
        return 0.0
    now = np.array(late_tasks(results))[:, None]
    earlier = now - np.arange(1, stream_of(results).window + 1)[None]
    # For a given seed, every system meets the same classes.
    by_seed = {r.seed: r for r in results.runs if results.is_finished(r) and "class_a" in r.metrics}
    retrained = [
        (_next_visits(run)[earlier.clip(0)] <= now)[earlier >= 0] for run in by_seed.values()
    ]
    return float(np.mean(retrained)) if np.size(retrained) else 0.0


def _next_visits(run: SavedRun) -> np.ndarray:
    """For each task, the next one that shares a class with it, or infinity."""
    table = run.metrics
    classes = (
        table[ALL_CLASSES].str.split(expand=True)
        if ALL_CLASSES in table
        else table[["class_a", "class_b"]]
    )
    visits = pd.DataFrame(
        {"task": np.repeat(table["task"].to_numpy(), classes.shape[1]), "class": np.ravel(classes)}
    )
    following = visits.groupby("class")["task"].shift(-1).fillna(np.inf)
    return following.groupby(visits["task"]).min().to_numpy()
