"""Gathers on the host what a few consecutive tasks need on the device."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from rdbp_jax.benchmarks.continual_imagenet.dataset import Dataset
from rdbp_jax.benchmarks.continual_imagenet.streams import Stream
from rdbp_jax.core.feed import Chunk
from rdbp_jax.learner import Params

TRAIN_BUFFER_BYTES = 2**25
MOST_TASKS = 8


class TaskData(NamedTuple):
    """One task's view of its chunk."""

    train: jax.Array  # [class, example, H, W, C]
    tests: jax.Array  # [slot, class, example, H, W, C]: of all the tasks that the chunk scores.
    slots: jax.Array  # For each of `Stream.lags`, the slot of the task that far back.
    chunk: Chunk
    place: Any  # Of the task in its chunk.

    @classmethod
    def of(cls, chunk: Chunk, index: Any) -> Self:
        train, tests = chunk.own
        return cls(train[index], tests, chunk.shared[index], chunk, index)

    def head(self, lag: jax.Array, slot: jax.Array) -> Params:
        """The head of the task so far back, which this chunk or an earlier one has stored."""

        def stored(own: jax.Array, earlier: jax.Array) -> jax.Array:
            return jnp.where(lag <= self.place, own[self.place - lag], earlier[slot])

        return jax.tree.map(stored, self.chunk.kept["heads"], self.chunk.recalled)


@dataclasses.dataclass(frozen=True)
class Layout:
    """The shapes of a chunk's buffers, which stay fixed so that nothing compiles twice."""

    stream: Stream
    image_shape: tuple[int, ...]
    train_per_class: int
    scored_per_class: int  # The test images, then any validation images.
    capacity: int  # The most tasks in a chunk.

    @classmethod
    def filling_a_buffer(
        cls, stream: Stream, image_shape: tuple[int, ...], train: int, scored: int
    ) -> Self:
        task_bytes = 4 * stream.classes_per_task * train * math.prod(image_shape)
        capacity = max(1, min(MOST_TASKS, TRAIN_BUFFER_BYTES // task_bytes))
        return cls(stream, image_shape, train, scored, capacity)

    @functools.cached_property
    def slot_count(self) -> int:
        longest = max(self.stream.lags)
        return self.stream.most_tasks or len(self._scored(range(longest, longest + self.capacity)))

    def shapes(self, head: Params) -> Chunk:
        """The shapes of one run's buffers, given those of its head."""

        def images(tasks: int, per_class: int) -> jax.ShapeDtypeStruct:
            shape = (tasks, self.stream.classes_per_task, per_class, *self.image_shape)
            return jax.ShapeDtypeStruct(shape, np.float32)

        return Chunk(
            jax.ShapeDtypeStruct((self.capacity, len(self.stream.lags)), np.int32),
            (
                images(self.capacity, self.train_per_class),
                images(self.slot_count, self.scored_per_class),
            ),
            jax.tree.map(
                lambda x: jax.ShapeDtypeStruct((self.slot_count, *x.shape), x.dtype), head
            ),
        )

    def slots(self, tasks: range) -> np.ndarray:
        """``[i, j]`` is where the chunk's task i finds the task ``stream.lags[j]`` before it."""
        wanted = tasks.start + np.subtract.outer(np.arange(self.capacity), self.stream.lags)
        slots = np.searchsorted(self._scored(tasks), wanted).clip(max=self.slot_count - 1)
        return slots.astype(np.int32)

    def images(
        self, dataset: Dataset, seeds: Sequence[int], tasks: range
    ) -> tuple[np.ndarray, np.ndarray]:
        """The training and test buffers of one run for each seed."""
        train, tests = (np.zeros((len(seeds), *x.shape), x.dtype) for x in self.shapes({}).own)
        split, scored = dataset.split, self._scored(tasks)
        parts = [
            (train, dataset.train, list(tasks)),
            (tests[:, :, :, : split.test], dataset.test, scored),
        ]
        if split.validation:
            parts.append((tests[:, :, :, split.test :], dataset.validation, scored))
        for buffer, read, wanted in parts:
            for run, seed in enumerate(seeds):
                for row, task in enumerate(wanted):
                    for label, class_id in enumerate(dataset.task_classes(seed, task)):
                        buffer[run, row, label] = self.stream.view(read(class_id), seed, task)
        return train, tests

    def heads(self, stored: Params, tasks: range) -> Params:
        """One run's stored heads by slot. The slots of the chunk's own tasks are left zero."""
        earlier = [task for task in self._scored(tasks) if task < tasks.start]

        def by_slot(history: np.ndarray) -> np.ndarray:
            buffer = np.zeros((self.slot_count, *history.shape[1:]), history.dtype)
            buffer[: len(earlier)] = history[earlier]
            return buffer

        return jax.tree.map(by_slot, stored)

    def _scored(self, tasks: range) -> list[int]:
        """Every task whose test images these tasks read, in order. The position is its slot."""
        return sorted({task - lag for task in tasks for lag in self.stream.lags if lag <= task})
