import itertools
import json
import re
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import ROOT, SMALL, short

from rdbp_jax import cli
from rdbp_jax.benchmarks.continual_imagenet.report.claims import judge_claims
from rdbp_jax.recipes import FAMILIES
from rdbp_jax.report.curves import score_curves
from rdbp_jax.report.figures import diagnostic_exhibits, score_exhibits
from rdbp_jax.report.picks import find_sweeps, picks_notes
from rdbp_jax.report.pooling import load
from rdbp_jax.report.summary import summarise
from rdbp_jax.report.sweeps import sweep_heat_maps

SYSTEMS = ["relu", "pau", "dbp", "generative_replay"]
LUCK = np.array([0.0, 0.1, -0.1, 0.05])


def write_workdir(folder, scores, epochs=40, fingerprint="f", settings=None, label="made up"):
    """``scores`` maps a config to its plasticity, with a row a seed. NaN marks divergence."""
    folder.mkdir(parents=True)
    sizes = short().identity | {"epochs": epochs}
    manifest = {
        "format": 1,
        "data": {
            "label": label,
            "classes": 10,
            "image_shape": [32, 32, 3],
            "fingerprint": fingerprint,
        },
        "protocol": {"name": "short", "label": "short", "sizes": sizes},
        "set": settings or {},
        "configs": {name: {"lr": 0.01} | (settings or {}) for name in scores},
        "commands": [{"device": "cpu", "configs": []}],
    }
    (folder / "run.json").write_text(json.dumps(manifest))
    for config, seeds in scores.items():
        for seed, values in enumerate(seeds):
            (folder / config / f"seed{seed}").mkdir(parents=True)
            table = {"config": config, "seed": seed, "task": range(len(values))}
            table |= {"plasticity": values, "stability": values - 0.1}
            table["diverged"] = np.isnan(values).astype(int)
            pd.DataFrame(table).to_csv(folder / config / f"seed{seed}/metrics.csv", index=False)
    return folder


def flat(levels, tasks=40):
    return np.repeat(np.asarray(levels)[:, None], tasks, axis=1)


def test_intervals_are_students_and_differences_are_paired(tmp_path):
    gains = np.array([0.010, 0.012, 0.009, 0.013])
    scores = {"relu": flat(0.7 + LUCK), "rdbp": flat(0.7 + LUCK + gains)}
    scores["relu"][:, :20] = 0.5  # The first half does not count.
    results, _ = load([write_workdir(tmp_path / "a", scores)])
    row = summarise(results, "relu")["rdbp"]
    for found, values in [(row["plasticity"], 0.7 + LUCK + gains), (row["plasticity_gain"], gains)]:
        expected = stats.ttest_1samp(values, 0).confidence_interval(0.95)
        assert (found.mean - found.margin, found.mean + found.margin) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("falls", "expected"),
    [(0.2 + LUCK, "held"), (-0.2 + LUCK, "not held"), (LUCK, "undecided"), ([0.2], "undecided")],
)
def test_a_claim_is_judged_by_its_interval(tmp_path, falls, expected):
    scores = flat(np.full(len(falls), 0.6))
    scores[:, 20:] -= np.asarray(falls)[:, None]
    claims = judge_claims(*load([write_workdir(tmp_path / "a", {"relu": scores})]))
    assert claims[["claim", "verdict"]].to_numpy().tolist() == [["ReLU loses plasticity", expected]]


def test_a_system_that_mostly_diverges_does_not_keep_plasticity(tmp_path):
    scores = flat(np.full(5, 0.9))
    scores[2:, 30:] = np.nan
    [claim] = judge_claims(*load([write_workdir(tmp_path / "a", {"pau": scores})])).itertuples()
    assert claim[1:3] == ("PAU keeps plasticity", "not held") and claim.ours == "3 of 5 diverged"


@pytest.mark.parametrize(
    ("other", "change", "message"),
    [
        ("rdbp", {"epochs": 250}, "epochs 40 against 250"),
        ("reset", {"epochs": 10}, "epochs 40 against 10"),
        ("reset", {"epochs": 250, "fingerprint": "g"}, "data f against g"),
        ("relu", {}, "the same run"),
    ],
)
def test_unlike_runs_are_not_pooled(tmp_path, other, change, message):
    first = write_workdir(tmp_path / "a", {"relu": flat([0.7])})
    second = write_workdir(tmp_path / "b", {other: flat([0.8])}, **change)
    with pytest.raises(SystemExit, match=message):
        cli.report([str(first), str(second)])
    assert not (first / "report").exists()


def test_set_values_tell_pooled_runs_apart(tmp_path):
    first = write_workdir(tmp_path / "a", {"relu": flat([0.7])})
    second = write_workdir(tmp_path / "b", {"relu": flat([0.8])}, settings={"lr": 0.1})
    assert load([first, second, first])[0].names == ["relu", "relu lr=0.1"]


def test_only_the_single_task_line_may_be_trained_longer(tmp_path):
    longer = write_workdir(tmp_path / "b", {"reset": flat([0.8, 0.9], 5)}, epochs=250)
    main = write_workdir(tmp_path / "a", {"relu": flat([0.7]), "reset": flat([0.6])})
    results, single_task = load([longer, main])
    figure = score_curves(results, results.names, single_task)
    lines = {line.get_label(): line.get_ydata()[0] for line in figure.axes[0].get_lines()}
    assert lines == pytest.approx({"relu": 70, "reset": 60, "single task": 85})
    assert "250 epochs, longer than" in " ".join(figure.get_supxlabel().split())


def with_commands(folder, *commands):
    """Each command is its configs, its sweep, its number of seeds and its tasks."""
    manifest = json.loads((folder / "run.json").read_text())
    manifest["commands"] = [
        {"configs": c, "sweep": sweep, "seeds": [*range(seeds)], "tasks": tasks, "device": "cpu"}
        for c, sweep, seeds, tasks in commands
    ]
    (folder / "run.json").write_text(json.dumps(manifest))


def test_unfinished_and_diverged_runs_are_flagged_and_text_stays_text(tmp_path):
    lost = flat([0.7, 0.8, 0.1])
    lost[2, 17:] = np.nan
    scores = {"my_relu": lost, "rdbp": [*flat([0.8]), *flat([0.9], 30), *flat([0.9], 0)]}
    folder = write_workdir(tmp_path / "a", scores, label="<script>$^_$ | 5%")
    with_commands(folder, (list(scores), {}, 3, 50))
    cli.report([str(folder)])
    page = (folder / "report/report.html").read_text()
    assert "seed 2, diverged at task 17" in page and "30 to 40 tasks so far" in page
    assert "&lt;script&gt;" in page and "<script" not in page
    row = pd.read_csv(folder / "report/summary.csv").iloc[0]
    assert (row["seeds"], row["sound_seeds"], row["plasticity"], row["last_task"]) == (
        3,
        2,
        0.75,
        29,
    )
    assert "| my_relu | 2 of 3 | 75.0 ± " in (folder / "report/summary.md").read_text()
    assert r"my\_relu & 2 of 3 & 75.0 $\pm$ " in (folder / "report/summary.tex").read_text()


def write_sweep(folder, validated):
    """Validation peaks at a=2, b=x. The test scores peak at a=3, and a=4 loses a seed."""
    write_workdir(folder, {"mine": []})
    manifest = json.loads((folder / "run.json").read_text())
    manifest["protocol"]["sizes"] |= {"validation_per_class": 5} if validated else {}
    (folder / "run.json").write_text(json.dumps(manifest))
    for a, b, seed in itertools.product(range(1, 8), ("$x", "y"), range(4)):
        (run := folder / f"mine/a={a},b={b}/seed{seed}").mkdir(parents=True)
        test, lost = 0.801 - abs(a - 3) / 50 + LUCK[seed], a == 4 and seed == 0
        held = 0.99 if a == 4 else 0.7 - abs(a - 2) / 50 - (b == "y") / 100
        row = {"config": "mine", "a": a, "b": b, "seed": seed, "task": range(4)}
        row |= {"plasticity": test, "stability": test - 0.1, "diverged": int(lost)}
        row |= {"validation_plasticity": held, "validation_stability": 0.5 + (a == 5) / 100}
        pd.DataFrame(row).to_csv(run / "metrics.csv", index=False)
    return folder


def test_a_sweep_is_picked_on_validation_images_and_scored_on_test_images(tmp_path):
    folder = write_sweep(tmp_path / "a", validated=True)
    cli.report([str(folder)])
    low, high = stats.ttest_1samp(78.1 + 100 * LUCK, 0).confidence_interval(0.95)
    test = f"{(low + high) / 2:.1f} ± {(high - low) / 2:.1f}"
    picks = (folder / "report/picks.md").read_text()
    assert rf"| mine a=2 b=\$x | 14 | 70.0 ± 0.0 | 50.0 ± 0.0 | {test} |" in picks
    assert {f.name for f in folder.glob("report/figures/sweep*.png")} == {
        "sweep1_map.png",
        "sweep1_curves.png",
    }
    assert find_sweeps(load([folder])[0], "stability")[0].pick.startswith("mine a=5")


def test_without_validation_images_nothing_is_picked(tmp_path):
    results, _ = load([write_sweep(tmp_path / "a", validated=False)])
    [sweep] = find_sweeps(results)
    assert sweep.pick is None and "--validation_per_class" in picks_notes(results, [sweep])[0]
    heat = sweep_heat_maps(results, sweep).axes[0].images[0].get_array()
    np.testing.assert_allclose(heat[:3, 0], np.array([76.1, 78.1, 80.1]) + 100 * LUCK.mean())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no workdir is given"),
        (["nowhere"], "holds no run.json"),
        (["a", "--baseline=rel"], "did you mean 'relu'"),
        (["a", "--layer=fc9"], "unknown layer"),
        (["a", "--at_tasks=last"], "task numbers"),
    ],
)
def test_bad_arguments_get_one_line(tmp_path, monkeypatch, arguments, message):
    write_workdir(tmp_path / "a", {"relu": flat([0.7])})
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=message):
        cli.report(arguments)


@pytest.fixture(scope="module")
def reproduced(easy_data, tmp_path_factory):
    """Enough of the systems to call for every figure."""
    workdir = tmp_path_factory.mktemp("reproduced")
    flags = [f"--{name}={value}" for name, value in (SMALL | {"tasks": 12, "epochs": 8}).items()]
    with pytest.MonkeyPatch.context() as patch:
        own = f"--data={easy_data}", f"--workdir={workdir}", f"--config={','.join(SYSTEMS)}"
        patch.setattr(sys, "argv", ["reproduce.py", *flags, *own, "--single_tasks=1"])
        runpy.run_path(str(ROOT / "experiments/reproduce.py"), run_name="__main__")
    return workdir


def test_reproduce_draws_every_figure_into_one_self_contained_page(reproduced):
    summary = pd.read_csv(reproduced / "report/summary.csv")
    assert set(summary["system"]) == set(SYSTEMS) and (summary["seeds"] == 2).all()
    page = (reproduced / "report/report.html").read_text()
    links = re.findall(r'(?:src|href)="(.{5})', page)
    assert all(link == "data:" or link[0] == "#" for link in links)
    for suffix in ("png", "pdf"):
        assert (
            len(list(reproduced.glob(f"report/figures/*.{suffix}"))) == links.count("data:") == 15
        )
    assert "PAU ends above ReLU" in (reproduced / "report/claims.md").read_text()
    assert load([reproduced])[1].epochs == 250
    systems = {recipe.__name__ for recipe in FAMILIES["The paper's systems"]}
    assert set(runpy.run_path(str(ROOT / "experiments/reproduce.py"))["CONFIGS"]) == systems


def test_every_figure_names_its_data_and_protocol(reproduced):
    results, single_task = load([reproduced])
    for exhibit in [
        *score_exhibits(results, single_task, summarise(results, "relu"), "relu"),
        *diagnostic_exhibits(results, "conv2", [0, 11]),
        *results.analysis.exhibits(results, [0, 11]),
    ]:
        assert results.source in " ".join(exhibit.figure.get_supxlabel().split())
    assert "8 classes of easy" in results.source and "Protocol: short with" in results.source


def test_the_report_needs_neither_training_code_nor_checkpoints(small_run, tmp_path):
    small_run("rdbp", tasks=1, seeds=1)
    shutil.rmtree(tmp_path / "work/rdbp/seed0/checkpoints")
    code = "import sys; from rdbp_jax.cli import report; report(); assert 'jax' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "work"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert (tmp_path / "work/report/figures/preactivations.pdf").exists()
