"""The built-in configs. A recipe is a function with keyword defaults that returns a learner.

The defaults are the paper's. The first line of each docstring is shown by ``--help``.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from rdbp_jax import activations, transforms
from rdbp_jax.activations import PAPER_HINGE
from rdbp_jax.errors import require
from rdbp_jax.learner import Learner
from rdbp_jax.methods import ContinualBackprop, FreshNetwork, GenerativeReplay
from rdbp_jax.models import LAYERS, PAU, ConvNet

Recipe = Callable[..., Learner]

RECIPES: dict[str, Recipe] = {}

LR, MOMENTUM, WIDTH = 0.01, 0.9, 1.0
DECREASE, SPEED = 0.15, 1.005


def _config(recipe: Recipe) -> Recipe:
    RECIPES[recipe.__name__] = recipe
    return recipe


def _backprop(model: ConvNet, lr: float, momentum: float) -> Learner:
    require("lr", lr, lambda value: 0 <= value < math.inf, "0 or more")
    require("momentum", momentum, lambda value: 0 <= value < 1, "at least 0 and below 1")
    return Learner(model, optax.sgd(lr, momentum))


def _with_dbp(learner: Learner, decrease: float, speed: float) -> Learner:
    scale = transforms.dbp(LAYERS, decrease, speed, steps_per_task=None)
    return Learner(learner.model, optax.chain(scale, learner.optimizer), learner.methods)


@_config
def relu(lr: float = LR, momentum: float = MOMENTUM, width: float = WIDTH) -> Learner:
    """Plain backpropagation with ReLU."""
    return _backprop(ConvNet(jax.nn.relu, width), lr, momentum)


@_config
def reludown(
    hinge: float = PAPER_HINGE, lr: float = LR, momentum: float = MOMENTUM, width: float = WIDTH
) -> Learner:
    """Plain backpropagation with ReLUDown."""
    activation = functools.partial(activations.reludown, hinge=hinge)
    return _backprop(ConvNet(activation, width), lr, momentum)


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
    return _with_dbp(_backprop(ConvNet(activation, width), lr, momentum), decrease, speed)


@_config
def tanh(lr: float = LR, momentum: float = MOMENTUM, width: float = WIDTH) -> Learner:
    """Plain backpropagation with tanh."""
    return _backprop(ConvNet(jnp.tanh, width), lr, momentum)


@_config
def pau(
    dense_only: bool = False, lr: float = LR, momentum: float = MOMENTUM, width: float = WIDTH
) -> Learner:
    """A trainable Padé activation in each hidden layer, or in the dense ones only."""
    model = ConvNet(PAU(), width, conv_activation=jax.nn.relu if dense_only else None)
    return _backprop(model, lr, momentum)


@_config
def reset(lr: float = LR, momentum: float = MOMENTUM, width: float = WIDTH) -> Learner:
    """A fresh ReLU network for each task."""
    return relu(lr, momentum, width).add(reset=FreshNetwork())


@_config
def cbp(
    replacement_rate: float = 1e-4,
    decay: float = 0.99,
    maturity: int = 100,
    redraw: str = "kaiming",
    lr: float = LR,
    momentum: float = MOMENTUM,
    width: float = WIDTH,
) -> Learner:
    """Continual Backpropagation with ReLU, as the RDBP paper sets it."""
    method = ContinualBackprop(replacement_rate, decay, maturity, redraw=redraw)
    return relu(lr, momentum, width).add(cbp=method)


@_config
def cbp_tuned(
    replacement_rate: float = 3e-4,
    decay: float = 0.99,
    maturity: int = 100,
    redraw: str = "pytorch",
    lr: float = LR,
    momentum: float = MOMENTUM,
    width: float = WIDTH,
) -> Learner:
    """Continual Backpropagation with ReLU, as Dohare et al. set it."""
    method = ContinualBackprop(replacement_rate, decay, maturity, adaptable=True, redraw=redraw)
    return relu(lr, momentum, width).add(cbp=method)


@_config
def generative_replay(
    replay_fraction: float = 1 / 6,
    vae_lr: float = 1e-3,
    renew_vae: bool = False,
    lr: float = LR,
    momentum: float = MOMENTUM,
    width: float = WIDTH,
) -> Learner:
    """ReLU, with some training rows replaced by samples of a conditional VAE."""
    method = GenerativeReplay(replay_fraction, vae_lr, width, renew_vae)
    return relu(lr, momentum, width).add(replay=method)
