"""The cases with convolutions: the paper's network, the same from stock layers, and ResNet-18."""

import functools
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rdbp_jax.benchmarks import ContinualImageNet
from rdbp_jax.core.protocols import protocol_label, under_protocol
from rdbp_jax.workdir.manifest import read_manifest
from speed import kernel_paths, torch_steps
from speed.commands import Options, Settings, finished, print_ratios, seconds_a_task, take_turns

SHORT_RUN, PAPER_SEEDS = 2, 5
STOCK = f"{Path(__file__).with_name('stock.py')}:stock"

# Fewer epochs than the paper's keep a CPU quick, and only make scoring and saving weigh more.
SPLIT = {"train_per_class": 500, "test_per_class": 50}
SIZES = {
    ("paper", "cpu"): {"tasks": 6, "epochs": 25, **SPLIT},
    ("paper", "cuda"): {"tasks": 14, **SPLIT},
    ("short", "cpu"): {"tasks": 22},
    ("short", "cuda"): {"tasks": 162},
}


def paper(options: Options, chosen: Settings) -> None:
    """The paper's network, or whatever the flags make of it."""
    sizes, common = _sized(options, chosen)
    if chosen["paths"]:
        common["kernel_path"] = _print_paths(sizes, options.device)
    configs = (chosen["config"] or "rdbp").split(",")
    styles = ["plain", "tuned", *["graphs"] * (options.device == "cuda")]
    styles += ["replay"] * ("generative_replay" in configs)
    times = _compare(dict(zip(configs, configs, strict=True)), styles, sizes, common, options)
    whole = ContinualImageNet()
    if (sizes.width, sizes.batch_size) == (whole.width, whole.batch_size):
        steps = PAPER_SEEDS * whole.tasks * whole.steps_per_task
        hours = (f"{name} {statistics.median(times[name]) * steps / 3.6e6:.1f}" for name in times)
        print(f"Hours for {PAPER_SEEDS} seeds of the paper's protocol: {', '.join(hours)}")


def stock(options: Options, chosen: Settings) -> None:
    """The paper's network, written with nn.Conv and nn.max_pool."""
    sizes, common = _sized(options, chosen | {"tasks": chosen["tasks"] or SHORT_RUN + 2})
    _compare({"stock": STOCK}, ["plain"], sizes, common, options)


def resnet(options: Options, chosen: Settings) -> None:
    """One run of ResNet-18 at batch 90, on the whole machine."""
    epochs = 4 if options.device == "cpu" else 100
    own = {"protocol": "paper", "seeds": 1, "tasks": 2, "epochs": epochs, "batch_size": 90}
    sizes, common = _sized(options, own, train_per_class=450)
    common["set"] = {"model": "resnet18"}
    _compare({"relu": "relu"}, ["resnet"], sizes, common, options, short_run=1)
    with finished(common | {"config": "relu", "tasks": 1}) as done:
        ours = done.peak_bytes
    eager = torch_steps.peak_bytes_of("resnet", sizes, options.device)
    print(f"Host memory: {ours / 1e9:.2f} GB, {ours / eager:.2f} times PyTorch's {eager / 1e9:.2f}")


def _sized(options: Options, chosen: Settings, **more: Any) -> tuple[ContinualImageNet, Settings]:
    names = ("epochs", "tasks", "batch_size", "width")
    overrides = {name: chosen[name] for name in names if chosen.get(name) is not None}
    given: Settings = SIZES[chosen["protocol"], options.device] | overrides | more
    sizes = under_protocol(ContinualImageNet, chosen["protocol"], **given)
    common = {"protocol": chosen["protocol"], "seeds": chosen["seeds"], "data": options.images}
    return sizes, common | {k: v for k, v in sizes.identity.items() if k != "speed"}


def _compare(
    configs: dict[str, str],
    styles: list[str],
    sizes: ContinualImageNet,
    common: Settings,
    options: Options,
    short_run: int = SHORT_RUN,
) -> dict[str, list[float]]:
    seeds = common["seeds"]

    def ours(config: str) -> Callable[[], float]:
        # PyTorch's side has generative replay in the form of the first author's code.
        as_in_pytorch = {"set": {"form": "author"}} if config == "generative_replay" else {}
        settings = common | as_in_pytorch | {"config": config}
        # Fills the compilation cache: compiling takes a varying time, which would not cancel.
        with finished(settings | {"tasks": 1}, options.from_python) as done:
            manifest = read_manifest(done.workdir)
        machine = manifest["commands"][0]
        settings["kernel_path"] = machine["kernel_path"]
        print(f"Data: {manifest['data']['label']}. Protocol: {protocol_label(sizes)}.")
        print(f"{seeds} seeds, {machine['kernel_path']} kernels, {machine['precision']}.")
        scale, tasks = 1000 / seeds / sizes.steps_per_task, (short_run, sizes.tasks)
        return lambda: scale * seconds_a_task(settings, tasks, options.from_python)

    timed = torch_steps.milliseconds_per_seed_step
    rivals = {
        f"PyTorch {style}": functools.partial(
            timed, style, sizes, options.device, options.cores, seeds
        )
        for style in styles
    }
    times = take_turns({k: ours(config) for k, config in configs.items()} | rivals, options.rounds)
    print_ratios(times, rivals, "ms a seed-step")
    return times


def _print_paths(sizes: ContinualImageNet, device: str) -> str:
    """Returns the fastest path for the paper's seeds at the default precision."""
    errors = kernel_paths.errors() | {"PyTorch's default": torch_steps.errors(device, 100)}
    print(f"{'Relative error against float64':<32}{'logits':>10}{'gradient':>10}")
    for name, (logits, gradient) in errors.items():
        print(f"{name:<32}{logits:>10.1e}{gradient:>10.1e}", flush=True)
    times = kernel_paths.step_times(sizes)
    print(f"\nTraining alone, ms a seed-step\n{times.to_string(float_format='%.3g', na_rep='')}\n")
    return times.dropna()[f"{PAPER_SEEDS} runs"].idxmin().partition(",")[0]
