"""A run's array-valued metrics, such as histograms, at some of its tasks.

They share one zip file, since clusters limit the number of files. Format 1 has a folder instead.
"""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

from rdbp_jax.files import DAMAGED_ZIP, Arrays, pack_arrays, read_arrays, replacing

SNAPSHOTS, UNZIPPED = "snapshots.zip", "snapshots"


def is_snapshot_task(task: int) -> bool:
    """The first task, then the end of each ten up to 200 tasks, and of each hundred after."""
    return task == 0 or (task + 1) % (10 if task < 200 else 100) == 0


def add_snapshots(run_folder: Path, by_task: Mapping[int, Arrays]) -> None:
    """One of a task that has been trained again replaces the earlier one."""
    members = _members(run_folder)
    for task, arrays in by_task.items():
        pack_arrays(packed := io.BytesIO(), arrays)
        members[f"{task}.npz"] = packed.getvalue()
    with replacing(run_folder / SNAPSHOTS) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)


def read_snapshot(run_folder: Path, task: int) -> Arrays:
    content = _members(run_folder).get(f"{task}.npz")
    return read_arrays(io.BytesIO(content) if content else run_folder / UNZIPPED / f"{task}.npz")


def snapshot_tasks(run_folder: Path) -> list[int]:
    files = [*map(Path, _members(run_folder)), *run_folder.glob(f"{UNZIPPED}/[0-9]*.npz")]
    return sorted({int(file.stem) for file in files})


def _members(run_folder: Path) -> dict[str, bytes]:
    path = run_folder / SNAPSHOTS
    if not path.exists():
        return {}
    try:
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    except DAMAGED_ZIP as error:
        raise ValueError(
            f"{path} is damaged ({error}): restore it, or delete it to go on without its snapshots"
        ) from error
