"""Opens one run of a workdir at its last checkpoint."""

import dataclasses
from pathlib import Path
from typing import Any

from rdbp_jax.benchmarks import BENCHMARKS
from rdbp_jax.core.benchmark import Benchmark
from rdbp_jax.core.protocols import from_record
from rdbp_jax.core.recipe import Recipe
from rdbp_jax.errors import unknown_name
from rdbp_jax.runner.configs import Config, find_config
from rdbp_jax.runner.find_benchmark import find_benchmark
from rdbp_jax.runner.groups import Group, carry_shapes
from rdbp_jax.runner.plan import Grid, Run
from rdbp_jax.runner.provenance import describe
from rdbp_jax.runner.settings import PathLike
from rdbp_jax.runner.state import RunState
from rdbp_jax.workdir.checkpoints import Checkpoints, Damaged
from rdbp_jax.workdir.computations import Computation
from rdbp_jax.workdir.layout import (
    CHECKPOINTS,
    RECIPE_FILES,
    has_results,
    metrics_file,
    run_folder,
    run_folders,
)
from rdbp_jax.workdir.manifest import Manifest, computation, read_manifest
from rdbp_jax.workdir.table import Table


def load(
    workdir: PathLike,
    config: str | Recipe | None = None,
    seed: int | None = None,
    *,
    benchmark: Any = None,
    **swept: Any,
) -> Any:
    """One run of a workdir, finished or not, as its benchmark's kind of `TrainedRun`.

    Args:
      config: as for `rdbp_jax.run`. It can be left out if the workdir has one, built-in config.
      seed: by default the first.
      benchmark: as for `rdbp_jax.run`. It is needed only for one of your own.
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

    was = computation(manifest, chosen.name)
    kept = {name: value for name, value in was.parameters.items() if name in chosen.defaults}
    grid = Grid([(chosen, tuple(cell.items()))], [seed], {}, {chosen.name: kept})
    trained_on = _benchmark(manifest, benchmark, chosen.name)
    diagnostics = manifest["protocol"]["sizes"].get("diagnostics", True)
    [run] = grid.runs(trained_on, diagnostics, supplies_defaults=was.user_source is not None)
    _require_same_code(run, was, folder)
    group = dataclasses.replace(run.group, fixed=tuple((kept | cell).items()), traced=())
    state, ctx = _last_state(own, group), group.context(group.columns(seed, {}))
    rows = Table(metrics_file(own)).read_every_task()[: state.tasks]
    net, data = state.carry.net, manifest["data"]
    return trained_on.trained_run(ctx, net, state.history, rows, data, folder)


def _require_same_code(run: Run, was: Computation, workdir: Path) -> None:
    # Our corrections are to training, and leave a saved network as it was.
    now = dataclasses.replace(describe([run], was.parameters), corrections=was.corrections)
    if change := was.change_to(now):
        copy = f"give the copy in {workdir / run.config / RECIPE_FILES}, " * (not was.built_in)
        raise ValueError(
            f"{run.config} has changed since it made its results in {workdir} ({change}): "
            f"undo that, {copy}or train it afresh with --redo={run.config}"
        )


def _benchmark(manifest: Manifest, given: Any, config: str) -> Benchmark:
    name = manifest["benchmark"]["name"]
    if given is None and name not in BENCHMARKS:
        raise ValueError(f"{name} is your own: give it, or 'my_file.py:{name}', as benchmark")
    kind = find_benchmark(given or name)
    if kind().name != name:
        raise ValueError(f"the workdir holds runs on {name}: give that as benchmark")
    tasks = [command["tasks"] for command in manifest["commands"] if config in command["configs"]]
    return from_record(kind, manifest, tasks[-1])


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
        # Only the network is needed, and a later release may keep the rest in another form.
        carry = carry_shapes(group)
        carry = carry._replace(net=carry.net._replace(opt_state=()), methods={})
        like = RunState.blank(group, carry, step).tree
        state = RunState.from_tree(checkpoints.restore(step, like, whole=False), step)
    except Damaged:
        # An earlier one would pass for the finished network.
        raise ValueError(
            f"the last checkpoint of {folder} is not whole: run its command again to remake it"
        ) from None
    if state.carry.diverged:
        raise ValueError(f"{folder} diverged, so its network is of no use: choose another seed")
    return state
