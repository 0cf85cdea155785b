"""Continual ImageNet as Dohare et al. publish it: ``classes/0.npy``, ``classes/1.npy``, ..."""

import re
from pathlib import Path

import numpy as np

from rdbp_jax.data.listing import refuse_dangling
from rdbp_jax.data.pixels import as_pixels, channel_notes, channels_last, fit
from rdbp_jax.data.source import MOST_CLASSES, Size, Source, refuse_beyond


def is_class_file(file: Path) -> bool:
    return bool(re.fullmatch(r"[0-9]+\.npy", file.name))


class DohareFolder(Source):
    """Each file holds one class. They are read where they lie, as tasks need them."""

    def __init__(self, folder: Path, size: Size) -> None:
        files = {int(file.stem): file for file in folder.iterdir() if is_class_file(file)}
        refuse_beyond(MOST_CLASSES, len(files), "classes", folder)
        if len(files) < 2:
            raise ValueError(f"{folder} needs at least two classes, named 0.npy, 1.npy, ...")
        if missing := sorted(set(range(len(files))) - set(files)):
            raise ValueError(
                f"{folder / f'{missing[0]}.npy'} is missing: number the classes from 0, with no gap"
            )
        refuse_dangling(files.values())
        self.label = (folder.parent if folder.name == "classes" else folder).name
        self._files = [files[number] for number in range(len(files))]
        self._size = size
        self.sizes, kinds = [], []
        for file in self._files:
            images = self._map(file)
            self.sizes.append(len(images))
            numbers = "floats" if images.dtype.kind == "f" else "8-bit pixels"
            kinds.append(f"{'x'.join(map(str, images.shape[1:]))} images as {numbers}")
            if kinds[-1] != kinds[0]:
                raise ValueError(
                    f"{file} holds {kinds[-1]}, but {self._files[0].name} holds {kinds[0]}: "
                    "save every class alike"
                )
        self.notes = channel_notes(images)
        blank = self.read(0, np.arange(0))
        self.image_shape, self.dtype = blank.shape[1:], blank.dtype

    def read(self, class_id: int, examples: np.ndarray) -> np.ndarray:
        # Mapped afresh each time: pages of a map that stayed open would count as our memory.
        file = self._files[class_id]
        return fit(as_pixels(self._map(file)[examples], file), self._size)

    def place(self, class_id: int) -> str:
        return str(self._files[class_id])

    def newest_first(self) -> list[int]:
        return sorted(range(len(self._files)), key=lambda c: -self._files[c].stat().st_ctime_ns)

    @staticmethod
    def _map(file: Path) -> np.ndarray:
        try:
            images = np.lib.format.open_memmap(file, mode="r")
        except ValueError as error:
            raise ValueError(
                f"{file} is not a whole NumPy array ({error}): write or download it again"
            ) from error
        return channels_last(np.asarray(images), file)
