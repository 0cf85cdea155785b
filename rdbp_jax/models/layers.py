"""What the networks share: PyTorch's initialisation and the width multiplier."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from rdbp_jax.kernels import using


def torch_uniform(key: jax.Array, shape: tuple[int, ...], fan_in: int) -> jax.Array:
    """PyTorch's default for kernels and biases: uniform within ``1 / sqrt(fan_in)``."""
    bound = fan_in**-0.5
    return jax.random.uniform(key, shape, jnp.float32, -bound, bound)


def kernel_and_bias(
    module: nn.Module, shape: tuple[int, ...], units: int | None = None
) -> tuple[jax.Array, jax.Array]:
    """Declare a layer's parameters. Unless given, the units are the kernel's last axis."""
    fan_in = math.prod(shape[:-1])
    return (
        module.param("kernel", torch_uniform, shape, fan_in),
        module.param("bias", torch_uniform, (units or shape[-1],), fan_in),
    )


def affine(x: jax.Array, kernel: jax.Array, bias: jax.Array) -> jax.Array:
    return x @ kernel + bias[None]


class Linear(nn.Module):
    """A dense layer with PyTorch's initialisation."""

    units: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return affine(x, *kernel_and_bias(self, (x.shape[-1], self.units)))


def cached_images() -> int | None:
    """How many images fit in a CPU core's cache at once. See `rdbp_jax.learner`."""
    return 32 if jax.default_backend() == "cpu" and not using.value.by_definition else None


def scaled(units: int, width: float) -> int:
    """A layer's number of units under a width multiplier."""
    if not 0 < width < math.inf:
        raise ValueError(f"width must be positive, but is {width}: the paper's network has 1")
    return max(1, round(units * width))
