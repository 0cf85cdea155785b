"""`fast_layers` against JAX's own operations."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import worst_error

from rdbp_jax import ConvNet, fast_layers, find_units

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU swaps layers")


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def with_gradients(function, *arguments):
    outputs, pull_back = jax.vjp(function, *arguments)
    return outputs, pull_back(normal(*outputs.shape))


def error(function, *arguments):
    def both(*arguments):
        return [with_gradients(f, *arguments) for f in (fast_layers(function), function)]

    return worst_error(*jax.jit(both)(*arguments))


def slow_operations(function, *arguments):
    text = jax.jit(lambda *a: with_gradients(function, *a)).lower(*arguments).as_text()
    return [name for name in ("convolution", "select_and_scatter") if f"stablehlo.{name}" in text]


@given(
    window=st.lists(st.integers(1, 3), min_size=1, max_size=2),
    stride=st.integers(1, 3),
    padding=st.sampled_from(["SAME", "VALID", "CIRCULAR", 2]),
    dilation=st.integers(1, 2),
    groups=st.sampled_from([1, 2, 4]),
)
def test_any_convolution_matches_jaxs_own(window, stride, padding, dilation, groups):
    options = {"kernel_dilation": dilation, "feature_group_count": groups}
    options["input_dilation"] = 2 if padding == 2 else 1
    layer = nn.Conv(8, window, stride, padding, use_bias=False, **options)
    arguments = (
        {"params": {"kernel": normal(*window, 4 // groups, 8)}},
        normal(2, *[7, 6][: len(window)], 4),
    )
    both = jax.jit(lambda: (fast_layers(layer.apply)(*arguments), layer.apply(*arguments)))
    assert worst_error(*both()) < 1e-5


@pytest.mark.parametrize(
    ("size", "window", "padding"),
    [
        ((9, 6), (3, 3), "SAME"),
        ((4, 4), (3, 3), "SAME"),
        ((1, 1), (3, 3), "SAME"),
        ((7, 13), (3, 3), [(0, 3), (7, 0)]),
        ((8, 8), (3, 3), [(-1, 0), (0, 1)]),
        ((11, 8), (5, 5), "SAME"),
        ((9, 12), (5, 2), "VALID"),
    ],
)
def test_winograd_takes_any_size_and_padding(size, window, padding):
    def convolve(x, kernel):  # With the channels first, as in PyTorch.
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), padding)

    assert error(convolve, normal(2, 6, *size), normal(5, 6, *window)) < 1e-5


@pytest.mark.parametrize("rows", [1, 3, 600])
def test_a_large_dense_layer_has_the_same_gradients_and_hessian(rows):
    def loss(matrix, x):
        return jnp.tanh(x @ matrix / 20).sum(0)

    def curvature(function):
        gradient = jax.grad(lambda matrix: function(matrix, x).sum())
        return jax.jit(lambda: jax.jvp(gradient, (matrix,), (jnp.cos(matrix),))[1])()

    matrix, x = normal(300, 120), normal(rows, 300)
    assert "custom_jvp" in str(jax.make_jaxpr(fast_layers(loss))(matrix, x))
    assert error(loss, matrix, x) < 1e-5
    assert worst_error(curvature(fast_layers(loss)), curvature(loss)) < 1e-5


@pytest.mark.parametrize(
    ("window", "padding", "is_swapped"),
    [((2, 2), "VALID", True), ((2, 2), "SAME", False), ((3, 3), "VALID", False)],
)
def test_pooling_drops_an_odd_edge_and_breaks_ties_as_jax_does(window, padding, is_swapped):
    def pool(x):
        return nn.max_pool(x, window, (2, 2), padding)

    x = normal(2, 7, 6, 3).round()
    assert error(pool, x) == 0
    assert (not slow_operations(fast_layers(pool), x)) == is_swapped


class Nested(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.max_pool(nn.relu(nn.remat(nn.Conv)(6, (3, 3), name="first")(x)), (2, 2), (2, 2))
        x = nn.relu(nn.jit(nn.ConvTranspose)(6, (3, 3), (2, 2), name="second")(x))
        x = nn.Conv(6, (3, 3), name="third")(x)
        kernel = self.param("shared", nn.initializers.lecun_normal(), (3, 3, 6, 6))
        layout = ("NHWC", "HWIO", "NHWC")

        def again(x, _):
            return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, layout), None

        return jax.lax.scan(again, x, length=2)[0]


def test_layers_inside_remat_jit_and_scan_are_swapped_and_their_units_still_found():
    x = normal(2, 8, 8, 5)
    variables, fast = jax.jit(Nested().init)(jax.random.key(0), x), fast_layers(Nested().apply)
    assert len(slow_operations(Nested().apply, variables, x)) == 2
    assert not slow_operations(fast, variables, x)
    assert error(Nested().apply, variables, x) < 1e-5
    units = find_units(Nested().apply, variables, x)
    assert units and dict(find_units(fast_layers(fast), variables, x)) == dict(units)


def test_an_equinox_layer_is_swapped():
    def forward(layer, x):
        return jax.vmap(layer)(x)

    arguments = eqx.nn.Conv2d(5, 4, 3, padding=1, key=jax.random.key(0)), normal(2, 5, 6, 6)
    assert not slow_operations(fast_layers(forward), *arguments)
    assert error(forward, *arguments) < 1e-5


def test_the_reference_path_stays_the_reference():
    model, x = ConvNet(width=0.125, kernel_path="reference"), normal(1, 32, 32, 3)
    variables = jax.eval_shape(model.init, jax.random.key(0), x)
    assert len(slow_operations(fast_layers(model.apply), variables, x)) == 2
