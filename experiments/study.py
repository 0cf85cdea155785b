"""Tune every method alike, score each once, and write the leaderboard. The same command resumes.

Without --data it only rewrites the tables and the figure from the summaries. Several copies of
the command may run at once, and share the work.
"""

from pathlib import Path

from absl import flags

from rdbp_jax.cli import command_line, define_list
from rdbp_jax.errors import unknown_name

STAGES = ("tuning", "search", "scoring", "retest", "streams", "costs")
SUMMARIES = Path(__file__).parents[1] / "docs" / "study"
PAGE = SUMMARIES.with_name("results.md")


def study(
    data: str | None, stages: list[str], summaries: str | None, workdir: str, reuse: str | None
) -> None:
    if unknown := [stage for stage in stages if stage not in STAGES]:
        raise unknown_name("stage", unknown[0], STAGES)
    from study_summaries import Summaries

    saved = Summaries(Path(summaries).expanduser() if summaries else SUMMARIES)
    from study_code import expire

    for sentence in expire(saved):
        print(sentence)
    if data is not None:
        import study_runs

        study_runs.bind_data(saved, data)
        if reuse:
            study_runs.reuse(saved, Path(reuse).expanduser())
        finished = study_runs.train(saved, stages, data, Path(workdir).expanduser())
        if "costs" in stages and finished:
            from study_costs import measure_costs

            measure_costs(saved, data)
    from study_page import write_page

    print(write_page(saved, saved.folder / "results.md" if summaries else PAGE))


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("data", None, "real images, with 200 or more a class", values)
    define_list("stages", STAGES, "which parts to run, in this order", values)
    flags.DEFINE_string("summaries", None, "a row a finished run; default: docs/study", values)
    flags.DEFINE_string("workdir", "runs/study", "for the runs themselves", values)
    flags.DEFINE_string("reuse", None, "a workdir of reproduce.py, to take runs from", values)


if __name__ == "__main__":
    with command_line(__doc__, define_flags) as (settings, _):
        study(**settings)
