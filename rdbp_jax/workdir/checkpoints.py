"""One run's Orbax checkpoints. The step is the number of finished tasks.

Orbax only ever sees a copy in a temporary folder. It takes the brackets in a path for a pattern
and its backslashes for separators, and then writes a checkpoint that it cannot read.
"""

import contextlib
import errno
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from rdbp_jax.files import Arrays
from rdbp_jax.workdir.layout import checkpoint_steps

DIGESTS, TREE = "digests.json", "default"
KEPT_STEPS = 2
SPARE_BYTES = 2**20


class Damaged(Exception):
    """A checkpoint is unfinished, or does not hold what was written."""


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()

    def steps(self) -> list[int]:
        """Newest first. A folder gets its number only once it is complete and has been read."""
        return checkpoint_steps(self.folder)

    def save(self, step: int, tree: Any) -> None:
        if step <= max(self.steps(), default=-1):
            raise OSError(f"cannot save step {step}: {self.folder} holds a later one")
        arrays = {name: np.asarray(leaf) for name, leaf in _named(tree).items() if leaf.size}
        with self._scratch("save") as scratch:
            _require_room(scratch, sum(array.nbytes for array in arrays.values()))
            options = ocp.CheckpointManagerOptions(enable_async_checkpointing=False)
            with ocp.CheckpointManager(scratch, options=options) as manager:
                manager.save(step, args=ocp.args.StandardSave(arrays))
            if _contents(_restored(scratch / str(step))) != _contents(arrays):
                raise OSError("Orbax did not read back what it wrote")
            self._adopt(scratch / str(step))
        for old in self.steps()[KEPT_STEPS:]:
            shutil.rmtree(self.folder / str(old))

    def read(self, step: int) -> Arrays:
        """The saved arrays, by their paths in the tree."""
        folder = self.folder / str(step)
        try:
            digests = json.loads((folder / DIGESTS).read_bytes())
            intact = all(_digest(folder / name) == digest for name, digest in digests.items())
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
            intact = False
        if not intact:
            raise Damaged(folder)
        with self._scratch("read") as scratch:
            tree = shutil.copytree(folder, scratch / str(step)) / TREE
            # Release 0.2.0, under a path with brackets, left the arrays one folder further down.
            if not (tree / "manifest.ocdbt").exists():
                if not (tree / "ocdbt.process_0").exists():
                    raise Damaged(folder)
                shutil.copytree(tree / "ocdbt.process_0", tree, dirs_exist_ok=True)
            return _restored(tree.parent)

    def restore(self, step: int, like: Any, whole: bool = True) -> Any:
        """The tree that was saved, or a part of it, in the structure and shapes of ``like``."""
        wanted = _named(like)
        arrays = {name: x for name, x in self.read(step).items() if whole or name in wanted}
        # Orbax cannot store an empty array.
        arrays |= {name: np.zeros(x.shape, x.dtype) for name, x in wanted.items() if not x.size}
        if different := sorted(_signature(arrays) ^ _signature(wanted)):
            raise ValueError(
                f"{self.folder} was written by another model, optimizer or method (they differ in "
                f"{different[0][0]}): undo that change, or train the config afresh with --redo"
            )
        return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in wanted])

    def discard_after(self, step: int) -> None:
        """Make way for a run that goes on from ``step``, since the later ones are damaged."""
        for later in self.steps():
            if later > step:
                shutil.rmtree(self.folder / str(later))

    def _adopt(self, written: Path) -> None:
        """Copy a checkpoint in. It takes its number in one step, once it is all on the disk."""
        draft = self.folder / ".draft"
        shutil.rmtree(draft, ignore_errors=True)
        files = [f.relative_to(written) for f in sorted(written.rglob("*")) if f.is_file()]
        # Orbax restores flipped bits without a word, so each file's digest is kept beside it.
        digests = {file.as_posix(): _digest(written / file) for file in files}
        (written / DIGESTS).write_text(json.dumps(digests, indent=2))
        for file in [*files, Path(DIGESTS)]:
            (draft / file).parent.mkdir(parents=True, exist_ok=True)
            with (written / file).open("rb") as source, (draft / file).open("wb") as copy:
                shutil.copyfileobj(source, copy)
                copy.flush()
                os.fsync(copy.fileno())
        draft.rename(self.folder / written.name)

    @contextlib.contextmanager
    def _scratch(self, verb: str) -> Iterator[Path]:
        try:
            with tempfile.TemporaryDirectory(prefix="rdbp-") as scratch:
                yield Path(scratch)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as the latter.
            reason = str(error).partition("[source locations")[0].strip()
            raise OSError(
                f"cannot {verb} a checkpoint in {self.folder} ({reason}): "
                "put that right, and the same command goes on"
            ) from error


def _restored(step_folder: Path) -> Arrays:
    with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as reader:
        return {k: np.asarray(v) for k, v in reader.restore(step_folder / TREE).items()}


def _require_room(folder: Path, size: int) -> None:
    """A disk that fills under TensorStore makes each of its threads print a traceback."""
    if shutil.disk_usage(folder).free < size + SPARE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))


def _named(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _contents(arrays: Arrays) -> dict[str, bytes]:
    """Unlike the arrays themselves, these are equal even where a run has diverged to NaN."""
    return {name: hashlib.sha256(array.tobytes()).digest() for name, array in arrays.items()}


def _signature(arrays: dict[str, Any]) -> set[tuple[str, tuple[int, ...], str]]:
    return {(name, tuple(x.shape), str(x.dtype)) for name, x in arrays.items()}


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
