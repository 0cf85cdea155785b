"""A source of images under a split, at the input scale."""

import functools
import hashlib
import math
import zlib
from typing import Any

import numpy as np

from rdbp_jax.benchmarks.continual_imagenet.class_order import ClassOrder, task_classes
from rdbp_jax.benchmarks.continual_imagenet.streams import PAPER_STREAM, Stream
from rdbp_jax.data.scale import (
    Scale,
    check_rescaled,
    check_splits_agree,
    check_undeclared,
    recovered_mean,
)
from rdbp_jax.data.source import Source
from rdbp_jax.data.split import Split

SAMPLE_IMAGES = 8192
KEPT_BYTES = 2**28  # Of training images, and as much again of test images.
CHECKED_AHEAD_BYTES = 2**28


class Dataset:
    """Reads a class when a task needs it.

    Attributes:
      record: the data's entry in ``run.json``.
      scale: takes new images to the input scale.
      checksums: of each class's images that were read, which must never read differently.
    """

    def __init__(
        self,
        source: Source,
        split: Split,
        pixel_range: float | None = None,
        order: ClassOrder | None = None,
        stream: Stream = PAPER_STREAM,
    ) -> None:
        self.source, self.split, self._order, self.stream = source, split, order, stream
        self.classes, self.image_shape = len(source.sizes), source.image_shape
        self.checksums: dict[str, int] = {}
        # Stability reads a class's test images for ten more tasks, and other runs read them too.
        kept = KEPT_BYTES // (4 * math.prod(self.image_shape))
        self.train = functools.lru_cache(kept // split.train)(self._read_train)
        self.test = functools.lru_cache(kept // split.test)(self._read_test)
        self.validation = functools.lru_cache(kept // split.train)(self._read_validation)

        pixel_range = pixel_range or (255 if source.dtype == np.uint8 else None)
        self._rescale = self._measured_scale(pixel_range) if pixel_range else None
        if source.own_tests:
            self._compare_splits()
        self.record, mean = self._survey()
        self.scale = self._rescale or Scale(1, mean)
        self._check_ahead()

    def task_classes(self, seed: int, task: int) -> tuple[int, ...]:
        if self._order:
            return self._order.task_classes(seed, task)
        task = 0 if self.stream.keeps_classes else task
        return task_classes(seed, task, self.classes, self.stream.classes_per_task)

    def examples(self) -> np.ndarray:
        """A few training images of the first classes, for the report: ``[class, example, ...]``."""
        first = self.split.train_rows()[:10]
        return np.stack([self._read(c, first) for c in range(min(5, self.classes))])

    def bytes_still_to_keep(self) -> int:
        """How much more memory the kept classes will take."""
        split, images = self.split, 0
        for read, size in ((self.train, split.train), (self.test, split.test)):
            info = read.cache_info()
            images += size * (min(info.maxsize or 0, self.classes) - info.currsize)
        return 4 * math.prod(self.image_shape) * images

    def expect(self, checksums: dict[str, int]) -> None:
        """Refuse a class whose images differ from those of an earlier reading."""
        for key, checksum in checksums.items():
            if self.checksums.setdefault(key, checksum) != checksum:
                class_id, part = key.split("/")
                raise ValueError(
                    f"the data has changed: the {part} images in {self.source.place(int(class_id))}"
                    " are not those that the workdir has used. Restore them, or choose another "
                    "--workdir"
                )

    def _read_train(self, class_id: int) -> np.ndarray:
        return self._checked(f"{class_id}/training", self._read(class_id, self.split.train_rows()))

    def _read_test(self, class_id: int) -> np.ndarray:
        rows = self.split.test_rows(class_id)
        return self._checked(f"{class_id}/test", self._read(class_id, rows))

    def _read_validation(self, class_id: int) -> np.ndarray:
        rows = self.split.validation_rows()
        return self._checked(f"{class_id}/validation", self._read(class_id, rows))

    def _checked(self, key: str, images: np.ndarray) -> np.ndarray:
        # A generator's last bit can differ between machines, so its name stands for it.
        if not self.source.generator:
            self.expect({key: zlib.crc32(images.data)})
        return images

    def _read(self, class_id: int, rows: np.ndarray) -> np.ndarray:
        images = self._finite(class_id, rows)
        if self._rescale:
            return self._rescale.apply(images)
        # Far quicker than one transposing copy, where the source stores colour planes.
        return np.stack(list(np.moveaxis(images, -1, 0)), axis=-1, dtype=np.float32)

    def _finite(self, class_id: int, rows: np.ndarray) -> np.ndarray:
        images = self.source.read(class_id, rows)
        if images.dtype.kind == "f" and not np.isfinite(images).all():
            raise ValueError(
                f"{self.source.place(class_id)} holds NaN or infinite pixels: "
                "write or download it again"
            )
        return images

    def _measured_scale(self, pixel_range: float) -> Scale:
        total, rows = np.zeros(self.image_shape), self.split.train_rows()
        for class_id in range(self.classes):
            total += self._finite(class_id, rows).sum(0, dtype=np.float64)
        mean = total / (self.classes * len(rows)) / pixel_range
        return Scale(pixel_range, mean, self.source.dtype.kind == "f", self.source.reduced_jpegs)

    def _compare_splits(self) -> None:
        """The deviation of all the images can hide a small test split on another scale."""
        per_class, peaks = max(2, SAMPLE_IMAGES // self.classes), []
        for class_id in range(self.classes):
            splits = self.split.train_rows(), self.split.test_rows(class_id)
            peaks.append([np.abs(self._finite(class_id, r[:per_class])).max() for r in splits])
        check_splits_agree(self.source.label, *np.max(peaks, axis=0).tolist())

    def _survey(self) -> tuple[dict[str, Any], np.ndarray]:
        """The record and the recovered mean image, from an even sample so as to start quickly."""
        source, generator = self.source, self.source.generator
        digest = hashlib.sha256(repr((generator, self.classes, self.image_shape)).encode())
        per_class = max(2, SAMPLE_IMAGES // self.classes)
        moments, lowest = [], np.full(self.image_shape, np.inf)
        highest = -lowest
        for class_id in range(0, self.classes, 16 if generator else 1):
            used = np.concatenate([self.split.train_rows(), self.split.test_rows(class_id)])
            spread = np.linspace(0, len(used) - 1, min(per_class, len(used))).round().astype(int)
            images = self._read(class_id, used[spread])
            if not generator:
                digest.update(images.data)
            moments.append((images.mean(dtype=float), np.square(images).mean(dtype=float)))
            lowest, highest = np.minimum(lowest, images.min(0)), np.maximum(highest, images.max(0))
        mean, square = np.mean(moments, axis=0)
        std = math.sqrt(max(square - mean**2, 0))
        if self._rescale:
            check_rescaled(source.label, self._rescale, std, lowest, highest)
        else:
            check_undeclared(source.label, mean, std, lowest.min(), highest.max())
        record = {
            "label": source.label,
            "synthetic": generator is not None,
            "classes": self.classes,
            "image_shape": list(self.image_shape),
            "split": {k: v for k, v in vars(self.split).items() if k != "ends"},
            "mean": round(float(mean), 4),
            "std": round(std, 4),
            "fingerprint": digest.hexdigest()[:16],
            "class_order": self._order and self._order.fingerprint,
            "class_names": source.class_names,
            "reduced_jpegs": source.reduced_jpegs,
            "notes": list(source.notes),
        }
        return record, recovered_mean(lowest, highest)

    def _check_ahead(self) -> None:
        """Read as many classes as a quick start allows, so that most faults show before it."""
        class_bytes = 4 * math.prod(self.image_shape) * (self.split.train + self.split.test)
        count = 0 if self.source.generator else max(2, CHECKED_AHEAD_BYTES // class_bytes)
        copies = tests = 0
        for class_id in self.source.newest_first()[:count]:
            seen = {zlib.crc32(image.data) for image in self.train(class_id)}
            copies += sum(zlib.crc32(image.data) in seen for image in self.test(class_id))
            tests += self.split.test
        # A few duplicates are part of real data sets, ImageNet included.
        if self.source.own_tests and copies > tests / 2:
            raise ValueError(
                f"most test images of {self.source.label} are copies of its training images: "
                "remove that test split, and one is taken from the training images"
            )
