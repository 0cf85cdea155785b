"""Lists the files under a folder, and tells which of them a reader leaves out."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from rdbp_jax.data.notes import passed_over
from rdbp_jax.data.source import MOST_IMAGES, refuse_beyond
from rdbp_jax.data.split_names import split_of

DEEPEST = 8


class Listing(NamedTuple):
    root: Path
    files: list[Path]
    folders: list[Path]

    def all_but(self, used: Collection[Path]) -> list[str]:
        """Notes on every other file and folder. Among image folders, any might be a class."""
        filled = {above for folder in {file.parent for file in used} for above in _upwards(folder)}
        bare = [f for f in self.folders if f not in filled and f.parent in filled]
        others = [file for file in self._unused(used) if file.parent in filled]
        return [
            *passed_over("Folders in which no images were found", self._named(bare)),
            *passed_over("Files of other kinds", self._named(others)),
        ]

    def splits_but(self, used: Collection[Path]) -> list[str]:
        """A note on the other files whose paths name a split."""
        names = [name for name in self._named(self._unused(used)) if split_of(name)]
        return passed_over("Files in another form than the rest", names)

    def _unused(self, used: Collection[Path]) -> set[Path]:
        return set(self.files).difference(used)

    def _named(self, paths: Iterable[Path]) -> list[str]:
        return sorted(path.relative_to(self.root).as_posix() for path in paths)


def list_files(root: Path) -> Listing:
    """Every file, through links too, but not hidden ones or those of our own workdirs."""

    def refuse(error: OSError) -> None:
        raise ValueError(f"{error.filename} cannot be listed ({error.strerror}): fix or move it")

    files: list[Path] = []
    folders = []
    for name, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        folders.append(folder := Path(name))
        loops = folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())
        if loops or "run.json" in names or len(folder.parts) - len(root.parts) > DEEPEST:
            subfolders.clear()
            continue
        subfolders[:] = [s for s in subfolders if s[0] != "." and s not in ("__MACOSX", "@eaDir")]
        files += (folder / file for file in names if not file.startswith("."))
        refuse_beyond(MOST_IMAGES, len(files), "files or more", root)
    # A dangling link is listed as a file. With no suffix, it was probably a class or a split.
    refuse_dangling(file for file in files if not file.suffix)
    return Listing(root, sorted(files, key=str), folders)


def refuse_dangling(files: Iterable[Path]) -> None:
    for file in files:
        if file.is_symlink() and not file.exists():
            raise ValueError(
                f"{file} is a link to {file.readlink()}, which does not exist: restore that, or "
                "remove the link"
            )


def _upwards(folder: Path) -> list[Path]:
    return [folder, *folder.parents]
