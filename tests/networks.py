"""Random networks from the usual parts, each buildable in four frameworks.

A network is written once, against a `Maker` of layers. Only the maker knows the framework.
"""

import dataclasses
import functools

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

ACTIVATIONS = [jax.nn.relu, jax.nn.gelu, jax.nn.silu, jnp.tanh, jax.nn.leaky_relu]
NORMS = [None, "batch", "layer", "group"]
BATCH = 8


@dataclasses.dataclass
class Plan:
    """``hidden`` maps each layer that must be found to its width, norm, partners and readers."""

    body: object
    input_shape: tuple
    hidden: dict


def random_plan(seed):
    random = np.random.default_rng(seed)

    def pick(choices):
        return choices[random.integers(len(choices))]

    steps, hidden, activation = [], {}, pick(ACTIVATIONS)

    def layer(kind, name, reader=None, width=None, norm="any"):
        """Returns the layer and its width. With a ``reader`` its units must be found."""
        width, bias = width or pick([4, 6, 8]), pick([True, False])
        norm = pick(NORMS) if norm == "any" else norm
        if reader:
            hidden[name] = {"width": width, "norm": norm, "makers": [name], "reader": reader}

        def apply(make, x):
            x = getattr(make, kind)(name, x, width, bias)
            return make.norm(f"{name}_norm", x, norm) if norm else x

        return apply, width

    def plain(kind, name, reader=None):
        apply, width = layer(kind, name, reader)
        steps.append(lambda make, x: activation(apply(make, x)))
        return width

    def residual(kind, width, gated):
        first, inner = layer(kind, "inner", "outer", norm=None if gated else "any")
        second, _ = layer(kind, "outer", width=width)
        up, _ = layer(kind, "up", width=inner, norm=None)
        hidden["inner"]["makers"] += ["up"] * gated

        def block(make, x):
            h = activation(first(make, x))
            return x + second(make, h * up(make, x) if gated else h)

        steps.append(block)

    if seed % 2:
        shape, pooling = (6, 6, 3), pick(["max", "mean", None])
        residual("conv", plain("conv", "stem"), gated=False)
        plain("conv", "last", reader="wide")
        steps.append(lambda make, x: make.pool(x, pooling) if pooling else x)
        steps.append(pick([lambda make, x: make.flatten(x), lambda make, x: make.mean(x)]))
    else:
        shape = (5, 3)  # Tokens and their features.
        width = plain("dense", "stem")
        steps.append(functools.partial(attention, width=width))
        residual("dense", width, gated=pick([True, False]))
        steps.append(lambda make, x: x.mean(-2))
    plain("dense", "wide", reader="head")

    def body(make, x):
        for step in steps:
            x = step(make, x)
        return make.dense("head", x, 3, True)

    return Plan(body, shape, hidden)


def attention(make, x, width):
    normed = make.norm("attention_norm", x, "layer")
    query, key, value = (make.dense(n, normed, 4, False) for n in ("query", "key", "value"))
    mixed = jax.nn.softmax(query @ key.swapaxes(-1, -2)) @ value
    return x + make.dense("mix", mixed, width, True)


class ChannelsLast:
    def pool(self, x, kind):
        return (nn.max_pool if kind == "max" else nn.avg_pool)(x, (2, 2), (2, 2))

    def flatten(self, x):
        return x.reshape(len(x), -1)

    def mean(self, x):
        return x.mean((1, 2))


class Linen(ChannelsLast):
    def dense(self, name, x, width, bias):
        return nn.Dense(width, bias, name=name)(x)

    def conv(self, name, x, width, bias):
        return nn.Conv(width, (3, 3), use_bias=bias, name=name)(x)

    def norm(self, name, x, kind):
        if kind == "batch":
            return nn.BatchNorm(use_running_average=False, name=name)(x)
        return (nn.LayerNorm(name=name) if kind == "layer" else nn.GroupNorm(2, name=name))(x)


def in_linen(plan, x):
    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            return plan.body(Linen(), x)

    variables = Network().init(jax.random.key(0), x)

    def forward(params, x):
        return Network().apply({**variables, "params": params}, x, mutable=["batch_stats"])

    return forward, variables["params"]


class Lazy:
    """Makes each layer when it first meets its input."""

    def __init__(self, layers):
        self.layers = layers

    def get(self, name, make):
        if name not in self.layers:
            self.layers[name] = make(jax.random.key(len(self.layers)))
        return self.layers[name]


def in_nnx(plan, x):
    # Some releases of Flax cannot import it beside the newest JAX.
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    class Maker(Lazy, ChannelsLast):
        def call(self, name, x, kind, *sizes, **options):
            return self.get(name, lambda k: kind(x.shape[-1], *sizes, **options, rngs=nnx.Rngs(k)))(
                x
            )

        def dense(self, name, x, width, bias):
            return self.call(name, x, nnx.Linear, width, use_bias=bias)

        def conv(self, name, x, width, bias):
            return self.call(name, x, nnx.Conv, width, (3, 3), use_bias=bias)

        def norm(self, name, x, kind):
            kinds = {
                "batch": [nnx.BatchNorm],
                "layer": [nnx.LayerNorm],
                "group": [nnx.GroupNorm, 2],
            }
            return self.call(name, x, *kinds[kind])

    plan.body(maker := Maker({}), x)
    whole = type("Network", (nnx.Module,), {})()
    for name, layer in maker.layers.items():
        setattr(whole, name, layer)
    structure, params, others = nnx.split(whole, nnx.Param, ...)

    def forward(params, x):
        layers = nnx.merge(structure, params, jax.tree.map(jnp.asarray, others))
        return plan.body(Maker({name: getattr(layers, name) for name in maker.layers}), x), ()

    return forward, params


class Equinox(Lazy):
    """It takes one example at a time, with an image's channels first."""

    def dense(self, name, x, width, bias):
        layer = self.get(name, lambda key: eqx.nn.Linear(x.shape[-1], width, bias, key=key))
        return jax.vmap(layer)(x) if x.ndim == 2 else layer(x)

    def conv(self, name, x, width, bias):
        own = {"padding": 1, "use_bias": bias}
        return self.get(name, lambda key: eqx.nn.Conv2d(len(x), width, 3, **own, key=key))(x)

    def norm(self, name, x, kind):
        size = x.shape[-1] if x.ndim == 2 else len(x)
        if (
            kind == "batch"
        ):  # Equinox's own keeps a state beside the model, which adds nothing here.
            scale, shift = self.get(name, lambda _: [jnp.ones(size), jnp.zeros(size)])
            x = x.T if x.ndim == 3 else x
            x -= jax.lax.pmean(x.reshape(-1, size).mean(0), "batch")
            x *= jax.lax.rsqrt(jax.lax.pmean((x**2).reshape(-1, size).mean(0), "batch") + 1e-5)
            return (x * scale + shift).T if x.ndim == 3 else x * scale + shift
        if kind == "layer" and x.ndim < 3:
            layer = self.get(name, lambda _: eqx.nn.LayerNorm(size))
        else:
            layer = self.get(name, lambda _: eqx.nn.GroupNorm(1 + (kind == "group"), size))
        return jax.vmap(layer)(x) if x.ndim == 2 else layer(x)

    def pool(self, x, kind):
        return (eqx.nn.MaxPool2d if kind == "max" else eqx.nn.AvgPool2d)(2, 2)(x)

    def flatten(self, x):
        return x.ravel()

    def mean(self, x):
        return x.mean((1, 2))


def in_equinox(plan, x):
    def forward(layers, x):
        x = jnp.moveaxis(x, -1, 1) if x.ndim == 4 else x
        return jax.vmap(lambda one: plan.body(Equinox(layers), one), axis_name="batch")(x), ()

    forward(layers := {}, x)
    return forward, layers


class Functions(Lazy):
    """Images are NCHW, and a dense kernel has its outputs first."""

    def dense(self, name, x, width, bias):
        own = self._weights(name, (width, x.shape[-1]), bias)
        return x @ own["w"].T + own.get("b", 0)

    def conv(self, name, x, width, bias):
        own = self._weights(name, (width, x.shape[1], 3, 3), bias)
        return jax.lax.conv(x, own["w"], (1, 1), "SAME") + (own["b"][:, None, None] if bias else 0)

    def norm(self, name, x, kind):
        y = jnp.moveaxis(x, 1, -1) if x.ndim == 4 else x
        own = self.get(name, lambda _: {"gain": jnp.ones(y.shape[-1]), "b": jnp.zeros(y.shape[-1])})
        groups = y.reshape(*y.shape[:-1], 2 if kind == "group" else 1, -1)
        axes = tuple(range(y.ndim - 1)) if kind == "batch" else -1
        centred = groups - groups.mean(axes, keepdims=True)
        normal = centred / jnp.sqrt(jnp.square(centred).mean(axes, keepdims=True) + 1e-5)
        y = own["b"] + own["gain"] * normal.reshape(y.shape)
        return jnp.moveaxis(y, -1, 1) if x.ndim == 4 else y

    def pool(self, x, kind):
        windows = x.reshape(*x.shape[:2], 3, 2, 3, 2)
        return windows.max((3, 5)) if kind == "max" else windows.mean((3, 5))

    def flatten(self, x):
        return x.reshape(len(x), -1)

    def mean(self, x):
        return x.mean((2, 3))

    def _weights(self, name, shape, bias):
        biases = {"b": jnp.zeros(shape[0])} if bias else {}
        return self.get(name, lambda key: {"w": 0.3 * jax.random.normal(key, shape), **biases})


def in_functions(plan, x):
    def forward(params, x):
        return plan.body(Functions(params), jnp.moveaxis(x, -1, 1) if x.ndim == 4 else x), ()

    forward(params := {}, x)
    return forward, params


FRAMEWORKS = {"linen": in_linen, "nnx": in_nnx, "equinox": in_equinox, "functions": in_functions}
