"""A run's array-valued metrics, such as histograms, at some of its tasks."""

from pathlib import Path


def is_snapshot_task(task: int) -> bool:
    """The first task, then the end of each ten up to 200 tasks, and of each hundred after."""
    return task == 0 or (task + 1) % (10 if task < 200 else 100) == 0


def snapshot_path(run_folder: Path, task: int) -> Path:
    return run_folder / "snapshots" / f"{task}.npz"


def snapshot_tasks(run_folder: Path) -> list[int]:
    return sorted(int(file.stem) for file in run_folder.glob("snapshots/[0-9]*.npz"))
