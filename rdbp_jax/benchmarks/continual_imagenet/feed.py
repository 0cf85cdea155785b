"""Opens the images, and reads each class when a task needs it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rdbp_jax.benchmarks.continual_imagenet.chunks import Layout
from rdbp_jax.benchmarks.continual_imagenet.class_order import ClassOrder
from rdbp_jax.benchmarks.continual_imagenet.dataset import Dataset
from rdbp_jax.benchmarks.continual_imagenet.resuming import decoded_as_before
from rdbp_jax.benchmarks.continual_imagenet.sizes import ALL_CLASSES
from rdbp_jax.benchmarks.continual_imagenet.streams import PAPER_STREAM, stream_on
from rdbp_jax.core.feed import DataRequest, Feed
from rdbp_jax.data import choose_split, open_source
from rdbp_jax.errors import require_positive
from rdbp_jax.files import EXAMPLES, SCALE

if TYPE_CHECKING:
    from rdbp_jax.benchmarks.continual_imagenet.benchmark import ContinualImageNet

SHOWN_NAMES = 5


def open_dataset(sizes: "ContinualImageNet", request: DataRequest) -> Dataset:
    image_size, pixel_range, class_order = map(
        request.options.get, ("image_size", "pixel_range", "class_order")
    )
    require_positive(pixel_range=pixel_range)

    def opened(reduce_jpegs: bool) -> Dataset:
        source = open_source(
            request.data, image_size, request.cache_dir, request.quiet, reduce_jpegs
        )
        if source.dtype.kind != "f" and pixel_range not in (None, 255):
            raise ValueError(
                f"{source.label} holds 8-bit pixels, not floats: leave out pixel_range"
            )
        classes, order = len(source.sizes), None
        stream = stream_on(sizes.stream, sizes.classes_per_task, classes, source.image_shape)
        if class_order is not None:
            if stream != PAPER_STREAM:
                raise ValueError(
                    "a class order holds the pairs of the paper's stream: leave it out"
                )
            order = ClassOrder(Path(class_order).expanduser(), classes)
            order.check(request.seeds, sizes.tasks)
        given = {"train_per_class", "test_per_class"}.intersection(request.given_sizes)
        split = choose_split(source, sizes.train_per_class, sizes.test_per_class, given)
        held_out = split.holding_out(sizes.validation_per_class)
        return Dataset(source, held_out, pixel_range, order, stream)

    return decoded_as_before(opened, (one for one in request.earlier() if "classes" in one))


class ClassFeed(Feed):
    def __init__(self, dataset: Dataset, layout: Layout) -> None:
        self._dataset, self._layout = dataset, layout
        self.record, self.checksums = dataset.record, dataset.checksums

    def shared(self, tasks: range, sharding: Any) -> np.ndarray:
        return self._layout.slots(tasks)

    def fetch(self, seeds: Sequence[int], tasks: range) -> tuple[np.ndarray, np.ndarray]:
        return self._layout.images(self._dataset, seeds, tasks)

    def recall(self, history: Mapping[str, Any], tasks: range) -> Any:
        return self._layout.heads(history["heads"], tasks)

    def columns(self, seed: int, task: int) -> dict[str, Any]:
        classes = self._dataset.task_classes(seed, task)
        every = {ALL_CLASSES: " ".join(map(str, classes))} if len(classes) > 2 else {}
        return {"class_a": classes[0], "class_b": classes[1], **every}

    def description(self) -> str:
        return f"{self.record['classes']} classes of {self.record['label']}"

    def conditions(self) -> dict[str, Any]:
        return {"class_order": order} if (order := self.record["class_order"]) else {}

    def header(self) -> list[tuple[str, str]]:
        data, split = self.record, self.record["split"]
        order, names = ", in the given order" if data["class_order"] else "", data["class_names"]
        held_out = f" ({split['validation']} held out to validate)" if split["validation"] else ""
        return [
            (
                "data",
                f"{self.description()}{order}; {'x'.join(map(str, data['image_shape']))}, mean "
                f"{data['mean']:z.3f}, std {data['std']:.3f}, fingerprint {data['fingerprint']}",
            ),
            *([("classes", _first_names(names))] if names else []),
            (
                "split",
                f"{split['train']}{held_out} + {split['test']} images a class, testing on "
                f"{split['test_from']}{split['note'] and '; '}{split['note']}",
            ),
        ]

    def files(self) -> dict[str, dict[str, np.ndarray]]:
        scale = {name: np.asarray(value) for name, value in self._dataset.scale._asdict().items()}
        return {EXAMPLES: {"images": self._dataset.examples()}, SCALE: scale}

    def expect(self, checksums: dict[str, int]) -> None:
        self._dataset.expect(checksums)

    def bytes_still_to_keep(self) -> int:
        return self._dataset.bytes_still_to_keep()


def _first_names(names: list[str]) -> str:
    return ", ".join(names[:SHOWN_NAMES]) + ", ..." * (len(names) > SHOWN_NAMES)
