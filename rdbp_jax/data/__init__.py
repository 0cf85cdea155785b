"""Reads images by class, from whatever format the user has."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rdbp_jax.data.arrays import Arrays
from rdbp_jax.data.cache import cache_root, converted
from rdbp_jax.data.decoding import Decoder
from rdbp_jax.data.dohare import DohareFolder
from rdbp_jax.data.formats import recognise
from rdbp_jax.data.pixels import DEFAULT_SIZE, parse_size
from rdbp_jax.data.readers.tfds import prepared_folder
from rdbp_jax.data.source import Source
from rdbp_jax.data.split import choose_split
from rdbp_jax.data.synthetic import Synthetic

__all__ = [
    "Data",
    "PathLike",
    "Source",
    "choose_split",
    "open_source",
]

PathLike = str | os.PathLike[str]
Data = PathLike | Sequence[Any] | None


def open_source(
    data: Data,
    image_size: int | str | None = None,
    cache_dir: PathLike | None = None,
    quiet: bool = True,
    reduce_jpegs: bool = True,
) -> Source:
    """The source that ``--data`` names, converted first if it is slow to read."""
    wanted = parse_size(image_size)
    size = wanted or DEFAULT_SIZE
    source: Source
    if data is None:
        source = Synthetic()
    elif isinstance(data, tuple | list):
        source = Arrays(data, size)
    elif not isinstance(data, str | os.PathLike) or data == "":
        raise ValueError(
            "data must be a path, tfds:NAME or (images, labels): "
            "leave it out for the synthetic images"
        )
    else:
        by_name = isinstance(data, str) and data.startswith("tfds:")
        path = prepared_folder(str(data)[5:]) if by_name else Path(data).expanduser()
        found = recognise(path)
        if isinstance(found, Path):
            source = DohareFolder(found, size)
        else:
            source = converted(found, Decoder(size, reduce_jpegs), cache_root(cache_dir), quiet)
    if wanted and source.image_shape[:2] != wanted:
        raise ValueError(
            f"{source.label} holds floats, which are not resized: leave out image_size"
        )
    return source
