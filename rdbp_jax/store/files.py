"""Replacing a file so that a reader, or a crash, sees the old one or the new one whole."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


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
