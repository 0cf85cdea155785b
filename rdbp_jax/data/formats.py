"""Tells which format a path holds."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from rdbp_jax.data.dohare import DohareFolder, is_class_file
from rdbp_jax.data.listing import Listing, list_files, refuse_dangling
from rdbp_jax.data.readers import (
    Contents,
    Job,
    Part,
    Reader,
    archives,
    batches,
    folders,
    npz,
    parquet,
    tfds,
)


def recognise(path: Path) -> Reader | Path:
    """The reader that converts ``path``, or the folder of class files that needs none."""
    refuse_dangling([path])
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

    listing = list_files(path) if path.is_dir() else Listing(root, [path], [])
    files = listing.files
    if infos := [file for file in files if file.name == tfds.INFO and _is_tfds(file)]:
        folder = _only(path, infos)
        inside = [file for file in files if file.parent == folder]
        refuse_dangling(inside)
        return Reader(
            folder, _tfds_label(folder), inside, functools.partial(tfds.read_tfds, folder)
        )
    if found := [file for file in files if is_class_file(file)]:
        return _only(path, found)

    def reader(found: list[Path], read: Callable[..., Contents], notes: list[str]) -> Reader:
        refuse_dangling(found)
        return Reader(path, path.name, found, functools.partial(read, root, found), notes)

    if found := batches.batches_among(files):
        return reader(found, batches.read_batches, listing.splits_but(found))
    arrays = list(filter(npz.is_npz, files))
    tables, images = list(filter(parquet.is_parquet, files)), list(filter(folders.is_image, files))
    # Beside other data, an npz file under any other name is likelier to hold statistics.
    if any(file.stem == "train" for file in arrays) or (arrays and not tables and not images):
        return reader(arrays, npz.read_npz, listing.splits_but(arrays))
    if tables:
        return reader(tables, parquet.read_parquet, listing.splits_but(tables))
    if images:
        return reader(images, folders.read_folders, listing.all_but(images))
    if found := sorted(filter(archives.is_archive, files)):
        raise ValueError(f"{path} holds only archives: name one, as in --data={found[0]}")
    raise ValueError(
        f"{path} holds no images in a known layout: give classes/N.npy, the training batches of "
        "ImageNet32 or CIFAR, a folder of images a class, npz or parquet files, or a prepared "
        "TFDS folder"
    )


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
        job.notes.extend([] if isinstance(inner, Path) else inner.notes)
    except ValueError as error:
        raise named_by_archive(error) from error
    return Contents(contents.images, parts(contents), contents.names)


def _read_classes(folder: Path, job: Job) -> Contents:
    source = DohareFolder(folder, job.size)
    job.notes.extend(source.notes)

    def part(class_id: int, size: int) -> Part:
        images = source.read(class_id, np.arange(size))
        images = images.astype(np.float32) if images.dtype.kind == "f" else images
        return Part(images, [class_id] * size, False, source.place(class_id))

    return Contents(sum(source.sizes), (part(*item) for item in enumerate(source.sizes)))
