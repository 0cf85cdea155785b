"""Decodes image files, upright and at one size."""

import dataclasses
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image

from rdbp_jax.data.notes import listed
from rdbp_jax.data.pixels import fitted
from rdbp_jax.data.source import Size

# Named, since Pillow would hand some other formats to outside programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
# A workdir's pixels depend on these two, so a change needs a new entry in the data's record.
LARGE_JPEG_PIXELS = 10**6
LEAST_OVERSAMPLING = 8  # A reduced JPEG keeps this many pixels along each pixel of the result.
# By EXIF orientation. `ImageOps.exif_transpose` also rewrites every other tag, and fails on any
# that a camera or an editor stored in an unusual type.
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclasses.dataclass
class Decoder:
    """Decodes the images of one source, and remembers what the user should hear about them.

    With ``reduce_jpegs``, a large JPEG is decoded straight to a fraction of its size. That is
    several times as quick, and gives slightly different pixels.
    """

    size: Size
    reduce_jpegs: bool
    has_reduced: bool = False
    _met_transparency: bool = False
    _unreadable_exif: list[str] = dataclasses.field(default_factory=list)

    def decode(self, file: Path | IO[bytes], name: object) -> np.ndarray:
        try:
            with Image.open(file, formats=FORMATS) as image:
                if self.reduce_jpegs and image.width * image.height > LARGE_JPEG_PIXELS:
                    self._reduce(image)
                image.load()
                if image.has_transparency_data:
                    self._met_transparency = True
                turn = self._turn(image, name)
                pixels = _in_8_bits(image)
                return fitted(pixels if turn is None else pixels.transpose(turn), self.size)
        except Exception as error:  # A damaged file can raise nearly anything.
            raise ValueError(
                f"{name} cannot be read as an image ({error}): replace it with a whole JPEG or "
                "PNG, or remove it"
            ) from error

    def notes(self) -> list[str]:
        notes = []
        if self.has_reduced:
            notes.append("JPEGs of over a megapixel are decoded at a reduced size, for speed.")
        if self._met_transparency:
            notes.append("Images with transparency are put on white.")
        if names := listed(sorted(self._unreadable_exif)):
            notes.append(f"Images with unreadable EXIF data are not turned upright: {names}.")
        return notes

    def _reduce(self, image: Image.Image) -> None:
        whole, side = image.size, LEAST_OVERSAMPLING * max(self.size)
        if min(whole) > side:
            image.draft(None, (side, side))  # Only JPEGs respond to it.
        if image.size != whole:
            self.has_reduced = True

    def _turn(self, image: Image.Image, name: object) -> Image.Transpose | None:
        try:
            return TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        except Exception:  # So can damaged EXIF data, beside sound pixels.
            self._unreadable_exif.append(str(name))
            return None


def _in_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip 16-bit grey to white."""
    # Pillow holds a 16-bit PGM in 32 bits.
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        values = np.asarray(image)
        grey = values >> 8
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        return Image.fromarray(grey.astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError("its pixels are signed, 32-bit or floats, so their range is unknown")
    return image
