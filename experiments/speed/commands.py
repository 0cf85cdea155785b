"""Runs the real command, and measures it from outside."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import psutil

MAIN = Path(__file__).parents[1] / "main.py"
LEAST_SECONDS = 3

Settings = dict[str, Any]


class Options(NamedTuple):
    """What all the cases share."""

    images: str | None
    mnist: str | None
    rounds: int
    from_python: bool
    device: str  # As PyTorch names it.
    cores: int  # How many runs train at once.


class Finished(NamedTuple):
    seconds: float
    peak_bytes: int
    workdir: Path


def start(settings: Settings, **popen: Any) -> psutil.Popen:
    flags = []
    for name, value in settings.items():
        values = [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else [value]
        flags += [f"--{name}={one}" for one in values if one is not None]
    # Users do not have the allocator settings that we give PyTorch, so neither does our command.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("MALLOC_")}
    return psutil.Popen([sys.executable, str(MAIN), *flags], env=environment, **popen)


@contextlib.contextmanager
def finished(settings: Settings, from_python: bool = False) -> Iterator[Finished]:
    """The command, run to its end in a workdir that lasts for the block."""
    from rdbp_jax import run

    with tempfile.TemporaryDirectory() as workdir:
        started, peak = time.perf_counter(), 0
        if from_python:
            run(**settings, workdir=workdir, quiet=True)
        else:
            process = start(settings | {"workdir": workdir}, stdout=subprocess.DEVNULL)
            peak = peak_bytes(process, lambda: process.poll() is None)
            if process.returncode:
                sys.exit(1)  # The command has said why.
        yield Finished(time.perf_counter() - started, peak, Path(workdir))


def peak_bytes(process: psutil.Process, goes_on: Callable[[], bool]) -> int:
    """The most memory that the process is seen to hold."""
    peak = 0
    while goes_on():
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    return peak


def seconds(settings: Settings, from_python: bool = False) -> float:
    with finished(settings, from_python) as done:
        return done.seconds


def seconds_a_task(settings: Settings, tasks: tuple[int, int], from_python: bool) -> float:
    """By the difference between a short and a long command, whose program must be in the cache."""
    short, long = (seconds(settings | {"tasks": count}, from_python) for count in tasks)
    if long - short < LEAST_SECONDS:
        raise ValueError("the commands are too close to time: raise --epochs or --tasks")
    return (long - short) / (tasks[1] - tasks[0])


def take_turns(
    contenders: Mapping[str, Callable[[], float]], rounds: int
) -> dict[str, list[float]]:
    """Each one's time in each round, since a machine's speed drifts."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(1, rounds + 1):
        for name, timed in contenders.items():
            times[name].append(timed())
        latest = ", ".join(f"{name} {values[-1]:.3g}" for name, values in times.items())
        print(f"Round {number}: {latest}", flush=True)
    return times


def print_ratios(times: Mapping[str, list[float]], rivals: Mapping[str, Any], unit: str) -> None:
    """Medians over the rounds, with each ratio taken within a round."""
    print(f"{'':<20}{unit:>16}" + "".join(f"over {name}".rjust(22) for name in rivals))
    for name, own in times.items():
        ratios = (
            statistics.median(b / a for a, b in zip(own, times[rival], strict=True))
            for rival in rivals
        )
        print(f"{name:<20}{statistics.median(own):>16.3g}{''.join(f'{r:>21.2f}x' for r in ratios)}")
