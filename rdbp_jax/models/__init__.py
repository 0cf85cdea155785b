"""The paper's networks, as Flax linen modules."""

from rdbp_jax.models.convnet import LAYERS, ConvNet

__all__ = ["LAYERS", "ConvNet"]
