"""A workdir's layout and its manifest, ``run.json``."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import filelock

from rdbp_jax.store.files import replacing
from rdbp_jax.store.snapshots import Arrays, write_arrays

FORMAT = 1
MANIFEST, METRICS, TIMING = "run.json", "metrics.csv", "timing.csv"
EXAMPLES, SCALE, CHECKSUMS = "examples.npz", "scale.npz", "checksums.json"
SINGLE_TASK = "single-task"  # A workdir inside a workdir, for longer-trained `reset` runs.
SCORES = ("plasticity", "stability", "train_loss")
RESERVED_COLUMNS = ("config", "seed", "task", "class_a", "class_b", *SCORES, "diverged")
ALL_CLASSES = "task_classes"  # A further column, where a task has more than two.

Manifest = dict[str, Any]


def run_folder(workdir: Path, config: str, swept: Iterable[tuple[str, Any]], seed: int) -> Path:
    cell = ",".join(f"{name}={quote(str(value), safe='')}" for name, value in swept)
    return workdir / config / cell / f"seed{seed}"


def run_folders(workdir: Path, manifest: Manifest) -> list[Path]:
    """Every run of the workdir that has written metrics."""
    return [
        file.parent
        for name in manifest["configs"]
        for pattern in (f"seed*/{METRICS}", f"*=*/seed*/{METRICS}")
        for file in sorted((workdir / name).glob(pattern))
    ]


def conditions(manifest: Manifest) -> dict[str, Any]:
    """What runs must have in common to be compared: the data, its order and the protocol."""
    order = manifest["data"].get("class_order")
    return {
        "data": manifest["data"]["fingerprint"],
        **({"class_order": order} if order else {}),
        **({"precision": manifest["precision"]} if "precision" in manifest else {}),
        **{k: v for k, v in manifest["protocol"]["sizes"].items() if k != "diagnostics"},
    }


def identity(manifest: Manifest) -> dict[str, Any]:
    """What all the runs of a workdir have in common."""
    settings = {f"--set {name}": value for name, value in manifest["set"].items()}
    return conditions(manifest) | manifest["protocol"]["sizes"] | settings


def built_in(manifest: Manifest) -> set[str]:
    """Of the configs whose names a user's recipe could also have, those that are ours."""
    return set(manifest.get("built_in", ()))


def default_workdir(manifest: Manifest) -> Path:
    digest = hashlib.sha256(json.dumps(identity(manifest), sort_keys=True).encode()).hexdigest()
    kind = "synthetic-" if manifest["data"]["synthetic"] else ""
    return Path("runs", f"{kind}{manifest['protocol']['name']}-{digest[:8]}")


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            yield f"{name} {old.get(name, 'unset')} against {new.get(name, 'unset')}"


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
    if version != FORMAT:
        raise ValueError(f"{path} has format {version}, not {FORMAT}: upgrade rdbp_jax")
    return manifest


def agreed_manifest(workdir: Path, manifest: Manifest) -> Manifest:
    """The workdir's manifest with this command added. Refuses a command that does not belong."""
    if workdir.exists() and not workdir.is_dir():
        raise ValueError(f"{workdir} is a file: give --workdir a folder")
    if (workdir / MANIFEST).exists():
        return _merged(workdir, read_manifest(workdir), manifest)
    if run_folders(workdir, manifest):
        raise ValueError(
            f"{workdir} holds results but no {MANIFEST}, so their settings are unknown: "
            "restore it, or choose another --workdir"
        )
    return manifest


def join_workdir(workdir: Path, manifest: Manifest, files: Mapping[str, Arrays]) -> None:
    """Create the workdir, or add this command to it if the two agree."""
    workdir.mkdir(parents=True, exist_ok=True)
    with workdir_lock(workdir):
        _write_json(workdir / MANIFEST, agreed_manifest(workdir, manifest))
        for name, arrays in files.items():
            write_arrays(workdir / name, arrays)


def read_checksums(workdir: Path) -> dict[str, int]:
    """Of each class that a run of the workdir has read."""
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


def workdir_lock(workdir: Path) -> filelock.BaseFileLock:
    """Guards the files that the runs of a workdir share."""
    return filelock.FileLock(workdir / ".lock")


def _write_json(path: Path, value: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def _merged(workdir: Path, old: Manifest, new: Manifest) -> Manifest:
    changed = list(differences(identity(old), identity(new)))
    for name in [] if changed else old["configs"].keys() & new["configs"].keys():
        was, now = old["configs"][name], new["configs"][name]
        # A parameter that a recipe has gained since is no change to the runs that lacked it.
        kept = {k: v for k, v in now.items() if k in was}
        changed += [f"{name}'s {d}" for d in differences(was, kept)]
        if name in built_in(old) ^ built_in(new):
            changed.append(
                f"{name} is {'built in' if name in built_in(new) else 'your own recipe'}"
            )
    if changed:
        raise ValueError(
            f"{workdir} holds runs with other settings ({'; '.join(changed)} now): "
            "go back to those, or choose another --workdir"
        )
    commands = [c for c in old["commands"] if c not in new["commands"]] + new["commands"]
    return old | {
        "data": new["data"] | old["data"],
        "configs": old["configs"] | new["configs"],
        "built_in": sorted(built_in(old) | built_in(new)),
        "commands": commands,
    }
