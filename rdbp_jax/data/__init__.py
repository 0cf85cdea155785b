"""Images by class, and the stream of tasks over them."""

import os
from pathlib import Path

from rdbp_jax.data.dataset import Dataset, Source
from rdbp_jax.data.dohare import DohareFolder
from rdbp_jax.data.stream import task_classes
from rdbp_jax.data.synthetic import Synthetic

__all__ = ["Dataset", "Source", "open_source", "task_classes"]


def open_source(data: str | os.PathLike[str] | None) -> Source:
    """The source that ``--data`` names."""
    if data is None:
        return Synthetic()
    if data == "":
        raise ValueError("data is empty: give a folder, or leave it out for the synthetic images")
    if str(data).startswith("tfds:"):
        raise ValueError(f"{data} cannot be read: give a folder that holds classes/0.npy, ...")
    return DohareFolder(Path(data).expanduser())
