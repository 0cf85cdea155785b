"""The kinds of stream: what changes from task to task, and how earlier tasks are scored."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from rdbp_jax.errors import unknown_name

STABILITY_WINDOW = 10
LONG_LAGS = (100, 1000)


@dataclasses.dataclass(frozen=True)
class Stream:
    """New classes and a zeroed head for each task, as in the paper."""

    classes_per_task: int = 2

    keeps_head: ClassVar[bool] = False
    keeps_classes: ClassVar[bool] = False
    adds_classes: ClassVar[bool] = False  # Each class has a logit of its own, masked until shown.
    stability_of: ClassVar[str] = "the ten tasks before it"

    @classmethod
    def on_data(cls, classes_per_task: int, classes: int, image_shape: tuple[int, ...]) -> "Stream":
        return cls(classes_per_task)

    @property
    def outputs(self) -> int:
        """The model's number of logits."""
        return self.classes_per_task

    @property
    def most_tasks(self) -> int | None:
        return None

    @property
    def window(self) -> int:
        """How many earlier tasks stability averages over."""
        return STABILITY_WINDOW

    @property
    def lags(self) -> tuple[int, ...]:
        """How many tasks back each scored task lies, in rising order. Lag 0 is the current task."""
        return (*range(self.window + 1), *LONG_LAGS)

    def first_label(self, task: Any) -> Any:
        """A task's labels count up from this one. Logits past its last are masked."""
        return 0

    def view(self, images: np.ndarray, seed: int, task: int) -> np.ndarray:
        """NHWC images as that task shows them."""
        return images


class _DomainIncremental(Stream):
    keeps_head = keeps_classes = True

    def _random(self, seed: int, task: int) -> np.random.RandomState:
        # The third number keeps these draws apart from those of the class order.
        return np.random.RandomState([seed, task, 1])


class PermutedPixels(_DomainIncremental):
    """The same classes and head throughout, under a new permutation of the pixels for each task."""

    def view(self, images: np.ndarray, seed: int, task: int) -> np.ndarray:
        pixels = images.reshape(len(images), -1, images.shape[-1])
        order = self._random(seed, task).permutation(pixels.shape[1])
        return pixels.take(order, axis=1).reshape(images.shape)


class RotatedColours(_DomainIncremental):
    """The same classes and head throughout, under a new rotation or reflection of the colours."""

    @classmethod
    def on_data(cls, classes_per_task: int, classes: int, image_shape: tuple[int, ...]) -> Stream:
        if image_shape[-1] == 1:
            raise ValueError("these images have no colours to rotate: try --stream=permuted_pixels")
        return cls(classes_per_task)

    def view(self, images: np.ndarray, seed: int, task: int) -> np.ndarray:
        channels = images.shape[-1]
        # An orthogonal matrix keeps the input scale, on which ReLUDown's hinge depends.
        matrix, triangle = np.linalg.qr(self._random(seed, task).normal(size=(channels, channels)))
        uniform = (matrix * np.sign(triangle.diagonal())).astype(np.float32)
        return (images.reshape(-1, channels) @ uniform).reshape(images.shape)


@dataclasses.dataclass(frozen=True)
class ClassIncremental(Stream):
    """New classes for each task, which one shared head must tell from all those seen so far."""

    tasks: int = 1

    keeps_head = adds_classes = True
    stability_of = "all earlier classes"

    @classmethod
    def on_data(cls, classes_per_task: int, classes: int, image_shape: tuple[int, ...]) -> Stream:
        return cls(classes_per_task, classes // classes_per_task)

    @property
    def outputs(self) -> int:
        return self.tasks * self.classes_per_task

    @property
    def most_tasks(self) -> int:
        return self.tasks

    @property
    def window(self) -> int:
        return self.tasks - 1

    @property
    def lags(self) -> tuple[int, ...]:
        return tuple(range(self.tasks))

    def first_label(self, task: Any) -> Any:
        return task * self.classes_per_task


PAPER_STREAM = Stream()
STREAMS: dict[str, type[Stream]] = {
    "task_incremental": Stream,
    "permuted_pixels": PermutedPixels,
    "rotated_colours": RotatedColours,
    "class_incremental": ClassIncremental,
}


def stream_kind(name: str) -> type[Stream]:
    if name not in STREAMS:
        raise unknown_name("stream", name, STREAMS)
    return STREAMS[name]


def stream_on(name: str, classes_per_task: int, classes: int, image_shape: Sequence[int]) -> Stream:
    """The named stream over so many classes."""
    if classes_per_task > classes:
        raise ValueError(
            f"a task needs {classes_per_task} classes, but the data has {classes}: "
            "lower --classes_per_task"
        )
    return stream_kind(name).on_data(classes_per_task, classes, tuple(image_shape))
