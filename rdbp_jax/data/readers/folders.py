"""Image files in a folder a class, with or without splits above them. Tiny ImageNet is one."""

import collections
import csv
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from rdbp_jax.data.labels import natural, split_of
from rdbp_jax.data.pixels import decode
from rdbp_jax.data.readers import Contents, Job, Part

# Those that cannot be decoded are listed too, so that they are refused and not passed over.
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm"}
SUFFIXES |= {".pgm", ".heic", ".avif"}
ANNOTATIONS = "val_annotations.txt"

Folders = dict[str, list[Path]]


def is_image(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES or file.name == ANNOTATIONS


def read_folders(root: Path, files: Sequence[Path], job: Job) -> Contents:
    images = [file for file in files if file.name != ANNOTATIONS]
    top = _by_subfolder(root, images)
    while len(top) == 1:  # An archive's own folder, or a lone `train`.
        root /= next(iter(top))
        top = _by_subfolder(root, top[root.name])
    if not top:
        raise ValueError(f"{root} has no folder for each class: sort its images as CLASS/NAME.jpg")
    train, test = _splits(root, top)

    def parts() -> Iterator[Part]:
        with ThreadPoolExecutor() as pool:
            for is_test, classes in ((False, train), (True, test)):
                for name, members in classes.items():
                    members = sorted(members, key=natural)
                    for start in range(0, len(members), job.part_images):
                        some = members[start : start + job.part_images]
                        pixels = np.stack(list(pool.map(lambda f: decode(f, job.size, f), some)))
                        yield Part(pixels, [name] * len(some), is_test, root)

    return Contents(sum(map(len, [*train.values(), *test.values()])), parts())


def _splits(root: Path, top: Folders) -> tuple[Folders, Folders]:
    """The training and the test images by class."""
    below = {name: _by_subfolder(root / name, top[name]) for name in top if split_of(name)}
    # CIFAR-100 has a class named train, which holds images where a split holds classes.
    trains = [name for name in below if split_of(name) == "train" and len(below[name]) > 1]
    if not trains:
        return top, {}
    if len(trains) > 1:
        raise ValueError(f"{root} has both {trains[0]} and {trains[1]}: keep one training folder")
    train = below[trains[0]]
    for split in ("test", "val"):
        for name in (name for name in below if split_of(name) == split):
            listing = root / name / ANNOTATIONS
            test = _annotated(listing, top[name]) if listing.is_file() else below[name]
            if test.keys() & train.keys():  # Otherwise it is unlabelled.
                return train, test
    return train, {}


def _by_subfolder(root: Path, files: Sequence[Path]) -> Folders:
    """Files that lie in ``root`` itself belong to no class."""
    groups: Folders = collections.defaultdict(list)
    depth = len(root.parts)
    for file in files:
        if len(file.parts) > depth + 1:
            groups[file.parts[depth]].append(file)
    return groups


def _annotated(listing: Path, files: Sequence[Path]) -> Folders:
    by_name = {file.name: file for file in files}
    groups: Folders = collections.defaultdict(list)
    with listing.open(encoding="utf-8-sig", errors="replace", newline="") as text:
        for number, row in enumerate(csv.reader(text, delimiter="\t"), 1):
            if not (fields := [field.strip() for field in row if field.strip()]):
                continue
            if len(fields) < 2 or fields[0] not in by_name:
                raise ValueError(
                    f"line {number} of {listing} must name an image beside it, once, then a tab "
                    "and its class: unpack the folder again"
                )
            groups[fields[1]].append(by_name.pop(fields[0]))
    return groups
