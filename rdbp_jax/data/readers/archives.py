"""Unpacks a zip or tar archive, so that it can be read as a folder."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any

from rdbp_jax.data.notes import passed_over
from rdbp_jax.data.readers import Job
from rdbp_jax.data.source import MOST_BYTES, MOST_IMAGES, refuse_beyond

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError)


def is_archive(file: Path) -> bool:
    return file.name.lower().endswith(SUFFIXES)


def unpack(file: Path, job: Job) -> None:
    """Write the archive's plain files and folders under ``job.scratch``."""
    try:
        if file.suffix.lower() == ".zip":
            with zipfile.ZipFile(file) as zipped:
                members = [(m.filename, m.file_size, m) for m in zipped.filelist if not m.is_dir()]
                _write(file, members, zipped.open, job)
                folders = [m.filename for m in zipped.filelist if m.is_dir()]
        else:
            with tarfile.open(file) as tar:
                _write(file, [(m.name, m.size, m) for m in tar if m.isfile()], tar.extractfile, job)
                folders = [m.name for m in tar if m.isdir()]
                links = [m.name for m in tar if m.issym() or m.islnk()]
                job.notes.extend(passed_over("Links in the archive", links))
                # The checksum lies at the very end, where tarfile never reads.
                while tar.fileobj.read(2**20):
                    pass
    except (*DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # The disk's fault, and not the archive's.
            raise
        raise ValueError(f"{file} is not a whole archive ({error}): download it again") from error
    for name in folders:  # The empty ones too, so that a class without images is noticed.
        _target(file, name.lstrip("/"), job).mkdir(parents=True, exist_ok=True)


def _target(file: Path, name: str, job: Job) -> Path:
    target = job.scratch.joinpath(*PurePosixPath(name.replace("\\", "/")).parts).resolve()
    if not target.is_relative_to(job.scratch.resolve()):
        raise ValueError(f"{file} has the member {name}, outside its folder: repack it")
    return target


def _write(
    file: Path,
    members: Sequence[tuple[str, int, Any]],
    open_member: Callable[[Any], IO[bytes] | None],
    job: Job,
) -> None:
    total = sum(size for _, size, _ in members)
    refuse_beyond(MOST_IMAGES, len(members), "files", file)
    refuse_beyond(MOST_BYTES, total, "bytes unpacked", file)
    job.scratch.mkdir()
    if total > shutil.disk_usage(job.scratch).free:
        raise OSError(28, f"unpacking it needs {total / 1e9:.1f} GB")
    with job.progress("Unpacking", total, "B") as bar:
        for name, size, member in members:
            target = _target(file, name, job)
            target.parent.mkdir(parents=True, exist_ok=True)
            source = open_member(member)
            assert source is not None
            with source, target.open("wb") as stream:
                shutil.copyfileobj(source, stream, 2**20)
            bar.update(size)
