"""Keeps each row of the study's summaries with the code that made it."""

import dataclasses
import json
from typing import Any

import pandas as pd
import study_plan as plan
from study_candidates import candidate
from study_summaries import CODE, COSTS, EXPIRED, RUNS, VALIDATED_STAGES, Summaries

from rdbp_jax.benchmarks import ContinualImageNet
from rdbp_jax.core.protocols import under_protocol
from rdbp_jax.files import replacing
from rdbp_jax.runner.configs import Config, find_config
from rdbp_jax.runner.groups import source_of
from rdbp_jax.runner.plan import Grid
from rdbp_jax.runner.provenance import describe
from rdbp_jax.workdir.computations import Computation


def config_of(name: str) -> Config:
    return find_config(candidate if name == plan.CANDIDATE else name)


def computation(summaries: Summaries, stage: str, name: str, settings: list[str]) -> Computation:
    """What the config computes today in that stage. ``settings`` are as in the summaries."""
    config, benchmark = config_of(name), _benchmark(summaries, stage)
    pairs = ([item.split("=") for item in text.split()] for text in settings)
    cells = [(config, tuple((k, config.convert(k, v)) for k, v in cell)) for cell in pairs]
    values = config.values_under(benchmark)
    return describe(Grid(cells, [0], {}, {name: values}).runs(benchmark, diagnostics=False), values)


def _benchmark(summaries: Summaries, stage: str) -> ContinualImageNet:
    sizes: dict[str, Any] = plan.TUNING_SIZES if stage in VALIDATED_STAGES else {}
    sizes = {"stream": stage, **plan.STREAM_SIZES} if stage in plan.STREAMS else sizes
    sized = under_protocol(ContinualImageNet, "short", **sizes)
    return dataclasses.replace(sized, classes=summaries.data()["classes"])


def expire(summaries: Summaries) -> list[str]:
    """Set aside the rows of each config that has changed, and record the code of the others.

    Returns a sentence for each that expired.
    """
    if not (summaries.folder / RUNS).exists():
        return []
    with summaries.lock():
        path, runs = summaries.folder / CODE, summaries.runs()
        saved = json.loads(path.read_bytes()) if path.exists() else {}
        code, changes = {}, {}
        for (stage, name), rows in runs.groupby(["stage", "config"]):
            key, settings = f"{stage}/{name}", sorted(set(rows["settings"]))
            if key in saved and _is_untouched(saved[key], name, settings):
                code[key] = saved[key]
                continue
            now = computation(summaries, stage, name, settings)
            # Summaries of release 0.2.0 have no record, and only our corrections tell against them.
            unknown = Computation(now.parameters, built_in=now.built_in)
            was = Computation.from_json(saved[key]["computation"]) if key in saved else unknown
            if change := was.change_to(now):
                changes[stage, name] = change
            else:
                code[key] = _entry(now, settings)
        if changes:
            _set_aside(summaries, runs.set_index(["stage", "config"]).index.isin(list(changes)))
        _write(summaries, code)
    return [
        f"The {stage} runs of {name} have expired ({why})."
        for (stage, name), why in changes.items()
    ]


def record(summaries: Summaries, stage: str, name: str, settings: list[str]) -> None:
    """Note today's code for rows that it has just made. The caller holds the lock."""
    path, runs = summaries.folder / CODE, summaries.runs()
    earlier = runs["settings"][(runs["stage"] == stage) & (runs["config"] == name)]
    settings = sorted({*earlier, *settings})
    saved = json.loads(path.read_bytes()) if path.exists() else {}
    now = computation(summaries, stage, name, settings)
    _write(summaries, saved | {f"{stage}/{name}": _entry(now, settings)})


def _is_untouched(entry: dict[str, Any], name: str, settings: list[str]) -> bool:
    """Reading the source is far quicker than tracing it."""
    source, was = source_of(config_of(name), ContinualImageNet()), entry["computation"]
    same_source = (was["user_source"], was["our_source"]) == (source.user, source.ours)
    return same_source and entry["settings"] == settings


def _entry(now: Computation, settings: list[str]) -> dict[str, Any]:
    whole = {"parameters": now.parameters, "built_in": now.built_in, **now.code_as_json()}
    return {"settings": settings, "computation": whole}


def _set_aside(summaries: Summaries, stale: Any) -> None:
    runs, path = summaries.runs(), summaries.folder / EXPIRED
    earlier = [pd.read_csv(path)] if path.exists() else []
    summaries.write(EXPIRED, pd.concat([*earlier, runs[stale]]))
    summaries.write(RUNS, runs[~stale])
    if (costs := summaries.costs()) is not None:
        summaries.write(COSTS, costs[~costs["config"].isin(runs["config"][stale])])


def _write(summaries: Summaries, code: dict[str, Any]) -> None:
    """A line an entry, so that a change to one config is a change to one line."""
    lines = (f"{json.dumps(key)}: {json.dumps(code[key])}" for key in sorted(code))
    with replacing(summaries.folder / CODE) as draft:
        draft.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
