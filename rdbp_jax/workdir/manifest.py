"""A workdir's manifest, ``run.json``, and which commands may add to the workdir."""

import contextlib
import hashlib
import itertools
import json
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from rdbp_jax.core.scores import Score
from rdbp_jax.files import EXAMPLES, SCALE, Arrays, locked, replacing, write_arrays
from rdbp_jax.workdir import layout
from rdbp_jax.workdir.computations import Computation, differences
from rdbp_jax.workdir.layout import CHECKSUMS, MANIFEST, RECIPE_FILES, run_folders
from rdbp_jax.workdir.migration import FIRST_BENCHMARK, upgraded

FORMAT = 2
SHARED_FILES = (EXAMPLES, SCALE, CHECKSUMS, layout.PLOT)

Manifest = dict[str, Any]


def conditions(manifest: Manifest) -> dict[str, Any]:
    """What runs must have in common to be compared: the benchmark, its data and its sizes."""
    return {
        "benchmark": manifest["benchmark"]["name"],
        "data": manifest["data"]["fingerprint"],
        **manifest["benchmark"]["conditions"],
        **({"precision": manifest["precision"]} if "precision" in manifest else {}),
        **{k: v for k, v in manifest["protocol"]["sizes"].items() if k != "diagnostics"},
    }


def differing_conditions(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Between two benchmarks everything else differs too, and would only hide that."""
    changed = list(differences(old, new))
    return changed if old["benchmark"] == new["benchmark"] else changed[:1]


def identity(manifest: Manifest) -> dict[str, Any]:
    """What all the runs of a workdir have in common."""
    settings = {f"--set {name}": value for name, value in manifest["set"].items()}
    return conditions(manifest) | manifest["protocol"]["sizes"] | settings


def set_values(manifest: Manifest) -> dict[str, Any]:
    """What ``--set`` gave. A name such as ``relu.lr`` binds only that config's results."""
    return manifest["set"] | manifest.get("set_by_config", {})


def cells_of(
    command: Mapping[str, Any], config: str, parameters: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """The swept values of each cell that a command asked of a config."""
    if "cells" in command:
        return iter(command["cells"][config])
    # Two configs may take the same swept value as a number and as text.
    axes = {
        name: [v for v in values if isinstance(v, str) == isinstance(parameters[name], str)]
        for name, values in sorted(command["sweep"].items())
        if name in parameters
    }
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def scores_of(manifest: Manifest) -> list[Score]:
    return [Score(**score) for score in manifest["benchmark"]["scores"]]


def computation(manifest: Manifest, config: str) -> Computation:
    built_in = config in manifest.get("built_in", ())
    known = {"parameters": manifest["configs"][config], "built_in": built_in}
    return Computation.from_json(manifest.get("code", {}).get(config, {}) | known)


def with_configs(manifest: Manifest, configs: Mapping[str, Computation]) -> Manifest:
    """The manifest with these configs and no others."""
    built_in = {name for name, found in configs.items() if found.built_in}
    commands = (
        command | {"configs": [name for name in command["configs"] if name in configs]}
        for command in manifest["commands"]
    )
    return manifest | {
        "configs": {name: found.parameters for name, found in configs.items()},
        "built_in": sorted(built_in),
        "code": {name: found.code_as_json() for name, found in configs.items() if found.tracer},
        "commands": [command for command in commands if command["configs"]],
    }


def computations(manifest: Manifest) -> dict[str, Computation]:
    return {name: computation(manifest, name) for name in manifest["configs"]}


def without(manifest: Manifest, configs: Collection[str]) -> Manifest:
    kept = {name: found for name, found in computations(manifest).items() if name not in configs}
    return with_configs(manifest, kept)


def default_workdir(manifest: Manifest) -> Path:
    shared = identity(manifest) | manifest.get("set_by_config", {})
    benchmark = shared.pop("benchmark")
    digest = hashlib.sha256(json.dumps(shared, sort_keys=True).encode()).hexdigest()
    # The first benchmark's folders keep the names that they had while it was the only one.
    kind = "" if benchmark == FIRST_BENCHMARK else f"{benchmark}-"
    kind += "synthetic-" if manifest["data"]["synthetic"] else ""
    return Path("runs", f"{kind}{manifest['protocol']['name']}-{digest[:8]}")


def data_records(given: str | os.PathLike[str] | None) -> Iterator[dict[str, Any]]:
    """Of each workdir that a command might resume: the given one, or else every default one."""
    for folder in [Path(given).expanduser()] if given else Path("runs").glob("*"):
        with contextlib.suppress(ValueError, KeyError, OSError):  # It is not a workdir of ours.
            manifest = read_manifest(folder)
            if given or folder == default_workdir(manifest):
                yield manifest["data"]


def read_manifest(workdir: Path) -> Manifest:
    path = workdir / MANIFEST
    if not path.is_file():
        raise ValueError(f"{workdir} holds no {MANIFEST}: give the workdir that a run printed")
    try:
        manifest = json.loads(path.read_bytes())
        version = manifest["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(
            f"{path} is not our manifest: restore it, or use another workdir"
        ) from error
    if version not in range(1, FORMAT + 1):
        raise ValueError(f"{path} has format {version}, not {FORMAT}: upgrade rdbp_jax")
    return upgraded(manifest) | {"format": FORMAT}


def manifest_for(workdir: Path, command: Manifest) -> Manifest | None:
    """The workdir's manifest, if it has one. Refuses a folder where the command does not belong."""
    if workdir.exists() and not workdir.is_dir():
        raise ValueError(f"{workdir} is a file: give --workdir a folder")
    # Listed before the manifest is read, since another shard writes that first and these after.
    shared = [workdir / name for name in SHARED_FILES if (workdir / name).exists()]
    own = {name: _a_file_of(workdir, name) for name in command["configs"]}
    saved = read_manifest(workdir) if (workdir / MANIFEST).exists() else None
    if saved and saved.get("set_aside"):
        raise ValueError(f"{workdir} holds results that were set aside: choose another --workdir")
    if saved and (changed := differing_conditions(identity(saved), identity(command))):
        raise ValueError(
            f"{workdir} holds runs with other settings ({'; '.join(changed)} now): "
            "go back to those, or choose another --workdir"
        )
    for name, file in own.items():
        if file and name not in (saved["configs"] if saved else ()):
            raise ValueError(
                f"{workdir} holds runs of {name}, such as {file}, that no {MANIFEST} describes, so "
                "their settings are unknown: restore it, or choose another --workdir"
            )
    if shared and not saved:
        raise ValueError(
            f"{shared[0]} would be replaced, and is not from one of our runs: "
            "move it, or choose another --workdir"
        )
    return saved


class StaleResults(ValueError):
    """A config no longer computes what its saved results came from."""

    change = ""


def stale_results(workdir: Path, config: str, change: str) -> StaleResults:
    error = StaleResults(
        f"{config} has changed since it made its results in {workdir} ({change}): undo that, or "
        f"add --redo={config} to set those results aside and train it afresh"
    )
    error.change = change
    return error


def join_workdir(
    workdir: Path,
    command: Manifest,
    arrays: Mapping[str, Arrays],
    recipe_files: Mapping[str, Mapping[str, bytes]],
) -> None:
    """Create the workdir, or add this command to it if the two agree."""
    workdir.mkdir(parents=True, exist_ok=True)
    with workdir_lock(workdir):
        saved = manifest_for(workdir, command)
        write_manifest(workdir, _merged(workdir, saved, command) if saved else command)
        for name, values in arrays.items():
            write_arrays(workdir / name, values)
        for config, files in recipe_files.items():
            for name, content in files.items():
                path = workdir / config / RECIPE_FILES / name
                path.parent.mkdir(parents=True, exist_ok=True)
                with replacing(path) as draft:
                    draft.write_bytes(content)


def write_manifest(workdir: Path, manifest: Manifest) -> None:
    _write_json(workdir / MANIFEST, manifest)


def read_checksums(workdir: Path) -> dict[str, int]:
    """A checksum of each part of the data that a run of the workdir has read."""
    path = workdir / CHECKSUMS
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise ValueError(f"{path} is damaged: restore it, or delete it to start anew") from error


def add_checksums(
    workdir: Path, checksums: dict[str, int], check: Callable[[dict[str, int]], None]
) -> None:
    """``check`` first sees those that other processes have saved."""
    with workdir_lock(workdir):
        saved = read_checksums(workdir)
        check(saved)
        if checksums.keys() - saved.keys():
            _write_json(workdir / CHECKSUMS, checksums | saved)


def workdir_lock(workdir: Path) -> contextlib.AbstractContextManager[None]:
    """Guards the files that the runs of a workdir share."""
    return locked(workdir / layout.LOCK)


def _a_file_of(workdir: Path, config: str) -> Path | None:
    """Any one file that the config's runs would replace."""
    folders = [*run_folders(workdir, config), workdir / config / RECIPE_FILES]
    files = (file for folder in folders for file in folder.glob("*") if file.name != layout.LOCK)
    return next(files, None)


def _write_json(path: Path, value: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def _merged(workdir: Path, old: Manifest, new: Manifest) -> Manifest:
    configs = computations(old)
    for name, now in computations(new).items():
        if name in configs and (change := configs[name].change_to(now)):
            raise stale_results(workdir, name, change)
        configs[name] = configs[name].continued_by(now) if name in configs else now
    commands = [c for c in old["commands"] if c not in new["commands"]] + new["commands"]
    # The scores follow the benchmark's code, which may have changed along with a --redo.
    latest = {
        "data": new["data"] | old["data"],
        "benchmark": new["benchmark"],
        "commands": commands,
    }
    earlier = old.get("set_by_config", {}).items()
    scoped = {name: value for name, value in earlier if name.split(".")[0] not in new["configs"]}
    if (scoped := scoped | new.get("set_by_config", {})) or earlier:
        latest["set_by_config"] = scoped
    return with_configs(old | latest, configs)
