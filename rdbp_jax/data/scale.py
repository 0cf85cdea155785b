"""The input scale: pixel / 255 minus the mean training image, as in Dohare's files."""

from typing import NamedTuple

import numpy as np


class Scale(NamedTuple):
    pixel_range: float  # How far white lies from black in the source.
    mean: np.ndarray  # The mean training image, after division by that.
    declared: bool = False  # The source holds floats that are not at the input scale.

    def apply(self, images: np.ndarray) -> np.ndarray:
        # In float64 and rounded once, so that pixels give the same bits as a float64 file of them.
        scaled = np.divide(images, self.pixel_range, dtype=np.float64, order="C")
        scaled -= self.mean
        return scaled.astype(np.float32)


def recovered_mean(lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
    """The mean image that was taken from centred images with these extremes at each pixel.

    It is exact at any pixel that is black in one image and white in another.
    """
    return (1 - np.float64(lowest) - highest) / 2


def check_scale(label: str, mean: float, std: float, lowest: float, highest: float) -> None:
    """Refuse floats that are plainly not at the input scale."""
    if lowest >= 0 or abs(mean) > 0.15 or std > 0.45:
        raise ValueError(
            f"{label} runs from {lowest:.3g} to {highest:.3g}, with mean {mean:.3g} and standard "
            f"deviation {std:.3g}, which is not the input scale: say how far white lies from "
            "black, as in --pixel_range=1 for 0 to 1, or --pixel_range=255 for 0 to 255"
        )
