"""The cases without a rival: what many runs cost, and how long an edit waits for its result."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from rdbp_jax.benchmarks import ContinualImageNet
from rdbp_jax.runner.configs import find_config
from rdbp_jax.runner.plan import make_grid
from rdbp_jax.runner.scheduler import Placement, Scheduler
from speed.commands import MAIN, Options, Settings, finished, seconds, start

JOBS = 2000


def scale(options: Options, _: Settings) -> None:
    """Many tiny runs of changing_regression."""
    few, many = (_scheduling_seconds(runs) for runs in (200, 20_000))
    print(f"Scheduling a chunk: {1e6 * few:.1f} us among 200 runs, {1e6 * many:.1f} among 20,000")
    settings = {"benchmark": "changing_regression", "config": "relu", "tasks": 10}

    def warm(runs: int) -> float:
        times = [seconds(settings | {"seeds": runs}, options.from_python) for _ in range(4)]
        return statistics.median(times[1:])  # The first one compiles.

    starting = warm(1)
    few = (warm(100) - starting) / 99
    with finished(settings | {"seeds": 10_000}, options.from_python) as done:
        many = (done.seconds - starting) / 9_999
        inodes = 1 + len(list((done.workdir / "relu/seed0").rglob("*")))
    print(f"A run takes {1e3 * few:.1f} ms among 100, and {1e3 * many:.1f} among 10,000", end="")
    print(f" ({many / few:.2f}x). It has {inodes} files and folders.")


def _scheduling_seconds(count: int) -> float:
    benchmark = ContinualImageNet()
    runs = make_grid([find_config("relu")], benchmark, range(count), {}, {}).runs(benchmark)
    scheduler = Scheduler(dict.fromkeys(runs, 0), benchmark.tasks, Placement(2, 1))
    started = time.perf_counter()
    for _ in range(JOBS):
        job = scheduler.next_job()
        assert job is not None
        scheduler.finished(job, 1.0)
    return (time.perf_counter() - started) / JOBS


def edit(options: Options, _: Settings) -> None:
    """From the command after an edit of custom_method.py to its first scores."""
    text = MAIN.with_name("custom_method.py").read_text(encoding="utf-8")
    for name, own in {
        "the default command": {},
        "short": {"protocol": "short", "data": options.images},
        "permuted_mnist": {"benchmark": "permuted_mnist", "data": options.mnist},
    }.items():
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "mine.py")
            settings = own | {"config": f"{file}:anchored", "redo": "anchored", "tasks": 2}
            waits = []
            for _round in range(1 + options.rounds):
                # No cache has the program of a number that is new.
                edited = f"self.pull * {1 + time.time() % 1})"
                file.write_text(text.replace("self.pull)", edited), encoding="utf-8")
                waits.append(_first_result(settings | {"workdir": Path(folder, "runs")}))
        print(f"{name}: {statistics.median(waits[1:]):.1f} s", flush=True)


def _first_result(settings: Settings) -> float:
    started = time.perf_counter()
    with start(settings, stdout=subprocess.PIPE, text=True) as process:
        times = [time.perf_counter() for line in process.stdout if line.endswith(" left\n")]
    return times[0] - started
