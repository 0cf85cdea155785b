"""Train every system of the paper, then write the report. The same command resumes.

The single-task line needs networks that are trained to the end. Under a protocol with fewer
epochs than the paper's it comes from an extra `reset` run with the paper's, on a sample of tasks.
"""

from pathlib import Path
from typing import Any

from absl import flags

from rdbp_jax.benchmarks.continual_imagenet.sizes import PROTOCOLS
from rdbp_jax.cli import command_line, define_list, define_settings
from rdbp_jax.errors import whole_number

CONFIGS = (
    "relu",
    "tanh",
    "pau",
    "pau_fixed",
    "reludown",
    "dbp",
    "rdbp",
    "rdbp_mirrored",
    "cbp",
    "cbp_tuned",
    "generative_replay",
    "reset",
)
NOT_THE_PAPERS = {"config", "benchmark", "stream", "classes_per_task", "size", "diagnostics"}
NOT_THE_PAPERS |= {"set", "sweep", "dry_run", "shard", "slurm"}


def reproduce(config: list[str], single_tasks: int, **settings: Any) -> None:
    whole_number("single_tasks", single_tasks, least=0)
    from rdbp_jax import run
    from rdbp_jax.workdir.layout import SINGLE_TASK
    from rdbp_jax.workdir.manifest import read_manifest

    metrics = run(config, **settings)
    workdir = Path(metrics.attrs["workdir"])
    epochs = PROTOCOLS["paper"]["epochs"]
    if single_tasks and read_manifest(workdir)["protocol"]["sizes"]["epochs"] < epochs:
        tasks = min(single_tasks, int(metrics["task"].max()) + 1)
        settings.update(epochs=epochs, tasks=tasks, workdir=workdir / SINGLE_TASK)
        settings["redo"] = [name for name in settings["redo"] if name == "reset"]
        print()
        run("reset", **settings)

    from rdbp_jax.report.build import write_report

    print(f"\n{write_report(workdir)}")


def define_flags(values: flags.FlagValues) -> None:
    define_list("config", CONFIGS, "which systems", values)
    define_settings(values, without=NOT_THE_PAPERS)
    flags.DEFINE_integer("single_tasks", 20, "tasks a seed for that line", flag_values=values)


if __name__ == "__main__":
    with command_line(__doc__, define_flags) as (settings, _):
        reproduce(**settings)
