import contextlib
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import FLAGS, ROOT, metrics_files, saved_arrays, wait_for_rows

from rdbp_jax import cli
from rdbp_jax.recipes import RECIPES
from rdbp_jax.runner.signals import stop_requests
from rdbp_jax.workdir.checkpoints import Checkpoints
from rdbp_jax.workdir.table import Table


@contextlib.contextmanager
def started(*arguments):
    command = [sys.executable, ROOT / "experiments/main.py", *FLAGS, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    as_users_compile = os.environ | {"XLA_FLAGS": os.environ["USERS_XLA_FLAGS"]}
    with subprocess.Popen(command, env=as_users_compile, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_run_says_what_it_is_and_ends_with_a_table_and_a_plot(tmp_path):
    with started("--config=rdbp", f"--workdir={tmp_path}") as process:
        out, err = process.communicate(timeout=120)
    assert (process.returncode, err) == (0, "")
    header, _, summary = out.partition("Compiling")
    starts = [line.split()[0] for line in header.strip().splitlines()]
    assert starts == ["config", "data", "split", "protocol", "seeds", "device", "workdir"]
    assert "synthetic" in header and "synthetic" in summary and "short with" in summary
    assert "6/6 tasks, plasticity" in summary and "\r" not in out
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_stopped_and_killed_it_ends_as_if_uninterrupted(easy_data, tmp_path):
    folder = tmp_path / "stopped/rdbp/seed0"
    table = folder / "metrics.csv"
    arguments = f"--data={easy_data}", f"--workdir={tmp_path / 'stopped'}", "--tasks=5000"
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL):
        rows = len(Table(table).read())
        with started(*arguments) as process:
            wait_for_rows(process, table, rows + 1)
            process.send_signal(number)
            _, err = process.communicate(timeout=60)
        rows, saved = len(Table(table).read()), Checkpoints(folder / "checkpoints").steps()[0]
        if number == signal.SIGKILL:
            assert saved < rows
        else:
            assert (process.returncode, saved) == (128 + number, rows)
            assert err == f"Saved, and stopped by {number.name}. The same command resumes.\n"

    for workdir in ("stopped", "whole"):
        own = f"--data={easy_data}", f"--workdir={tmp_path / workdir}", f"--tasks={rows + 10}"
        with started(*own) as process:
            _, err = process.communicate(timeout=120)
        assert (process.returncode, err) == (0, "")
    assert metrics_files(tmp_path / "stopped") == metrics_files(tmp_path / "whole")
    folders = (tmp_path / workdir / "rdbp/seed1" for workdir in ("stopped", "whole"))
    np.testing.assert_equal(*(saved_arrays(folder, rows + 10) for folder in folders))


def test_help_lists_configs_and_their_parameters(capsys):
    with pytest.raises(SystemExit) as stop:
        cli.main(["--help"])
    out = capsys.readouterr().out
    assert stop.value.code == 0
    assert all(f"\n  {name} " in out for name in RECIPES)
    assert "hinge=-3.0 decrease=0.15 speed=1.005" in out and "--first_seed" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config=rdpb", "did you mean 'rdbp'"),
        ("--config=relu,relu", "twice"),
        ("--config=relu --redo=rdbp", "give it to --config too"),
        ("--config=gone.py:recipe", "does not exist"),
        ("--epoch=3", "did you mean '--epochs'"),
        ("--epochs=0", "epochs must be a whole number"),
        ("--tasks=many", "--tasks=many"),
        ("--first_seed=-1", "first_seed must"),
        ("--width=0", "width must be positive"),
        ("--protocol=papr", "did you mean 'paper'"),
        ("--set=hing=-1", "did you mean 'hinge'"),
        ("--set=hinge=3", "hinge must not be positive"),
        ("--set=lr", "needs a name and a value"),
        ("--set=lr=fast", "lr must be a number"),
        ("--set=lr=nan", "lr must be"),
        ("--set=lr=0.1 --sweep=lr=1,2", "both set and swept"),
        ("--sweep=decrease=0.1,0.3", "at most 0.2"),
        ("--data=nowhere", "does not exist"),
        ("--data=.", "no images in a known layout"),
        ("--data=tfds:no_such_set --seeds=0", "seeds must"),
        ("--class_order=nowhere", "not a file"),
        ("--image_size=big", "image_size must"),
        ("--image_size=64", "not resized"),
        ("--pixel_range=0", "pixel_range must be positive"),
        ("--width=1000", "too much for this machine"),
        ("--tasks=2000000000", "too much for this machine"),
        ("--seeds=1000000000", "at most 20,000"),
        ("--train_per_class=700", "too few"),
        ("--validation_per_class=100", "leave none"),
        ("--shard=3/3", "from 0 to n - 1"),
        ("--slurm=executor=local --slurm=jobs=0", "jobs must"),
        ("--slurm=jobs=2 --shard=0/2", "their own shards"),
        ("--set=shape=cosin", "unknown shape"),
        ("--set=floors=0.1/1", "2 floors for 6 layers"),
        ("--set=optimizer=adm", "did you mean 'adam'"),
        ("--sweep=hinge=-1,2 --sweep=lr=0.1,0.2", "hinge must not be positive"),
        ("--precision=half", "unknown precision"),
        ("--kernel_path=winogard", "did you mean 'winograd'"),
        ("rdbp", "unexpected argument"),
    ],
)
def test_bad_flags_get_one_line_and_leave_nothing(
    arguments, message, tmp_path, monkeypatch, compilations
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as stop:
        cli.main(arguments.split())
    assert message in stop.value.code and "\n" not in stop.value.code
    assert not list(tmp_path.iterdir()) and not compilations


def test_a_recipe_from_a_file_is_swept_and_overrides_the_protocol(easy_data, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        "from support import tiny\n"
        "def mine(lr: float = 1, speed=2.0, style='plain'):\n"
        "    return tiny(lr, speed=speed)\n"
    )
    own = f"--config={tmp_path}/mine.py:mine", "--set=speed=1.5", "--sweep=lr=0.1,0.2"
    cli.main([*FLAGS, *own, "--sweep=style=../a", f"--data={easy_data}", f"--workdir={tmp_path}"])
    assert "mine (lr=0.1|0.2, speed=1.5, style=../a)" in capsys.readouterr().out
    row = Table(tmp_path / "mine/lr=0.2,style=..%2Fa/seed1/metrics.csv").read()[0]
    assert (row["config"], row["lr"], row["style"]) == ("mine", "0.2", "../a")


def test_it_fails_only_if_every_run_diverges(easy_data, tmp_path):
    arguments = [*FLAGS, "--config=relu", f"--data={easy_data}", f"--workdir={tmp_path}"]
    cli.main([*arguments, "--sweep=lr=0.01,1e9"])
    with pytest.raises(SystemExit, match="every run diverged"):
        cli.main([*arguments, "--sweep=lr=1e9"])


def test_a_list_flag_that_is_given_twice_has_both_lists(monkeypatch):
    seen = []
    monkeypatch.setattr(
        "rdbp_jax.runner.run.run", lambda **settings: seen.append(settings["config"])
    )
    cli.main(["--config=relu", "--config=rdbp,cbp", "--dry_run"])
    cli.main(["--dry_run"])
    assert seen == [["relu", "rdbp", "cbp"], ["rdbp"]]


def test_a_flag_shows_the_traceback():
    with pytest.raises(ValueError, match="did you mean"):
        cli.main(["--config=rdpb", "--traceback"])


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGHUP")
def test_under_nohup_a_closed_terminal_stops_nothing():
    earlier = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with stop_requests() as received:
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, earlier)
    assert not received
