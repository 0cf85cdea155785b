"""A run's array-valued metrics, such as histograms, at some of its tasks.

They share one zip file, since clusters limit the number of files. Format 1 has a folder instead.
"""

import contextlib
import io
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from rdbp_jax.files import DAMAGED_ZIP, Arrays, pack_arrays, read_arrays, replacing

SNAPSHOTS, UNZIPPED = "snapshots.zip", "snapshots"


def is_snapshot_task(task: int) -> bool:
    """The first task, then the end of each ten up to 200 tasks, and of each hundred after."""
    return task == 0 or (task + 1) % (10 if task < 200 else 100) == 0


def add_snapshots(run_folder: Path, by_task: Mapping[int, Arrays]) -> None:
    """One of a task that has been trained again replaces the earlier one."""
    with _opened(run_folder) as earlier:
        members = {name: earlier.read(name) for name in earlier.namelist()} if earlier else {}
    for task, arrays in by_task.items():
        pack_arrays(packed := io.BytesIO(), arrays)
        members[f"{task}.npz"] = packed.getvalue()
    with replacing(run_folder / SNAPSHOTS) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)


def read_snapshot(run_folder: Path, task: int) -> Arrays:
    name = f"{task}.npz"
    with _opened(run_folder) as archive:
        if archive and name in archive.namelist():
            return read_arrays(io.BytesIO(archive.read(name)))
    return read_arrays(run_folder / UNZIPPED / name)


def snapshot_tasks(run_folder: Path) -> list[int]:
    with _opened(run_folder) as archive:
        names = archive.namelist() if archive else []
    files = [*map(Path, names), *run_folder.glob(f"{UNZIPPED}/[0-9]*.npz")]
    return sorted({int(file.stem) for file in files})


@contextlib.contextmanager
def _opened(run_folder: Path) -> Iterator[zipfile.ZipFile | None]:
    path = run_folder / SNAPSHOTS
    try:
        with zipfile.ZipFile(path) if path.exists() else contextlib.nullcontext() as archive:
            yield archive
    except DAMAGED_ZIP as error:
        raise ValueError(
            f"{path} is damaged ({error}): restore it, or delete it to go on without its snapshots"
        ) from error
