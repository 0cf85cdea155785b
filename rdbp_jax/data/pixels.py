"""Brings 8-bit images to one size, in RGB, whether they come encoded or as arrays."""

import math
import re

import numpy as np
from PIL import Image

from rdbp_jax.data.source import Size

DEFAULT_SIZE = (32, 32)
LARGEST_SIDE = 256


def parse_size(size: int | str | None) -> Size | None:
    """``--image_size``: one side, or HEIGHTxWIDTH."""
    if size is None:
        return None
    sides = re.fullmatch(r"([0-9]+)(?:x([0-9]+))?", str(size))
    if not sides or not all(1 <= int(side) <= LARGEST_SIDE for side in sides.groups(sides[1])):
        raise ValueError(
            f"image_size must be like 32 or 48x64, with sides up to {LARGEST_SIDE}, but is {size}"
        )
    return int(sides[1]), int(sides[2] or sides[1])


def fit(images: np.ndarray, size: Size) -> np.ndarray:
    """NHWC images as the cache would hold them. Those that are not 8-bit stay as they are."""
    if images.dtype != np.uint8 or images.shape[1:] == (*size, 3):
        return images
    planes = images[..., 0] if images.shape[-1] == 1 else images
    result = np.empty((len(images), *size, 3), np.uint8)
    for index, plane in enumerate(planes):
        result[index] = fitted(Image.fromarray(plane), size)
    return result


def fitted(image: Image.Image, size: Size) -> np.ndarray:
    if image.has_transparency_data:
        # What lies under a transparent pixel is arbitrary, and often as black as the ink.
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    # A box filter, with no cropping, is how ImageNet32 was made.
    return np.asarray(image.convert("RGB").resize(size[::-1], Image.Resampling.BOX))


def channel_notes(images: np.ndarray) -> list[str]:
    """What becomes of a channel beyond the colours of NHWC images."""
    if images.shape[-1] not in (2, 4):
        return []
    if images.dtype.kind == "f":
        return ["The floats' fourth channel is an input like the others, and not an opacity."]
    return ["The last channel is taken as opacity, and the images are put on white."]


def from_planes(rows: np.ndarray, where: object) -> np.ndarray:
    """NHWC images from rows of three square colour planes, as CIFAR and ImageNet32 have them."""
    side = math.isqrt(rows.shape[-1] // 3) if rows.ndim == 2 else 0
    if not side or rows.shape[-1] != 3 * side**2:
        raise ValueError(
            f"{where} has shape {rows.shape}, which is not a row of three square colour planes for "
            "each image: save the images in an .npz file as [image, height, width, channel]"
        )
    return rows.reshape(len(rows), 3, side, side).transpose(0, 2, 3, 1)


def channels_last(images: np.ndarray, where: object) -> np.ndarray:
    """A view in NHWC of images in NHWC, NCHW or, if grey, NHW."""
    if images.dtype.kind not in "uif":
        raise ValueError(f"{where} holds {images.dtype}: give 8-bit pixels, or floats")
    if images.ndim == 3:
        return images[..., None]
    channels = (1, 3, 4) if images.dtype.kind == "f" else (1, 2, 3, 4)
    if images.ndim == 4 and images.shape[-1] in channels:
        return images
    if images.ndim == 4 and images.shape[1] in channels:
        return images.transpose(0, 2, 3, 1)
    raise ValueError(
        f"{where} has shape {images.shape}: give [image, height, width, channel], or the channels "
        "before the height, such as (700, 3, 32, 32)"
    )


def as_pixels(images: np.ndarray, where: object) -> np.ndarray:
    """Whole numbers of any type as 8-bit pixels. Floats stay as they are."""
    if images.dtype.kind == "f" or images.dtype == np.uint8:
        return images
    if images.size and not 0 <= images.min() <= images.max() <= 255:
        raise ValueError(
            f"{where} holds whole numbers outside 0 to 255: convert them to floats, and declare "
            "their scale with --pixel_range"
        )
    return images.astype(np.uint8)
