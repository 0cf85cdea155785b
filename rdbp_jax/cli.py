"""The installed commands and their flags. Heavy imports wait until the flags have parsed."""

import dataclasses
import textwrap
from collections.abc import Collection, Sequence
from typing import Any

from absl import flags

from rdbp_jax.command import command_line, define_list
from rdbp_jax.settings import Settings

DEFINERS: dict[type, Any] = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_bool,
}


def main(argv: Sequence[str] | None = None) -> None:
    """Train configs on a benchmark's stream of tasks, and score them."""
    with command_line(main.__doc__, define_settings, argv, more_help=_choices) as (settings, _):
        for name in ("size", "set", "sweep", "slurm"):
            settings[name] = _assignments(name, settings[name]) or None
        swept = settings["sweep"] or {}
        settings["sweep"] = {k: [v.strip() for v in text.split(",")] for k, text in swept.items()}

        from rdbp_jax.runner import run

        metrics = run(**settings)
        if settings["dry_run"] or metrics.empty:
            return
        if metrics["diverged"][metrics["task"] == metrics["task"].max()].all():
            raise ValueError("every run diverged: try a smaller step, as in --set=lr=0.001")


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
    flags.DEFINE_string("pick_by", "both", "of a sweep: one score, or both for all", values)
    flags.DEFINE_integer("tasks", None, "report on only so many tasks", flag_values=values)
    define_list("at_tasks", [], "T1,T2,...: draw the nearest snapshots", values)


def define_settings(values: flags.FlagValues, without: Collection[str] = ()) -> None:
    """A flag for each of the `Settings`."""
    for field in dataclasses.fields(Settings):
        name, kind, text = field.name, field.metadata["kind"], field.metadata["help"]
        if kind is None or name in without:
            continue
        if kind is list:
            define_list(name, [str(field.default)] if field.default else [], text, values)
        elif kind is dict:
            flags.DEFINE_multi_string(name, [], f"{text}; repeatable", values)
        else:
            DEFINERS[kind](name, field.default, text, flag_values=values)


def _assignments(flag: str, items: Sequence[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in items:
        name, equals, value = (part.strip() for part in item.partition("="))
        # An empty sbatch option removes one that would be set by default.
        if not (name and equals and (value or flag == "slurm")):
            example = {"slurm": "jobs=4", "size": "examples=1000"}.get(flag, "lr=0.03")
            raise ValueError(f"--{flag}={item} needs a name and a value, as in --{flag}={example}")
        if name in pairs:
            raise ValueError(f"--{flag} names {name} twice: give it once")
        pairs[name] = value
    return pairs


def _choices() -> str:
    from rdbp_jax.benchmark_names import find_benchmark
    from rdbp_jax.benchmarks import BENCHMARKS
    from rdbp_jax.configs import find_config
    from rdbp_jax.core.benchmark import size_names
    from rdbp_jax.core.protocols import under_protocol
    from rdbp_jax.recipes import FAMILIES
    from rdbp_jax.streams import STREAMS

    def entry(name: str, docstring: str | None, more: str = "") -> list[str]:
        summary, _, _ = (docstring or "").partition("\n")
        wrapped = [*textwrap.wrap(summary, 73), *textwrap.wrap(more, 73)]
        return [f"  {'' if index else name:<24} {text}" for index, text in enumerate(wrapped)]

    lines = [
        "Configs follow, with their parameters. A benchmark changes some defaults; --set wins."
    ]
    for title, family in FAMILIES.items():
        lines += ["", f"{title}:"]
        for recipe in family:
            defaults = find_config(recipe).defaults.items()
            lines += entry(
                recipe.__name__, recipe.__doc__, " ".join(f"{k}={v}" for k, v in defaults)
            )
    lines += ["", "Benchmarks follow, with the sizes of each of their protocols."]
    for name in BENCHMARKS:
        kind = find_benchmark(name)
        lines += ["", *entry(name, kind.__doc__)]
        for protocol in kind.protocols:
            sized = under_protocol(kind, protocol)
            sizes = " ".join(f"{size}={getattr(sized, size)}" for size in size_names(kind))
            lines += entry(f"  {protocol}", "", sizes)
    lines += ["", "The streams of continual_imagenet:"]
    lines += [line for name, stream in STREAMS.items() for line in entry(name, stream.__doc__)]
    return "\n".join(lines)
