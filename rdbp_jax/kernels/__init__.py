"""Convolutions: one plain reference and the fast paths, behind the same functions."""

from rdbp_jax.kernels.block import PATHS, conv_pool, default_path, preactivations
from rdbp_jax.kernels.strided import conv_down, conv_up

__all__ = ["PATHS", "conv_down", "conv_pool", "conv_up", "default_path", "preactivations"]
