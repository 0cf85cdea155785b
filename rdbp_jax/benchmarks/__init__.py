"""The built-in benchmarks. They load on first use, so that a report never imports JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rdbp_jax.benchmarks.changing_regression import ChangingRegression
    from rdbp_jax.benchmarks.continual_imagenet.benchmark import ContinualImageNet
    from rdbp_jax.benchmarks.permuted_mnist import PermutedMNIST

__all__ = ["ChangingRegression", "ContinualImageNet", "PermutedMNIST"]

# For each name that --benchmark takes, its module in this package and its class.
BENCHMARKS = {
    "continual_imagenet": ("continual_imagenet.benchmark", "ContinualImageNet"),
    "permuted_mnist": ("permuted_mnist", "PermutedMNIST"),
    "changing_regression": ("changing_regression", "ChangingRegression"),
}
# The same for those that add notes, figures or claims to the report.
ANALYSES = {"continual_imagenet": ("continual_imagenet.report.analysis", "PaperAnalysis")}


def imported(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def __getattr__(name: str) -> Any:
    for module, kind in BENCHMARKS.values():
        if kind == name:
            return imported(module, kind)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
