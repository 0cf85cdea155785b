"""What every source of images offers, and the limits on its size."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

MOST_IMAGES = 10_000_000
MOST_CLASSES = 25_000
MOST_BYTES = 64 * 10**9  # Once unpacked, and again once converted.
MOST_BYTES_A_FILE = 4 * 10**9  # Of a batch or a pickle, which must fit in memory whole.

Size = tuple[int, int]  # Height and width.


class Source(Protocol):
    """Images by class, read on demand."""

    label: str
    sizes: list[int]  # The number of images of each class.
    image_shape: tuple[int, ...]
    dtype: np.dtype
    # How many of each class's last images are the source's own test split, if it has one.
    own_tests: list[int] | None = None
    class_names: list[str] | None = None
    generator: str | None = None  # Names the generator of synthetic images.
    notes: Sequence[str] = ()  # Sentences on whatever was passed over or replaced.
    reduced_jpegs: bool = False  # Whether any JPEG was decoded at a reduced size.

    def read(self, class_id: int, examples: np.ndarray) -> np.ndarray:
        """Those images of one class, in NHWC and at the source's own scale."""
        ...

    def place(self, class_id: int) -> str:
        """Where a user finds that class, for an error message."""
        name = self.class_names[class_id] if self.class_names else class_id
        return f"class {name} of {self.label}"

    def newest_first(self) -> Sequence[int]:
        """The classes, starting with those that are likeliest to have been edited."""
        return range(len(self.sizes))


def refuse_beyond(limit: int, amount: int, unit: str, where: object) -> None:
    if amount > limit:
        raise ValueError(
            f"{where} comes to {amount:,} {unit}, and the limit is {limit:,}: use a part of it"
        )
