"""Turns on JAX's persistent compilation cache, unless the user has set it up, and repairs it."""

import contextlib
import os
from pathlib import Path

import filelock
import jax
from jax._src import compilation_cache as cache_format
from jax.experimental.compilation_cache import compilation_cache

MOST_BYTES = 2**30
LOCK_SECONDS = 10


def use_compile_cache(root: Path) -> None:
    folder, in_use = root / "compiled", jax.config.values["jax_compilation_cache_dir"]
    if in_use not in (None, str(folder)):
        return
    # Where the folder cannot be made, every start compiles, and nothing else is lost.
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if in_use is None:
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", MOST_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.25)
            # JAX looks for a cache only at its first compilation, which may have passed.
            compilation_cache.reset_cache()
        _remove_damaged_entries(folder)


def _remove_damaged_entries(folder: Path) -> None:
    """JAX writes an entry in place and then its time of use, so a kill leaves half of the two.

    It never replaces an entry that it cannot read, and one without a time stops all later writes.
    """
    # This file's time is that of the newest entry checked, so that a start reads only new ones.
    stamp = folder / ".checked"
    checked = stamp.stat().st_mtime_ns if stamp.exists() else 0
    written = {entry: entry.stat().st_mtime_ns for entry in folder.glob("*-cache")}

    def is_whole(entry: Path) -> bool:
        return _time_file(entry).exists() and (written[entry] < checked or _unpacks(entry))

    for entry in written:
        if not is_whole(entry):
            # Another process may be writing it, and then holds this lock of JAX's.
            with filelock.FileLock(folder / ".lockfile", timeout=LOCK_SECONDS):
                if not is_whole(entry):
                    entry.unlink(missing_ok=True)
                    _time_file(entry).unlink(missing_ok=True)
    newest = max(written.values(), default=checked)
    stamp.touch()
    os.utime(stamp, ns=(newest, newest))


def _time_file(entry: Path) -> Path:
    return entry.with_name(entry.name.removesuffix("-cache") + "-atime")


def _unpacks(entry: Path) -> bool:
    # JAX picks the compression by what is installed, in a function that it may one day rename.
    unpack = getattr(cache_format, "decompress_executable", bytes)
    try:
        return bool(unpack(entry.read_bytes()))
    except Exception:  # Each compression library has its own kind of error.
        return False
