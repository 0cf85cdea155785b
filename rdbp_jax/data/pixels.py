"""Brings 8-bit images to one size, in RGB, whether they come encoded or as arrays."""

import re
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from rdbp_jax.data.source import Size

DEFAULT_SIZE = (32, 32)
LARGEST_SIDE = 256
# Named, since Pillow would hand some other formats to outside programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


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


def decode(file: Path | IO[bytes], size: Size, name: object) -> np.ndarray:
    try:
        with Image.open(file, formats=FORMATS) as image:
            return _fitted(ImageOps.exif_transpose(image), size)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(
            f"{name} cannot be read as an image ({error}): replace it with a whole JPEG or PNG, "
            "or remove it"
        ) from error


def fit(images: np.ndarray, size: Size) -> np.ndarray:
    """NHWC images as the cache would hold them. Those that are not 8-bit stay as they are."""
    if images.dtype != np.uint8 or images.shape[1:] == (*size, 3):
        return images
    planes = images[..., 0] if images.shape[-1] == 1 else images
    fitted = np.empty((len(images), *size, 3), np.uint8)
    for index, plane in enumerate(planes):
        fitted[index] = _fitted(Image.fromarray(plane), size)
    return fitted


def channels_last(images: np.ndarray, where: object) -> np.ndarray:
    """A view in NHWC of images in NHWC, NCHW or, if grey, NHW."""
    if images.dtype.kind not in "uif":
        raise ValueError(f"{where} holds {images.dtype}: give 8-bit pixels, or floats")
    if images.ndim == 3:
        return images[..., None]
    if images.ndim == 4 and images.shape[-1] in (1, 3, 4):
        return images
    if images.ndim == 4 and images.shape[1] in (1, 3, 4):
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


def _fitted(image: Image.Image, size: Size) -> np.ndarray:
    if image.mode.startswith("I;16"):  # Pillow's own conversion would clip these to white.
        image = Image.fromarray(np.uint8(np.asarray(image) >> 8))
    elif image.mode in ("I", "F"):
        raise ValueError("its pixels have 32 bits, and no known range")
    elif image.mode == "P":
        image = image.convert("RGBA")  # Pillow warns if a palette's transparency is dropped.
    # A box filter, with no cropping, is how ImageNet32 was made.
    return np.asarray(image.convert("RGB").resize(size[::-1], Image.Resampling.BOX))
