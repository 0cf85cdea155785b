"""The time and the memory of each config of the leaderboard, at its chosen settings."""

import functools
import tempfile
from pathlib import Path
from typing import Any

import jax
import pandas as pd
from study_plan import Values
from study_summaries import COSTS, Summaries, as_text

from rdbp_jax import run
from rdbp_jax.benchmarks import ContinualImageNet
from rdbp_jax.core.recipe import Recipe
from rdbp_jax.report.pooling import load
from rdbp_jax.report.statistics import extra_time
from rdbp_jax.runner.configs import find_config
from rdbp_jax.runner.groups import KEPT_PROGRAMS, carry_shapes
from rdbp_jax.runner.memory import tree_bytes
from rdbp_jax.runner.plan import make_grid

TASKS, SEED = 40, 100


def measure_costs(summaries: Summaries, data: str) -> None:
    """The configs take turns in one command, so that a busy spell slows them all alike."""
    saved = summaries.costs()
    known = {} if saved is None else dict(zip(saved["config"], saved["settings"], strict=True))
    wanted: dict[str, Values] = summaries.entrants() | {"relu": {}}
    missing = {c: values for c, values in wanted.items() if known.get(c) != as_text(values)}
    if not missing:
        return
    entrants: dict[str, Values] = missing | {"relu": {}}
    table = pd.DataFrame({"config": list(entrants), "settings": map(as_text, entrants.values())})
    recipes = [_with_settings(config, values) for config, values in entrants.items()]
    # More configs than this would not take turns, so each batch has its own `relu`.
    plain, room = recipes[list(entrants).index("relu")], KEPT_PROGRAMS - 1
    others = [recipe for recipe in recipes if recipe is not plain]
    times = {plain: 0.0}
    for start in range(0, len(others), room):
        times |= _extra_times(others[start : start + room], plain, data)
    table["extra_time"] = [times[recipe] for recipe in recipes]
    table["bytes"] = [_state_bytes(recipe) for recipe in recipes]
    table = pd.concat([saved, table.assign(device=jax.devices()[0].device_kind)])
    summaries.write(COSTS, table.drop_duplicates("config", keep="last"))


def _extra_times(recipes: list[Recipe], plain: Recipe, data: str) -> dict[Recipe, float]:
    with tempfile.TemporaryDirectory() as folder:
        sizes: Values = {"protocol": "short", "tasks": TASKS, "seeds": 1, "first_seed": SEED}
        run([plain, *recipes], data=data, diagnostics=False, workdir=folder, **sizes)
        results, _ = load([Path(folder)])
        return {r: extra_time(results, r.__name__, plain.__name__)[SEED] for r in recipes}


def _with_settings(config: str, values: Values) -> Recipe:
    recipe: Any = functools.partial(find_config(config).recipe, **values)
    recipe.__name__ = f"chosen_{config}"
    return recipe


def _state_bytes(recipe: Recipe) -> int:
    """All that a run carries from step to step, at the paper's size."""
    paper = ContinualImageNet()
    [one] = make_grid([find_config(recipe)], paper, [SEED], {}, {}).runs(paper)
    return tree_bytes(carry_shapes(one.group))
