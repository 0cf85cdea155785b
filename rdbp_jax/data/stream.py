"""Which two classes each task shows."""

import functools

import numpy as np


def task_classes(seed: int, task: int, classes: int) -> tuple[int, int]:
    """The classes with labels 0 and 1. Each pass over the classes is a new permutation, in pairs.

    With an odd number of classes, the last of each permutation sits that pass out.
    """
    lap, pair = divmod(task, classes // 2)
    first, second = _order(seed, lap, classes)[2 * pair : 2 * pair + 2]
    return int(first), int(second)


@functools.lru_cache(1024)
def _order(seed: int, lap: int, classes: int) -> np.ndarray:
    # NumPy promises that RandomState's output never changes, and makes no such promise for
    # Generator. A resumed run must meet the same classes after an upgrade.
    return np.random.RandomState([seed, lap]).permutation(classes)
