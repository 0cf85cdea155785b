"""Tells which format a path holds."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rdbp_jax.data.dohare import DohareFolder, is_class_file
from rdbp_jax.data.readers import (
    Contents,
    Job,
    Part,
    Reader,
    archives,
    batches,
    folders,
    parquet,
    tfds,
)
from rdbp_jax.data.source import MOST_IMAGES, refuse_beyond

DEEPEST = 8


def recognise(path: Path) -> Reader | Path:
    """The reader that converts ``path``, or the folder of class files that needs none."""
    if not path.exists():
        raise ValueError(f"{path} does not exist: give --data a folder, an archive or tfds:NAME")
    # A file keeps the name it was given: in a download cache it may be a link to a bare hash.
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    if path.is_file() and archives.is_archive(path):
        label = path.name.partition(".")[0]
        return Reader(path, label, [path], functools.partial(_read_archive, path))
    if path.is_file() and is_class_file(path):
        raise ValueError(f"{path} is one class: give the folder that holds them all")
    root = path if path.is_dir() else path.parent
    for folder in (path / "classes", path):  # The commonest case needs no walk.
        if folder.is_dir() and any(map(is_class_file, folder.iterdir())):
            return folder

    files = sorted(_walk(path), key=str) if path.is_dir() else [path]
    if infos := [file for file in files if file.name == tfds.INFO and _is_tfds(file)]:
        folder = _only(path, infos)
        inside = [file for file in files if file.parent == folder]
        return Reader(
            folder, _tfds_label(folder), inside, functools.partial(tfds.read_tfds, folder)
        )
    if found := [file for file in files if is_class_file(file)]:
        return _only(path, found)
    for found, read in (
        (batches.batches_among(files), batches.read_batches),
        (list(filter(parquet.is_parquet, files)), functools.partial(parquet.read_parquet, root)),
        (list(filter(folders.is_image, files)), functools.partial(folders.read_folders, root)),
    ):
        if found:
            return Reader(path, path.name, found, functools.partial(read, found))
    if found := sorted(filter(archives.is_archive, files)):
        raise ValueError(f"{path} holds only archives: name one, as in --data={found[0]}")
    raise ValueError(
        f"{path} holds no images in a known layout: give classes/N.npy, the training batches of "
        "ImageNet32 or CIFAR, a folder of images a class, parquet files or a prepared TFDS folder"
    )


def _walk(root: Path) -> Iterator[Path]:
    """Every file, through links too, but not hidden ones or those of our own workdirs."""

    def refuse(error: OSError) -> None:
        raise ValueError(f"{error.filename} cannot be listed ({error.strerror}): fix or move it")

    count = 0
    for name, subfolders, files in os.walk(root, onerror=refuse, followlinks=True):
        folder = Path(name)
        loops = folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())
        if loops or "run.json" in files or len(folder.parts) - len(root.parts) > DEEPEST:
            subfolders.clear()
            continue
        subfolders[:] = [s for s in subfolders if s[0] != "." and s not in ("__MACOSX", "@eaDir")]
        refuse_beyond(MOST_IMAGES, count := count + len(files), "files or more", root)
        yield from (folder / file for file in files if not file.startswith("."))


def _only(path: Path, files: list[Path]) -> Path:
    first, *others = sorted({file.parent for file in files})
    if others:
        raise ValueError(f"{path} holds several data sets, {first} and {others[0]}: give one")
    return first


def _is_tfds(info: Path) -> bool:
    # Hugging Face writes a file of the same name.
    return info.with_name("features.json").exists()


def _tfds_label(folder: Path) -> str:
    """TFDS keeps a data set in NAME/[CONFIG/]VERSION."""
    if not folder.name.replace(".", "").isdigit():
        return folder.name
    named = folder.parent
    return f"{named.parent.name}/{named.name}" if named.name[:1].isdigit() else named.name


def _read_archive(file: Path, job: Job) -> Contents:
    def named_by_archive(error: ValueError) -> ValueError:
        return ValueError(str(error).replace(str(job.scratch.resolve()), str(file)))

    def parts(contents: Contents) -> Iterator[Part]:
        try:
            yield from contents.parts
        except ValueError as error:
            raise named_by_archive(error) from error

    archives.unpack(file, job)
    try:
        inner = recognise(job.scratch)
        contents = _read_classes(inner, job) if isinstance(inner, Path) else inner.open(job)
    except ValueError as error:
        raise named_by_archive(error) from error
    return Contents(contents.images, parts(contents), contents.names)


def _read_classes(folder: Path, job: Job) -> Contents:
    source = DohareFolder(folder, job.size)

    def part(class_id: int, size: int) -> Part:
        images = source.read(class_id, np.arange(size))
        images = images.astype(np.float32) if images.dtype.kind == "f" else images
        return Part(images, [class_id] * size, False, source.place(class_id))

    return Contents(sum(source.sizes), (part(*item) for item in enumerate(source.sizes)))
