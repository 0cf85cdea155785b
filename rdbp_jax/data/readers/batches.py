"""ImageNet32 and CIFAR: batches of flat images in colour planes, as npz, pickles or records."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rdbp_jax.data.labels import Label, natural
from rdbp_jax.data.notes import listed, passed_over
from rdbp_jax.data.pickles import load_pickle
from rdbp_jax.data.pixels import as_pixels, fit, from_planes
from rdbp_jax.data.readers import Contents, Job, Part
from rdbp_jax.data.source import MOST_BYTES_A_FILE, refuse_beyond

TRAIN = re.compile(r"train(\.bin)?|(train_)?data_batch_[0-9]+(\.npz|\.bin)?")
TEST = re.compile(r"(test|test_batch|val_data)(\.npz|\.bin)?")
RECORD_PIXELS = 3 * 32 * 32
OFFICIAL_BATCHES, OFFICIAL_BATCH_IMAGES = 10, 128_116
OWN_DATA = "save your own data with np.savez('train.npz', images=..., labels=...)"


def batches_among(files: Sequence[Path]) -> list[Path]:
    """None unless one trains, since a stray file may well be named ``test``."""
    train = [file for file in files if TRAIN.fullmatch(file.name)]
    return train and train + [file for file in files if TEST.fullmatch(file.name)]


def read_batches(root: Path, files: Sequence[Path], job: Job) -> Contents:
    train = sorted((file for file in files if TRAIN.fullmatch(file.name)), key=natural)
    tests = [file for file in files if TEST.fullmatch(file.name)]
    for file in train:
        if (file.parent, file.suffix) != (train[0].parent, train[0].suffix):
            raise ValueError(
                f"{train[0]} and {file} belong to two data sets, or two copies of one: "
                "give a folder with only one"
            )
    _refuse_gaps(train)
    # A test file of the same form, the nearest one first.
    tests = [file for file in tests if file.suffix == train[0].suffix]
    ordered = train + sorted(tests, key=lambda file: file.parent != train[0].parent)[:1]
    unused = (file.relative_to(root).as_posix() for file in files if file not in ordered)
    job.notes.extend(passed_over("Further test files", unused))

    def parts() -> Iterator[Part]:
        for file in ordered:
            images, labels = _load(file)
            yield Part(fit(images, job.size), labels, file not in train, file)

    return Contents(sum(map(count_images, ordered)), parts(), _names(train[0].parent))


def _refuse_gaps(train: Sequence[Path]) -> None:
    numbers = {int(match[0]) for file in train if (match := re.search("[0-9]+", file.name))}
    is_imagenet = train[0].name.startswith("train_data")
    official = is_imagenet and count_images(train[0]) >= OFFICIAL_BATCH_IMAGES
    last = max(numbers | {OFFICIAL_BATCHES if official else 0})
    if missing := next((n for n in range(1, last + 1) if n not in numbers), None):
        name = re.sub("[0-9]+", str(missing), train[0].name)
        raise ValueError(f"{train[0].with_name(name)} is missing: download or unpack it again")


def count_images(file: Path) -> int:
    """About how many images a batch holds, without loading it."""
    size = file.stat().st_size
    if file.suffix == ".npz":
        try:
            with zipfile.ZipFile(file) as archive:
                size = sum(member.file_size for member in archive.infolist())
        except zipfile.BadZipFile as error:
            raise _damaged(file, error) from error
    refuse_beyond(MOST_BYTES_A_FILE, size, "bytes", file)
    return size // RECORD_PIXELS


def _load(file: Path) -> tuple[np.ndarray, Any]:
    batch = _fields(file)
    label_name = "fine_labels" if batch.get("fine_labels") is not None else "labels"
    if "data" not in batch or label_name not in batch:
        raise ValueError(
            f"{file} holds {listed(batch) or 'no named arrays'}, where a batch of CIFAR or "
            f"ImageNet32 has `data` and `labels`: {OWN_DATA}"
        )
    images = from_planes(np.asarray(batch["data"]), file)
    if images.dtype.kind not in "iu":
        raise ValueError(f"{file} holds {images.dtype}, where a batch has 8-bit pixels: {OWN_DATA}")
    return as_pixels(images, file), batch[label_name]


def _fields(file: Path) -> dict[str, Any]:
    if not file.suffix:
        batch = load_pickle(file)
        return batch if isinstance(batch, dict) else {}
    try:
        if file.suffix == ".npz":
            with np.load(file) as archive:
                return {n: archive[n] if n in ("data", "labels") else None for n in archive.files}
        # CIFAR-100 has a coarse label before the fine one, and CIFAR-10 one label.
        label_bytes = 1 if "batch" in file.name else 2
        records = np.fromfile(file, np.uint8).reshape(-1, label_bytes + RECORD_PIXELS)
        return {"data": records[:, label_bytes:], "labels": records[:, label_bytes - 1]}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise _damaged(file, error) from error


def _names(folder: Path) -> dict[Label, str]:
    """CIFAR-100's class names."""
    if (meta := folder / "meta").is_file():
        found = load_pickle(meta)
        return dict(enumerate(found.get("fine_label_names", []) if isinstance(found, dict) else []))
    if (text := folder / "fine_label_names.txt").is_file():
        return dict(enumerate(text.read_text(encoding="utf-8-sig").split()))
    return {}


def _damaged(file: Path, reason: object) -> ValueError:
    return ValueError(f"{file} is not a whole batch of images ({reason}): get or save it again")
