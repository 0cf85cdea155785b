"""The installed commands and their flags. Heavy imports wait until the flags have parsed."""

import contextlib
import dataclasses
import gc
import logging
import os
import signal
import sys
import textwrap
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from absl import flags

from rdbp_jax.errors import Interrupted, in_one_line, leave_now, unknown_name
from rdbp_jax.runner.settings import Settings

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

        # Importing and tracing make millions of objects that last. Scanning them costs a second.
        gc.set_threshold(50_000)
        from rdbp_jax.runner.run import run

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


def study(argv: Sequence[str] | None = None) -> None:
    """Tune systems alike, score their picks on fresh seeds, and set them out: rdbp-study FILE"""
    with command_line(study.__doc__, _study_flags, argv, takes_paths=True) as (settings, paths):
        if len(paths) != 1:
            raise ValueError("give one study, as in rdbp-study study.toml")
        settings["slurm"] = _assignments("slurm", settings["slurm"]) or None
        if not all(task.strip().isdigit() for task in settings["window"]):
            raise ValueError("--window takes the first and the last task, as in --window=0,49")
        settings["window"] = [int(task) for task in settings["window"]]

        from rdbp_jax.study.conduct import run_study

        run_study(paths[0], **{k: v for k, v in settings.items() if v is not None and v != []})


def _study_flags(values: flags.FlagValues) -> None:
    shared = ("data", "workdir", "dry_run", "shard", "slurm", "log")
    define_settings(values, {field.name for field in dataclasses.fields(Settings)} - {*shared})
    flags.DEFINE_multi_string(
        "redo", [], "SYSTEM: set its results aside, and train it afresh", values
    )
    define_list("systems", [], "NAME,...: show only these, in this order", values)
    flags.DEFINE_string("baseline", None, "the system to compare with; default: the first", values)
    define_list("metrics", [], "COLUMN,...: show these; default: the benchmark's scores", values)
    define_list("window", [], "FIRST,LAST: the tasks that the tables average over", values)
    flags.DEFINE_integer("smoothing", None, "tasks in the curves' running mean", flag_values=values)
    flags.DEFINE_string("error", None, "interval (95%, the default), se or none", values)
    flags.DEFINE_float("figure_width", None, "in inches; default: 3.25", flag_values=values)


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
    from rdbp_jax.benchmarks import BENCHMARKS
    from rdbp_jax.benchmarks.continual_imagenet.streams import STREAMS
    from rdbp_jax.core.benchmark import size_names
    from rdbp_jax.core.protocols import under_protocol
    from rdbp_jax.recipes import FAMILIES
    from rdbp_jax.runner.configs import find_config
    from rdbp_jax.runner.find_benchmark import find_benchmark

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


@contextlib.contextmanager
def command_line(
    summary: str | None,
    define_flags: Callable[[flags.FlagValues], None],
    argv: Sequence[str] | None = None,
    *,
    takes_paths: bool = False,
    more_help: Callable[[], str] = str,
) -> Iterator[tuple[dict[str, Any], list[str]]]:
    """Yield the flags' values and the other arguments, and guard the command's body."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    arguments = sys.argv[1:] if argv is None else argv
    # A private set of flags cannot clash with those of a program that imports us.
    values = flags.FlagValues()
    define_flags(values)
    flags.DEFINE_bool(
        "traceback", False, "show where an error arose, and not just one line", values
    )
    try:
        if not {"-h", "--help", "--helpfull", "--helpshort"}.isdisjoint(arguments):
            print(f"{(summary or '').strip()}\n\n{_flags_help(values)}\n\n{more_help()}".rstrip())
            sys.exit(0)
        rest = _parse(values, arguments)
        if rest and not takes_paths:
            raise ValueError(f"unexpected argument {rest[0]!r}: write flags as --name=value")
        settings = values.flag_values_dict()
        del settings["traceback"]
        yield settings, rest
    except Interrupted as stop:
        leave_now(f"Saved, and {stop}. The same command resumes.", 128 + stop.number)
    except KeyboardInterrupt:
        leave_now("Stopped.", 128 + signal.SIGINT)
    except BrokenPipeError:
        os._exit(141)
    except (ValueError, OSError, MemoryError, flags.Error) as error:
        if values["traceback"].value:
            raise
        sys.exit(f"error: {in_one_line(error)}")


def define_list(name: str, default: Sequence[str], text: str, values: flags.FlagValues) -> None:
    """A comma-separated flag. Given twice it has both lists, where absl's would keep the last."""
    flags.DEFINE_flag(_ListFlag(flags.ListParser(), None, name, list(default), text), values)


class _ListFlag(flags.Flag):  # type: ignore[type-arg]
    def parse(self, argument: Any) -> None:
        earlier: Any = self.value if self.present else []
        super().parse(argument)
        self.value = [*earlier, *filter(None, self.value or ())]


def _parse(values: flags.FlagValues, arguments: Sequence[str]) -> list[str]:
    try:
        return values(["rdbp", *arguments])[1:]
    except flags.UnrecognizedFlagError as error:
        raise unknown_name("flag", f"--{error.flagname}", (f"--{n}" for n in values)) from None


def _flags_help(values: flags.FlagValues) -> str:
    lines = ["Flags:"]
    for name in values:
        default = values[name].default
        default = ",".join(default) if isinstance(default, list) else default
        shown = f"--{name}" if default in (None, "") or default is False else f"--{name}={default}"
        text = values[name].help.partition(";\n")[0]  # absl adds a line to repeatable flags.
        lines.append(f"  {shown:<24} {text}")
    return "\n".join(lines)
