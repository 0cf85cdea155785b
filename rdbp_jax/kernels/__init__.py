"""Convolutions: one plain reference and the fast paths, behind the same functions."""

from rdbp_jax.kernels.block import conv_pool, preactivations
from rdbp_jax.kernels.rewrite import fast_layers
from rdbp_jax.kernels.settings import PATHS, Kernels, default_path, using
from rdbp_jax.kernels.strided import conv_down, conv_up

__all__ = [
    "PATHS",
    "Kernels",
    "conv_down",
    "conv_pool",
    "conv_up",
    "default_path",
    "fast_layers",
    "preactivations",
    "using",
]
