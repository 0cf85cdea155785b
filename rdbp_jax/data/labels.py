"""From a source's own labels and names to classes that count from 0, the same in every form."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from rdbp_jax.data.source import MOST_CLASSES, refuse_beyond

Label = int | str
UNLABELLED = -1  # As TFDS, Hugging Face and scikit-learn mark an image without a label.
MISSING_AS_TEXT = ("nan", "NaN", "None", "<NA>", "null")


def natural(name: object) -> tuple[list[Any], str]:
    """A sort key that puts 2 before 10, and does not depend on how accents are stored."""
    text = unicodedata.normalize("NFC", str(name))
    parts = re.split(r"([0-9]+)", text)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def loosely(label: Label) -> str:
    """What two spellings of one class have in common, such as ``Tea cup`` and ``tea_cup``."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", str(label)).casefold())


def any_labelled(labels: Iterable[Any]) -> bool:
    """A list counts as a label here, so that it is refused later and not passed over."""
    return any(
        np.ndim(label) or not (pd.isna(label) or label in (UNLABELLED, "")) for label in labels
    )


def rows_by_label(labels: Any, images: int, where: object) -> dict[Label, np.ndarray]:
    """The rows that carry each label, in order."""
    labels = _one_each(labels, images, where)
    if labels.dtype.kind == "f":
        if not (np.isfinite(labels) & (labels == labels.round())).all():
            raise ValueError(f"{where} has infinite or fractional labels: give whole numbers")
        labels = labels.astype(int)
    labels = labels if labels.dtype.kind in "iu" else labels.astype(str)
    order = np.argsort(labels, kind="stable")
    found, starts = np.unique(labels[order], return_index=True)
    return dict(zip(found.tolist(), np.split(order, starts)[1:], strict=True))


def ranked(
    train: Mapping[Label, int], test: Mapping[Label, int], where: object, notes: list[str]
) -> list[Label]:
    """The labels in the order of their class numbers, given how many images carry each."""
    left_out = set() if _minus_one_is_a_class(train) else {UNLABELLED}
    labels = sorted(train.keys() - left_out, key=natural)
    refuse_beyond(MOST_CLASSES, len(labels), "classes", where)
    if len(labels) < 2:
        raise ValueError(f"{where} has fewer than two classes to train on: give at least two")
    for label in sorted(test.keys() - train.keys() - left_out, key=natural):
        alike = [known for known in labels if loosely(known) == loosely(label)]
        remedy = f"rename it {alike[0]!r}" if alike else "add those, or remove the class"
        raise ValueError(
            f"{where} has test images of class {label!r}, but none to train on: {remedy}"
        )
    for split, counts in (("training", train), ("test", test)):
        if left_out and UNLABELLED in counts:
            notes.append(
                f"The label -1 means unlabelled, so {counts[UNLABELLED]:,} of the {split} images "
                "are passed over. If it is a class, add 1 to every label."
            )
    notes += [
        f"The text {label!r} is taken as a class. If it marks missing labels, remove those images."
        for label in MISSING_AS_TEXT
        if label in train
    ]
    return labels


def _minus_one_is_a_class(labels: Collection[Label]) -> bool:
    """It is among other negative labels, and as one of two, such as -1 and 1."""
    negative = [label for label in labels if isinstance(label, int) and label < 0]
    return UNLABELLED in labels and (len(negative) > 1 or len(labels) == 2)


def _one_each(labels: Any, images: int, where: object) -> np.ndarray:
    """A flat array, with no label missing."""
    remedy = "give one number or name an image"
    # As objects at first, since NumPy would turn a NaN among names into the name "nan".
    labels = np.array(labels, object) if isinstance(labels, list | tuple) else np.asarray(labels)
    if labels.shape not in ((images,), (images, 1)):
        raise ValueError(
            f"{where} has labels of shape {labels.shape} for {images} images: {remedy}"
        )
    labels = labels.ravel()
    missing = pd.isna(labels).any()
    if labels.dtype == object and not missing:
        if any(isinstance(label, list | tuple | set | dict | np.ndarray) for label in labels):
            raise ValueError(f"{where} has lists or records as labels: {remedy}")
        labels = np.array(labels.tolist())
    if missing or (labels.dtype.kind in "SU" and 0 in np.char.str_len(np.char.strip(labels))):
        raise ValueError(f"{where} has missing labels: label those images, or remove them")
    return labels
