"""A source of images under a protocol's split into training and test images."""

import functools
import hashlib
import math
from typing import Any, Protocol

import numpy as np

SAMPLE_IMAGES = 8192
TEST_CACHE_BYTES = 2**28


class Source(Protocol):
    """Images by class, read on demand."""

    label: str
    sizes: list[int]  # The number of images of each class.
    image_shape: tuple[int, ...]
    generator: str | None  # Names the generator of synthetic images, and is None for real ones.

    def read(self, class_id: int, examples: np.ndarray) -> np.ndarray:
        """Those images of one class: float32, NHWC, at the input scale."""
        ...


class Dataset:
    """Of each class, the first images train and the last ones test."""

    def __init__(self, source: Source, train_per_class: int, test_per_class: int) -> None:
        fewest = min(source.sizes)
        if fewest < train_per_class + test_per_class:
            test = min(test_per_class, max(1, fewest // 11))
            raise ValueError(
                f"class {source.sizes.index(fewest)} of {source.label} has {fewest} images, too "
                f"few for {train_per_class} to train and {test_per_class} to test: try "
                f"--train_per_class={max(1, fewest - test)} --test_per_class={test}"
            )
        self.source = source
        self.classes = len(source.sizes)
        self.image_shape = source.image_shape
        self.train_per_class = train_per_class
        self.test_per_class = test_per_class
        # Stability reads each class's test images again for ten more tasks.
        class_bytes = 4 * test_per_class * math.prod(self.image_shape)
        self.test = functools.lru_cache(TEST_CACHE_BYTES // class_bytes)(self._read_test)

    def train(self, class_id: int) -> np.ndarray:
        return self.source.read(class_id, np.arange(self.train_per_class))

    def examples(self) -> np.ndarray:
        """A few training images of the first classes, for the report: ``[class, example, ...]``."""
        first = np.arange(min(10, self.train_per_class))
        return np.stack([self.source.read(c, first) for c in range(min(5, self.classes))])

    def _read_test(self, class_id: int) -> np.ndarray:
        return self.source.read(class_id, self._test_examples(class_id))

    def _test_examples(self, class_id: int) -> np.ndarray:
        size = self.source.sizes[class_id]
        return np.arange(size - self.test_per_class, size)

    def describe(self) -> dict[str, Any]:
        """The data's record in ``run.json``. Refuses pixels that are not at the input scale.

        It reads an even sample, so that a run starts in seconds however large the source is.
        """
        generator = self.source.generator
        digest = hashlib.sha256(repr((generator, self.classes, self.image_shape)).encode())
        per_class = max(2, SAMPLE_IMAGES // self.classes)
        moments, lowest = [], math.inf
        for class_id in range(0, self.classes, 16 if generator else 1):
            used = np.concatenate([np.arange(self.train_per_class), self._test_examples(class_id)])
            spread = np.linspace(0, len(used) - 1, min(per_class, len(used))).round().astype(int)
            images = self.source.read(class_id, used[spread])
            # A generator's last bit can differ between machines, so its name stands for it.
            if not generator:
                digest.update(images.tobytes())
            moments.append((images.mean(dtype=float), np.square(images, dtype=float).mean()))
            lowest = min(lowest, images.min())
        mean, square = np.mean(moments, axis=0)
        std = math.sqrt(max(square - mean**2, 0))
        if lowest >= 0 or abs(mean) > 0.15 or std > 0.45:
            raise ValueError(
                f"{self.source.label} has mean {mean:.3g} and standard deviation {std:.3g}, which "
                "is not the input scale: save pixel / 255 minus the mean training image"
            )
        return {
            "label": self.source.label,
            "synthetic": generator is not None,
            "classes": self.classes,
            "image_shape": list(self.image_shape),
            "mean": round(float(mean), 4),
            "std": round(std, 4),
            "fingerprint": digest.hexdigest()[:16],
        }
