"""A CSV file with a row a task."""

import csv
import shutil
from collections.abc import Sequence
from pathlib import Path

from rdbp_jax.store.files import replacing

Row = dict[str, str]


class Table:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._columns: list[str] = []

    def read(self) -> list[Row]:
        if not self.path.exists():
            return []
        with self.path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def has_rows(self) -> bool:
        with self.path.open("rb") as file:
            return bool(file.readline() and file.readline())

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
