"""A CSV file with a row a task."""

import collections
import csv
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from rdbp_jax.files import replacing

Row = dict[str, str]


def unreadable(path: Path, reason: object) -> ValueError:
    return ValueError(
        f"{path} is not as it was written ({reason}): restore it, or move its folder away and "
        "train that run again"
    )


def require_columns(path: Path, found: Collection[str], wanted: Collection[str]) -> None:
    if missing := [name for name in wanted if name not in found]:
        raise unreadable(path, f"it has no column {missing[0]} between commas")


def require_every_task(path: Path, tasks: Sequence[Any]) -> None:
    """Rows may be in any order, but each task up to the last must have exactly one."""
    counts = collections.Counter(tasks)
    if repeated := [task for task, count in counts.items() if count > 1]:
        raise unreadable(path, f"task {repeated[0]} has several rows")
    if missing := [task for task in range(len(tasks)) if task not in counts]:
        raise unreadable(path, f"task {missing[0]} has no row")


class Table:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._columns: list[str] = []

    def read(self) -> list[Row]:
        """In the order of the tasks, even if a spreadsheet has sorted the file."""
        if not self.path.exists():
            return []
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as file:
                reader = csv.DictReader(file)
                rows = [row for row in reader if any(row.values())]
                columns = reader.fieldnames or ["task"]
        except (UnicodeError, csv.Error) as error:
            raise unreadable(self.path, error) from error
        require_columns(self.path, columns, ["task"])
        if not all(None not in row and (row["task"] or "").strip().isdigit() for row in rows):
            raise unreadable(self.path, "a row has no task, or more cells than there are columns")
        return sorted(rows, key=lambda row: int(row["task"]))

    def read_every_task(self) -> list[Row]:
        rows = self.read()
        require_every_task(self.path, [int(row["task"]) for row in rows])
        return rows

    def keep_tasks_before(self, task: int) -> None:
        rows = self.read()
        kept = [row for row in rows if int(row["task"]) < task]
        if len(kept) < len(rows):
            self._write(list(rows[0]), kept)

    def append(self, rows: Sequence[Row]) -> None:
        if not rows[0].keys() <= set(self._columns):
            earlier = self.read()
            self._write(list((earlier[0] if earlier else {}) | rows[0]), [*earlier, *rows])
            return
        # Appending in place could leave half a row behind a crash or a full disk.
        with replacing(self.path) as draft:
            shutil.copyfile(self.path, draft)
            with draft.open("a", encoding="utf-8", newline="") as file:
                csv.DictWriter(file, self._columns, lineterminator="\n").writerows(rows)

    def _write(self, columns: list[str], rows: Sequence[Row]) -> None:
        with replacing(self.path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, columns, lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
        self._columns = columns
