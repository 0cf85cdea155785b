"""The built-in configs. A recipe is a function with keyword defaults that returns a learner.

The defaults are the paper's. The first line of each docstring is shown by ``--help``.
"""

import functools
import math
from collections.abc import Callable

import jax
import optax

from rdbp_jax import activations, transforms
from rdbp_jax.activations import PAPER_HINGE, Activation
from rdbp_jax.errors import require
from rdbp_jax.learner import Learner
from rdbp_jax.models import LAYERS, ConvNet

Recipe = Callable[..., Learner]

RECIPES: dict[str, Recipe] = {}

LR, MOMENTUM, WIDTH = 0.01, 0.9, 1.0
DECREASE, SPEED = 0.15, 1.005


def _config(recipe: Recipe) -> Recipe:
    RECIPES[recipe.__name__] = recipe
    return recipe


def _backprop(activation: Activation, lr: float, momentum: float, width: float) -> Learner:
    require("lr", lr, lambda value: 0 <= value < math.inf, "0 or more")
    require("momentum", momentum, lambda value: 0 <= value < 1, "at least 0 and below 1")
    return Learner(ConvNet(activation, width), optax.sgd(lr, momentum))


def _with_dbp(learner: Learner, decrease: float, speed: float) -> Learner:
    scale = transforms.dbp(LAYERS, decrease, speed, steps_per_task=None)
    return Learner(learner.model, optax.chain(scale, learner.optimizer), learner.methods)


@_config
def relu(lr: float = LR, momentum: float = MOMENTUM, width: float = WIDTH) -> Learner:
    """Plain backpropagation with ReLU."""
    return _backprop(jax.nn.relu, lr, momentum, width)


@_config
def reludown(
    hinge: float = PAPER_HINGE, lr: float = LR, momentum: float = MOMENTUM, width: float = WIDTH
) -> Learner:
    """Plain backpropagation with ReLUDown."""
    return _backprop(functools.partial(activations.reludown, hinge=hinge), lr, momentum, width)


@_config
def dbp(
    decrease: float = DECREASE,
    speed: float = SPEED,
    lr: float = LR,
    momentum: float = MOMENTUM,
    width: float = WIDTH,
) -> Learner:
    """Decreasing Backpropagation with ReLU."""
    return _with_dbp(relu(lr, momentum, width), decrease, speed)


@_config
def rdbp(
    hinge: float = PAPER_HINGE,
    decrease: float = DECREASE,
    speed: float = SPEED,
    lr: float = LR,
    momentum: float = MOMENTUM,
    width: float = WIDTH,
) -> Learner:
    """RDBP: ReLUDown with Decreasing Backpropagation."""
    return _with_dbp(reludown(hinge, lr, momentum, width), decrease, speed)


@_config
def rdbp_mirrored(
    hinge: float = PAPER_HINGE,
    decrease: float = DECREASE,
    speed: float = SPEED,
    lr: float = LR,
    momentum: float = MOMENTUM,
    width: float = WIDTH,
) -> Learner:
    """RDBP with slope -1 below the hinge, as in the first author's code."""
    activation = functools.partial(activations.reludown_mirrored, hinge=hinge)
    return _with_dbp(_backprop(activation, lr, momentum, width), decrease, speed)
