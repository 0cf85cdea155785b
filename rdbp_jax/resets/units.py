"""`Units`: which weights belong to each unit of a hidden layer."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rdbp_jax.errors import unknown_name


class Axis(NamedTuple):
    """Entry ``i`` along ``axis`` belongs to unit ``i // repeat % width``.

    A plain number stands for ``Axis(number)``. That also covers the kernel after a flatten with
    channels last. After one with channels first, ``repeat`` is the number of positions.
    """

    axis: int
    repeat: int = 1

    def stride(self, shape: tuple[int, ...]) -> int:
        """How far apart neighbouring units lie in the flattened array."""
        return self.repeat * math.prod(shape[self.axis % len(shape) + 1 :])

    def spread(self, values: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        """One value for each unit, as an array of that shape."""
        along = values[np.arange(shape[self.axis]) // self.repeat % len(values)]
        return jax.lax.broadcast_in_dim(along, shape, (self.axis % len(shape),))


@dataclasses.dataclass(frozen=True)
class Units:
    """A hidden layer's units. In a convolution, a unit is a channel.

    Each mapping takes a parameter's full path to the `Axis` along which the units lie in it.

    Attributes:
      width: how many units there are.
      incoming: the kernels that make them, of which a gated block has two. A reset redraws them.
      outgoing: the kernels that read them. A reset zeroes them. The first one's input is taken as
        the layer's features.
      biases: biases, and the shifts of any normalisation. A reset zeroes them.
      scales: the scales of any normalisation. A reset sets them to 1.

    >>> units = Units(64, {"fc/kernel": 1}, {"head/kernel": 0}, biases={"fc/bias": 0})
    >>> units.outgoing
    {'head/kernel': Axis(axis=0, repeat=1)}
    """

    width: int
    incoming: Mapping[str, Any]
    outgoing: Mapping[str, Any]
    biases: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    scales: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (self.incoming and self.outgoing):
            raise ValueError("units need an incoming and an outgoing kernel: give both by path")
        for role in ("incoming", "outgoing", "biases", "scales"):
            given = getattr(self, role).items()
            axes = {k: Axis(*v) if isinstance(v, tuple) else Axis(v) for k, v in given}
            object.__setattr__(self, role, axes)

    def __hash__(self) -> int:  # So that a module or a train state may hold them as a static field.
        return hash((self.width, *self.incoming, *self.outgoing))

    @property
    def axes(self) -> list[tuple[str, Axis]]:
        roles = self.incoming, self.outgoing, self.biases, self.scales
        return [item for role in roles for item in role.items()]


Layers = Mapping[str, Units]


def path_of(keys: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(keys, simple=True, separator="/")


def bare(path: str) -> str:
    """Without what Flax puts around it, which differs between a model and its optimizer."""
    return path.removeprefix("params/").removesuffix("/value")


def by_path(tree: Any) -> dict[str, Any]:
    return {bare(path_of(keys)): leaf for keys, leaf in jax.tree.leaves_with_path(tree)}


def check_units(layers: Layers, params: Any) -> None:
    leaves = by_path(params)
    for name, units in layers.items():
        if not isinstance(units, Units):
            raise ValueError(
                f"units must map names to Units, as find_units does: {name!r} does not"
            )
        for path, (axis, repeat) in units.axes:
            if bare(path) not in leaves:
                raise unknown_name("parameter", path, leaves)
            shape = jnp.shape(leaves[bare(path)])
            if not -len(shape) <= axis < len(shape) or shape[axis] % (units.width * repeat):
                raise ValueError(
                    f"{path} has the shape {shape}, so its axis {axis} cannot hold the "
                    f"{units.width} units of {name!r}: correct the axis or the width"
                )


def unit_mean(values: jax.Array) -> jax.Array:
    """The mean over all but the last axis, which holds the units."""
    wide = jnp.promote_types(values.dtype, jnp.float32)
    return values.reshape(-1, values.shape[-1]).mean(0, dtype=wide)
