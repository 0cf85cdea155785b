"""Gathers on the host what a few consecutive tasks need on the device."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import numpy as np

from rdbp_jax.data import Dataset
from rdbp_jax.learner import Params
from rdbp_jax.scoring import LAGS

TRAIN_BUFFER_BYTES = 2**25
MOST_TASKS = 8


@dataclasses.dataclass(frozen=True)
class Layout:
    """The shapes of a chunk's buffers, which stay fixed so that nothing compiles twice."""

    image_shape: tuple[int, ...]
    train_per_class: int
    scored_per_class: int  # The test images, then any validation images.

    @property
    def capacity(self) -> int:
        """The most tasks in a chunk."""
        task_bytes = 4 * 2 * self.train_per_class * math.prod(self.image_shape)
        return max(1, min(MOST_TASKS, TRAIN_BUFFER_BYTES // task_bytes))

    @property
    def slot_count(self) -> int:
        return len(_scored(range(max(LAGS), max(LAGS) + self.capacity)))

    @property
    def train_shape(self) -> tuple[int, ...]:
        return (self.capacity, 2, self.train_per_class, *self.image_shape)

    @property
    def tests_shape(self) -> tuple[int, ...]:
        return (self.slot_count, 2, self.scored_per_class, *self.image_shape)

    def slots(self, tasks: range) -> np.ndarray:
        """``[i, j]``: the slot of the task that lies ``LAGS[j]`` before the chunk's task ``i``."""
        wanted = tasks.start + np.subtract.outer(np.arange(self.capacity), LAGS)
        slots = np.searchsorted(_scored(tasks), wanted)
        return slots.clip(max=self.slot_count - 1).astype(np.int32)

    def images(
        self, dataset: Dataset, seeds: Sequence[int], tasks: range
    ) -> tuple[np.ndarray, np.ndarray]:
        """The training and test buffers of one run for each seed."""
        train = np.zeros((len(seeds), *self.train_shape), np.float32)
        tests = np.zeros((len(seeds), *self.tests_shape), np.float32)
        split = dataset.split
        parts = [
            (train, dataset.train, list(tasks)),
            (tests[:, :, :, : split.test], dataset.test, _scored(tasks)),
        ]
        if split.validation:
            parts.append((tests[:, :, :, split.test :], dataset.validation, _scored(tasks)))
        for buffer, read, wanted in parts:
            for run, seed in enumerate(seeds):
                for row, task in enumerate(wanted):
                    for label, class_id in enumerate(dataset.task_classes(seed, task)):
                        buffer[run, row, label] = read(class_id)
        return train, tests

    def heads(self, stored: Params, tasks: range) -> Params:
        """One run's stored heads by slot. The slots of the chunk's own tasks are left zero."""
        earlier = [task for task in _scored(tasks) if task < tasks.start]

        def by_slot(history: np.ndarray) -> np.ndarray:
            buffer = np.zeros((self.slot_count, *history.shape[1:]), history.dtype)
            buffer[: len(earlier)] = history[earlier]
            return buffer

        return jax.tree.map(by_slot, stored)


def _scored(tasks: range) -> list[int]:
    """Every task whose test images these tasks read, in order. The position is its slot."""
    return sorted({task - lag for task in tasks for lag in LAGS if lag <= task})
