"""A trained run's trunk and its stored heads, which classify new images."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from rdbp_jax.benchmarks.continual_imagenet.sizes import ALL_CLASSES
from rdbp_jax.benchmarks.continual_imagenet.streams import Stream
from rdbp_jax.core.trained import TrainedRun
from rdbp_jax.data import PathLike
from rdbp_jax.data.new_images import as_inputs
from rdbp_jax.data.scale import Scale
from rdbp_jax.files import SCALE, read_arrays
from rdbp_jax.learner import HEAD, Params

Images = np.ndarray | jax.Array | Sequence[PathLike]


@dataclasses.dataclass(frozen=True)
class TrainedClassifier(TrainedRun):
    """A negative ``task`` counts back from the last one."""

    @property
    def classes(self) -> np.ndarray:
        """For each task, its classes in the order of their labels."""
        return np.array([_classes(row) for row in self.rows], int)

    @property
    def class_names(self) -> list[str] | None:
        """By class number, if the data had names."""
        return self.data.get("class_names")

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.context.image_shape

    @property
    def scale(self) -> Scale | None:
        file = self.workdir / SCALE
        return Scale(**read_arrays(file)) if file.exists() else None  # type: ignore[arg-type]

    def params(self, task: int = -1) -> Params:
        """The last trunk under that task's head, or under the one head that the stream keeps."""
        if not -self.tasks <= task < self.tasks:
            raise ValueError(f"the run has tasks 0 to {self.tasks - 1}, and not {task}")
        row = -1 if self._stream.keeps_head else task
        head = jax.tree.map(lambda stored: stored[row], self.history["heads"])
        return {**self.net.params, HEAD: head}

    def logits(self, images: Images, task: int = -1) -> np.ndarray:
        """``images`` are image files, 8-bit pixels, or floats on the scale of the run's data."""
        params, inputs = self.params(task), as_inputs(images, self.image_shape, self.scale)
        seen = self._stream.view(inputs, int(self.context.seed), task % self.tasks)
        return self.outputs(seen, params)

    def classify(self, images: Images, task: int = -1) -> np.ndarray:
        """For each image, the number of whichever of that task's classes it is taken for.

        In a class-incremental stream, that is whichever of all the classes seen.
        """
        labels = self.logits(images, task).argmax(-1)
        return (self.classes.ravel() if self._stream.adds_classes else self.classes[task])[labels]

    @property
    def _stream(self) -> Stream:
        benchmark: Any = self.context.benchmark
        return benchmark.rules


def _classes(row: dict[str, str]) -> list[str]:
    return row[ALL_CLASSES].split() if ALL_CLASSES in row else [row["class_a"], row["class_b"]]
