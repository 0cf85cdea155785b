"""RDBP, the ReLUDown activation with Decreasing Backpropagation, for continual learning in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rdbp_jax.activations import (
        crelu,
        deep_fourier,
        randomised_smooth_leaky,
        reludown,
        reludown_mirrored,
        smooth_leaky,
    )
    from rdbp_jax.core.benchmark import Benchmark
    from rdbp_jax.core.recipe import current_benchmark, extends
    from rdbp_jax.core.scores import Score
    from rdbp_jax.kernels import fast_layers
    from rdbp_jax.learner import Batch, LazyBatch, Learner, Method
    from rdbp_jax.models import MLP, ConvNet, ResNet
    from rdbp_jax.report.build import write_report
    from rdbp_jax.resets import (
        Axis,
        Units,
        continual_backprop,
        diagnose,
        effective_rank,
        find_units,
        redo,
        snr,
        with_features,
    )
    from rdbp_jax.runner.load import load
    from rdbp_jax.runner.run import run
    from rdbp_jax.study.conduct import run_study
    from rdbp_jax.transforms import (
        dbp,
        fire,
        l2_init,
        orthogonalise,
        project_weights,
        set_task,
        shrink_perturb,
        spectral_regularisation,
        swr,
        upgd,
        weight_clipping,
    )

__all__ = [
    "MLP",
    "Axis",
    "Batch",
    "Benchmark",
    "ConvNet",
    "LazyBatch",
    "Learner",
    "Method",
    "ResNet",
    "Score",
    "Units",
    "continual_backprop",
    "crelu",
    "current_benchmark",
    "dbp",
    "deep_fourier",
    "diagnose",
    "effective_rank",
    "extends",
    "fast_layers",
    "find_units",
    "fire",
    "l2_init",
    "load",
    "orthogonalise",
    "project_weights",
    "randomised_smooth_leaky",
    "redo",
    "reludown",
    "reludown_mirrored",
    "run",
    "run_study",
    "set_task",
    "shrink_perturb",
    "smooth_leaky",
    "snr",
    "spectral_regularisation",
    "swr",
    "upgd",
    "weight_clipping",
    "with_features",
    "write_report",
]

# Names load on first use, so that `dbp` alone never pays for Orbax, pandas or matplotlib.
_MODULES = {
    "Batch": "learner",
    "Benchmark": "core.benchmark",
    "ConvNet": "models",
    "LazyBatch": "learner",
    "MLP": "models",
    "ResNet": "models",
    "Axis": "resets",
    "Units": "resets",
    "continual_backprop": "resets",
    "diagnose": "resets",
    "fast_layers": "kernels",
    "find_units": "resets",
    "redo": "resets",
    "snr": "resets",
    "with_features": "resets",
    "Score": "core.scores",
    "current_benchmark": "core.recipe",
    "Learner": "learner",
    "Method": "learner",
    "crelu": "activations",
    "dbp": "transforms",
    "extends": "core.recipe",
    "l2_init": "transforms",
    "load": "runner.load",
    "reludown": "activations",
    "reludown_mirrored": "activations",
    "run": "runner.run",
    "run_study": "study.conduct",
    "set_task": "transforms",
    "shrink_perturb": "transforms",
    "upgd": "transforms",
    "write_report": "report.build",
    "effective_rank": "resets",
    "fire": "transforms",
    "orthogonalise": "transforms",
    "project_weights": "transforms",
    "spectral_regularisation": "transforms",
    "swr": "transforms",
    "weight_clipping": "transforms",
    "deep_fourier": "activations",
    "randomised_smooth_leaky": "activations",
    "smooth_leaky": "activations",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
