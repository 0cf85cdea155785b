"""Which classes each task shows."""

import functools
import hashlib
from pathlib import Path

import numpy as np

from rdbp_jax.data.pickles import load_pickle


def task_classes(seed: int, task: int, classes: int, per_task: int = 2) -> tuple[int, ...]:
    """In the order of their labels. Each pass over the classes is a new permutation, in groups.

    Those at its end that do not fill a task sit that pass out.
    """
    lap, group = divmod(task, classes // per_task)
    return tuple(_order(seed, lap, classes)[per_task * group :][:per_task].tolist())


@functools.lru_cache(1024)
def _order(seed: int, lap: int, classes: int) -> np.ndarray:
    # NumPy promises that RandomState's output never changes, and makes no such promise for
    # Generator. A resumed run must meet the same classes after an upgrade.
    return np.random.RandomState([seed, lap]).permutation(classes)


class ClassOrder:
    """Dohare's ``class_order``: a row of class numbers for each seed, taken in pairs."""

    def __init__(self, file: Path, classes: int) -> None:
        self._file = file
        if not file.is_file():
            raise ValueError(f"{file} is not a file: give --class_order a pickle or a .npy file")
        loaded = None if file.suffix == ".npy" else load_pickle(file)
        try:
            rows = np.array(np.load(file) if loaded is None else loaded, np.float64, ndmin=2)
            self._pairs = rows[:, : rows.shape[1] // 2 * 2].reshape(len(rows), -1, 2)
        except (ValueError, TypeError, EOFError):
            rows = np.zeros(0)
        if rows.ndim != 2 or rows.shape[1] < 2:
            raise ValueError(f"{file} must hold equally long rows of class numbers, one a seed")
        if (unknown := rows[~np.isin(rows, np.arange(classes))]).size:
            raise ValueError(
                f"{file} names class {unknown[0]:g}, but the data has classes 0 to {classes - 1}: "
                "use the data that this order was made for"
            )
        self._pairs = self._pairs.astype("<i4")
        self.fingerprint = hashlib.sha256(self._pairs.tobytes()).hexdigest()[:16]

    def check(self, seeds: range, tasks: int) -> None:
        rows, pairs, _ = self._pairs.shape
        if seeds.stop > rows:
            raise ValueError(f"{self._file} has orders for seeds 0 to {rows - 1}: use only those")
        if tasks > pairs:
            raise ValueError(f"{self._file} has only {pairs} tasks a seed: give --tasks={pairs}")
        used = self._pairs[seeds.start : seeds.stop, :tasks]
        for seed, task in np.argwhere(used[..., 0] == used[..., 1]):
            raise ValueError(
                f"{self._file} sets a class against itself in task {task} of seed {seeds[seed]}: "
                "correct that pair"
            )

    def task_classes(self, seed: int, task: int) -> tuple[int, int]:
        first, second = self._pairs[seed, task]
        return int(first), int(second)
