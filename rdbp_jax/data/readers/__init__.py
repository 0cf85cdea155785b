"""Readers of the slow formats. Each yields labelled images for the cache, training ones first."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rdbp_jax.data.decoding import Decoder
from rdbp_jax.data.labels import Label
from rdbp_jax.data.source import Size

PART_BYTES = 2**25
IMAGE_COLUMNS, LABEL_COLUMNS = ("image", "img"), ("fine_label", "label", "labels")


class Job(NamedTuple):
    """What the cache gives a reader."""

    decoder: Decoder
    scratch: Path  # Does not exist yet, and is removed afterwards.
    progress: Callable[[str, int, str], Any]  # A verb, a total and its unit give a tqdm bar.
    notes: list[str]  # The reader adds a sentence for whatever it passes over.

    @property
    def size(self) -> Size:
        return self.decoder.size

    @property
    def part_images(self) -> int:
        return PART_BYTES // (3 * self.size[0] * self.size[1])


class Part(NamedTuple):
    """Some images of one split. With ``keys``, a class is put in their order."""

    images: np.ndarray
    labels: Any
    test: bool
    origin: object
    keys: Sequence[str] | None = None


@dataclasses.dataclass(frozen=True)
class Contents:
    images: int  # Known before any is decoded, if only roughly.
    parts: Iterable[Part]
    names: dict[Label, str] = dataclasses.field(default_factory=dict)


class Reader(NamedTuple):
    """A recognised source. It is converted again if any of its ``files`` changes."""

    path: Path
    label: str
    files: Sequence[Path]
    open: Callable[[Job], Contents]
    notes: Sequence[str] = ()  # On the other files, which can change with no new conversion.


def columns(available: Mapping[str, Any] | Sequence[str], where: object) -> tuple[str, str]:
    """The names under which a table or a record holds its image and its label."""
    image = [name for name in IMAGE_COLUMNS if name in available]
    label = [name for name in LABEL_COLUMNS if name in available]
    if not (image and label):
        raise ValueError(
            f"{where} has the fields {', '.join(available)}: give data with `image` and `label`"
        )
    return image[0], label[0]
