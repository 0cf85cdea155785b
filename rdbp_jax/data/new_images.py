"""Brings images that a trained run has never seen to the size and the scale of its data."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from rdbp_jax.data.decoding import Decoder
from rdbp_jax.data.pixels import as_pixels, channels_last, fit
from rdbp_jax.data.scale import Scale
from rdbp_jax.files import SCALE


def as_inputs(images: Any, image_shape: tuple[int, ...], own_scale: Scale | None) -> np.ndarray:
    """``images`` are image files, 8-bit pixels, or floats on the scale of the run's data."""
    height, width, channels = image_shape
    images = [images] if isinstance(images, str | os.PathLike) else images
    if len(images) == 0:
        raise ValueError("there are no images to classify: give at least one")
    if isinstance(images[0], str | os.PathLike):
        decoder = Decoder((height, width), bool(own_scale and own_scale.reduced_jpegs))
        images = [decoder.decode(Path(file).expanduser(), file) for file in images]
    images = np.asarray(images)
    images = images[None] if images.ndim == 3 and images.shape[-1] <= 4 else images
    images = fit(as_pixels(channels_last(images, "images"), "images"), (height, width))
    scale = own_scale if own_scale and own_scale.declared else None
    if images.dtype == np.uint8:
        if own_scale is None:
            raise ValueError(
                f"the workdir has no {SCALE}, which pixels need: run its command once more"
            )
        images = images if channels == 3 else images[..., :3].mean(-1, keepdims=True)
        scale = Scale(255, own_scale.mean)
    if images.shape[1:] != image_shape or not np.isfinite(images).all():
        raise ValueError(f"floats must be finite, and of shape [image, *{image_shape}]")
    inputs = scale.apply(images) if scale else images.astype(np.float32)
    if np.abs(inputs).max() > 2 or (not scale and inputs.min() >= 0):
        raise ValueError("these floats are not at the input scale: give 8-bit pixels or files")
    return inputs
