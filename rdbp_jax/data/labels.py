"""From a source's own labels and names to classes that count from 0, the same in every form."""

import re
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np

from rdbp_jax.data.source import MOST_CLASSES, refuse_beyond

Label = int | str
UNLABELLED = -1


def natural(name: object) -> tuple[list[Any], str]:
    """A sort key that puts 2 before 10, and does not depend on how accents are stored."""
    text = unicodedata.normalize("NFC", str(name))
    parts = re.split(r"([0-9]+)", text)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def rows_by_label(labels: Any, images: int, where: object) -> dict[Label, np.ndarray]:
    """The rows that carry each label, in order. Unlabelled rows are left out."""
    labels = np.asarray(labels)
    if labels.shape not in ((images,), (images, 1)):
        raise ValueError(
            f"{where} has labels of shape {labels.shape} for {images} images: "
            "give one number or name an image"
        )
    if labels.dtype.kind == "f":
        if not (np.isfinite(labels) & (labels == labels.round())).all():
            raise ValueError(f"{where} has missing or fractional labels: give whole numbers")
        labels = labels.astype(int)
    labels = labels.ravel() if labels.dtype.kind in "iu" else labels.ravel().astype(str)
    order = np.argsort(labels, kind="stable")
    found, starts = np.unique(labels[order], return_index=True)
    groups = zip(found.tolist(), np.split(order, starts)[1:], strict=True)
    return {label: rows for label, rows in groups if label != UNLABELLED}


def ranked(train: Collection[Label], test: Collection[Label], where: object) -> list[Label]:
    """The labels in the order of their class numbers."""
    refuse_beyond(MOST_CLASSES, len(train), "classes", where)
    if len(train) < 2:
        raise ValueError(f"{where} has fewer than two classes to train on: give at least two")
    if untrained := [label for label in test if label not in train]:
        raise ValueError(
            f"{where} has test images of class {untrained[0]}, but none to train on: "
            "add those, or remove the class"
        )
    return sorted(train, key=natural)


def split_of(name: str) -> str | None:
    """``train``, ``test`` or ``val``, if a word of a file's or folder's name says so."""
    words = re.findall(r"[a-z]+", name.lower())
    spellings = {"train": r"train(ing)?", "test": r"test(ing)?", "val": r"val(id(ation)?)?"}
    found = (k for word in words[::-1] for k, v in spellings.items() if re.fullmatch(v, word))
    return next(found, None)
