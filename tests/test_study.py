"""The study: its committed page, and its command on a small plan."""

import shutil

import numpy as np
import pandas as pd
import pytest
import study
import study_code
import study_costs
import study_page
import study_plan as plan
import study_runs
import study_tables
from study_summaries import KEY, SCORES, Summaries
from support import SMALL, easy_images, short, write_classes

import rdbp_jax
from rdbp_jax.benchmarks.continual_imagenet.sizes import PROTOCOLS
from rdbp_jax.recipes import RECIPES


def test_the_committed_page_is_what_the_summaries_give():
    page = study.PAGE.read_text("utf-8")
    assert study_page.filled(page, Summaries(study.SUMMARIES)) == page
    assert all(f"<!-- {rows.__name__} -->" in page for rows in study_page.TABLES)


def test_filling_a_page_keeps_its_other_words():
    page = "a\n<!-- tuning -->\n<!-- end -->\nb\n<!-- search -->\nstale\n<!-- end -->\nc\n"
    lines = study_page.filled(page, Summaries(study.SUMMARIES)).splitlines()
    assert [line for line in lines if line.isalpha()] == ["a", "b", "c"]
    assert sum(line.startswith("| ---") for line in lines) == 2


def test_the_ranking_is_by_the_sum_with_stored_images_apart(tmp_path, monkeypatch):
    scores = {"reset": (0.8, 0.5), "replay": (0.9, 0.9), "pau": (np.nan,) * 2, "tanh": (0.7, 0.7)}
    monkeypatch.setattr(plan, "UNTUNED", ("reset", "never_run", *scores))
    rows = [("scoring", config, "", 0, *pair) for config, pair in scores.items()]
    Summaries(tmp_path).write("runs.csv", pd.DataFrame(rows, columns=[*KEY, *SCORES]))
    board = [(row["Rank"], row["Config"]) for row in study_tables.leaderboard(Summaries(tmp_path))]
    assert board == [
        ("1", "tanh"),
        ("2", "reset"),
        ("3", "pau"),
        ("S1", "replay"),
        ("-", "never_run"),
    ]


def test_every_config_takes_part_and_none_is_tuned_on_a_seed_that_scores_it():
    assert {*plan.GRIDS, *plan.UNTUNED, *plan.CONTROLS} == set(RECIPES)
    assert {len(values) for _, values in plan.GRIDS.values()} == {3}
    runs = Summaries(study.SUMMARIES).runs()
    tuned = runs["stage"].isin(["tuning", "search"])
    assert set(runs["seed"][tuned]).isdisjoint(runs["seed"][~tuned])


def test_a_pick_has_the_best_sum_and_a_diverged_seed_counts_against_it(tmp_path):
    scores = {0.003: (0.75, 0.5), 0.01: (0.7, 0.6), 0.03: (0.9, 0.9)}
    rows = [("tuning", "relu", f"lr={lr}", s, *scores[lr]) for lr in scores for s in (100, 101)]
    table = pd.DataFrame(rows, columns=[*KEY, *SCORES])
    summaries = Summaries(tmp_path)
    summaries.write("runs.csv", table[:5])
    assert summaries.pick("relu") is None
    summaries.write("runs.csv", table)
    assert summaries.entrants()["relu"] == {"lr": 0.03}
    table.loc[5, ["plasticity", "stability"]] = np.nan
    summaries.write("runs.csv", table)
    assert summaries.pick("relu") == {"lr": 0.01} and summaries.entrants()["relu"] == {}


def test_the_searchs_best_is_the_most_plastic_that_halves_the_forgetting(tmp_path, monkeypatch):
    scores = {1: (0.9, 0.8), 2: (0.7, 0.7), 3: (0.8, 0.78), 4: (0.95, 0.95)}
    monkeypatch.setattr(plan, "SEARCH", [{"n": n} for n in scores])
    keys = {("search", "candidate", f"n={n}"): pair for n, pair in scores.items()}
    keys = {("tuning", "rdbp", "decrease=0.15"): (0.7, 0.6)} | keys
    rows = [(*key, seed, *pair) for key, pair in keys.items() for seed in (100, 101)]
    table, summaries = pd.DataFrame(rows, columns=[*KEY, *SCORES]), Summaries(tmp_path)
    summaries.write("runs.csv", table[:-1])
    assert summaries.retested() == {}
    table.loc[9, SCORES] = np.nan
    summaries.write("runs.csv", table)
    assert summaries.retested()["candidate"] == {"n": 3}


def test_the_targets_rival_is_the_most_plastic_baseline():
    ranked = study_tables.ranking(Summaries(study.SUMMARIES))
    assert max(plan.GRIDS, key=lambda c: ranked[c]["plasticity"].mean()) == plan.MOST_PLASTIC


@pytest.fixture
def small_plan(monkeypatch):
    sizes = {name: value for name, value in SMALL.items() if name not in ("protocol", "seeds")}
    monkeypatch.setitem(PROTOCOLS, "short", PROTOCOLS["short"] | sizes)
    monkeypatch.setattr(study_runs, "SHORT", short())
    monkeypatch.setattr(study_costs, "TASKS", 2)
    small = {
        "GRIDS": {"relu": ("lr", (0.0, 0.01, 1e9))},
        "TUNING_SIZES": {"validation_per_class": 2},
        "FRESH_SEEDS": range(2),
        "UNTUNED": ("rdbp",),
        "CONTROLS": ("rdbp",),
        "SEARCH": [],
        "STREAMS": {},
    }
    for name, value in small.items():
        monkeypatch.setattr(plan, name, value)


@pytest.mark.usefixtures("small_plan")
def test_the_command_tunes_scores_reuses_and_runs_nothing_twice(easy_data, tmp_path, capsys):
    def command(data=easy_data):
        folders = (str(tmp_path / name) for name in ("summaries", "work", "earlier"))
        study.study(str(data), list(study.STAGES), *folders)
        return capsys.readouterr().out

    earlier = rdbp_jax.run(
        "rdbp", data=easy_data, workdir=tmp_path / "earlier", diagnostics=False, **SMALL
    )
    capsys.readouterr()
    printed = command()
    assert "scoring: relu" in printed and "scoring: rdbp" not in printed
    summaries = Summaries(tmp_path / "summaries")
    assert summaries.pick("relu") == {"lr": 0.01}
    expected = earlier.query("task >= 1").groupby("seed")["stability"].mean()
    np.testing.assert_allclose(
        summaries.scores("scoring", "rdbp", {})["stability"], expected, atol=1e-5
    )
    board = pd.DataFrame(study_tables.leaderboard(summaries)).set_index("Config")
    assert board.loc["relu", ["Chosen", "Time", "Extra MB"]].tolist() == ["lr=0.01", "+0%", "0.00"]
    assert "1e+09: diverged" in (tmp_path / "summaries/results.md").read_text("utf-8")

    assert command().startswith("Tables:")
    with pytest.raises(ValueError, match="a study of other images"):
        command(write_classes(tmp_path / "other", easy_images(noise=0.2)))


def test_rows_expire_when_their_recipe_changes_and_no_others_do(tmp_path, monkeypatch):
    summaries = Summaries(tmp_path)
    summaries.bind({"label": "made up", "classes": 10, "fingerprint": "f"})
    rows = [("scoring", config, "", 0, 0.7, 0.6) for config in ("relu", "reludown", "pau")]
    summaries.write("runs.csv", pd.DataFrame(rows, columns=[*KEY, *SCORES]))
    # Rows with no record of their code are from before PAU's coefficients had their own step.
    assert ["of pau have expired" in text for text in study_code.expire(summaries)] == [True]
    monkeypatch.setattr("rdbp_jax.activations._depth_below", lambda x, hinge: 0 * x)
    assert ["of reludown have" in text for text in study_code.expire(summaries)] == [True]
    assert summaries.runs()["config"].tolist() == ["relu"]
    assert pd.read_csv(tmp_path / "expired.csv")["config"].tolist() == ["pau", "reludown"]


def test_the_committed_summaries_are_of_todays_code(tmp_path):
    assert not study_code.expire(Summaries(shutil.copytree(study.SUMMARIES, tmp_path / "copy")))
