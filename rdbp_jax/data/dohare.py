"""Continual ImageNet as Dohare et al. publish it: ``classes/0.npy``, ``classes/1.npy``, ..."""

import re
from pathlib import Path

import numpy as np


class DohareFolder:
    """Each file holds one class as ``[example, channel, height, width]`` floats."""

    generator: str | None = None

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise ValueError(f"{path} is not a folder: give one that holds classes/0.npy, ...")
        path = path.resolve()
        folder = path / "classes" if (path / "classes").is_dir() else path
        files = {
            int(file.stem): file
            for file in folder.iterdir()
            if re.fullmatch(r"[0-9]+\.npy", file.name)
        }
        if len(files) < 2:
            raise ValueError(f"{folder} needs at least two classes, named 0.npy, 1.npy, ...")
        if missing := sorted(set(range(len(files))) - set(files)):
            raise ValueError(
                f"{folder / f'{missing[0]}.npy'} is missing: number the classes from 0, with no gap"
            )
        self.label = (folder.parent if folder.name == "classes" else folder).name
        self._files = [files[number] for number in range(len(files))]
        shapes = [self._map(file).shape for file in self._files]
        for file, shape in zip(self._files, shapes, strict=True):
            if shape[1:] != shapes[0][1:]:
                raise ValueError(
                    f"{file} holds {shape[1:]} images, but {self._files[0].name} holds "
                    f"{shapes[0][1:]}: give every class the same size"
                )
        self.sizes = [shape[0] for shape in shapes]
        self.image_shape: tuple[int, ...] = (*shapes[0][2:], shapes[0][1])

    def read(self, class_id: int, examples: np.ndarray) -> np.ndarray:
        # Mapped afresh each time: pages of a map that stayed open would count as our memory.
        file = self._files[class_id]
        planar = self._map(file)[examples].astype(np.float32, copy=False)
        if not np.isfinite(planar).all():
            raise ValueError(f"{file} holds NaN or infinite pixels: write or download it again")
        return np.stack(list(planar.swapaxes(0, 1)), axis=-1)

    @staticmethod
    def _map(file: Path) -> np.ndarray:
        try:
            images = np.lib.format.open_memmap(file, mode="r")
        except ValueError as error:
            raise ValueError(
                f"{file} is not a whole NumPy array ({error}): write or download it again"
            ) from error
        if images.ndim != 4 or images.shape[1] not in (1, 3):
            raise ValueError(
                f"{file} has shape {images.shape}: save [example, channel, height, width], "
                "such as (700, 3, 32, 32)"
            )
        if images.dtype.kind != "f":
            raise ValueError(
                f"{file} holds {images.dtype}: save floats, pixel / 255 minus the mean image"
            )
        return np.asarray(images)
