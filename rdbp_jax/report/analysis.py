"""What a benchmark may add to the general report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from rdbp_jax.benchmarks import ANALYSES, imported

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from rdbp_jax.report.results import Results

CLAIM_COLUMNS = ["claim", "verdict", "measure", "ours", "needs", "seeds"]


class Exhibit(NamedTuple):
    name: str
    title: str
    figure: "Figure"


class Analysis:
    """It adds nothing. A benchmark's own subclass lies beside it, and is listed in `ANALYSES`.

    Attributes:
      colours: of the systems that keep theirs from figure to figure.
      featured: the systems to draw where a figure cannot hold all.
      single_task_config: one that starts afresh for each task, and gives the single-task line.
      extra_times: published times of a task, in per cent above the baseline's.
      in_paper: for an exhibit's name, the figures of the paper that it stands for.
      citation: of that paper.
      validation_hint: how to get scores that a sweep can pick by.
    """

    colours: ClassVar[Mapping[str, str]] = {}
    featured: ClassVar[Sequence[str]] = ()
    single_task_config: ClassVar[str] = ""
    extra_times: ClassVar[Mapping[str, float]] = {}
    in_paper: ClassVar[Mapping[str, str]] = {}
    citation: ClassVar[str] = ""
    validation_hint: ClassVar[str] = "have the benchmark give validation scores too"

    def notes(self, results: "Results") -> list[str]:
        """Sentences that a reader of the summary needs."""
        return []

    def chance(self, results: "Results") -> np.ndarray | None:
        """For each task, the first score of a network that guesses."""
        return None

    def score_figures(self, results: "Results") -> dict[str, list[str]]:
        """Figures of the scores that each show only some systems, by what sets those apart."""
        return {}

    def exhibits(self, results: "Results", tasks: Sequence[int]) -> Iterator[Exhibit]:
        """Further figures. ``tasks`` are those whose snapshots the user wants to see."""
        return iter(())

    def claims(self, results: "Results", single_task: "Results | None") -> tuple[pd.DataFrame, str]:
        """A verdict on each of a paper's claims, and how they were judged."""
        return pd.DataFrame(columns=CLAIM_COLUMNS), ""


def analysis_of(benchmark: str) -> Analysis:
    # Only ours are looked up, since a workdir never says which file to execute.
    return imported(*ANALYSES[benchmark])() if benchmark in ANALYSES else Analysis()
