"""Time the real command line beside PyTorch, in one run. Needs the `benchmark` extra.

Our time is the difference between a long and a short command, so it counts loading, scoring and
saving but not start-up. The contenders take turns, since a machine's speed drifts.
"""

import dataclasses
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from absl import flags

from rdbp_jax.command import command_line
from rdbp_jax.protocol import Protocol, choose_protocol, whole_number

MAIN = Path(__file__).with_name("main.py")
SHORT_RUN = 2

# Fewer epochs than the paper's keep it quick, and only make scoring and saving weigh more.
SIZES = {
    "paper": choose_protocol("paper", tasks=6, epochs=25, train_per_class=500, test_per_class=50),
    "short": choose_protocol("short", tasks=22),
}


@dataclasses.dataclass(frozen=True)
class Timing:
    seconds: float
    gigabytes: float
    manifest: dict


def time_command(config: str, protocol: Protocol, tasks: int, seeds: int, data: str) -> Timing:
    sizes = {k: v for k, v in protocol.identity.items() if k != "speed"}
    settings = {
        "config": config,
        "protocol": protocol.name,
        "tasks": tasks,
        "seeds": seeds,
        **sizes,
    }
    with tempfile.TemporaryDirectory() as workdir:
        settings |= {"workdir": workdir} | ({"data": data} if data else {})
        command = [sys.executable, str(MAIN), *(f"--{k}={v}" for k, v in settings.items())]
        # The allocator settings that help PyTorch are not ours to use: users do not have them.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("MALLOC_")}
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            sys.exit(1)  # The command has said why.
        manifest = json.loads(Path(workdir, "run.json").read_bytes())
    return Timing(seconds, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6), manifest)


def benchmark(config: str, protocol: str, data: str, seeds: int, rounds: int) -> None:
    if importlib.util.find_spec("torch") is None:
        raise ValueError('PyTorch is not installed: run pip install ".[benchmark]"')
    from torch_steps import milliseconds_per_seed_step

    sizes = SIZES[protocol]
    seed_steps = seeds * (sizes.tasks - SHORT_RUN) * sizes.steps_per_task
    times: dict[str, list[float]] = {}
    memory = 0.0
    for number in range(1, whole_number("rounds", rounds) + 1):
        for name in config.split(","):
            short, long = (
                time_command(name, sizes, n, seeds, data) for n in (SHORT_RUN, sizes.tasks)
            )
            times.setdefault(name, []).append(1000 * (long.seconds - short.seconds) / seed_steps)
            memory = max(memory, long.gigabytes)
        machine = long.manifest["commands"][0]
        device = "cpu" if machine["device"] == "cpu" else "cuda"
        for style in ("plain", "tuned"):
            step = milliseconds_per_seed_step(style, sizes, device, machine["workers"])
            times.setdefault(f"PyTorch {style}", []).append(step)
        print(
            f"Round {number}:", ", ".join(f"{k} {v[-1]:.3g}" for k, v in times.items()), flush=True
        )

    print(f"\nData: {long.manifest['data']['label']}. Protocol: {sizes.label}. {seeds} seeds.")
    print(
        f"Device: {machine['device']}, {machine['workers']} workers. Peak memory {memory:.2f} GB."
    )
    print(f"Medians of {rounds} rounds, with the ratios to PyTorch's RDBP taken within each:\n")
    print(f"{'':<20}{'ms a seed-step':>16}{'over plain':>12}{'over tuned':>12}")
    for name, ours in times.items():
        plain, tuned = (
            statistics.median(b / a for a, b in zip(ours, times[f"PyTorch {style}"], strict=True))
            for style in ("plain", "tuned")
        )
        print(f"{name:<20}{statistics.median(ours):>16.3g}{plain:>11.2f}x{tuned:>11.2f}x")


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("config", "rdbp", "NAME[,NAME...], each timed alone", values)
    flags.DEFINE_enum("protocol", "paper", SIZES, "whose network and batch: paper or short", values)
    flags.DEFINE_string("data", "", "as for main.py; none: synthetic images", values)
    flags.DEFINE_integer("seeds", 5, "how many seeds", flag_values=values)
    flags.DEFINE_integer("rounds", 3, "how often to time each contender", flag_values=values)


if __name__ == "__main__":
    with command_line(__doc__, define_flags) as (settings, _):
        benchmark(**settings)
