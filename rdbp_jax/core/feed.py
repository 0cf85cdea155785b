"""Brings a benchmark's data from the host to the device."""

import hashlib
import os
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np


class Chunk(NamedTuple):
    """The inputs of a few consecutive tasks, in buffers whose shapes never change."""

    shared: Any  # What all runs read.
    own: Any = ()  # What was fetched for this run and these tasks.
    recalled: Any = ()  # What scoring needs of all that earlier chunks have kept.
    kept: Any = ()  # What the chunk's own tasks keep, with a row a task. The loop fills it.


class DataRequest(NamedTuple):
    """What a command says about its data."""

    data: Any = None
    options: Mapping[str, Any] = {}  # Those of the flags that say how to read it which were given.
    cache_dir: str | os.PathLike[str] | None = None
    quiet: bool = True
    seeds: range = range(1)
    given_sizes: Collection[str] = ()  # The user chose these, so they must not shrink to the data.
    # The data records of the workdirs that the command might resume.
    earlier: Callable[[], Iterable[Mapping[str, Any]]] = tuple

    @property
    def label(self) -> str:
        """A name for the data, if any is given."""
        if isinstance(self.data, str | os.PathLike):
            return Path(self.data).absolute().name
        return "" if self.data is None else "arrays"


class Feed:
    """Arrays that go to the device once, and that every run and task reads there.

    A benchmark whose data is too large for that subclasses it, and fetches what each chunk needs.

    Attributes:
      record: the data's entry in ``run.json``.
      checksums: of the parts that have been read, for data that is too large to read at the start.
    """

    def __init__(self, arrays: Mapping[str, Any], label: str, synthetic: bool = False) -> None:
        self.arrays = {name: _for_device(name, arrays[name]) for name in sorted(arrays)}
        digest = hashlib.sha256(repr(self.shapes).encode())
        for array in self.arrays.values():
            digest.update(array.data)
        self.record: dict[str, Any] = {
            "label": label,
            "synthetic": synthetic,
            "fingerprint": digest.hexdigest()[:16],
        }
        self.checksums: dict[str, int] = {}
        self._on_device: dict[Any, Any] = {}
        self._lock = threading.Lock()

    @property
    def shapes(self) -> tuple[tuple[str, tuple[int, ...], str], ...]:
        return tuple((name, x.shape, str(x.dtype)) for name, x in self.arrays.items())

    def shared(self, tasks: range, sharding: jax.NamedSharding | None) -> Any:
        """`Chunk.shared` for these tasks."""
        with self._lock:
            if sharding not in self._on_device:
                self._on_device[sharding] = jax.device_put(self.arrays, sharding)
            return self._on_device[sharding]

    def fetch(self, seeds: Sequence[int], tasks: range) -> Any:
        """`Chunk.own`, with a row a seed. It is called while the chunk before still trains."""
        return ()

    def recall(self, history: Mapping[str, Any], tasks: range) -> Any:
        """`Chunk.recalled` for one run, from all that it has kept, which has a row a task."""
        return ()

    def columns(self, seed: int, task: int) -> dict[str, Any]:
        """What ``metrics.csv`` says about the task itself."""
        return {}

    def description(self) -> str:
        """The data, as every table and figure names it."""
        return self.record["label"]

    def conditions(self) -> dict[str, Any]:
        """What a workdir is bound to, besides the fingerprint."""
        return {}

    def header(self) -> list[tuple[str, str]]:
        """The lines about the data that a command starts with."""
        shapes = ", ".join(f"{name} {'x'.join(map(str, shape))}" for name, shape, _ in self.shapes)
        details = f"; {shapes}, fingerprint {self.record['fingerprint']}" if shapes else ""
        return [("data", self.description() + details)]

    def files(self) -> dict[str, dict[str, np.ndarray]]:
        """Arrays to save in the workdir, by file name."""
        return {}

    def expect(self, checksums: dict[str, int]) -> None:
        """Refuse data that differs from what the workdir's runs have read."""

    def bytes_still_to_keep(self) -> int:
        """How much more of the host's memory the data will take."""
        return sum(array.nbytes for array in self.arrays.values())


def _for_device(name: str, values: Any) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"the data's {name!r} holds {array.dtype}: have `load` return numbers")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError(f"the data's {name!r} holds NaN or infinite values: remove or fill them")
    return np.asarray(array, jax.dtypes.canonicalize_dtype(array.dtype), order="C")
