"""Continual-learning methods, as hooks into the one training loop."""

from rdbp_jax.methods.continual_backprop import ContinualBackprop
from rdbp_jax.methods.diagnostics import Diagnostics
from rdbp_jax.methods.generative_replay import GenerativeReplay
from rdbp_jax.methods.resets import FreshNetwork

__all__ = ["ContinualBackprop", "Diagnostics", "FreshNetwork", "GenerativeReplay"]
