"""The cases with one example a step. On a CPU, each side has a run or a process on every core."""

import functools
from collections.abc import Sequence

from speed.commands import Options, Settings, print_ratios, seconds, seconds_a_task, take_turns
from speed.online_steps import microseconds_a_step

RIVALS = {"backprop": "PyTorch", "cbp": "PyTorch cbp", "scan": "bare scan"}
ACCELERATOR_RUNS = 1000


def permuted(options: Options, _: Settings) -> None:
    """permuted_mnist at width 100."""
    _permuted(options, "relu", ["backprop", "scan"], width=100, examples=60_000, tasks=(2, 22))


def permuted_cbp(options: Options, _: Settings) -> None:
    """cbp on permuted_mnist at width 100."""
    _permuted(options, "cbp", ["cbp"], width=100, examples=60_000, tasks=(2, 14))


def permuted_wide(options: Options, _: Settings) -> None:
    """permuted_mnist at width 1000."""
    _permuted(options, "relu", ["backprop", "scan"], width=1000, examples=10_000, tasks=(1, 4))


def regression(options: Options, _: Settings) -> None:
    """100 runs of changing_regression."""
    settings = {"benchmark": "changing_regression", "config": "relu", "seeds": 100}
    _compare(settings, 10_000, (20, 180), ["backprop"], (20, 5, 1), options)


def _permuted(
    options: Options,
    config: str,
    styles: Sequence[str],
    width: int,
    examples: int,
    tasks: tuple[int, int],
) -> None:
    is_many = options.device != "cpu" and width <= 100
    settings = {"benchmark": "permuted_mnist", "config": config, "data": options.mnist}
    settings |= {"seeds": ACCELERATOR_RUNS if is_many else options.cores, "width": width}  # type: ignore[dict-item]
    tasks = (1, 2) if is_many else tasks
    _compare(settings, examples, tasks, styles, (784, width, width, width, 10), options)


def _compare(
    settings: Settings,
    examples: int,
    tasks: tuple[int, int],
    styles: Sequence[str],
    sizes: Sequence[int],
    options: Options,
) -> None:
    settings = settings | {"size": {"examples": examples}}
    seconds(settings | {"tasks": 1}, options.from_python)  # Fills the compilation cache.

    def ours() -> float:
        steps = settings["seeds"] * examples
        return 1e6 * seconds_a_task(settings, tasks, options.from_python) / steps

    timed = functools.partial(
        microseconds_a_step, sizes=sizes, device=options.device, cores=options.cores
    )
    rivals = {RIVALS[style]: functools.partial(timed, style) for style in styles}
    times = take_turns({settings["config"]: ours} | rivals, options.rounds)
    print_ratios(times, rivals, "us a seed-step")
