"""The study's summaries: a row for each finished run, from which everything else follows."""

import contextlib
import functools
import io
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import study_plan as plan
from study_plan import Values

from rdbp_jax.files import locked, replacing
from rdbp_jax.report.results import Results
from rdbp_jax.report.statistics import late_tasks, seed_means
from rdbp_jax.runner.configs import find_config

RUNS, COSTS, DATA = "runs.csv", "costs.csv", "data.json"
CODE, EXPIRED = "code.json", "expired.csv"
KEY = ["stage", "config", "settings", "seed"]
SCORES = ["plasticity", "stability"]
VALIDATED_STAGES = ("tuning", "search")


def as_text(values: Mapping[str, Any]) -> str:
    shown = {k: f"{v:g}" if isinstance(v, float) else v for k, v in sorted(values.items())}
    return " ".join(f"{name}={value}" for name, value in shown.items())


def grid_of(config: str) -> list[Values]:
    name, values = plan.GRIDS[config]
    return [plan.FIXED.get(config, {}) | {name: value} for value in values]


def search_keys() -> list[tuple[str, str, Values]]:
    """The stage, config and settings of the paper's RDBP, and then of each change to it."""
    changes = (("search", plan.CANDIDATE, values) for values in plan.SEARCH)
    return [("tuning", "rdbp", plan.PAPER_SETTING), *changes]


@functools.lru_cache(1)
def _parsed(file: bytes) -> pd.DataFrame:
    return pd.read_csv(io.BytesIO(file), dtype={"settings": str}).fillna({"settings": ""})


@functools.lru_cache(512)
def _scores(file: bytes, *key: str) -> pd.DataFrame:
    runs = _parsed(file)
    return (
        runs[(runs[KEY[:3]].to_numpy() == key).all(axis=1)].set_index("seed")[SCORES].astype(float)
    )


class Summaries:
    """Several processes may add to one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def runs(self) -> pd.DataFrame:
        """Tuning and search runs have validation scores here, and a diverged run has none."""
        return _parsed(self._file())

    def costs(self) -> pd.DataFrame | None:
        path = self.folder / COSTS
        return pd.read_csv(path, keep_default_na=False) if path.exists() else None

    def lock(self) -> contextlib.AbstractContextManager[None]:
        return locked(self.folder / ".lock")

    def scores(self, stage: str, config: str, values: Values) -> pd.DataFrame:
        """With a row for each seed that has finished."""
        return _scores(self._file(), stage, config, as_text(values))

    def has(self, stage: str, config: str, values: Values, seeds: Iterable[int]) -> bool:
        return set(seeds) <= set(self.scores(stage, config, values).index)

    def pick(self, config: str) -> Values | None:
        """The setting with the best plasticity plus stability, once all three have run."""
        grid = grid_of(config) if config in plan.GRIDS else []
        if not grid or not all(
            self.has("tuning", config, values, plan.TUNING_SEEDS) for values in grid
        ):
            return None
        # A seed that diverged counts as scoring nothing.
        return max(grid, key=lambda v: self.scores("tuning", config, v).fillna(0).mean(axis=None))

    def entrants(self) -> dict[str, Values]:
        """The leaderboard's configs whose settings are settled, with those that are no default."""
        picks = {config: self.pick(config) for config in plan.GRIDS}
        changes = {
            config: dict(pick.items() - find_config(config).defaults.items())
            for config, pick in picks.items()
            if pick is not None
        }
        return {c: dict(sorted(v.items())) for c, v in changes.items()} | {
            c: {} for c in plan.UNTUNED
        }

    def best_candidate(self) -> Values | None:
        """The most plastic setting with half of RDBP's forgetting, once the search is complete."""
        tried = search_keys()
        if not all(self.has(*key, plan.TUNING_SEEDS) for key in tried):
            return None
        means = pd.DataFrame([self.scores(*key).mean(skipna=False) for key in tried])
        forgetting = means["plasticity"] - means["stability"]
        halving = means["plasticity"][forgetting <= forgetting[0] / 2]
        return None if halving.empty else tried[halving.idxmax()][2]

    def retested(self) -> dict[str, Values]:
        """The search's best and the recipe that came of it, then the two that they must match."""
        if (best := self.best_candidate()) is None:
            return {}
        rivals = {plan.MOST_PLASTIC: self.pick(plan.MOST_PLASTIC) or {}, "rdbp": {}}
        return {plan.CANDIDATE: best, plan.SEARCHED: {}} | rivals

    def add(self, stage: str, results: Results, reused: bool = False) -> None:
        """Summarise finished runs, under the `lock`. One that has a row already keeps it."""
        prefix = "validation_" if stage in VALIDATED_STAGES else ""
        rows = []
        for system in results.names:
            means = {
                s: seed_means(results, system, prefix + s, late_tasks(results)) for s in SCORES
            }
            for run in results.of(system):
                key = dict(zip(KEY, (stage, run.config, as_text(run.swept), run.seed), strict=True))
                scores = {name: by_seed[run.seed] for name, by_seed in means.items()}
                rows.append(key | scores | {"reused": int(reused)})
        table = pd.DataFrame([*self.runs().to_dict("records"), *rows])
        self.write(RUNS, table.drop_duplicates(KEY).sort_values(KEY))

    def write(self, name: str, table: pd.DataFrame) -> None:
        with replacing(self.folder / name) as draft:
            table.to_csv(draft, index=False, float_format="%.5f", lineterminator="\n")

    def data(self) -> dict[str, Any]:
        if not (self.folder / DATA).exists():
            raise ValueError(f"{self.folder} holds no summaries yet: give --data to run the study")
        return json.loads((self.folder / DATA).read_bytes())

    def bind(self, record: Mapping[str, Any]) -> None:
        """Refuse images other than those that the summaries are of."""
        own = {name: record[name] for name in ("label", "classes", "fingerprint")}
        self.folder.mkdir(parents=True, exist_ok=True)
        if not (self.folder / DATA).exists():
            (self.folder / DATA).write_text(json.dumps(own, indent=2) + "\n", encoding="utf-8")
        if self.data()["fingerprint"] != own["fingerprint"]:
            raise ValueError(
                f"{self.folder} holds a study of other images ({self.data()['label']}): "
                "give --summaries a folder of your own"
            )

    def _file(self) -> bytes:
        """Read each time, since another process may have added to it."""
        path = self.folder / RUNS
        return path.read_bytes() if path.exists() else ",".join([*KEY, *SCORES, "reused"]).encode()
