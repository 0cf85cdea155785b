"""Loads a run's trunk and its stored heads, and classifies new images."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rdbp_jax.configs import Config, find_config
from rdbp_jax.data import PathLike
from rdbp_jax.data.new_images import as_inputs
from rdbp_jax.data.scale import Scale
from rdbp_jax.errors import unknown_name
from rdbp_jax.extending import Recipe
from rdbp_jax.learner import HEAD, Context, Learner, Net, Params
from rdbp_jax.plan import Grid, Run
from rdbp_jax.protocol import saved_protocol
from rdbp_jax.provenance import describe
from rdbp_jax.state import RunState
from rdbp_jax.store.checkpoints import Checkpoints, Damaged
from rdbp_jax.store.computations import Computation
from rdbp_jax.store.layout import (
    ALL_CLASSES,
    CHECKPOINTS,
    RECIPE_FILES,
    SCALE,
    has_results,
    metrics_file,
    run_folder,
    run_folders,
)
from rdbp_jax.store.snapshots import read_arrays
from rdbp_jax.store.table import Row, Table
from rdbp_jax.store.workdir import Manifest, computation, read_manifest
from rdbp_jax.sweep import Group, carry_shapes

BATCH = 256

Images = np.ndarray | jax.Array | Sequence[PathLike]


@dataclasses.dataclass(frozen=True)
class TrainedRun:
    """A run at its last checkpoint. A negative ``task`` counts back from the last one.

    Attributes:
      classes: for each task, its classes in the order of their labels.
      class_names: by class number, if the data had names.
    """

    context: Context
    state: RunState
    classes: np.ndarray
    class_names: list[str] | None
    scale: Scale | None

    @property
    def learner(self) -> Learner:
        return self.context.learner

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.context.image_shape

    @property
    def tasks(self) -> int:
        return self.state.tasks

    def params(self, task: int = -1) -> Params:
        """The last trunk under that task's head, or under the one head that the stream keeps."""
        if not -self.tasks <= task < self.tasks:
            raise ValueError(f"the run has tasks 0 to {self.tasks - 1}, and not {task}")
        row = -1 if self.context.stream.keeps_head else task
        head = jax.tree.map(lambda stored: stored[row], self.state.heads)
        return {**self.state.carry.net.params, HEAD: head}

    def logits(self, images: Images, task: int = -1) -> np.ndarray:
        """``images`` are image files, 8-bit pixels, or floats on the scale of the run's data."""
        net = self.state.carry.net._replace(params=self.params(task))
        stream, seed = self.context.stream, int(self.context.seed)
        inputs = stream.view(
            as_inputs(images, self.image_shape, self.scale), seed, task % self.tasks
        )
        with jax.default_matmul_precision("float32"):
            batches = np.array_split(inputs, range(BATCH, len(inputs), BATCH))
            return np.concatenate([self._forward(net, batch) for batch in batches])

    def classify(self, images: Images, task: int = -1) -> np.ndarray:
        """For each image, the number of whichever of that task's classes it is taken for.

        In a class-incremental stream, that is whichever of all the classes seen.
        """
        labels = self.logits(images, task).argmax(-1)
        choices = self.classes.ravel() if self.context.stream.adds_classes else self.classes[task]
        return choices[labels]

    @functools.cached_property
    def _forward(self) -> Any:
        def forward(net: Net, images: jax.Array) -> jax.Array:
            return self.context.at(task=self.tasks - 1).forward(net, images)[0]

        return jax.jit(forward)


def load(
    workdir: PathLike, config: str | Recipe | None = None, seed: int | None = None, **swept: Any
) -> TrainedRun:
    """One run of a workdir, finished or not.

    Args:
      config: as for `rdbp_jax.run`. It can be left out if the workdir has one, built-in config.
      seed: by default the first.
      **swept: the value of each swept parameter.
    """
    folder = Path(workdir).expanduser()
    manifest = read_manifest(folder)
    chosen = _config(manifest, config)
    if unknown := [name for name in swept if name not in chosen.defaults]:
        raise unknown_name(f"{chosen.name} parameter", unknown[0], chosen.defaults)
    cell = {name: chosen.convert(name, swept[name]) for name in sorted(swept)}
    saved = list(filter(has_results, run_folders(folder, chosen.name)))
    seed = min((int(f.name[4:]) for f in saved), default=0) if seed is None else seed
    own = run_folder(folder, chosen.name, cell.items(), seed)
    if own not in saved:
        known = ", ".join(str(f.relative_to(folder)) for f in saved[:12]) or "none yet"
        raise ValueError(f"{own} holds no run: give the seed and swept values of one of {known}")

    protocol, stream = saved_protocol(manifest)
    was, image_shape = computation(manifest, chosen.name), tuple(manifest["data"]["image_shape"])
    kept = {name: value for name, value in was.parameters.items() if name in chosen.defaults}
    grid = Grid([(chosen, tuple(cell.items()))], [seed], {}, {chosen.name: kept})
    [run] = grid.runs(protocol, image_shape, stream)
    _require_same_code(run, was, folder)
    group = dataclasses.replace(run.group, fixed=tuple((kept | cell).items()), traced=())
    state = _last_state(own, group)
    rows = Table(metrics_file(own)).read_every_task()[: state.tasks]
    has_scale = (folder / SCALE).exists()
    return TrainedRun(
        group.context(group.columns(seed, {})),
        state,
        np.array([_classes(row) for row in rows], int),
        manifest["data"].get("class_names"),
        Scale(**read_arrays(folder / SCALE)) if has_scale else None,  # type: ignore[arg-type]
    )


def _require_same_code(run: Run, was: Computation, workdir: Path) -> None:
    # Our corrections are to training, and leave a saved network as it was.
    now = dataclasses.replace(describe([run], was.parameters), corrections=was.corrections)
    if change := was.change_to(now):
        copy = f"give the copy in {workdir / run.config / RECIPE_FILES}, " * (not was.built_in)
        raise ValueError(
            f"{run.config} has changed since it made its results in {workdir} ({change}): "
            f"undo that, {copy}or train it afresh with --redo={run.config}"
        )


def _classes(row: Row) -> list[str]:
    return row[ALL_CLASSES].split() if ALL_CLASSES in row else [row["class_a"], row["class_b"]]


def _config(manifest: Manifest, given: str | Recipe | None) -> Config:
    names = list(manifest["configs"])
    if given is None and len(names) > 1:
        raise ValueError(f"the workdir holds {', '.join(names)}: name one as config")
    given = given or names[0]
    # A workdir never says which file to execute.
    if given in names and not computation(manifest, str(given)).built_in:
        raise ValueError(f"{given} is your own recipe: give it, or 'my_file.py:{given}', as config")
    config = find_config(given)
    if config.name not in names:
        raise unknown_name("config", config.name, names)
    return config


def _last_state(folder: Path, group: Group) -> RunState:
    checkpoints = Checkpoints(folder / CHECKPOINTS)
    step = next(iter(checkpoints.steps()), 0)
    if not step:
        raise ValueError(f"{folder} has no checkpoint of a trained network: run its command again")
    try:
        state = checkpoints.restore(step, RunState.blank(carry_shapes(group), step))
    except Damaged:
        # An earlier one would pass for the finished network.
        raise ValueError(
            f"the last checkpoint of {folder} is not whole: run its command again to remake it"
        ) from None
    if state.carry.diverged:
        raise ValueError(f"{folder} diverged, so its network is of no use: choose another seed")
    return state
