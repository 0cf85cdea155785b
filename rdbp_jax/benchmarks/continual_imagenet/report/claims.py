"""The paper's claims, each as one difference that is paired by seed and judged by its interval."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from rdbp_jax.benchmarks.continual_imagenet.report.recurrence import stream_of
from rdbp_jax.benchmarks.continual_imagenet.sizes import PROTOCOLS
from rdbp_jax.benchmarks.continual_imagenet.streams import PAPER_STREAM
from rdbp_jax.report.analysis import CLAIM_COLUMNS
from rdbp_jax.report.curves import single_task_scores
from rdbp_jax.report.results import Results
from rdbp_jax.report.runs import SavedRun
from rdbp_jax.report.snapshots import nearest_tasks, runs_with
from rdbp_jax.report.statistics import (
    Estimate,
    early_tasks,
    estimate,
    extra_time,
    late_tasks,
    seed_means,
)

# "Keeps" and "matches" allow a shortfall of this many points, and "adds no time" this percentage.
POINTS, PERCENT = 2.0, 5.0


class Claim(NamedTuple):
    """The claim says that the mean of ``values`` lies above ``bar``."""

    text: str
    measure: str
    values: pd.Series
    bar: float = 0.0
    praises: str = ""  # A system that the claim says learns well.


def verdict(found: Estimate, bar: float) -> str:
    if found.mean - found.margin > bar:
        return "held"
    return "not held" if found.mean + found.margin < bar else "undecided"


def judge_claims(results: Results, single_task: Results | None) -> pd.DataFrame:
    """A row for each claim whose systems have run, on the stream that it was made about."""
    rows = []
    for claim in _claims(results, single_task) if stream_of(results) == PAPER_STREAM else ():
        found = estimate(claim.values)
        outcome, figure = verdict(found, claim.bar), found.text(scale=1, form="+z.1f")
        lost = [run.diverged for run in results.of(claim.praises)]
        if sum(lost) > len(lost) / 2:
            # The survivors' scores would flatter it.
            outcome, figure = "not held", f"{sum(lost)} of {len(lost)} diverged"
        elif math.isnan(found.mean):
            continue
        row = claim.text, outcome, claim.measure, figure
        rows.append((*row, f"above {claim.bar:g}", str(found.seeds)))
    return pd.DataFrame(rows, columns=CLAIM_COLUMNS)


def claims_note(results: Results) -> str:
    early, late = early_tasks(results), late_tasks(results)
    return (
        f"Early is tasks {early.start} to {early.stop - 1} and late is tasks {late[0]} to "
        f"{late[-1]}. Accuracies are in points. A claim held if the whole 95% interval, paired by "
        "seed, is above its bar, and did not if it is all below. The intervals are not corrected "
        "for the number of claims, and leave out any seed that diverged. A claim that a system "
        "learns well did not hold if most of its seeds diverged."
    )


def _claims(results: Results, single_task: Results | None) -> Iterator[Claim]:
    def window(tasks: range, system: str, column: str) -> pd.Series:
        if not results.of(system) or not early_tasks(results):
            return pd.Series(dtype=float)
        return (1 if "/" in column else 100) * seed_means(results, system, column, tasks)

    def early(system: str, column: str = "plasticity") -> pd.Series:
        return window(early_tasks(results), system, column)

    def late(system: str, column: str = "plasticity") -> pd.Series:
        return window(late_tasks(results), system, column)

    def rise(system: str, column: str = "plasticity") -> pd.Series:
        return late(system, column) - early(system, column)

    def slower(system: str, baseline: str) -> pd.Series:
        return 100 * extra_time(results, system, baseline)

    mean, spread, replay = "fc1/preactivation_mean", "fc1/preactivation_std", "generative_replay"
    line = pd.Series(dtype=float)
    # An undertrained network would set the bar too low.
    if single_task and single_task.epochs >= PROTOCOLS["paper"]["epochs"]:
        line = 100 * single_task_scores(single_task)
    fall, gain = "early - late", "late - early"

    yield Claim("ReLU loses plasticity", fall, -rise("relu"))
    yield Claim("ReLU's pre-activations drift negative", f"fc1 mean, {fall}", -rise("relu", mean))
    yield Claim("ReLU's pre-activations spread out", f"fc1 std, {gain}", rise("relu", spread))
    yield Claim("Tanh starts below ReLU", "early, relu - tanh", early("relu") - early("tanh"))
    yield Claim("Tanh's pre-activations spread out", f"fc1 std, {gain}", rise("tanh", spread))
    for name, system in (("Tanh", "tanh"), ("ReLUDown", "reludown"), ("PAU", "pau")):
        yield Claim(
            f"{name} ends above ReLU",
            f"late, {system} - relu",
            late(system) - late("relu"),
            praises=system if results.of("relu") else "",
        )
        yield Claim(
            f"{name}'s pre-activations stay nearer zero than ReLU's",
            f"size of late fc1 mean, relu - {system}",
            late("relu", mean).abs() - late(system, mean).abs(),
        )
    yield Claim(
        "ReLUDown's pre-activations become more normal",
        f"fc1's largest gap to a normal CDF (%), {fall}",
        _gain_in_normality(results, "reludown"),
    )
    for name, system in (
        ("ReLUDown", "reludown"),
        ("PAU", "pau"),
        ("RDBP", "rdbp"),
        ("CBP", "cbp"),
    ):
        yield Claim(f"{name} keeps plasticity", gain, rise(system), -POINTS, system)
    for name, system in (("RDBP", "rdbp"), ("CBP", "cbp")):
        text = f"{name} stays at the single-task level"
        yield Claim(text, f"late {system} - single task", late(system) - line, -POINTS, system)
    for column in ("plasticity", "stability"):
        for name, system in (("CBP", "cbp"), ("generative replay", replay)):
            values = late("rdbp", column) - late(system, column)
            text = f"RDBP matches or beats {name} in {column}"
            yield Claim(text, f"late, rdbp - {system}", values, -POINTS)
    yield Claim("RDBP's stability rises", gain, rise("rdbp", "stability"))
    yield Claim(
        "DBP adds stability to ReLUDown",
        "late, rdbp - reludown",
        late("rdbp", "stability") - late("reludown", "stability"),
    )
    yield Claim("CBP remains stable", gain, rise("cbp", "stability"), -POINTS)
    yield Claim(
        "CBP forgets older tasks",
        "late, last ten tasks - lag 100",
        late("cbp", "stability") - late("cbp", "stability_lag100"),
    )
    yield Claim("Generative replay loses plasticity", fall, -rise(replay))
    yield Claim(
        "Generative replay loses it more slowly than ReLU",
        "fall, relu - replay",
        rise(replay) - rise("relu"),
    )
    yield Claim(
        "Generative replay starts more stable than ReLU",
        "early, replay - relu",
        early(replay, "stability") - early("relu", "stability"),
    )
    yield Claim("Generative replay's stability declines", fall, -rise(replay, "stability"))
    yield Claim(
        "ReLUDown trains faster than PAU", "pau's extra time (%)", slower("pau", "reludown")
    )
    yield Claim(
        "DBP adds no time", "reludown's extra time (%)", slower("reludown", "rdbp"), -PERCENT
    )
    yield Claim(
        "Generative replay trains slower than PAU", "its time over pau (%)", slower(replay, "pau")
    )


def _gain_in_normality(results: Results, system: str) -> pd.Series:
    def gap(run: SavedRun, tasks: range) -> float:
        gaps = []
        for task in nearest_tasks([run], tasks):
            saved, row = run.snapshot(task), run.metrics.iloc[task]
            centred = saved["histogram_edges"][1:] - row["fc1/preactivation_mean"]
            normal = special.ndtr(centred / row["fc1/preactivation_std"])
            gaps.append(
                abs(saved["fc1/histogram"].cumsum() / saved["fc1/histogram"].sum() - normal)
            )
        return 100 * np.max(gaps, axis=1).mean()

    early, late = early_tasks(results), late_tasks(results)
    runs = runs_with(results, system, "fc1/histogram") if early else []
    return pd.Series({run.seed: gap(run, early) - gap(run, late) for run in runs}, dtype=float)
