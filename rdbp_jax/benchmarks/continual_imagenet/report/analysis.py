"""What the report adds for Continual ImageNet: the RDBP paper's figures and claims."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

import numpy as np
import pandas as pd

from rdbp_jax.benchmarks.continual_imagenet.report import figures
from rdbp_jax.benchmarks.continual_imagenet.report.claims import claims_note, judge_claims
from rdbp_jax.benchmarks.continual_imagenet.report.recurrence import retrained_share, stream_of
from rdbp_jax.files import EXAMPLES
from rdbp_jax.report.analysis import Analysis, Exhibit
from rdbp_jax.report.figures import featured
from rdbp_jax.report.results import Results
from rdbp_jax.report.snapshots import saving

NOTABLE_SHARE = 0.05
FIGURES = {
    "method": ("relu", "cbp", "generative_replay", "rdbp"),
    "activation": ("relu", "tanh", "pau", "reludown"),
}


class PaperAnalysis(Analysis):
    # From Paul Tol's palettes. Systems that share a figure stay distinct under colour blindness.
    colours: ClassVar[Mapping[str, str]] = {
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
    featured = tuple(dict.fromkeys([*FIGURES["activation"], *FIGURES["method"]]))
    single_task_config = "reset"
    validation_hint = "sweep with --validation_per_class"
    extra_times: ClassVar[Mapping[str, float]] = {  # Its Figure 10, in PyTorch.
        "tanh": 1,
        "cbp": 26,
        "reludown": 34,
        "rdbp": 35,
        "pau": 60,
        "generative_replay": 81,
    }
    in_paper: ClassVar[Mapping[str, str]] = {
        "scores_by_method": "Figures 3, 8, 9",
        "scores_by_activation": "Figures 2, 8, 9",
        "training_time": "Figure 10",
        "preactivations": "Figure 2, A.5.4",
        "activations": "Figure 6",
        "dbp_factor": "Figure 7",
        "examples": "Figure 5",
    }
    citation = (
        "Künzel, Jaziri and Ramesh, A Simple Baseline for Stable and Plastic Neural Networks, "
        "arXiv:2507.10637"
    )

    def notes(self, results: Results) -> list[str]:
        if (share := retrained_share(results)) <= NOTABLE_SHARE:
            return []
        return [
            f"Classes recur, which flatters stability: {share:.0%} of the earlier tasks that it "
            "scores have a class that has been trained on again since."
        ]

    def chance(self, results: Results) -> np.ndarray:
        stream, tasks = stream_of(results), np.arange(results.tasks)
        return 1 / (stream.first_label(tasks) + np.full(len(tasks), stream.classes_per_task))

    def score_figures(self, results: Results) -> dict[str, list[str]]:
        systems = {kind: results.systems_of(configs) for kind, configs in FIGURES.items()}
        return {kind: names for kind, names in systems.items() if set(names) - {"relu"}}

    def exhibits(self, results: Results, tasks: Sequence[int]) -> Iterator[Exhibit]:
        if results.tasks > 1:
            figure = figures.stability_by_lag(results, featured(results, results.names))
            yield Exhibit("stability_by_lag", "Stability by lag", figure)
        if systems := results.having("head/dbp_factor"):
            figure = figures.dbp_factors(results, "rdbp" if "rdbp" in systems else systems[0])
            yield Exhibit("dbp_factor", "DBP's factor by layer", figure)
        if systems := saving(results, "vae/samples"):
            figure = figures.vae_samples(results, systems[0], tasks)
            yield Exhibit("vae_samples", "The VAE's samples", figure)
        paths = (folder / EXAMPLES for folder in results.runs[0].folder.parents)
        if path := next((path for path in paths if path.exists()), None):
            yield Exhibit("examples", "Example images", figures.example_images(results, path))

    def claims(self, results: Results, single_task: Results | None) -> tuple[pd.DataFrame, str]:
        return judge_claims(results, single_task), claims_note(results)
