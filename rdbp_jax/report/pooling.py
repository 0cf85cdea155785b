"""Decides which workdirs may stand in one report."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rdbp_jax.report.results import Results, SavedRun, read_run
from rdbp_jax.store.table import Table
from rdbp_jax.store.workdir import (
    METRICS,
    SINGLE_TASK,
    conditions,
    differences,
    read_manifest,
    run_folders,
)


def load(workdirs: Sequence[Path]) -> tuple[Results, Results | None]:
    """The pooled runs, and the ``reset`` runs that give the single-task line if there are any."""
    nested = [w / SINGLE_TASK for w in workdirs if (w / SINGLE_TASK).is_dir()]
    paths = dict.fromkeys(path.resolve() for path in [*workdirs, *nested])
    found = {path: results for path in paths if (results := _read(path)).runs}
    if not found:
        raise ValueError("no task has finished yet in the workdirs given: try again when one has")

    # The reference is a workdir with more in it than the single-task line, if there is one.
    home = min(found, key=lambda path: _only_reset(found[path]))
    main: dict[Path, Results] = {}
    longer: dict[Path, Results] = {}
    for path, results in found.items():
        trained_longer = results.epochs > found[home].epochs and _only_reset(results)
        (longer if trained_longer else main)[path] = results
        _require_alike(home, found[home], path, results, ignore="epochs" if trained_longer else "")

    pooled = _pooled(main)
    if longer:
        return pooled, _pooled(longer)
    resets = pooled.of("reset")
    return pooled, Results(pooled.manifest, resets) if resets else None


def _read(workdir: Path) -> Results:
    manifest = read_manifest(workdir)
    folders = [f for f in run_folders(workdir, manifest) if Table(f / METRICS).has_rows()]
    return Results(manifest, [read_run(folder) for folder in folders])


def _only_reset(results: Results) -> bool:
    return results.names == ["reset"]


def _require_alike(a: Path, first: Results, b: Path, second: Results, ignore: str = "") -> None:
    def basis(results: Results) -> dict[str, Any]:
        return conditions(results.manifest) | {ignore: None}

    if changed := list(differences(basis(first), basis(second))):
        raise ValueError(
            f"{a} and {b} differ in data or protocol ({'; '.join(changed)}): report them separately"
        )


def _pooled(found: dict[Path, Results]) -> Results:
    """Join workdirs. A ``--set`` value that they do not all share goes into the system's name."""
    home, first = next(iter(found.items()))
    shared = {
        name: value
        for name, value in first.manifest["set"].items()
        if all(other.manifest["set"].get(name) == value for other in found.values())
    }
    runs: dict[tuple[str, int], SavedRun] = {}
    for path, results in found.items():
        _require_alike(home, first, path, results)
        for run in results.runs:
            own = results.manifest["set"].keys() & results.manifest["configs"][run.config].keys()
            marks = (f"{k}={results.manifest['set'][k]}" for k in sorted(own - shared.keys()))
            run = dataclasses.replace(run, system=" ".join([run.system, *marks]))
            if (twin := runs.setdefault((run.system, run.seed), run)) is not run:
                raise ValueError(f"{twin.folder} and {run.folder} are the same run: leave one out")
    return Results(first.manifest | {"set": shared}, list(runs.values()))
