"""``--log``, and values that are set or swept for one config."""

import functools
import json
import struct

import pandas as pd
import pytest
from tensorboardX.proto.event_pb2 import Event

import rdbp_jax
from rdbp_jax.report.pooling import load
from rdbp_jax.runner import loggers
from rdbp_jax.runner.loggers import TensorBoard


@pytest.fixture
def run(tmp_path):
    sizes = {"size": {"examples": 200}, "tasks": 4, "seeds": 2, "diagnostics": False}
    return functools.partial(
        rdbp_jax.run, benchmark="changing_regression", workdir=tmp_path, quiet=True, **sizes
    )


def events(folder):
    for file in sorted(folder.glob("tensorboard/events.*")):
        content = file.read_bytes()
        while content:
            [size] = struct.unpack("<Q", content[:8])
            yield Event.FromString(content[12 : 12 + size])
            content = content[16 + size :]


def board_steps(folder):
    values = ((event.step, value) for event in events(folder) for value in event.summary.value)
    return [(step, value.simple_value) for step, value in values if value.tag == "online_error"]


def wandb_runs(workdir):
    """For each id, its settings and its steps, from the files that `wandb sync` would upload."""
    from wandb.proto.wandb_internal_pb2 import Record

    found = {}
    for file in sorted(workdir.glob("wandb/offline-run-*/*.wandb")):
        settings, steps = found.setdefault(file.stem, ({}, []))
        content = file.read_bytes()[7:]
        assert len(content) < 2**15 - 7  # Beyond one block, records would be split.
        while content:
            [size] = struct.unpack("<H", content[4:6])
            record, content = Record.FromString(content[7 : 7 + size]), content[7 + size :]
            settings |= {item.key: json.loads(item.value_json) for item in record.run.config.update}
            row = {item.key or item.nested_key[0]: item.value_json for item in record.history.item}
            steps += [(int(row["_step"]), float(row["online_error"]))] if row else []
    return found.values()


def test_each_seed_is_one_run_with_every_step_once_even_after_a_crash(run, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    run("relu", tasks=1)
    run("relu", tasks=3, log="tensorboard,wandb")
    # As if it had been killed before that checkpoint, so that two tasks train again.
    (tmp_path / "relu/seed0/checkpoints/3.zip").unlink()
    table = run("relu", log=["tensorboard", "wandb"])
    import wandb

    wandb.teardown()
    on_wandb = {settings["seed"]: (settings, steps) for settings, steps in wandb_runs(tmp_path)}
    assert len(on_wandb) == len(wandb_runs(tmp_path)) == 2
    for seed, rows in table.groupby("seed"):
        expected = [(task, pytest.approx(error)) for task, error in enumerate(rows["online_error"])]
        folder, (settings, steps) = tmp_path / f"relu/seed{seed}", on_wandb[seed]
        assert board_steps(folder) == expected == steps
        assert (settings["config"], settings["lr"]) == ("relu", 0.01)
        assert any(b'"lr": 0.01' in event.SerializeToString() for event in events(folder))


def test_a_logger_that_fails_stops_nothing_and_catches_up_later(run, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patched:
        patched.setattr(TensorBoard, "add", lambda *_: 1 / 0)
        assert len(run("relu", log="tensorboard")) == 8
    assert capsys.readouterr().err.count("logging to tensorboard failed (division by zero)") == 1
    run("relu", log="tensorboard")
    assert [step for step, _ in board_steps(tmp_path / "relu/seed1")] == [0, 1, 2, 3]


def test_an_unknown_or_missing_logger_is_refused_at_once(run, monkeypatch):
    with pytest.raises(ValueError, match="did you mean 'wandb'"):
        run("relu", log="wand")
    monkeypatch.setattr(loggers.WeightsAndBiases, "package", "not_installed")
    with pytest.raises(ValueError, match=r'pip install "\.\[wandb\]"'):
        run("relu", log="wandb")


def test_a_value_for_one_config_leaves_the_others_alone(run, tmp_path):
    values = {"set": {"lr": 0.02, "tanh.lr": 0.03}, "sweep": {"relu.lr": [0.001, 0.03]}}
    table = run("relu,tanh,linear", **values)
    results = load([tmp_path])[0]
    assert results.names == ["relu lr=0.001", "relu lr=0.03", "tanh", "linear"]
    assert results.in_whole_grids == set(results.names) and "; tanh.lr=0.03" in results.source
    steps = [results.of(name)[0].computation.parameters["lr"] for name in ("tanh", "linear")]
    assert steps == [0.03, 0.02]
    alone = run("tanh", set={"lr": 0.03}, workdir=tmp_path / "alone")
    own = table.query("config == 'tanh'")[alone.columns].reset_index(drop=True)
    pd.testing.assert_frame_equal(own, alone)

    # Such a value binds that config's results, and not the whole workdir.
    run("linear", set={"lr": 0.02})
    with pytest.raises(ValueError, match=r"tanh has changed .* \(lr 0\.03 against 0\.1 now\)"):
        run("tanh", set={"lr": 0.02, "tanh.lr": 0.1})
    with pytest.raises(ValueError, match=r"cbp\.lr is for cbp, but this command trains only relu"):
        run("relu", set={"cbp.lr": 0.1})
    with pytest.raises(ValueError, match="unknown relu parameter 'slope'"):
        run("relu,leaky_relu", sweep={"relu.slope": [0.1]})
