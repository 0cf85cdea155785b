"""The embedded synthetic images: 1000 colour classes, drawn on demand.

All classes share one vocabulary of striped, coloured blobs. A class is a few of them in a layout,
with a tint. Each image moves, dims or drops the class's blobs, and adds other blobs as clutter,
a smooth background, its own tint and grain.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rdbp_jax.data.source import Source

CLASSES, EXAMPLES, SIZE = 1000, 700, 32
VOCABULARY, PARTS, CLUTTER = 48, 3, 3


class Synthetic(Source):
    label = "synthetic images"
    image_shape = (SIZE, SIZE, 3)
    dtype = np.dtype(np.float32)
    # Workdirs are bound to this name: images drawn any other way need a new one.
    generator = "blobs-1"

    def __init__(self) -> None:
        self.sizes = [EXAMPLES] * CLASSES
        random = np.random.RandomState(0)
        self._blobs = _crops(np.stack([_blob(random) for _ in range(VOCABULARY)]))
        self._backdrop = _crops(_backdrop(random)[None])[0]

    def read(self, class_id: int, examples: np.ndarray) -> np.ndarray:
        random = np.random.RandomState([1, class_id])
        parts = random.choice(VOCABULARY, PARTS, replace=False)
        layout = random.randint(-7, 8, (PARTS, 2))
        tint = random.normal(0, 0.17, 3)

        # Each draw covers the whole class, so an image does not depend on which others are read.
        def integers(low: int, high: int, *shape: int) -> np.ndarray:
            return random.randint(low, high, (EXAMPLES, *shape))[examples]

        def floats(low: float, high: float, *shape: int) -> np.ndarray:
            return random.uniform(low, high, (EXAMPLES, *shape))[examples].astype(np.float32)

        blobs = np.hstack([np.tile(parts, (len(examples), 1)), integers(0, VOCABULARY, CLUTTER)])
        placed = layout[None] + integers(-4, 5, 1, 2) + integers(-2, 3, PARTS, 2)
        corners = np.hstack([placed, integers(-13, 14, CLUTTER, 2)]) + SIZE // 2
        strengths = floats(0.5, 1.5, PARTS + CLUTTER) * (floats(0, 1, PARTS + CLUTTER) < 0.6)

        field = self._backdrop[*integers(0, len(self._backdrop), 2).T]
        field += (tint.astype(np.float32)[None] + floats(-0.5, 0.5, 3))[:, None, None]
        for i in range(PARTS + CLUTTER):
            field += strengths[:, i, None, None, None] * self._blobs[blobs[:, i], *corners[:, i].T]
        # Eight-bit pixels, less their mean, which is mid-grey by symmetry.
        return np.ascontiguousarray(np.round(127 * np.tanh(field)) / 255, np.float32)


def _blob(random: np.random.RandomState) -> np.ndarray:
    """A striped blob in the middle of a canvas twice the size of an image."""
    y, x = np.mgrid[-SIZE:SIZE, -SIZE:SIZE]
    angle, phase = random.uniform(0, 2 * np.pi, 2)
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    length, breadth = random.uniform(4, 9, 2)
    shape = np.exp(-((along / length) ** 2) - (across / breadth) ** 2)
    stripes = np.cos(random.uniform(0.2, 1.4) * along + phase)
    colour = random.normal(0, 1, 3) + random.normal(0, 1)
    return (shape * stripes)[..., None] * (2.5 * colour / np.linalg.norm(colour))


def _backdrop(random: np.random.RandomState, side: int = 256) -> np.ndarray:
    """A wide field of noise whose amplitude falls with frequency, as in photographs."""
    noise = random.normal(0, 1, (side, side, 3)) + 2 * random.normal(0, 1, (side, side, 1))
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(side), np.fft.fftfreq(side)))
    spectrum = np.fft.fft2(noise, axes=(0, 1)) / (frequency[..., None] + 0.02) ** 1.5
    field = np.fft.ifft2(spectrum, axes=(0, 1)).real
    return 0.45 * (field - field.mean((0, 1))) / field.std()


def _crops(canvases: np.ndarray) -> np.ndarray:
    """A view of every image-sized crop: ``[canvas, top, left, H, W, C]``."""
    return sliding_window_view(canvases.astype(np.float32), (SIZE, SIZE, 3), (1, 2, 3))[:, :, :, 0]
