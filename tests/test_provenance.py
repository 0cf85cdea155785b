"""Results belong to the computation that made them."""

import functools
import json
import linecache
import shutil
import subprocess
import sys
import typing
from unittest import mock

import filelock
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from support import ROOT, metrics_files, short, striped_images, tiny, write_classes

import rdbp_jax
from rdbp_jax import Method, recipes
from rdbp_jax.report.pooling import load
from rdbp_jax.runner.configs import find_config
from rdbp_jax.runner.digests import read_source
from rdbp_jax.runner.plan import make_grid

RECIPE = '''
import optax
from helper import scaled
from support import tiny

def mine(style="plain", sizes=(1.0, 2.0), shape=abs):
    """My method."""
    if style == "damped":
        return tiny(0.01)
    return tiny(scaled(0.1) * shape(sizes[0]))

def other():
    return tiny(0.3)
'''
HELPER = "FACTOR = 1.0\ndef scaled(lr):\n    return FACTOR * lr\n"
CHANGES = {
    "a constant": ("mine.py", "0.1", "0.2"),
    "a tuple default": ("mine.py", "(1.0, ", "(3.0, "),
    "a function default": ("mine.py", "shape=abs", "shape=lambda x: 2 * x"),
    "a helper's constant": ("helper.py", "1.0", "2.0"),
    "a helper's code": ("helper.py", "* lr", "+ lr"),
}
NO_CHANGES = {
    "a comment": ("mine.py", "    if style", "    # Why not?\n\n    if style"),
    "a docstring": ("mine.py", "My method", "Our method"),
    "another recipe": ("mine.py", "0.3", "0.4"),
    "an unused helper": ("helper.py", "FACTOR = ", "def unused(): ...\nFACTOR = "),
}


@pytest.fixture
def run(small_run):
    return functools.partial(small_run, seeds=1, diagnostics=False)


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine.py").write_text(RECIPE)
    (tmp_path / "helper.py").write_text(HELPER)
    return f"{tmp_path}/mine.py:mine"


def edit(folder, name, old, new):
    text = (folder / name).read_text()
    assert old in text
    (folder / name).write_text(text.replace(old, new))


def files_in(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def upgrade_jax(workdir):
    """Make the workdir look as if a JAX that traces differently had written it."""
    manifest = json.loads((workdir / "run.json").read_text())
    for code in manifest["code"].values():
        code["tracer"]["jax"] = "0.0.1"
        for variant in code["variants"]:
            variant["trace"] = "another"
    (workdir / "run.json").write_text(json.dumps(manifest))


def test_a_change_is_refused_before_anything_is_returned_extended_or_written(run, mine, tmp_path):
    run(mine)
    before = files_in(tmp_path / "work")
    for more, (name, old, new) in zip(
        [{}, {"tasks": 5}, {"seeds": 2}, {"sweep": {"style": ["damped"]}}, {"dry_run": True}],
        CHANGES.values(),
        strict=True,
    ):
        edit(tmp_path, name, old, new)
        with pytest.raises(ValueError, match=r"^mine has changed.*--redo=mine "):
            run(mine, **more)
        with pytest.raises(ValueError, match="mine has changed"):
            rdbp_jax.load(tmp_path / "work", mine)
        (tmp_path / name).write_text(RECIPE if name == "mine.py" else HELPER)
    assert files_in(tmp_path / "work") == before
    assert len(run(mine, tasks=4)) == 4


def test_under_another_jax_the_source_decides(run, mine, tmp_path):
    run(mine)
    upgrade_jax(tmp_path / "work")
    for name, old, new in CHANGES.values():
        edit(tmp_path, name, old, new)
        with pytest.raises(ValueError, match="--redo=mine"):
            run(mine)
        (tmp_path / name).write_text(RECIPE if name == "mine.py" else HELPER)
    for change in NO_CHANGES.values():
        edit(tmp_path, *change)
    assert len(run(mine, tasks=4)) == 4
    assert "another" not in (tmp_path / "work/run.json").read_text()


def test_an_edit_that_computes_the_same_is_no_change(run, mine, tmp_path):
    first = run([mine, f"{tmp_path}/mine.py:other"]).query("config == 'mine'")
    for change in NO_CHANGES.values():
        edit(tmp_path, *change)
    edit(tmp_path, "helper.py", "return FACTOR * lr", "step = lr * FACTOR\n    return step")
    pd.testing.assert_frame_equal(run(mine), first)


def test_a_new_parameter_that_changes_the_result_never_reaches_the_record(run, mine, tmp_path):
    run(mine)
    edit(tmp_path, "mine.py", "def mine(", "def mine(lr=1e9, ")
    edit(tmp_path, "mine.py", "scaled(0.1)", "scaled(lr)")
    with pytest.raises(ValueError, match="--redo=mine"):
        run(mine)
    record = tmp_path / "work/run.json"
    assert json.loads(record.read_text())["configs"]["mine"] == {"style": "plain"}
    edit(tmp_path, "mine.py", "1e9", "0.1")
    run(mine)
    assert json.loads(record.read_text())["configs"]["mine"] == {"lr": 0.1, "style": "plain"}


def test_an_edit_to_a_branch_that_only_an_earlier_cell_takes_is_noticed(run, mine, tmp_path):
    run(mine, sweep={"style": ["plain", "damped"]})
    edit(tmp_path, "mine.py", "0.01", "0.02")
    with pytest.raises(ValueError, match="--redo=mine"):
        run(mine, sweep={"style": ["plain"]})


def test_a_closure_and_a_file_that_the_recipe_reads_are_part_of_it(run, tmp_path):
    def make(factor):
        def closed():
            return tiny(factor * np.loadtxt(tmp_path / "lr.txt"))

        return closed

    (tmp_path / "lr.txt").write_text("0.1")
    recipe = make(1.0)
    first = run(recipe)
    with pytest.raises(ValueError, match="--redo=closed"):
        run(make(0.0))
    (tmp_path / "lr.txt").write_text("0.0")
    with pytest.raises(ValueError, match="--redo=closed"):
        run(recipe)
    assert run(recipe, redo=recipe)["train_loss"].tolist() == pytest.approx([np.log(2)] * 3, 1e-5)
    assert first["train_loss"].max() < 0.5


def test_a_method_redefined_in_a_notebook_is_the_one_that_trains(run, tmp_path, monkeypatch):
    notebook = {"__name__": "__main__", "Method": Method, "tiny": tiny}

    def cell(number, text):
        lines = text.splitlines(keepends=True)
        monkeypatch.setitem(linecache.cache, f"<cell {number}>", (0, None, lines, ""))
        exec(compile(text, f"<cell {number}>", "exec"), notebook)

    method = "class Mine(Method):\n def end_task(self, s, *_):\n  return s, {'answer': %d}\n"
    cell(1, method % 1)
    cell(2, "def mine():\n return tiny().add(own=Mine())\n")
    assert run(notebook["mine"])["answer"].tolist() == [1] * 3
    assert "{'answer': 1}" in (tmp_path / "work/mine/recipe-files/cells.py").read_text()
    cell(3, method % 2)
    assert run(notebook["mine"], workdir=tmp_path / "new")["answer"].tolist() == [2] * 3
    upgrade_jax(tmp_path / "work")
    with pytest.raises(ValueError, match="--redo=mine"):
        run(notebook["mine"])


@pytest.mark.parametrize("line", ["import helper\ndef {}():", "def {}():\n    import helper"])
def test_two_recipes_each_get_the_helper_beside_them(line, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "helper.py").write_text("from values import WORD")
        (tmp_path / name / "values.py").write_text(f"WORD = {name!r}")
        (tmp_path / name / "optax.py").write_text("raise SystemExit('it hides no library')")
        recipe = f"import optax\n{line.format(f'r_{name}')}\n    return helper.WORD"
        (tmp_path / name / "r.py").write_text(recipe)
    configs = [find_config(f"{tmp_path}/{name}/r.py:r_{name}") for name in "ab"]
    assert [config.recipe() for config in configs] == ["a", "b"]


def test_our_own_mathematics_counts_and_our_kernels_do_not(run, tmp_path, monkeypatch):
    run("rdbp")
    with monkeypatch.context() as patch:
        patch.setattr("rdbp_jax.kernels.block.max_of_four", lambda *xs: jnp.stack(xs).max(0))
        patch.setattr("rdbp_jax.benchmarks.continual_imagenet.chunks.MOST_TASKS", 3)
        find_anew = functools.lru_cache(rdbp_jax.runner.groups._trace)
        patch.setattr("rdbp_jax.runner.groups._built_in_trace", find_anew)
        assert len(run("rdbp", kernel_path="matmul")) == 3
        assert find_anew.cache_info().misses == 1
    monkeypatch.setattr("rdbp_jax.activations._ramp", lambda x: jnp.maximum(x, 0.1 * x))
    for _ in range(2):
        with pytest.raises(ValueError, match="--redo=rdbp"):
            run("rdbp")
        upgrade_jax(tmp_path / "work")


def test_redo_sets_one_config_aside_whole_and_trains_only_that(run, mine, tmp_path, capsys):
    work = tmp_path / "work"
    old = run([mine, tiny]).query("config == 'mine'")
    before, untouched = files_in(work / "mine"), files_in(work / "tiny/seed0")
    edit(tmp_path, *CHANGES["a helper's constant"])
    new = run([mine, tiny], redo="mine", quiet=False).query("config == 'mine'")
    assert "set aside in" in capsys.readouterr().out
    pd.testing.assert_frame_equal(new, run(mine, workdir=tmp_path / "fresh"))
    assert not new.equals(old) and files_in(work / "tiny/seed0") == untouched

    aside = work / "set-aside/mine-1"
    assert sorted(files_in(aside / "mine").values()) == sorted(before.values())
    assert len(metrics_files(work)) == 2
    results, _ = load([work, aside])
    assert results.names == ["mine (work)", "tiny", "mine (mine-1)"]
    pd.testing.assert_frame_equal(results.of("mine (mine-1)")[0].metrics, old)
    assert rdbp_jax.load(aside, f"{aside}/mine/recipe-files/mine.py:mine").tasks == 3
    with pytest.raises(ValueError, match="set aside"):
        run(mine, workdir=aside)


def test_a_command_with_redo_resumes_and_its_shards_do_not_undo_each_other(run, tmp_path):
    run(tiny, seeds=2)
    for shard in ("0/2", "0/2", "1/2"):
        run(tiny, seeds=2, redo="tiny", shard=shard)
    assert len(metrics_files(tmp_path / "work")) == 2
    assert [path.name for path in (tmp_path / "work/set-aside").iterdir()] == ["tiny-1"]
    run(tiny, redo="tiny")
    assert (tmp_path / "work/set-aside/tiny-2/tiny/seed1").is_dir()


def test_redo_takes_nothing_from_a_process_that_is_training(run, tmp_path):
    run(tiny, seeds=2)
    lock = filelock.FileLock(tmp_path / "work/tiny/seed1/.lock")
    with lock, pytest.raises(ValueError, match="another process"):
        run(tiny, redo="tiny")
    assert len(metrics_files(tmp_path / "work")) == 2


def test_a_recipe_with_no_results_yet_may_change_freely(run, mine, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("rdbp_jax.runner.train._train_wave", mock.Mock(side_effect=KeyboardInterrupt))
        run(mine)
    edit(tmp_path, *CHANGES["a constant"])
    pd.testing.assert_frame_equal(run(mine), run(mine, workdir=tmp_path / "fresh"))


def test_workdirs_pool_a_config_only_if_it_computes_the_same(run, mine, tmp_path):
    run(mine, workdir=tmp_path / "a")
    edit(tmp_path, *NO_CHANGES["a comment"])
    run(mine, workdir=tmp_path / "b", first_seed=1)
    edit(tmp_path, "mine.py", '"plain"', '"damped"')
    run(mine, workdir=tmp_path / "c", first_seed=2)
    table = rdbp_jax.write_report(*(tmp_path / name for name in "abc")).summary
    assert table[["system", "seeds"]].to_numpy().tolist() == [
        ["mine (a)", "2 of 2"],
        ["mine (c)", "1 of 1"],
    ]


def test_a_record_does_not_depend_on_the_process_that_made_it(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import dataclasses, jax, optax\n"
        "from rdbp_jax import Method, extends, recipes\n"
        "LAYERS, CLIP = {'fc1', 'fc2', 'conv1', 'conv3'}, optax.clip(1.0)\n"
        "@dataclasses.dataclass(frozen=True)\n"
        "class Sizes(Method):\n"
        "    def end_task(self, state, net, data, ctx):\n"
        "        return state, {name: net.params[name]['bias'].sum() for name in LAYERS}\n"
        "@extends(recipes.pau)\n"
        "def mine(**base):\n"
        "    return recipes.pau(**base).chain(before=CLIP).add(sizes=Sizes())\n"
    )
    code = (
        "from rdbp_jax import benchmarks\n"
        "from rdbp_jax.runner import configs, plan, provenance\n"
        "short = benchmarks.ContinualImageNet(width=0.25)\n"
        f"config = configs.find_config({f'{tmp_path}/mine.py:mine'!r})\n"
        "grid = plan.make_grid([config], short, [0], {}, {})\n"
        "print(provenance.describe(grid.runs(short), {}))"
    )
    here = []
    exec(code, {"print": lambda record: here.append(f"{record}\n")})
    assert [subprocess.check_output([sys.executable, "-c", code], text=True)] == here


def test_a_librarys_type_alias_is_no_part_of_the_source():
    def digest(alias):
        def recipe():
            def inner(x: alias): ...

        return read_source(recipe).user

    assert digest(typing.Union[int, float]) == digest(int | str)  # noqa: UP007


def test_the_revision_is_raised_whenever_the_training_code_is_edited():
    """After an edit, raise `REVISION` if the last one is released, and copy the new digest here.

    If the edit changes what a config computes, add it to `CORRECTIONS` too.
    """
    from rdbp_jax.benchmarks import BENCHMARKS, imported
    from rdbp_jax.runner.groups import LOOP
    from rdbp_jax.runner.revisions import REVISION

    benchmarks = [imported(*place) for place in BENCHMARKS.values()]
    assert (REVISION, read_source(recipes.RECIPES, LOOP, benchmarks).ours) == (
        5,
        "d9160acba712e4da",
    )


def test_a_protocol_replaces_only_a_width_and_a_speed_that_it_can_mean():
    def theirs(width=256, speed=0.5): ...

    def ours(width=1.0, speed=1.005): ...

    grid = make_grid([find_config(theirs), find_config(ours)], short(), [0], {}, {})
    assert grid.parameters == {
        "theirs": {"width": 256, "speed": 0.5},
        "ours": {"width": 0.25, "speed": 1.05},
    }


@pytest.mark.parametrize("recipe", [recipes.rdbp_plus, recipes.leaky_relu])
def test_pooling_first_follows_the_activation(recipe):
    images = 30 * striped_images()[:, 0]
    plain = recipes.relu(width=0.125).with_model(activation=jax.nn.gelu).model
    changed = recipe(width=0.125).with_model(activation=jax.nn.gelu).model
    params = jax.eval_shape(plain.init, jax.random.key(0), images)
    first, second = (jax.make_jaxpr(model.apply)(params, images) for model in (plain, changed))
    assert str(first) == str(second)


def test_a_workdir_of_release_0_2_opens_resumes_and_reports(run, tmp_path, monkeypatch, capsys):
    """Release 0.2.0 wrote it for `striped_images`, and ``five_tasks.csv`` in one go."""
    shutil.unpack_archive(ROOT / "tests/fixtures/format1_sweep.tar.gz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    work, before = tmp_path / "work", metrics_files(tmp_path / "work")
    systems = ["relu", "rdbp decrease=0.1", "rdbp decrease=0.2", "cbp", "pau", "mine"]
    assert load([work])[0].names == systems
    for config, swept in [
        ("rdbp", {"decrease": 0.2}),
        ("pau", {}),
        ("cbp", {}),
        ("mine.py:mine", {}),
    ]:
        assert rdbp_jax.load(work, config, **swept).tasks == 3

    data = write_classes(tmp_path / "stripes", striped_images())
    run = functools.partial(run, data=data, tasks=5, sweep={"decrease": [0.1, 0.2]})
    for corrected, reason in (("pau", "PAU's coefficients"), ("cbp", "unit resets")):
        with pytest.raises(ValueError, match=f"{reason}.*--redo={corrected}"):
            run(f"rdbp,{corrected}")
    table = run("relu,rdbp,mine.py:mine", quiet=False)
    expected = pd.read_csv("five_tasks.csv").query("config != 'cbp'")
    assert "mine were saved without a record of its code" in capsys.readouterr().out
    assert all(metrics_files(work)[file].startswith(old) for file, old in before.items())
    columns = ["decrease", "class_a", "class_b", "plasticity", "stability", "train_loss"]
    np.testing.assert_allclose(table[columns], expected[columns], atol=1e-4)
    summary = rdbp_jax.write_report(work).summary
    assert summary["system"].tolist() == systems
    assert (summary["plasticity"] == "unfinished").tolist() == [
        s in ("cbp", "pau") for s in systems
    ]

    # That release could not read these checkpoints itself.
    resumed = run("mine.py:mine", workdir="w[a]", sweep=None)["train_loss"]
    np.testing.assert_allclose(resumed, expected.query("config == 'mine'")["train_loss"], atol=1e-4)
    edit(tmp_path, "mine.py", "tiny(lr)", "tiny(2 * lr)")
    with pytest.raises(ValueError, match="--redo=mine"):
        run("mine.py:mine", sweep=None)


@pytest.mark.parametrize(
    ("config", "stream", "earlier"),
    [
        ("generative_replay", "task_incremental", {"form": "author"}),
        ("rdbp_replay", "class_incremental", {"buffer_size": 0}),
    ],
)
def test_a_new_default_form_is_a_correction_and_the_earlier_form_is_none(config, stream, earlier):
    from rdbp_jax.runner.groups import source_of
    from rdbp_jax.runner.revisions import corrections

    benchmark, found = short(stream=stream), find_config(config)
    parts, values = source_of(found, benchmark).our_names, found.values_under(benchmark)
    assert len(corrections(parts, benchmark.traits, values)) == 1
    assert not corrections(parts, benchmark.traits, values | earlier)
