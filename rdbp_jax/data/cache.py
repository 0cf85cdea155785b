"""Converts a slow source once, into a file a class and split that is then memory-mapped."""

import collections
import contextlib
import hashlib
import json
import math
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from rdbp_jax.data.decoding import Decoder
from rdbp_jax.data.labels import Label, natural, ranked, rows_by_label
from rdbp_jax.data.progress import shows_bars
from rdbp_jax.data.readers import Job, Part, Reader
from rdbp_jax.data.source import MOST_BYTES, MOST_CLASSES, MOST_IMAGES, Source, refuse_beyond
from rdbp_jax.files import locked

LAYOUT = 2  # Raise it when a reader's output changes, and every source is converted again.
INDEX = "index.json"


def cache_root(given: str | os.PathLike[str] | None = None) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "rdbp_jax")
    return Path(given or default).expanduser().absolute()


def converted(reader: Reader, decoder: Decoder, root: Path, quiet: bool) -> Source:
    """The cached form of a reader's images, made now unless its files are as they were."""
    name = _digest([reader.path, decoder.size]) + ("" if decoder.reduce_jpegs else "-full")
    folder, draft = root / "data" / name, root / "data" / f"{name}.draft"
    stats = ((file, file.stat()) for file in reader.files)
    stamp = _digest([LAYOUT, *((f, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for f, s in stats)])
    if source := _open(folder, stamp, reader):
        return source
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with locked(folder.with_suffix(".lock")), contextlib.ExitStack() as cleanup:
            # Another process may have done it while this one waited.
            if not _open(folder, stamp, reader):
                shutil.rmtree(draft, ignore_errors=True)
                cleanup.callback(shutil.rmtree, draft, ignore_errors=True)
                _convert(reader, decoder, draft, stamp, quiet)
                shutil.rmtree(folder, ignore_errors=True)
                (draft / "converted").rename(folder)
    except OSError as error:
        raise OSError(
            f"cannot convert {reader.path} into {root} ({error}): "
            "make room, or choose another --cache_dir"
        ) from error
    return _Cached(folder, reader)


class _Cached(Source):
    def __init__(self, folder: Path, reader: Reader) -> None:
        index = json.loads((folder / INDEX).read_bytes())
        self.label, self.stamp = reader.label, index["stamp"]
        self.image_shape, self.dtype = tuple(index["image_shape"]), np.dtype(index["dtype"])
        self.sizes, self.own_tests = index["sizes"], index["own_tests"]
        self.class_names = index["class_names"]
        self.notes, self.reduced_jpegs = [*index["notes"], *reader.notes], index["reduced_jpegs"]
        self._files = [folder / name for name in index["files"]]

    def is_whole(self) -> bool:
        image_bytes = math.prod(self.image_shape) * self.dtype.itemsize
        return [f.stat().st_size for f in self._files] == [image_bytes * n for n in self.sizes]

    def read(self, class_id: int, examples: np.ndarray) -> np.ndarray:
        shape = self.sizes[class_id], *self.image_shape
        return np.asarray(np.memmap(self._files[class_id], self.dtype, "r", shape=shape))[examples]


def _open(folder: Path, stamp: str, reader: Reader) -> Source | None:
    try:
        source = _Cached(folder, reader)
        return source if source.stamp == stamp and source.is_whole() else None
    except (OSError, ValueError, KeyError):
        return None


def _convert(reader: Reader, decoder: Decoder, draft: Path, stamp: str, quiet: bool) -> None:
    (draft / "converted").mkdir(parents=True)
    options = {"file": sys.stdout, "disable": quiet, "mininterval": 0.1 if shows_bars() else 10}

    def progress(verb: str, total: int, unit: str) -> tqdm:
        return tqdm(None, f"{verb} {reader.label}", total, unit=unit, unit_scale=True, **options)

    job = Job(decoder, draft / "unpacked", progress, [])
    contents = reader.open(job)
    refuse_beyond(MOST_IMAGES, contents.images, "images", reader.path)
    expected_bytes = contents.images * math.prod(job.size) * 3
    refuse_beyond(MOST_BYTES, expected_bytes, "bytes at this --image_size", reader.path)
    if expected_bytes > shutil.disk_usage(draft).free:
        raise OSError(f"it needs {expected_bytes / 1e9:.1f} GB")
    writer = _Writer(draft / "converted", reader.path)
    with progress("Converting", contents.images, " images") as bar:
        for part in contents.parts:
            writer.add(part)
            bar.update(len(part.images))
    index = writer.finish(contents.names, job.notes)
    # A note names an archive's member by the archive, since the unpacked files do not last.
    unpacked = str(job.scratch.resolve())
    notes = dict.fromkeys(
        n.replace(unpacked, reader.path.name) for n in job.notes + decoder.notes()
    )
    index |= {"stamp": stamp, "notes": list(notes), "reduced_jpegs": decoder.has_reduced}
    (draft / "converted" / INDEX).write_text(json.dumps(index))


class _Writer:
    """Appends images to their class's file as they come, so that memory stays small."""

    def __init__(self, folder: Path, origin: Path) -> None:
        self._folder, self._origin = folder, origin
        self._files: dict[Label, Path] = {}
        self._counts: dict[bool, collections.Counter[Label]] = {
            test: collections.Counter() for test in (False, True)
        }
        self._places: dict[Label, list[tuple[bool, str]]] = collections.defaultdict(list)
        self._blank = np.zeros(0)

    def add(self, part: Part) -> None:
        blank = part.images[:0].copy()
        if self._files and (blank.shape, blank.dtype) != (self._blank.shape, self._blank.dtype):
            raise ValueError(
                f"the images of {part.origin} differ in shape or type from those before them: "
                "save them all alike"
            )
        self._blank = blank
        for label, rows in rows_by_label(part.labels, len(part.images), part.origin).items():
            file = self._files.setdefault(label, self._folder / f"{len(self._files)}.raw")
            refuse_beyond(MOST_CLASSES, len(self._files), "classes", self._origin)
            with file.open("ab") as stream:
                stream.write(np.ascontiguousarray(part.images[rows]).data)
            self._counts[part.test][label] += len(rows)
            if part.keys is not None:
                self._places[label] += [(part.test, part.keys[row]) for row in rows]

    def finish(self, names: dict[Label, str], notes: list[str]) -> dict[str, Any]:
        train, test = self._counts[False], self._counts[True]
        labels = ranked(train, test, self._origin, notes)
        for label, file in self._files.items():
            if places := self._places.get(label):
                order = sorted(
                    range(len(places)), key=lambda i: (places[i][0], natural(places[i][1]))
                )
                np.fromfile(file, np.uint8).reshape(len(places), -1)[order].tofile(file)
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())
        return {
            "image_shape": self._blank.shape[1:],
            "dtype": self._blank.dtype.str,
            "files": [self._files[label].name for label in labels],
            "sizes": [train[label] + test[label] for label in labels],
            "own_tests": [test[label] for label in labels] if test else None,
            "class_names": [names.get(label, str(label)) for label in labels],
        }


def _digest(items: list[Any]) -> str:
    return hashlib.sha256(ascii(items).encode()).hexdigest()[:16]
