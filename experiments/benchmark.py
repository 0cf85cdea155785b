"""Time the real command line beside PyTorch, in one run. Needs the `benchmark` extra.

Our time is the difference between a long and a short command, so it counts loading, scoring,
diagnostics and saving but not start-up. The contenders take turns, since a machine's speed drifts.
"""

import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags

from rdbp_jax.command import command_line
from rdbp_jax.protocol import Protocol, choose_protocol, whole_number
from rdbp_jax.store.workdir import Manifest, read_manifest

MAIN = Path(__file__).with_name("main.py")
SHORT_RUN = 2

# Fewer epochs than the paper's keep a CPU quick, and only make scoring and saving weigh more.
SIZES = {
    "paper": {"tasks": 6, "epochs": 25, "train_per_class": 500, "test_per_class": 50},
    "short": {"tasks": 22},
}


class Timing(NamedTuple):
    seconds: float
    gigabytes: float
    manifest: Manifest


def time_command(settings: dict[str, Any], cache: str) -> Timing:
    # Users do not have the allocator settings that we give PyTorch, so neither does our command.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("MALLOC_")}
    # Compiling takes a varying time, which would not cancel in the difference.
    environment["JAX_COMPILATION_CACHE_DIR"] = cache
    with tempfile.TemporaryDirectory() as workdir:
        given = [f"--{name}={value}" for name, value in settings.items() if value is not None]
        command = [sys.executable, str(MAIN), *given, f"--workdir={workdir}"]
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            sys.exit(1)  # The command has said why.
        gigabytes = usage.ru_maxrss / 1e9 * (1 if sys.platform == "darwin" else 1024)
        return Timing(seconds, gigabytes, read_manifest(Path(workdir)))


def benchmark(
    configs: list[str], sizes: Protocol, data: str | None, seeds: int, rounds: int
) -> None:
    from torch_steps import milliseconds_per_seed_step

    common = {"protocol": sizes.name, "data": data, "seeds": seeds, **sizes.identity, "speed": None}
    seed_steps = seeds * (sizes.tasks - SHORT_RUN) * sizes.steps_per_task
    times: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as cache:

        def timed(config: str, tasks: int) -> Timing:
            return time_command(common | {"config": config, "tasks": tasks}, cache)

        runs = [timed(config, 1) for config in configs]  # Fills the cache.
        machine = runs[0].manifest["commands"][0]
        device = "cpu" if machine["device"] == "cpu" else "cuda"
        for number in range(1, rounds + 1):
            for config in configs:
                runs += [timed(config, SHORT_RUN), timed(config, sizes.tasks)]
                seconds = runs[-1].seconds - runs[-2].seconds
                if seconds < 3:
                    raise ValueError(
                        "the commands are too close to time: raise --epochs or --tasks"
                    )
                times.setdefault(config, []).append(1000 * seconds / seed_steps)
            for style in ("plain", "tuned"):
                step = milliseconds_per_seed_step(style, sizes, device, machine["workers"])
                times.setdefault(f"PyTorch {style}", []).append(step)
            latest = ", ".join(f"{name} {values[-1]:.3g}" for name, values in times.items())
            print(f"Round {number}: {latest}", flush=True)

    print(f"\nData: {runs[0].manifest['data']['label']}. Protocol: {sizes.label}. {seeds} seeds.")
    print(f"Device: {machine['device']}. Peak memory: {max(r.gigabytes for r in runs):.2f} GB.")
    print_ratios(times)


def print_ratios(times: dict[str, list[float]]) -> None:
    print("Medians over the rounds, with each ratio to PyTorch's RDBP taken within a round:\n")
    print(f"{'':<20}{'ms a seed-step':>16}{'over plain':>12}{'over tuned':>12}")
    for name, ours in times.items():
        plain, tuned = (
            statistics.median(b / a for a, b in zip(ours, times[f"PyTorch {style}"], strict=True))
            for style in ("plain", "tuned")
        )
        print(f"{name:<20}{statistics.median(ours):>16.3g}{plain:>11.2f}x{tuned:>11.2f}x")


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string("config", "rdbp", "NAME[,NAME...], each timed alone", **own)
    flags.DEFINE_enum("protocol", "paper", list(SIZES), "whose network and batch", **own)
    flags.DEFINE_string("data", None, "as for main.py; none: synthetic images", **own)
    flags.DEFINE_integer("epochs", None, "default: 25 for paper; a GPU needs all 250", **own)
    flags.DEFINE_integer("tasks", None, "of the long command", lower_bound=SHORT_RUN + 1, **own)
    flags.DEFINE_integer("seeds", 5, "how many seeds", **own)
    flags.DEFINE_integer("rounds", 3, "how often to time each contender", **own)


if __name__ == "__main__":
    with command_line(__doc__, define_flags) as (chosen, _):
        if importlib.util.find_spec("torch") is None:
            raise ValueError('PyTorch is not installed: run pip install ".[benchmark]"')
        overrides = {name: chosen[name] for name in ("epochs", "tasks") if chosen[name] is not None}
        benchmark(
            chosen["config"].split(","),
            choose_protocol(chosen["protocol"], **SIZES[chosen["protocol"]] | overrides),
            chosen["data"],
            chosen["seeds"],
            whole_number("rounds", chosen["rounds"]),
        )
