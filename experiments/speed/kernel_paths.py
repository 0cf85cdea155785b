"""The error and the speed of each kernel path: the first two tables of ``benchmark.py``."""

import functools
import statistics
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax.flatten_util import ravel_pytree

from rdbp_jax.benchmarks import ContinualImageNet
from rdbp_jax.core.feed import DataRequest
from rdbp_jax.kernels import Kernels, using
from rdbp_jax.kernels.settings import exact_products
from rdbp_jax.learner import cross_entropy
from rdbp_jax.models import ConvNet
from rdbp_jax.runner.configs import find_config
from rdbp_jax.runner.kernel_choice import ACCELERATOR_PATHS, default_precision, step_seconds
from rdbp_jax.runner.plan import make_grid
from rdbp_jax.runner.programs import Spread, chunk_program, compile_together
from rdbp_jax.runner.scheduler import Placement

BATCH, RUNS = 100, (1, 5, 40)
IMAGE = (32, 32, 3)


def contenders() -> list[Kernels]:
    """Each path at the device's default precision, and the first at the others too."""
    if jax.default_backend() == "cpu":
        return [Kernels(path, "float32") for path in ("winograd", *ACCELERATOR_PATHS)]
    others = {"float32", "bfloat16"} - {default_precision()}
    by_path = [Kernels(path, default_precision()) for path in ACCELERATOR_PATHS]
    return by_path + [Kernels(ACCELERATOR_PATHS[0], precision) for precision in sorted(others)]


def errors() -> dict[str, tuple[float, float]]:
    """Of the logits and of the gradient, against the reference kernels in float64 on the CPU."""
    images = 0.26 * np.random.default_rng(0).standard_normal((BATCH, *IMAGE), np.float32)
    variables = jax.device_get(jax.jit(ConvNet().init)(jax.random.key(0), images))

    def outputs(kernels: Kernels, dtype: Any = np.float32) -> list[np.ndarray]:
        def loss(variables: Any, images: jax.Array) -> tuple[jax.Array, Any]:
            logits: Any = ConvNet().apply(variables, images)
            return cross_entropy(logits, jax.numpy.arange(BATCH) % 2), logits

        with exact_products(), using(kernels):
            arguments = jax.tree.map(dtype, (variables, images))
            gradient, logits = jax.jit(jax.grad(loss, has_aux=True))(*arguments)
        return [np.asarray(ravel_pytree(value)[0], np.float64) for value in (logits, gradient)]

    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        exact = outputs(Kernels("reference"), np.float64)

    def relative(kernels: Kernels) -> tuple[float, float]:
        pairs = zip(outputs(kernels), exact, strict=True)
        logits, gradient = (float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in pairs)
        return logits, gradient

    with ThreadPoolExecutor() as pool:
        return dict(zip(map(_name, contenders()), pool.map(relative, contenders()), strict=True))


def step_times(sizes: ContinualImageNet) -> pd.DataFrame:
    """Milliseconds a seed-step of ``rdbp``'s training alone, placed as a command's runs are."""
    placement = Placement.for_default_device()
    sizes, feed = sizes.open(DataRequest())
    [run] = make_grid([find_config("rdbp")], sizes, [0], {}, {}).runs(sizes)
    # Other precisions are timed at 5 runs only, since compiling takes most of the time.
    cases = [
        (kernels, runs)
        for kernels in contenders()
        for runs in (RUNS if kernels.precision == default_precision() else [5])
    ]
    compile_together({chunk_program(run.group, placement.spread(runs), k) for k, runs in cases})

    @functools.cache
    def timed(kernels: Kernels, spread: Spread, workers: int) -> float:
        wait = threading.Barrier(workers).wait
        with ThreadPoolExecutor(workers) as pool:
            seconds = pool.map(
                lambda _: step_seconds(run, feed, spread, kernels, wait), range(workers)
            )
        return 1000 * statistics.mean(seconds) / workers / spread.runs

    table: dict[str, dict[str, float]] = {}
    for kernels, runs in cases:
        time = timed(kernels, placement.spread(runs), min(runs, placement.workers))
        table.setdefault(f"{runs} runs" if runs > 1 else "1 run", {})[_name(kernels)] = time
    return pd.DataFrame(table)


def _name(kernels: Kernels) -> str:
    return f"{kernels.path}, {kernels.precision}"
