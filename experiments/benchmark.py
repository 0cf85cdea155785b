"""Time the real command beside PyTorch, all in one run. --cases=all measures everything.

It needs the `benchmark` extra, and no download. The command's time is the difference between a long
and a short one, so it counts loading, scoring, diagnostics and saving but not start-up. The
contenders take turns, since a machine's speed drifts.
"""

import importlib
import importlib.util
import os
from typing import Any

from absl import flags

from rdbp_jax.cli import command_line
from rdbp_jax.errors import unknown_name, whole_number

# Each is a function of that name, in this module of speed/.
CASES = dict.fromkeys(["paper", "stock", "resnet"], "images")
CASES |= dict.fromkeys(["permuted", "permuted_cbp", "permuted_wide", "regression"], "online")
CASES |= dict.fromkeys(["scale", "edit"], "overheads")
CASES |= dict.fromkeys(["benchmarks", "methods", "transformations"], "survey")


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_list("cases", ["paper"], f"all, or some of {', '.join(CASES)}", **own)
    flags.DEFINE_string("data", None, "as for main.py; none: synthetic images", **own)
    flags.DEFINE_string("mnist", None, "its --data for MNIST; none: synthetic digits", **own)
    flags.DEFINE_integer("rounds", 2, "how often to time each contender", **own)
    flags.DEFINE_bool("from_python", False, "time rdbp_jax.run, and not the command line", **own)
    flags.DEFINE_string("config", None, "NAME,...; default: rdbp for paper, all for methods", **own)
    flags.DEFINE_enum("protocol", "paper", ["paper", "short"], "of paper and stock", **own)
    flags.DEFINE_integer("epochs", None, "of those two; default on a CPU: 25 for paper", **own)
    flags.DEFINE_integer("tasks", None, "of their long command", lower_bound=3, **own)
    flags.DEFINE_integer("batch_size", None, "overrides their protocol", **own)
    flags.DEFINE_float("width", None, "overrides their protocol", **own)
    flags.DEFINE_integer("seeds", 5, "how many seeds they have", **own)
    flags.DEFINE_bool("paths", True, "--nopaths leaves out the tables of kernel paths", **own)


def main(chosen: dict[str, Any]) -> None:
    cases = list(CASES) if chosen["cases"] == ["all"] else chosen["cases"]
    if unknown := [name for name in cases if name not in CASES]:
        raise unknown_name("case", unknown[0], CASES)
    if importlib.util.find_spec("torch") is None:
        raise ValueError('PyTorch is not installed: run pip install ".[benchmark]"')
    # This process, the commands and PyTorch take turns on one GPU.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    from speed.commands import Options

    from rdbp_jax.data.cache import cache_root
    from rdbp_jax.runner.compile_cache import use_compile_cache
    from rdbp_jax.runner.scheduler import Placement

    use_compile_cache(cache_root())
    options = Options(
        chosen["data"],
        chosen["mnist"],
        whole_number("rounds", chosen["rounds"]),
        chosen["from_python"],
        device="cuda" if jax.default_backend() == "gpu" else "cpu",
        cores=Placement.for_default_device().workers,
    )
    print(f"Device: {jax.devices()[0].device_kind}, {options.cores} runs at once.", end=" ")
    print(f"JAX {jax.__version__}. Each ratio is the median of {options.rounds} rounds.")
    for name in cases:
        case = getattr(importlib.import_module(f"speed.{CASES[name]}"), name)
        print(f"\n== {name}: {case.__doc__}", flush=True)
        case(options, chosen)


if __name__ == "__main__":
    with command_line(__doc__, define_flags) as (settings, _):
        main(settings)
