"""The installed commands and their flags. Heavy imports wait until the flags have parsed."""

import textwrap
from collections.abc import Sequence
from typing import Any

from absl import flags

from rdbp_jax.command import command_line, define_list
from rdbp_jax.protocol import PROTOCOLS
from rdbp_jax.streams import STREAMS


def main(argv: Sequence[str] | None = None) -> None:
    """Train configs on a stream of tasks, and score plasticity and stability."""
    with command_line(main.__doc__, _training_flags, argv, more_help=_choices) as (settings, _):
        settings["set"] = _assignments("set", settings["set"])
        swept = _assignments("sweep", settings["sweep"])
        settings["sweep"] = {k: [v.strip() for v in text.split(",")] for k, text in swept.items()}
        settings["slurm"] = _assignments("slurm", settings["slurm"]) or None

        from rdbp_jax.runner import run

        metrics = run(**settings)
        if settings["dry_run"] or metrics.empty:
            return
        if metrics["diverged"][metrics["task"] == metrics["task"].max()].all():
            raise ValueError("every run diverged: try a smaller step, as in --set=lr=0.003")


def report(argv: Sequence[str] | None = None) -> None:
    """Write report.html, figures and tables from one or more workdirs: rdbp-report WORKDIR..."""
    with command_line(report.__doc__, _report_flags, argv, takes_paths=True) as (settings, paths):
        if not all(task.strip().isdigit() for task in settings["at_tasks"]):
            raise ValueError("--at_tasks takes task numbers, as in --at_tasks=0,99,999")
        settings["at_tasks"] = [int(task) for task in settings["at_tasks"]]

        from rdbp_jax.report.build import write_report

        print(write_report(*paths, **settings))


def _report_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("out", None, "default: report/ in the first workdir", values)
    flags.DEFINE_string("baseline", None, "the system to compare with; default: relu", values)
    flags.DEFINE_string("layer", None, "whose diagnostics to draw; default: fc1", values)
    flags.DEFINE_string("pick_by", "both", "of a sweep: plasticity, stability or both", values)
    flags.DEFINE_integer("tasks", None, "report on only so many tasks", flag_values=values)
    define_list("at_tasks", [], "T1,T2,...: draw the nearest snapshots", values)


def define_experiment_flags(values: flags.FlagValues) -> None:
    """The flags that say what to train on, and where the results go."""
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string("data", None, "a folder, an archive or tfds:NAME; none: synthetic", **own)
    flags.DEFINE_string("class_order", None, "Dohare's file of class numbers, a row a seed", **own)
    flags.DEFINE_string("image_size", None, "of 8-bit images, as 64 or 48x64; default: 32", **own)
    flags.DEFINE_float("pixel_range", None, "white minus black, for floats to rescale", **own)
    flags.DEFINE_string("cache_dir", None, "default: ~/.cache/rdbp_jax", **own)
    flags.DEFINE_string("protocol", None, "default: demo without --data, paper with it", **own)
    for name in ("tasks", "epochs", "batch_size", "train_per_class", "test_per_class"):
        flags.DEFINE_integer(name, None, "overrides the protocol", **own)
    flags.DEFINE_integer("validation_per_class", None, "training images to hold out", **own)
    flags.DEFINE_float("width", None, "overrides the protocol; 1 is the paper's network", **own)
    flags.DEFINE_integer("seeds", 5, "how many seeds", **own)
    flags.DEFINE_integer("first_seed", 0, "the first of them", **own)
    flags.DEFINE_string("precision", None, "float32, tf32 (default on a GPU) or bfloat16", **own)
    flags.DEFINE_string("kernel_path", None, "default: the fastest on the device", **own)
    flags.DEFINE_bool("deterministic", False, "the same bits on every run of a GPU", **own)
    flags.DEFINE_string("workdir", None, "the same command resumes; default: under runs/", **own)
    define_list("redo", [], "CONFIG: set its results aside, and train it afresh", values)


def _training_flags(values: flags.FlagValues) -> None:
    define_list("config", ["rdbp"], "NAME[,NAME...] or my_file.py:my_recipe", values)
    define_experiment_flags(values)
    flags.DEFINE_string("stream", None, "default: task_incremental, the paper's", values)
    flags.DEFINE_integer("classes_per_task", None, "default: 2", flag_values=values)
    flags.DEFINE_bool("diagnostics", True, "false records only the scores, and is quicker", values)
    flags.DEFINE_multi_string("set", [], "NAME=VALUE, a recipe's parameter; repeatable", values)
    flags.DEFINE_multi_string("sweep", [], "NAME=V1,V2,...; repeat it for a grid", values)
    flags.DEFINE_bool("dry_run", False, "print the cells, and their time, memory and disk", values)
    flags.DEFINE_string("shard", None, "I/N: train only part I, from 0, of N", values)
    flags.DEFINE_multi_string("slurm", [], "jobs=N, or an sbatch OPTION=VALUE; repeatable", values)


def _assignments(flag: str, items: Sequence[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in items:
        name, equals, value = (part.strip() for part in item.partition("="))
        # An empty sbatch option removes one that would be set by default.
        if not (name and equals and (value or flag == "slurm")):
            example = "jobs=4" if flag == "slurm" else "lr=0.03"
            raise ValueError(f"--{flag}={item} needs a name and a value, as in --{flag}={example}")
        if name in pairs:
            raise ValueError(f"--{flag} names {name} twice: give it once")
        pairs[name] = value
    return pairs


def _choices() -> str:
    from rdbp_jax.configs import find_config
    from rdbp_jax.recipes import FAMILIES

    def entry(name: str, documented: Any, more: str = "") -> list[str]:
        summary, _, _ = (documented.__doc__ or "").partition("\n")
        wrapped = [*textwrap.wrap(summary, 73), *textwrap.wrap(more, 73)]
        return [f"  {'' if index else name:<24} {text}" for index, text in enumerate(wrapped)]

    lines = [
        "Configs follow, with their parameters. The protocol sets width and speed; --set wins."
    ]
    for title, family in FAMILIES.items():
        lines += ["", f"{title}:"]
        for recipe in family:
            defaults = find_config(recipe).defaults.items()
            lines += entry(recipe.__name__, recipe, " ".join(f"{k}={v}" for k, v in defaults))
    lines += ["", "Streams:", *(line for item in STREAMS.items() for line in entry(*item))]
    lines += ["", "Protocols:"]
    lines += [
        f"  {p.name:<6} {p.tasks} tasks, {p.train_per_class} + {p.test_per_class} images a class, "
        f"{p.epochs} epochs, batch {p.batch_size}, width {p.width:g}, speed {p.speed:g}"
        for p in PROTOCOLS.values()
    ]
    return "\n".join(lines)
