"""The door that benchmarks come in by, and one recipe on all of them."""

import dataclasses
import functools
import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from custom_benchmark import Turning
from support import ROOT, metrics_files, saved_arrays, short, tiny

import rdbp_jax
from rdbp_jax import (
    MLP,
    Benchmark,
    Learner,
    Method,
    Score,
    cli,
    current_benchmark,
    extends,
    recipes,
)
from rdbp_jax.benchmarks import ChangingRegression, PermutedMNIST, SplitMNIST
from rdbp_jax.core.feed import DataRequest
from rdbp_jax.core.protocols import under_protocol
from rdbp_jax.core.recipe import building_for
from rdbp_jax.runner.configs import find_config
from rdbp_jax.runner.groups import weight_count
from rdbp_jax.runner.plan import make_grid
from rdbp_jax.runner.programs import ChunkProgram
from rdbp_jax.transforms import dbp_states

EXAMPLE = ROOT / "experiments/custom_benchmark.py"
DIGITS = np.random.default_rng(0).integers(0, 256, (40, 28, 28), np.uint8), np.arange(40) % 10
NO_SENSE = {
    "split_mnist": set(),
    "changing_regression": {"generative_replay", "rdbp_generative_replay", "rdbp_plus", "lwf"},
}


@pytest.fixture
def run(tmp_path):
    own = {"tasks": 3, "seeds": 1, "diagnostics": False, "quiet": True}
    return functools.partial(rdbp_jax.run, benchmark=Turning, workdir=tmp_path / "work", **own)


def group_of(config, benchmark, **settings):
    return make_grid([find_config(config)], benchmark, [0], settings, {}).runs(benchmark)[0].group


def mnist(protocol="dohare", **sizes):
    sized = under_protocol(PermutedMNIST, protocol, examples=40, **sizes)
    return sized.open(DataRequest(DIGITS))[0]


def test_the_example_runs_from_its_file_and_is_reported_and_loaded(tmp_path, capsys):
    assert len(EXAMPLE.read_text().splitlines()) < 60
    work, own = tmp_path / "work", f"{EXAMPLE}:Turning"
    sizes = ["--tasks=3", "--seeds=2", "--size=degrees=90", "--sweep=lr=0,0.05"]
    cli.main([f"--benchmark={own}", "--config=relu", f"--workdir={work}", *sizes])
    assert "Protocol: default with degrees=90" in capsys.readouterr().out
    table = pd.read_csv(work / "relu/lr=0.05/seed1/metrics.csv")
    assert list(table)[:6] == ["config", "lr", "seed", "task", "online_accuracy", "first_task"]
    # A quarter turn puts each cloud where another was.
    assert table["first_task"][0] > 0.9 > 0.1 > table["first_task"][1]
    assert (work / "relu/recipe-files/custom_benchmark.py").read_bytes() == EXAMPLE.read_bytes()

    report = rdbp_jax.write_report(work)
    assert "Best on online accuracy: relu lr=0.05" in report.findings
    assert {"scores", "trade_off", "sweep1_curves", "units_and_rank"} <= report.figures.keys()
    assert not any(word in report.page.read_text() for word in ("lasticity", "Künzel"))
    with pytest.raises(ValueError, match="Turning is your own"):
        rdbp_jax.load(work, lr=0.05)
    trained, data = rdbp_jax.load(work, seed=1, benchmark=own, lr=0.05), Turning().load(None)
    hits = trained.outputs(data["points"][1000:]).argmax(1) == data["labels"][1000:]
    assert hits.mean() == pytest.approx(table["first_task"][2])


def test_an_edit_to_a_benchmark_or_its_data_is_noticed(run, tmp_path):
    file, text = tmp_path / "mine.py", EXAMPLE.read_text()
    run = functools.partial(run, "relu", benchmark=f"{file}:Turning")
    file.write_text(text)
    run()
    file.write_text(text.replace("@ turn", "@ turn.T"))
    with pytest.raises(ValueError, match="--redo=relu"):
        run(tasks=4)
    file.write_text(text.replace("0, 0.3,", "0, 0.4,"))
    with pytest.raises(ValueError, match=r"other settings \(data"):
        run(tasks=4)
    with pytest.raises(ValueError, match=r"\(benchmark Turning against changing_regression now\)"):
        run(benchmark="changing_regression")


@pytest.mark.parametrize("name", NO_SENSE)
def test_every_recipe_takes_the_benchmarks_network_or_says_why_not(name):
    digits = SplitMNIST().open(DataRequest((DIGITS, DIGITS)))[0]
    benchmark = digits if name == "split_mnist" else ChangingRegression(protocol="dohare")
    plain = {"split_mnist": 478_410, "changing_regression": 111}[name]
    for config in recipes.RECIPES:
        if config in NO_SENSE[name]:
            with pytest.raises(ValueError, match=f"{name} has (none|no VAE.*): choose"):
                group_of(config, benchmark)
        elif config == "deep_fourier":  # Half the units give as many features.
            assert 0.4 < weight_count(group_of(config, benchmark)) / plain < 0.6
        elif config != "linear":
            assert weight_count(group_of(config, benchmark)) == pytest.approx(plain, rel=0.1), (
                config
            )


def test_a_recipe_that_calls_ours_gets_the_same_system():
    def mine(lr=0.01):
        return recipes.rdbp(lr=lr)

    for benchmark in (short(width=0.125), mnist("kumar")):
        ours, theirs = group_of("rdbp", benchmark, lr=0.01), group_of(mine, benchmark)
        assert theirs.trace == ours.trace


def test_results_of_release_0_2_from_another_network_load_but_do_not_go_on(small_run, tmp_path):
    def mine():
        return recipes.relu()

    # That release gave `mine` the whole network, whatever the protocol's width.
    own = {"seeds": 1, "epochs": 2, "diagnostics": False}
    small_run(mine, **own, tasks=1, width=1.0)
    manifest = json.loads((file := tmp_path / "work/run.json").read_text())
    manifest["protocol"]["sizes"]["width"] = 0.125
    file.write_text(
        json.dumps({k: v for k, v in manifest.items() if k not in ("code", "benchmark")})
    )
    assert rdbp_jax.load(tmp_path / "work", mine).params()["fc2"]["bias"].shape == (128,)
    with pytest.raises(ValueError, match=r"take the protocol's width.*--redo=mine"):
        small_run(mine, **own)


def test_inherited_defaults_follow_the_benchmark_and_written_ones_stay():
    @extends(recipes.l2_init)
    def mine(momentum=0.5, **base): ...

    kumar = mnist("kumar")
    values = find_config(mine).values_under(kumar)
    assert (values["lr"], values["optimizer"], values["momentum"]) == (1e-3, "adam", 0.5)
    plain = find_config("relu").values_under
    assert [plain(mnist(), o)["momentum"] for o in (None, "sgd", "adam")] == [0, 0, 0.9]
    assert (plain(kumar)["lr"], plain(kumar, "sgd")["lr"]) == (1e-4, 1e-2)
    assert find_config("l2").values_under(short())["lr"] == 0.03


@pytest.mark.parametrize(("width", "units"), [(0.25, 25), (1, 100), (30, 30), (1000, 1000)])
def test_a_width_scales_an_mlp_or_counts_its_units(width, units):
    expected = 785 * units + 2 * (units + 1) * units + 10 * (units + 1)
    assert weight_count(group_of("relu", mnist(width=width))) == expected


@pytest.mark.parametrize(("depth", "lowest"), [(3, 0.55), (6, 0.1), (7, 0.25), (19, 0.25)])
def test_dbp_takes_its_depths_from_the_network(depth, lowest):
    with building_for(mnist(depth=depth)):
        learner = recipes.rdbp(shape="constant")
    [state] = dbp_states(learner.optimizer.init(dict.fromkeys(learner.model.layer_names, 0.0)))
    np.testing.assert_allclose(
        list(state.factors.values()), np.linspace(lowest, 1, depth + 1), 1e-5
    )


def test_a_schedule_knows_the_length_and_a_longer_stream_is_then_another_computation(run):
    def annealed():
        benchmark = current_benchmark()
        assert benchmark.steps_per_task == 100
        stop = optax.piecewise_constant_schedule(1.0, {100 * (benchmark.tasks - 1): 0.0})
        return recipes.relu().chain(after=optax.scale_by_schedule(stop))

    scores = run(annealed)["first_task"]
    assert scores[0] != scores[1] == scores[2]
    with pytest.raises(ValueError, match="--redo=annealed"):
        run(annealed, tasks=4)


class Relabel(Method):
    def before_step(self, state, net, batch, ctx):
        return batch._replace(labels=(batch.labels + 1) % 4)


class Shrink(Method):
    def before_step(self, state, net, batch, ctx):
        return batch.take(jnp.arange(2))


def test_a_method_changes_the_minibatch_that_trains(run):
    def relabelled():
        return recipes.relu().add(relabel=Relabel())

    def shrunk():
        return recipes.relu().add(shrink=Shrink())

    assert run(relabelled, tasks=1)["first_task"][0] < 0.1
    with pytest.raises(ValueError, match="before_step of method 'shrink' must return a Batch"):
        run(shrunk)


def test_l2_init_pulls_toward_pretrained_weights(first_arrays, run, tmp_path):
    weights = {"fc2": {"kernel": np.full((32, 32), 0.1)}}

    def tuned(name="fc2"):
        return recipes.l2_init(pull=10.0).starting_from({name: weights["fc2"]})

    run(tuned)
    folder = tmp_path / "work/tuned/seed0"
    first, last = first_arrays[folder], saved_arrays(folder, 3)
    assert (first["carry.net.params.fc2.kernel"] == np.float32(0.1)).all()
    assert 0 < np.abs(last["carry.net.params.fc2.kernel"] - 0.1).max() < 0.02
    for name, message in (("fc1", r"has the shape \(32, 32\)"), ("fc3", "did you mean")):
        with pytest.raises(ValueError, match=message):
            run(tuned, set={"name": name}, workdir=tmp_path / name)
    weights["fc2"]["kernel"] *= 2
    with pytest.raises(ValueError, match="--redo=tuned"):
        run(tuned)


class Spectrum(Method):
    def end_task(self, state, net, data, ctx):
        return state, {"largest": jnp.linalg.svdvals(net.params["fc2"]["kernel"])[0]}


def test_a_method_that_calls_lapack_is_not_vmapped_on_a_cpu(run, tmp_path, monkeypatch):
    """Two such calls at once would hang."""

    def measured():
        return recipes.relu().add(spectrum=Spectrum())

    forms, lower = [], ChunkProgram.lower

    def watched(program, vmapped=True):
        forms.append(vmapped)
        return lower(program, vmapped)

    monkeypatch.setattr(ChunkProgram, "lower", watched)
    monkeypatch.setattr("rdbp_jax.runner.scheduler.usable_cores", lambda: 1)
    table = run(measured, seeds=2)
    kernel = saved_arrays(tmp_path / "work/measured/seed1", 3)["carry.net.params.fc2.kernel"]
    assert table["largest"].iloc[-1] == pytest.approx(np.linalg.norm(kernel, 2), 1e-4)
    run("relu", seeds=2, diagnostics=True, workdir=tmp_path / "ours")
    assert forms == [True, False, True] or jax.default_backend() != "cpu"


class Plain(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(4)(nn.relu(nn.Dense(8)(x)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Unsized(Turning):
    noise: float


def changed(**members):
    return type("Changed", (Turning,), members)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"benchmark": "permuted"}, "did you mean 'permuted_mnist'"),
        ({"benchmark": f"{EXAMPLE}:Turn"}, "did you mean 'Turning'"),
        ({"benchmark": f"{EXAMPLE}"}, "name the benchmark too"),
        ({"benchmark": f"{EXAMPLE}:MLP"}, "is no benchmark"),
        ({"benchmark": Benchmark}, "has no network"),
        ({"protocol": "short"}, "unknown protocol"),
        ({"train_per_class": 5}, "has no size train_per_class.*degrees"),
        ({"size": {"degrees": "many"}}, "degrees must be a number"),
        ({"size": {"tasks": 5}}, "both by its flag and by --size"),
        ({"image_size": 8}, "--image_size does not apply"),
        ({"benchmark": "changing_regression", "data": "."}, "makes its own data"),
        ({"benchmark": changed(batch_size=5)}, "batch_size of Changed is not a field"),
        ({"benchmark": Unsized}, "noise of Unsized has no default"),
        ({"benchmark": changed(load=lambda *_: [1])}, "must return a dict of arrays"),
        ({"benchmark": changed(load=lambda *_: {"x": [np.nan]})}, "'x' holds NaN"),
        ({"benchmark": changed(training_data=lambda *_: (1, 2))}, r"return Batch\(inputs"),
        ({"benchmark": changed(loss=lambda _, x, y: x)}, "loss of Changed must return one"),
        ({"benchmark": changed(scores=(Score("best", ""),))}, "lists 'best' among its scores"),
        ({"benchmark": changed(network=lambda *_: Plain()), "config": "rdbp"}, "no field 'activ"),
        ({"benchmark": "permuted_mnist", "config": tiny}, r"needs \(10,\)"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(run, tmp_path, settings, message):
    with pytest.raises(ValueError, match=message):
        run(**{"config": "relu"} | settings)
    assert not (tmp_path / "work").exists()


def test_an_instance_and_a_recipes_own_model_come_in_too(run, tmp_path):
    def own():
        return Learner(MLP((3,)), optax.sgd(0.1))

    run([own, "dbp"], benchmark=dataclasses.replace(Turning(), degrees=10.0))
    assert saved_arrays(tmp_path / "work/own/seed0", 3)["carry.net.params.head.bias"].shape == (4,)
    before = metrics_files(tmp_path)
    run([own, "dbp"], size={"degrees": "10"})
    assert metrics_files(tmp_path) == before
