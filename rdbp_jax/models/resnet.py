"""ResNet-18 for small images, as Dohare et al. (Nature 632, 2024) have it."""

import flax.linen as nn
import jax

from rdbp_jax.activations import Activation
from rdbp_jax.models.layers import scaled

KAIMING = nn.initializers.variance_scaling(2.0, "fan_in", "normal")


class ResNet(nn.Module):
    """A 3x3 stem, four stages of basic blocks with BatchNorm, a mean over positions and a head.

    Attributes:
      activation: an elementwise function, or a module, of which each use gets its own copy.
      width: multiplies the stages' 64, 128, 256 and 512 channels.
      classes: the number of logits.
      blocks: how many each stage has.
    """

    activation: Activation = jax.nn.relu
    width: float = 1.0
    classes: int = 2
    blocks: tuple[int, ...] = (2, 2, 2, 2)

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        if images.ndim != 4:
            raise ValueError(f"a ResNet needs a batch of NHWC images, not the shape {images.shape}")

        def conv(x: jax.Array, name: str, channels: int, size: int, stride: int = 1) -> jax.Array:
            shape = {"kernel_size": (size, size), "strides": stride, "padding": size // 2}
            x = nn.Conv(channels, kernel_init=KAIMING, name=name, **shape)(x)  # type: ignore[arg-type]
            return nn.BatchNorm(not train, momentum=0.9, name=f"{name}_norm")(x)

        def activated(x: jax.Array) -> jax.Array:
            own = self.activation
            return (own.clone(parent=self, name=None) if isinstance(own, nn.Module) else own)(x)

        x = activated(conv(images, "stem", scaled(64, self.width), 3))
        for stage, count in enumerate(self.blocks):
            channels = scaled(64 * 2**stage, self.width)
            for block in range(count):
                name, stride = f"stage{stage + 1}_block{block + 1}", 2 if stage and not block else 1
                y = activated(conv(x, f"{name}_conv1", channels, 3, stride))
                y = conv(y, f"{name}_conv2", channels, 3)
                if y.shape != x.shape:
                    x = conv(x, f"{name}_shortcut", channels, 1, stride)
                x = activated(x + y)
        head = nn.initializers.variance_scaling(1.0, "fan_in", "normal")
        return nn.Dense(self.classes, kernel_init=head, name="head")(x.mean((1, 2)))
