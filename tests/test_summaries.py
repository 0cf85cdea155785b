"""A summary says no more than the runs show. These are real runs, of a tiny network."""

import functools
import shutil

import numpy as np
import pandas as pd
import pytest
from support import SMALL, easy_images, tiny, write_classes

import rdbp_jax
from rdbp_jax import cli
from rdbp_jax.benchmarks.continual_imagenet.report.analysis import PaperAnalysis

SWEEP = {"lr": [1e-4, 0.1, float("inf")]}


@pytest.fixture
def report(monkeypatch):
    """`write_report` without the figures, which take most of its time."""
    for kind in ("sweep", "score", "diagnostic"):
        monkeypatch.setattr(f"rdbp_jax.report.build.{kind}_exhibits", lambda *_: ())
    monkeypatch.setattr(PaperAnalysis, "exhibits", lambda *_: ())
    return rdbp_jax.write_report


@pytest.fixture(scope="module")
def validated(easy_data):
    own = {"validation_per_class": 4, "tasks": 10, "diagnostics": False, "quiet": True}
    return functools.partial(rdbp_jax.run, data=easy_data, **SMALL | own)


@pytest.fixture(scope="module")
def finished_sweep(validated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    validated(tiny, sweep=SWEEP, workdir=folder)
    return folder


@pytest.fixture
def swept(finished_sweep, tmp_path):
    return shutil.copytree(finished_sweep, tmp_path / "swept")


def cut(file, rows):
    file.write_text("".join(file.read_text().splitlines(keepends=True)[: rows + 1]))


def test_an_unfinished_cell_changes_no_others_figures_nor_the_pick(validated, swept, report):
    # One seed of the best cell diverges late, after the tasks that the short cell will have.
    table = pd.read_csv(file := swept / "tiny/lr=0.1/seed1/metrics.csv")
    table.loc[8:, ["validation_plasticity", "plasticity", "diverged"]] = np.nan, np.nan, 1
    table.to_csv(file, index=False)
    before = report(swept)
    validated(tiny, sweep={"lr": [0.2]}, tasks=4, workdir=swept)
    after = report(swept)

    assert all(
        "validation plasticity plus stability: tiny lr=0.0001." in r.findings
        for r in (before, after)
    )
    pd.testing.assert_frame_equal(
        after.summary.drop(index=2).reset_index(drop=True), before.summary
    )
    assert after.summary.loc[2, ["system", "plasticity"]].tolist() == ["tiny lr=0.2", "unfinished"]
    assert after.summary.loc[1, "seeds"] == "1 of 2" and "only 4 of the 10 tasks" in after.findings
    assert "unfinished" not in report(swept, tasks=4).summary["plasticity"].tolist()


def test_there_is_no_pick_until_the_grid_is_whole(validated, swept, tmp_path, report, capsys):
    validated(tiny, sweep=SWEEP, shard="0/2", workdir=tmp_path / "half", quiet=False)
    for text in (capsys.readouterr().out, report(tmp_path / "half").findings):
        assert "until every run of its grid" in text and "Best on" not in text

    assert "Best on" in report(swept).findings and (swept / "report/picks.md").exists()
    cut(swept / "tiny/lr=0.0001/seed0/metrics.csv", 4)
    again = report(swept)
    assert "Best on" not in again.findings and not (swept / "report/picks.md").exists()
    assert "tasks 5 to 9" in again.findings


def test_a_swept_baseline_is_its_pick_and_never_an_arbitrary_cell(validated, tmp_path, report):
    validated([tiny, "relu"], sweep={"lr": [0.0, 0.02]}, seeds=1, tasks=3, workdir=tmp_path)
    for given in (None, "relu"):
        assert "plasticity - relu lr=0.02" in report(tmp_path, baseline=given).summary
    cut(tmp_path / "relu/lr=0.0/seed0/metrics.csv", 1)
    assert not any(" - " in column for column in report(tmp_path).summary)
    with pytest.raises(ValueError, match="no single pick"):
        report(tmp_path, baseline="relu")


def test_an_edited_table_gives_the_same_figures_or_is_refused(swept, report):
    expected, file = report(swept).summary, swept / "tiny/lr=0.0001/seed0/metrics.csv"
    table = pd.read_csv(file)
    table.sort_values("train_loss").iloc[:, ::-1].to_csv(file, encoding="utf-8-sig")
    pd.testing.assert_frame_equal(report(swept).summary, expected)
    for edited, options, message in [
        (table.drop(index=3), {}, "task 3 has no row"),
        (pd.concat([table, table[:1]]), {}, "task 0 has several rows"),
        (table, {"sep": ";"}, "no column seed"),
        (table, {"decimal": ","}, "more than plain numbers"),
        (table.assign(seed=1), {}, "another seed"),
    ]:
        edited.to_csv(file, index=False, **options)
        with pytest.raises(SystemExit, match=rf"metrics\.csv.*{message}"):
            cli.report([str(swept)])


@pytest.mark.parametrize(("classes", "flagged"), [(22, True), (400, False)])
def test_the_share_of_retrained_tasks_is_given(small_run, tmp_path, capsys, classes, flagged):
    data = write_classes(tmp_path / "data", np.resize(easy_images(), (classes, 16, 32, 32, 3)))
    table = small_run(tiny, data=data, tasks=60, seeds=1, quiet=False)
    pairs = [set(pair) for pair in table[["class_a", "class_b"]].to_numpy()]
    share = np.mean(
        [
            any(pairs[earlier] & pair for pair in pairs[earlier + 1 : task + 1])
            for task in range(30, 60)
            for earlier in range(task - 10, task)
        ]
    )
    out = capsys.readouterr().out
    assert (f"stability: {share:.0%} of" in out) == ("recur" in out) == (share > 0.05) == flagged


def test_a_system_that_never_left_chance_is_named(small_run, capsys):
    small_run(tiny, sweep={"lr": [0.0, 0.1]}, quiet=False)
    out = capsys.readouterr().out
    assert "tiny lr=0.0 never left chance" in out and out.count("never left") == 1


def test_summaries_give_each_systems_parameter_count(swept, report):
    assert set(report(swept).summary["parameters"]) == {str((3 + 1) * 5 + (5 + 1) * 2)}
    assert set(pd.read_csv(swept / "report/summary.csv")["parameters"]) == {32}


def test_a_report_replaces_no_file_of_the_users(swept, tmp_path, report):
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(ValueError, match=r"summary\.csv would be replaced"):
        report(swept, out=tmp_path)
    assert (tmp_path / "summary.csv").read_text() == "mine"
