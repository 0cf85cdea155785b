"""Convolutions: one plain reference and the fast paths, behind the same functions."""

from rdbp_jax.kernels.block import PATHS, conv_pool, default_path, preactivations

__all__ = ["PATHS", "conv_pool", "default_path", "preactivations"]
