"""Trains whatever the study's summaries still lack."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import study_code
import study_plan as plan
from study_summaries import Summaries, as_text, grid_of

from rdbp_jax import run
from rdbp_jax.benchmarks import ContinualImageNet
from rdbp_jax.benchmarks.continual_imagenet.dataset import Dataset
from rdbp_jax.core.protocols import under_protocol
from rdbp_jax.data import choose_split, open_source
from rdbp_jax.files import Busy, locked
from rdbp_jax.report.pooling import load
from rdbp_jax.report.results import Results, read_results
from rdbp_jax.workdir.layout import run_folder
from rdbp_jax.workdir.manifest import StaleResults, conditions, read_manifest

SHORT = under_protocol(ContinualImageNet, "short")


class Job(NamedTuple):
    """One command: every combination of the settings' values, on every seed."""

    stage: str
    config: str
    settings: list[plan.Values]
    seeds: range
    sizes: plan.Values


def bind_data(summaries: Summaries, data: str) -> None:
    source = open_source(data, quiet=False)
    split = choose_split(source, SHORT.train_per_class, SHORT.test_per_class)
    summaries.bind(Dataset(source, split).record)


def reuse(summaries: Summaries, workdir: Path) -> None:
    """Take the runs of a workdir of ``reproduce.py``, which has every config at its defaults."""
    results, _ = load([workdir])
    wanted = {"benchmark": SHORT.name, "data": summaries.data()["fingerprint"], **SHORT.identity}
    if conditions(results.manifest) != wanted or results.manifest["set"]:
        raise ValueError(f"{workdir} is not of these images under plain `short`: leave out --reuse")
    whole = [r for r in results.runs if len(r.metrics) == SHORT.tasks and not r.swept]
    saved = {run.config: run.computation for run in whole if run.computation.built_in}
    current = [
        config
        for config, was in saved.items()
        if not was.change_to(study_code.computation(summaries, "scoring", config, [""]))
    ]
    if runs := [run for run in whole if run.seed in plan.FRESH_SEEDS and run.config in current]:
        _add(summaries, "scoring", Results(results.manifest, runs), reused=True)


def train(summaries: Summaries, stages: Sequence[str], data: str, workdir: Path) -> bool:
    """Whether every job is now done. Those that are not are in the hands of another process."""
    (workdir / "locks").mkdir(parents=True, exist_ok=True)
    while any(_try(job, summaries, data, workdir) for job in _jobs(summaries, stages)):
        pass  # A finished job can settle a pick, so the list is made again.
    return all(_is_done(job, summaries) for job in _jobs(summaries, stages))


def _jobs(summaries: Summaries, stages: Sequence[str]) -> Iterator[Job]:
    for stage in stages:
        if stage == "tuning":
            for config in plan.GRIDS:
                yield Job(stage, config, grid_of(config), plan.TUNING_SEEDS, plan.TUNING_SIZES)
        elif stage == "search":
            for values in plan.SEARCH:
                yield Job(stage, plan.CANDIDATE, [values], plan.TUNING_SEEDS, plan.TUNING_SIZES)
        elif stage == "scoring":
            for config, values in [
                *summaries.entrants().items(),
                *((c, {}) for c in plan.CONTROLS),
            ]:
                yield Job(stage, config, [values], plan.FRESH_SEEDS, {})
        elif stage == "retest":
            for config, values in summaries.retested().items():
                yield Job(stage, config, [values], plan.RETEST_SEEDS, {})
        elif stage == "streams":
            for stream, configs in plan.STREAMS.items():
                sizes: plan.Values = {"stream": stream, **plan.STREAM_SIZES}
                for config, values in configs.items():
                    yield Job(stream, config, [values], plan.STREAM_SEEDS, sizes)


def _is_done(job: Job, summaries: Summaries) -> bool:
    return all(summaries.has(job.stage, job.config, values, job.seeds) for values in job.settings)


def _try(job: Job, summaries: Summaries, data: str, workdir: Path) -> bool:
    name = hashlib.sha256(repr(job).encode()).hexdigest()[:16]
    try:
        with locked(workdir / "locks" / name, wait=False):
            if _is_done(job, summaries):
                return False
            _add(summaries, job.stage, _train(job, data, workdir / job.stage))
            return _is_done(job, summaries)
    except Busy:
        return False


def _add(summaries: Summaries, stage: str, results: Results, reused: bool = False) -> None:
    with summaries.lock():
        for config in dict.fromkeys(one.config for one in results.runs):
            settings = [as_text(one.swept) for one in results.runs if one.config == config]
            study_code.record(summaries, stage, config, settings)
        summaries.add(stage, results, reused)


def _train(job: Job, data: str, workdir: Path) -> Results:
    print(f"\n{job.stage}: {job.config} {' | '.join(map(as_text, job.settings))}", flush=True)
    command = functools.partial(
        run,
        study_code.config_of(job.config).recipe,
        data=data,
        protocol=SHORT.protocol,
        # Swept values, unlike set ones, let every config share a workdir.
        sweep={name: [values[name] for values in job.settings] for name in job.settings[0]},
        seeds=len(job.seeds),
        first_seed=job.seeds.start,
        diagnostics=False,
        workdir=workdir,
        **job.sizes,
    )
    try:
        command()
    except StaleResults:  # Its rows have expired, and the runs that they came from go too.
        command(redo=job.config)
    cells = [sorted(values.items()) for values in job.settings]
    folders = [run_folder(workdir, job.config, cell, seed) for cell in cells for seed in job.seeds]
    return dataclasses.replace(read_results(read_manifest(workdir), folders), commands=())
