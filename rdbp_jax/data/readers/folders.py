"""Image files in a folder a class, with or without splits. Tiny ImageNet is one."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from rdbp_jax.data.labels import natural
from rdbp_jax.data.readers import Contents, Job, Part
from rdbp_jax.data.readers.class_folders import ANNOTATIONS, sort_images

# Those that cannot be decoded are listed too, so that they are refused and not passed over.
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm"}
SUFFIXES |= {".pgm", ".pbm", ".pnm", ".heic", ".avif"}


def is_image(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES or file.name == ANNOTATIONS


def read_folders(root: Path, files: Sequence[Path], job: Job) -> Contents:
    train, test = sort_images(root, [file for file in files if file.name != ANNOTATIONS], job.notes)

    def parts() -> Iterator[Part]:
        with ThreadPoolExecutor() as pool:
            for is_test, classes in ((False, train), (True, test)):
                for name, members in classes.items():
                    members = sorted(members, key=natural)
                    for start in range(0, len(members), job.part_images):
                        some = members[start : start + job.part_images]
                        pixels = np.stack(list(pool.map(job.decoder.decode, some, some)))
                        yield Part(pixels, [name] * len(some), is_test, root)

    return Contents(sum(map(len, [*train.values(), *test.values()])), parts())
