"""Locking and replacing files, so that other processes and crashes see them whole."""

import contextlib
import errno
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import filelock
import numpy as np

# The files in which a benchmark may describe its data to the report and to `load`.
EXAMPLES, SCALE = "examples.npz", "scale.npz"

Arrays = dict[str, np.ndarray]

NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
# A flipped bit in a zip's headers can pass for a password, a compression or a name in any encoding.
DAMAGED_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


class Busy(Exception):
    """Another process holds the lock."""


@contextlib.contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold the lock file ``path``. Without ``wait``, raise `Busy` if it is taken."""
    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=-1 if wait else 0)
    except filelock.Timeout:
        raise Busy(path) from None
    except (OSError, NotImplementedError) as error:
        if isinstance(error, OSError) and error.errno not in NO_LOCKS:
            raise
        raise ValueError(
            f"the file system of {path} has no working locks, so two processes could mix their "
            "files: put --workdir and --cache_dir on another, or have it mounted with flock"
        ) from error
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write, which then takes the place of ``path``. The caller holds the lock."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(
            f"cannot write {path} ({error.strerror or error}): "
            "put that right, and the same command goes on"
        ) from error
    finally:
        draft.unlink(missing_ok=True)


def write_arrays(path: Path, arrays: Arrays) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        pack_arrays(file, arrays)


def pack_arrays(file: IO[bytes], arrays: Arrays) -> None:
    np.savez_compressed(file, **arrays)  # type: ignore[arg-type]


def read_arrays(file: Path | IO[bytes]) -> Arrays:
    with np.load(file) as archive:
        return dict(archive)
