"""Images and labels that the caller holds in memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rdbp_jax.data.labels import ranked, rows_by_label
from rdbp_jax.data.pixels import as_pixels, channel_notes, channels_last, fit
from rdbp_jax.data.source import Size, Source


class Arrays(Source):
    """``(images, labels)``, or two such pairs: the training images and the test images."""

    label = "arrays"

    def __init__(self, data: Sequence[Any], size: Size) -> None:
        two_pairs = all(isinstance(part, tuple | list) and len(part) == 2 for part in data)
        if len(data) != 2:
            raise ValueError("give arrays as data=(images, labels), or as a pair of such pairs")
        splits = [_checked(*pair) for pair in (data if two_pairs else [data])]
        if len({(images.shape[1:], images.dtype.kind) for images, _ in splits}) > 1:
            raise ValueError(
                "the training and test arrays differ in shape or type: make them alike"
            )
        counts = [{label: len(rows) for label, rows in split.items()} for _, split in splits]
        self.notes = notes = channel_notes(splits[0][0])
        labels = ranked(counts[0], counts[1] if two_pairs else {}, self.label, notes)
        none = np.arange(0)
        self._parts = [[(x, rows.get(label, none)) for x, rows in splits] for label in labels]
        self._size = size
        self.class_names = [str(label) for label in labels]
        self.sizes = [sum(len(rows) for _, rows in parts) for parts in self._parts]
        self.own_tests = [len(parts[1][1]) for parts in self._parts] if two_pairs else None
        blank = self.read(0, none)
        self.image_shape, self.dtype = blank.shape[1:], blank.dtype

    def read(self, class_id: int, examples: np.ndarray) -> np.ndarray:
        pieces, start = [], 0
        for images, rows in self._parts[class_id]:
            inside = examples[(examples >= start) & (examples < start + len(rows))]
            pieces.append(images[rows[inside - start]])
            start += len(rows)
        return fit(np.concatenate(pieces), self._size)


def _checked(images: Any, labels: Any) -> tuple[np.ndarray, dict[Any, np.ndarray]]:
    where = "the array of images"
    images = as_pixels(channels_last(np.asarray(images), where), where)
    return images, rows_by_label(labels, len(images), "the array of labels")
