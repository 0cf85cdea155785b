"""Continual-learning methods, as hooks into the one training loop."""

from rdbp_jax.methods.diagnostics import Diagnostics
from rdbp_jax.methods.distillation import Distillation
from rdbp_jax.methods.ewc import ElasticWeights
from rdbp_jax.methods.fresh_network import FreshNetwork
from rdbp_jax.methods.generative_replay import GenerativeReplay
from rdbp_jax.methods.replay import Replay
from rdbp_jax.methods.unit_resets import ContinualBackprop, ReDo, SelfNormalisedResets

__all__ = [
    "ContinualBackprop",
    "Diagnostics",
    "Distillation",
    "ElasticWeights",
    "FreshNetwork",
    "GenerativeReplay",
    "ReDo",
    "Replay",
    "SelfNormalisedResets",
]
