"""One run's Orbax checkpoints. The step is the number of finished tasks."""

import errno
import hashlib
import json
import os
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from rdbp_jax.store.files import replacing
from rdbp_jax.store.snapshots import Arrays

DIGESTS = "digests.json"
SPARE_BYTES = 2**20


class Damaged(Exception):
    """A checkpoint is unfinished, or does not hold what was written."""


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()

    def steps(self) -> list[int]:
        """Newest first. Orbax gives a folder its number only once it is complete."""
        folders = self.folder.glob("[0-9]*")
        return sorted((int(f.name) for f in folders if f.name.isdigit()), reverse=True)

    def save(self, step: int, tree: Any) -> None:
        arrays = {name: np.asarray(leaf) for name, leaf in _named(tree).items() if leaf.size}
        try:
            self._require_room(sum(array.nbytes for array in arrays.values()))
            with self._manager() as manager:
                saved = manager.save(step, args=ocp.args.StandardSave(arrays))
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as the latter.
            reason = str(error).partition("[source locations")[0].strip()
            raise OSError(
                f"cannot save a checkpoint in {self.folder} ({reason}): "
                "put that right, and the same command goes on"
            ) from error
        if not saved:
            raise OSError(f"cannot save step {step}: {self.folder} holds a later one")
        # Orbax restores flipped bits without a word, so each file's digest is kept beside it.
        folder = self.folder / str(step)
        files = (file for file in sorted(folder.rglob("*")) if file.is_file())
        digests = {file.relative_to(folder).as_posix(): _digest(file) for file in files}
        with replacing(folder / DIGESTS) as draft:
            draft.write_text(json.dumps(digests, indent=2))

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
        with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as reader:
            return {k: np.asarray(v) for k, v in reader.restore(folder / "default").items()}

    def restore(self, step: int, like: Any) -> Any:
        """The tree that was saved, which must have the structure and shapes of ``like``."""
        arrays, wanted = self.read(step), _named(like)
        # Orbax cannot store an empty array.
        arrays |= {name: np.zeros(x.shape, x.dtype) for name, x in wanted.items() if not x.size}
        if different := sorted(_signature(arrays) ^ _signature(wanted)):
            raise ValueError(
                f"{self.folder} was written by another model, optimizer or method (they differ in "
                f"{different[0][0]}): undo that change, or choose another workdir"
            )
        return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in wanted])

    def discard_after(self, step: int) -> None:
        """Orbax will not save below its latest step, even if that one is damaged."""
        for later in self.steps():
            if later > step:
                shutil.rmtree(self.folder / str(later))

    def _require_room(self, size: int) -> None:
        """A disk that fills under TensorStore makes each of its threads print a traceback."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(self.folder).free < size + SPARE_BYTES:
            raise OSError(os.strerror(errno.ENOSPC))

    def _manager(self) -> ocp.CheckpointManager:
        options = ocp.CheckpointManagerOptions(
            max_to_keep=2, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        return ocp.CheckpointManager(self.folder, options=options)


def _named(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _signature(arrays: dict[str, Any]) -> set[tuple[str, tuple[int, ...], str]]:
    return {(name, tuple(x.shape), str(x.dtype)) for name, x in arrays.items()}


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
