"""A command's settings, and the checks that they pass before anything is written."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rdbp_jax import memory
from rdbp_jax.compile_cache import use_compile_cache
from rdbp_jax.configs import Config, find_config
from rdbp_jax.console import Console
from rdbp_jax.data import (
    ClassOrder,
    Data,
    Dataset,
    PathLike,
    choose_split,
    decoded_as_before,
    open_source,
)
from rdbp_jax.data.cache import cache_root
from rdbp_jax.errors import require_positive
from rdbp_jax.extending import Recipe
from rdbp_jax.kernels import Kernels
from rdbp_jax.manifest import describe_command
from rdbp_jax.plan import Run, make_grid, parse_shard, shard_of
from rdbp_jax.protocol import Protocol, choose_protocol, whole_number
from rdbp_jax.provenance import describe, recipe_files, with_saved_cells
from rdbp_jax.scheduler import Placement
from rdbp_jax.store.layout import run_folder
from rdbp_jax.store.redo import Redo, starting_afresh
from rdbp_jax.store.workdir import (
    Manifest,
    computations,
    data_records,
    default_workdir,
    manifest_for,
    read_checksums,
    with_configs,
)
from rdbp_jax.streams import PAPER_STREAM
from rdbp_jax.tuning import choose_kernels


@dataclasses.dataclass(frozen=True)
class Settings:
    """The arguments of `rdbp_jax.run`."""

    config: str | Recipe | Sequence[str | Recipe]
    data: Data
    class_order: PathLike | None
    image_size: int | str | None
    pixel_range: float | None
    cache_dir: PathLike | None
    protocol: str | None
    stream: str | None
    classes_per_task: int | None
    tasks: int | None
    epochs: int | None
    batch_size: int | None
    train_per_class: int | None
    test_per_class: int | None
    validation_per_class: int | None
    width: float | None
    diagnostics: bool
    seeds: int
    first_seed: int
    set: Mapping[str, Any] | None
    sweep: Mapping[str, Sequence[Any]] | None
    workdir: PathLike | None
    redo: str | Recipe | Sequence[str | Recipe]
    shard: str | None
    slurm: Mapping[str, Any] | None
    precision: str | None
    kernel_path: str | None
    deterministic: bool
    quiet: bool


class Experiment(NamedTuple):
    runs: list[Run]
    tasks: int
    dataset: Dataset
    placement: Placement
    manifest: Manifest
    workdir: Path
    redo: Redo
    recipe_files: dict[str, dict[str, bytes]]  # By config: the user's code, to keep a copy of.
    notes: list[str]


def prepare(settings: Settings) -> Experiment:
    """Raises `ValueError` for anything that is wrong. The quick checks come before the data's."""
    configs = [find_config(one) for one in _listed(settings.config)]
    redone = _redone(settings, configs)
    counts = ("tasks", "epochs", "batch_size", "train_per_class", "test_per_class")
    protocol = choose_protocol(
        settings.protocol or ("demo" if settings.data is None else "paper"),
        settings.width,
        settings.stream,
        settings.diagnostics,
        **{
            name: getattr(settings, name)
            for name in (*counts, "validation_per_class", "classes_per_task")
        },
    )
    first_seed = whole_number("first_seed", settings.first_seed, least=0)
    seeds = range(first_seed, first_seed + whole_number("seeds", settings.seeds))
    grid = make_grid(configs, protocol, seeds, settings.set or {}, settings.sweep or {})
    kernels = Kernels(settings.kernel_path, settings.precision, settings.deterministic).checked()
    shard = parse_shard(settings.shard)

    opened = functools.partial(_open_dataset, settings, protocol, seeds)
    dataset = decoded_as_before(opened, data_records(settings.workdir))
    protocol = _fitted(protocol, dataset, settings)
    whole_grid = grid.runs(protocol, dataset.image_shape, dataset.stream)
    by_config = {c.name: [run for run in whole_grid if run.config == c.name] for c in configs}
    runs = shard_of(whole_grid, *shard)
    placement = Placement.for_default_device()
    trains_here = runs and settings.slurm is None  # A job has its own memory and device.
    if trains_here:
        placement = memory.fitted(runs, protocol.tasks, placement)

    def described(kernels: Kernels) -> Manifest:
        with_kernels = placement._replace(kernels=kernels)
        return describe_command(grid, protocol, dataset.record, with_kernels, settings.shard)

    given = settings.workdir
    workdir = Path(given).expanduser() if given else default_workdir(described(kernels))
    saved = manifest_for(workdir, described(kernels))
    commands = saved["commands"] if saved else []
    saved_code = {k: v for k, v in computations(saved).items() if k not in redone} if saved else {}
    code = {}
    for name, own in by_config.items():
        now = dataclasses.replace(describe(own, grid.parameters[name]), redone=name in redone)
        was = saved_code.get(name)
        code[name] = with_saved_cells(now, was, own[0].group, workdir) if was else now
    redo = {
        name: [run_folder(workdir, name, run.swept, run.seed) for run in by_config[name]]
        for name in redone
    }
    starting_afresh(workdir, with_configs(described(kernels), code), redo, protocol.tasks)
    dataset.expect(read_checksums(workdir))
    use_compile_cache(cache_root(settings.cache_dir))
    if trains_here:
        earlier = sorted(commands, key=lambda command: command.get("shard") == settings.shard)
        spread = placement.spread(sum(run.group == runs[0].group for run in runs))
        kernels = choose_kernels(kernels, earlier, runs[0], spread, Console(settings.quiet).say)
    placement = placement._replace(kernels=kernels)
    manifest = with_configs(described(kernels), code)
    files = {name: recipe_files(own[0].group) for name, own in by_config.items()}
    notes = [
        f"The results of {name} were saved without a record of its code, and are taken to be from "
        f"today's. If you have edited it since, add --redo={name}."
        for name, was in saved_code.items()
        if name in code and not (was.user_source or was.built_in)
    ]
    return Experiment(
        runs, protocol.tasks, dataset, placement, manifest, workdir, redo, files, notes
    )


def _listed(configs: str | Recipe | Sequence[str | Recipe]) -> Sequence[str | Recipe]:
    if isinstance(configs, str):
        return [name.strip() for name in configs.split(",") if name.strip()]
    return [configs] if callable(configs) else configs


def _redone(settings: Settings, configs: Sequence[Config]) -> list[str]:
    """The names that ``redo`` gives, which may be written as in ``config``."""
    given = (getattr(one, "__name__", str(one)) for one in _listed(settings.redo or ()))
    names = [name.rpartition(":")[2] for name in given]
    known = [config.name for config in configs]
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"--redo names {unknown[0]}, but this command trains only {', '.join(known)}: "
            "give it to --config too"
        )
    return names


def _open_dataset(
    settings: Settings, protocol: Protocol, seeds: range, reduce_jpegs: bool
) -> Dataset:
    require_positive(pixel_range=settings.pixel_range)
    source = open_source(
        settings.data, settings.image_size, settings.cache_dir, settings.quiet, reduce_jpegs
    )
    if source.dtype.kind != "f" and settings.pixel_range not in (None, 255):
        raise ValueError(f"{source.label} holds 8-bit pixels, not floats: leave out pixel_range")
    stream, order = protocol.stream_on(len(source.sizes), source.image_shape), None
    if settings.class_order is not None:
        if stream != PAPER_STREAM:
            raise ValueError("a class order holds the pairs of the paper's stream: leave it out")
        order = ClassOrder(Path(settings.class_order).expanduser(), len(source.sizes))
        order.check(seeds, protocol.tasks)
    given = [name for name in ("train_per_class", "test_per_class") if getattr(settings, name)]
    split = choose_split(source, protocol.train_per_class, protocol.test_per_class, given)
    return Dataset(
        source,
        split.holding_out(protocol.validation_per_class),
        settings.pixel_range,
        order,
        stream,
    )


def _fitted(protocol: Protocol, dataset: Dataset, settings: Settings) -> Protocol:
    """The protocol with the sizes that the data allows."""
    split, tasks = dataset.split, min(protocol.tasks, dataset.stream.most_tasks or protocol.tasks)
    if tasks < (settings.tasks or 0):
        raise ValueError(
            f"this stream shows each of the {dataset.classes} classes once, which makes {tasks} "
            "tasks: lower --tasks, or leave it out"
        )
    return dataclasses.replace(
        protocol, tasks=tasks, train_per_class=split.train, test_per_class=split.test
    )
