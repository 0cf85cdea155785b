"""The paper's classifier."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from rdbp_jax import kernels
from rdbp_jax.activations import Activation, is_non_decreasing, reludown
from rdbp_jax.models.layers import (
    DenseBlock,
    HiddenBlock,
    Linear,
    cached_images,
    kernel_and_bias,
    own_copy,
    scaled,
)

LAYERS = ("conv1", "conv2", "conv3", "fc1", "fc2", "head")


class ConvNet(nn.Module):
    """Three convolution and pooling blocks, two dense layers and a head: NHWC images to logits.

    The parameter groups are `LAYERS`, each with a ``kernel`` and a ``bias``. Each hidden layer
    records itself in the collections that `rdbp_jax.learner` lists, if they are mutable.

    Attributes:
      activation: an elementwise function, or a module, of which each layer gets its own copy.
      width: multiplies the paper's 32, 64 and 128 channels and 128 dense units.
      classes: the number of logits.
      conv_activation: replaces ``activation`` in the convolutions.
      pool_first: pool before the activation, which is faster but only right if it never
        decreases. By default, only for the activations known not to.
      kernel_path: one of `rdbp_jax.kernels.PATHS`. By default, the one that suits the device.

    >>> shapes = jax.eval_shape(ConvNet().init, jax.random.key(0), jnp.zeros((1, 32, 32, 3)))
    >>> sum(leaf.size for leaf in jax.tree.leaves(shapes))
    177218
    """

    activation: Activation = reludown
    width: float = 1.0
    classes: int = 2
    conv_activation: Activation | None = None
    pool_first: bool | None = None
    kernel_path: str | None = None

    @property
    def layer_names(self) -> tuple[str, ...]:
        return LAYERS

    @property
    def slice_size(self) -> int | None:
        return cached_images()

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        if images.ndim != 4:
            raise ValueError(f"images must be [batch, height, width, channel], not {images.shape}")
        x = jnp.asarray(images)
        activation = own_copy(self.conv_activation or self.activation)
        pool_first = is_non_decreasing(activation) if self.pool_first is None else self.pool_first
        for name, units, size in (("conv1", 32, 5), ("conv2", 64, 3), ("conv3", 128, 3)):
            x = _ConvBlock(
                own_copy(activation),
                scaled(units, self.width),
                size,
                pool_first,
                self.kernel_path,
                name=name,
            )(x)
        x = x.reshape(len(x), -1)
        for name in ("fc1", "fc2"):
            x = DenseBlock(own_copy(self.activation), scaled(128, self.width), name=name)(x)
        return Linear(self.classes, name="head")(x)


class _ConvBlock(HiddenBlock):
    size: int
    pool_first: bool
    kernel_path: str | None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel, bias = kernel_and_bias(self, (self.size, self.size, x.shape[-1], self.units))
        dtype = jnp.result_type(x, kernel)
        x, kernel = x.astype(dtype), kernel.astype(dtype)
        record = functools.partial(self.record, "preactivations")
        pooled = kernels.conv_pool(
            x,
            kernel,
            bias,
            self.activation,
            pool_first=self.pool_first,
            path=self.kernel_path,
            observe=record if self.wants("preactivations") else None,
        )
        return self.record_outputs(pooled)
