"""Times every benchmark, config and transformation at a small and a large size, to find gaps.

None of these sizes is a protocol's, and the kernels were not tuned to any of them.
"""

import functools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import optax
import pandas as pd

import rdbp_jax
from rdbp_jax.recipes import RECIPES
from rdbp_jax.runner.prepare import benchmark_of, open_data
from rdbp_jax.runner.settings import Settings as RunSettings
from rdbp_jax.workdir.layout import TIMING, run_folders
from speed.commands import Options, Settings, finished

TASKS = 3
# By benchmark: the sizes that are small, and those that are large.
BENCHMARKS: dict[str, tuple[Settings, Settings]] = {
    "continual_imagenet": (
        {"width": 0.375, "batch_size": 16, "epochs": 4, "train_per_class": 160},
        {"width": 1.5, "batch_size": 64, "epochs": 4, "train_per_class": 320},
    ),
    "permuted_mnist": (
        {"width": 48, "batch_size": 2, "examples": 20_000},
        {"width": 600, "batch_size": 48, "examples": 24_000},
    ),
    "changing_regression": ({"width": 8}, {"width": 300, "batch_size": 20, "examples": 200_000}),
    "random_labels": ({"width": 60, "epochs": 40}, {"width": 700, "batch_size": 60, "epochs": 20}),
    "split_mnist": ({"units": 90, "epochs": 5}, {"units": 900, "batch_size": 200, "epochs": 2}),
    "warm_start": (  # One epoch, so that no task stops early.
        {"width": 0.6, "rounds": TASKS, "epochs": 1, "train_per_class": 150, "batch_size": 5},
        {"width": 3, "rounds": TASKS, "epochs": 1, "train_per_class": 150, "batch_size": 10},
    ),
    "incremental_cifar": (
        {"width": 0.1875, "epochs": 2, "train_per_class": 60, "batch_size": 30},
        {"width": 0.75, "epochs": 1, "train_per_class": 60, "batch_size": 50},
    ),
}
HELD_OUT = {
    "continual_imagenet": {"test_per_class": 20},
    "incremental_cifar": {"validation_per_class": 4, "test_per_class": 4},
}
ON_MNIST = ("permuted_mnist", "random_labels", "split_mnist")


def benchmarks(options: Options, _: Settings) -> None:
    """relu on each benchmark, in ms a seed-step of one core, scoring and diagnostics included."""
    for name, both in BENCHMARKS.items():
        cells = []
        for sizes in both:
            settings = _settings(name, sizes, options)
            given = RunSettings(**settings, quiet=True)
            sized = open_data(benchmark_of(given), given)[0]
            steps = (
                sized.steps_per_task * sized.task_size(TASKS - 1) / sized.task_size(sized.tasks - 1)
            )
            took = _task_seconds(settings, ["relu"], options)["relu"]
            cells.append(f"{1000 * took / steps:>10.3g}")
        print(f"{name:<24}{''.join(cells)}", flush=True)


def methods(options: Options, chosen: Settings) -> None:
    """Each config's time over relu's, on a small network of each kind and on a large one."""
    configs = list(
        dict.fromkeys(["relu", *chosen["config"].split(",")] if chosen["config"] else RECIPES)
    )
    table = {}
    for name in ("continual_imagenet", "permuted_mnist"):
        for size, sizes in zip(("small", "large"), BENCHMARKS[name], strict=True):
            found = pd.Series(_task_seconds(_settings(name, sizes, options), configs, options))
            table[f"{name}, {size}"] = found / found["relu"]
            print(f"{name}, {size}: relu takes {found['relu']:.2f} s a task", flush=True)
    print(pd.DataFrame(table).to_string(float_format="%.2f"))


def _settings(benchmark: str, sizes: Settings, options: Options) -> Settings:
    # Synthetic images stand in for CIFAR, since a step costs the same on any.
    data = dict.fromkeys(ON_MNIST, options.mnist) | {"continual_imagenet": options.images}
    own = {"benchmark": benchmark, "data": data.get(benchmark)}
    return own | {"size": sizes | HELD_OUT.get(benchmark, {})}


def _task_seconds(settings: Settings, configs: list[str], options: Options) -> dict[str, float]:
    """Of the last task, by which time every config has compiled and has earlier tasks to use."""
    whole = {"config": ",".join(configs), "seeds": options.cores, "tasks": TASKS}

    def last(folder: Path) -> float:
        return pd.read_csv(folder / TIMING)["seconds"].iloc[-1]

    with finished(settings | whole, options.from_python) as done:
        return {c: statistics.mean(map(last, run_folders(done.workdir, c))) for c in configs}


def transformations(options: Options, _: Settings) -> None:
    """A jitted step of an MLP with each transformation, over the same step with plain SGD."""
    table = {
        f"{depth} x {units} units": _step_ratios(units, depth, batch, options.rounds)
        for units, depth, batch in ((72, 2, 8), (1200, 4, 96))
    }
    print(pd.DataFrame(table).to_string(float_format="%.2f"))


def _step_ratios(units: int, depth: int, batch: int, rounds: int) -> pd.Series:
    model, key, sgd = rdbp_jax.MLP((units,) * depth, 10), jax.random.key(0), optax.sgd(0.01, 0.9)
    inputs = jax.random.normal(key, (batch, 300))
    params = model.init(key, inputs)
    found = rdbp_jax.find_units(model.apply, params, inputs)
    chains = {
        "sgd": sgd,
        "dbp": optax.chain(rdbp_jax.dbp(found.layers, steps_per_task=1000), sgd),
        "l2_init": optax.chain(rdbp_jax.l2_init(), sgd),
        "spectral_regularisation": optax.chain(rdbp_jax.spectral_regularisation(), sgd),
        "fire": optax.chain(sgd, rdbp_jax.fire(1000)),
        "project_weights": optax.chain(sgd, rdbp_jax.project_weights()),
        "weight_clipping": optax.chain(sgd, rdbp_jax.weight_clipping()),
        "shrink_perturb": rdbp_jax.shrink_perturb(sgd),
        "swr": rdbp_jax.swr(sgd),
        "upgd": rdbp_jax.upgd(),
    }
    rules = {k: getattr(rdbp_jax, k)(sgd, found) for k in ("continual_backprop", "redo", "snr")}

    def timer(name: str, optimizer: Any) -> Callable[[], float]:
        def loss(params: Any, inputs: jax.Array) -> tuple[jax.Array, Any]:
            outputs, features = rdbp_jax.with_features(model.apply, found)(params, inputs)
            return (outputs**2).mean(), {"features": features} if name in rules else {}

        @functools.partial(jax.jit, donate_argnums=0)
        def step(state: Any, inputs: jax.Array) -> Any:
            grads, extra = jax.grad(loss, has_aux=True)(state[0], inputs)
            updates, opt_state = optimizer.update(grads, state[1], state[0], **extra)
            return optax.apply_updates(state[0], updates), opt_state

        def seconds() -> float:
            state = step(jax.tree.map(jax.numpy.copy, (params, optimizer.init(params))), inputs)
            jax.block_until_ready(state)
            started, count = time.perf_counter(), 0
            while time.perf_counter() - started < 0.4:
                state, count = jax.block_until_ready(step(state, inputs)), count + 1
            return (time.perf_counter() - started) / count

        return seconds

    timers = {name: timer(name, optimizer) for name, optimizer in (chains | rules).items()}
    times = pd.DataFrame({name: timed() for name, timed in timers.items()} for _ in range(rounds))
    return times.div(times["sgd"], axis=0).median()
