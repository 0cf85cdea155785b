"""One run's Orbax checkpoints. The step is the number of finished tasks.

Each is one zip file, since clusters limit the number of files. Step 0 is an empty one: it says that
the run has begun, and a run's first state follows from its seed.

Orbax only ever sees a copy in a temporary folder. It takes the brackets in a path for a pattern
and its backslashes for separators, and then writes a checkpoint that it cannot read.
"""

import contextlib
import errno
import hashlib
import io
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from rdbp_jax.files import DAMAGED_ZIP, Arrays, replacing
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
        """Newest first. A file gets its number only once it is complete and has been read."""
        return checkpoint_steps(self.folder)

    def begin(self) -> None:
        self.discard_after(-1)
        self.folder.mkdir(exist_ok=True)
        with replacing(self._zip(0)) as draft:
            zipfile.ZipFile(draft, "w").close()

    def save(self, step: int, tree: Any) -> None:
        if step <= max(self.steps(), default=-1):
            raise OSError(f"cannot save step {step}: {self.folder} holds a later one")
        arrays = {name: np.asarray(leaf) for name, leaf in _named(tree).items() if leaf.size}
        with self._scratch("save") as scratch:
            _require_room(scratch, sum(array.nbytes for array in arrays.values()))
            with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as writer:
                writer.save(scratch / TREE, arrays)
            if _contents(_restored(scratch)) != _contents(arrays):
                raise OSError("Orbax did not read back what it wrote")
            self._adopt(scratch, step)
        for old in self.steps()[KEPT_STEPS:]:
            self._remove(old)

    def read(self, step: int) -> Arrays:
        """The saved arrays, by their paths in the tree."""
        with self._scratch("read") as scratch:
            if not self._copy_out(step, scratch):
                raise Damaged(self._zip(step))
            tree = scratch / TREE
            # Release 0.2.0, under a path with brackets, left the arrays one folder further down.
            if not (tree / "manifest.ocdbt").exists():
                if not (tree / "ocdbt.process_0").exists():
                    raise Damaged(self._zip(step))
                shutil.copytree(tree / "ocdbt.process_0", tree, dirs_exist_ok=True)
            return _restored(scratch)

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
                self._remove(later)

    def _zip(self, step: int) -> Path:
        return self.folder / f"{step}.zip"

    def _remove(self, step: int) -> None:
        if (unzipped := self.folder / str(step)).exists():
            shutil.rmtree(unzipped)
        self._zip(step).unlink(missing_ok=True)

    def _adopt(self, written: Path, step: int) -> None:
        files = [f.relative_to(written) for f in sorted(written.rglob("*")) if f.is_file()]
        # Orbax restores flipped bits without a word, so each file's digest is kept beside it.
        digests = {file.as_posix(): _digest(written / file) for file in files}
        self.folder.mkdir(exist_ok=True)
        # A kill leaves a draft, which no later step's would replace.
        for draft in self.folder.glob(".*.draft"):
            draft.unlink()
        with replacing(self._zip(step)) as draft, zipfile.ZipFile(draft, "w") as archive:
            archive.writestr(DIGESTS, json.dumps(digests, indent=2))
            for name in digests:
                archive.write(written / name, name)

    def _copy_out(self, step: int, scratch: Path) -> bool:
        """Whether the checkpoint holds what was written."""
        try:
            if self._zip(step).exists():
                # From memory, where an offset that points nowhere is no fault of the disk.
                zipfile.ZipFile(io.BytesIO(self._zip(step).read_bytes())).extractall(scratch)
            else:
                shutil.copytree(self.folder / str(step), scratch, dirs_exist_ok=True)
            digests = json.loads((scratch / DIGESTS).read_bytes())
            return all(_digest(scratch / name) == digest for name, digest in digests.items())
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, *DAMAGED_ZIP):
            return False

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
