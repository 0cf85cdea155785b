"""Settles a command's kernel path and precision, by timing the candidates on an accelerator."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax

from rdbp_jax.core.feed import Feed
from rdbp_jax.kernels import Kernels, default_path
from rdbp_jax.runner.groups import has_convolutions
from rdbp_jax.runner.plan import Run
from rdbp_jax.runner.programs import Spread, chunk_program, compile_together, span_of, stack
from rdbp_jax.runner.scheduler import Placement
from rdbp_jax.runner.state import RunState

ACCELERATOR_PATHS = ("matmul", "patches")
TIMING_SECONDS = 0.5


def candidate_paths() -> Sequence[str]:
    return [default_path()] if jax.default_backend() == "cpu" else ACCELERATOR_PATHS


def default_precision() -> str:
    """On a GPU, TF32 convolutions and float32 elsewhere are PyTorch's defaults too."""
    return "tf32" if jax.default_backend() == "gpu" else "float32"


def choose_kernels(
    wanted: Kernels,
    earlier: Sequence[dict[str, Any]],
    runs: Sequence[Run],
    feed: Feed,
    placement: Placement,
    say: Callable[[str], None],
) -> Kernels:
    """What was not asked for stays as in the last of the ``earlier`` commands on such a device."""
    kind = jax.local_devices()[0].device_kind
    last = next((command for command in earlier[::-1] if command["device"] == kind), {})
    chosen = Kernels(
        wanted.path or last.get("kernel_path"),
        wanted.precision or last.get("precision") or default_precision(),
        wanted.deterministic or last.get("deterministic", False),
    )
    run = next((run for run in runs if has_convolutions(run.group)), None)
    if chosen.path or run is None:
        return chosen
    candidates = [chosen._replace(path=path) for path in candidate_paths()]
    # The winner of a race can differ from one start to the next.
    if len(candidates) == 1 or chosen.deterministic:
        return candidates[0]
    say(f"Compiling and timing the kernel paths {', '.join(candidate_paths())}.")
    spread = placement.spread(sum(other.group == run.group for other in runs))
    compile_together([chunk_program(run.group, spread, kernels) for kernels in candidates])
    return min(candidates, key=lambda kernels: step_seconds(run, feed, spread, kernels))


def step_seconds(
    run: Run,
    feed: Feed,
    spread: Spread,
    kernels: Kernels,
    in_step: Callable[[], object] = lambda: None,
) -> float:
    """The time of one training step of a batch of such runs.

    ``in_step`` is called before each timing, so that threads which share a CPU can start together.
    """
    group, tasks = run.group, range(1)
    program = chunk_program(group, spread, kernels).compiled()
    state = RunState.blank(group, run.first_carry())
    recalled, columns = stack([(feed.recall(state.history, tasks), run.columns)] * spread.runs)
    by_run = feed.fetch([run.seed] * spread.runs, tasks), recalled, columns
    inputs = *jax.device_put(by_run, spread.sharding), feed.shared(tasks, spread.replicated)

    def seconds(epochs: int) -> float:
        span = span_of(tasks, epochs)
        carry = jax.device_put(stack([state.carry] * spread.runs), spread.sharding)
        jax.block_until_ready((carry, inputs))
        in_step()
        started = time.perf_counter()
        jax.block_until_ready(program(carry, *inputs, span))
        return time.perf_counter() - started

    seconds(1)
    # The difference leaves out scoring and diagnostics.
    few = min(seconds(1), seconds(1))
    epochs = 1 + math.ceil(TIMING_SECONDS / few)
    steps = (epochs - 1) * group.benchmark.steps_per_task / group.benchmark.epochs
    return (min(seconds(epochs), seconds(epochs)) - few) / steps
