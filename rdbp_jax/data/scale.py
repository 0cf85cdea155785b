"""The input scale: pixel / 255 minus the mean training image, as in Dohare's files."""

from typing import NamedTuple

import numpy as np

# ImageNet has a deviation of 0.26, and pixels that are only black or white have at most 0.5.
LEAST_STD, MOST_STD = 0.02, 0.55
LEAST_SPAN = 0.15  # From the darkest pixel to the brightest, where black to white is 1.
MOST_SPLIT_RATIO = 8  # Between the largest values of the training and the test images.


class Scale(NamedTuple):
    pixel_range: float  # How far white lies from black in the source.
    mean: np.ndarray  # The mean training image, after division by that.
    declared: bool = False  # The source holds floats that are not at the input scale.
    reduced_jpegs: bool = False  # As the source's large JPEGs were decoded, so are new ones.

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


def check_undeclared(label: str, mean: float, std: float, lowest: float, highest: float) -> None:
    """Refuse floats that are plainly not at the input scale."""
    if lowest >= 0 or abs(mean) > 0.15 or std > 0.45 or _is_faint(std, highest - lowest):
        raise ValueError(
            f"{label} runs from {lowest:.3g} to {highest:.3g}, with mean {mean:.3g} and standard "
            f"deviation {std:.3g}, which is not the input scale: say how far white lies from "
            "black, as in --pixel_range=1 for 0 to 1, or --pixel_range=255 for 0 to 255"
        )


def check_rescaled(
    label: str, scale: Scale, std: float, lowest: np.ndarray, highest: np.ndarray
) -> None:
    """Refuse images that ``scale`` plainly fails to bring to the input scale.

    ``lowest`` and ``highest`` are their extremes at each pixel, after scaling.
    """
    darkest, brightest = (lowest + scale.mean).min(), (highest + scale.mean).max()
    if not _is_faint(std, brightest - darkest) and not (scale.declared and std > MOST_STD):
        return
    first, last = darkest * scale.pixel_range, brightest * scale.pixel_range
    if scale.declared:
        raise ValueError(
            f"{label} runs from {first:z.3g} to {last:z.3g}, so --pixel_range={scale.pixel_range:g}"
            f" gives it a standard deviation of {std:.2g}, far from the input scale's 0.26: "
            f"give the distance from black to white, which may be {last - first:.3g}"
        )
    raise ValueError(
        f"{label} runs from {first:z.0f} to {last:z.0f} of 255, with a standard deviation of "
        f"{std:.2g}, far below the input scale's 0.26: check that the images are not blank, and "
        "stretch them over their whole range, as 12-bit values in 16-bit files need"
    )


def check_splits_agree(label: str, train_peak: float, test_peak: float) -> None:
    """Refuse a test split on another scale, given the largest magnitude in each split."""
    if max(train_peak, test_peak) > MOST_SPLIT_RATIO * min(train_peak, test_peak):
        raise ValueError(
            f"the training images of {label} reach {train_peak:.3g} and its test images "
            f"{test_peak:.3g}, so they are on two scales: save both alike"
        )


def _is_faint(std: float, span: float) -> bool:
    return std < LEAST_STD or span < LEAST_SPAN
