import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import relative_error, worst_error

from rdbp_jax import ConvNet, crelu, kernels, reludown, reludown_mirrored
from rdbp_jax.kernels.pooling import max_of_four
from rdbp_jax.models import PAU

pytestmark = pytest.mark.usefixtures("strict_ranks")

FAST = ["winograd", "matmul", "patches"]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def with_gradients(function, *arguments):
    def both(*arguments):
        output, pull_back = jax.vjp(function, *arguments)
        return output, pull_back(normal(*output.shape, seed=1).astype(output.dtype))

    return jax.jit(both)(*arguments)


@pytest.mark.parametrize(
    ("activation", "width", "batch"),
    [
        (reludown, 1, 7),
        (reludown, 2, 3),
        (jax.nn.relu, 0.25, 25),
        (jnp.tanh, 0.3, 3),
        (reludown_mirrored, 0.5, 10),
        (jnp.abs, 0.125, 1),
        (crelu, 0.18, 5),
        (PAU(), 0.25, 4),
    ],
)
def test_the_network_matches_the_reference(activation, width, batch):
    images = normal(batch, 32, 32, 3)
    variables = jax.jit(ConvNet(activation, width).init)(jax.random.key(0), images)
    # Large weights put many pre-activations below the hinge.
    variables = jax.tree.map(lambda leaf: 3 * np.asarray(leaf), variables)
    paths = FAST if batch in (7, 4) else FAST[:1]
    textbook = ConvNet(activation, width, pool_first=False, kernel_path="reference")
    models = [textbook, *(ConvNet(activation, width, kernel_path=path) for path in paths)]
    # In float32 a near tie can fall either way and move a whole gradient, so that precision is
    # judged on the outputs and on the typical image.
    with jax.enable_x64():
        exact = jax.tree.map(np.float64, (variables, images))
        expected, *fast = (jax.device_get(with_gradients(m.apply, *exact)) for m in models)
    for model, result in zip(models[1:], fast, strict=True):
        assert worst_error(result, expected) < 1e-11
        logits, (_, image_grads) = with_gradients(model.apply, variables, images)
        assert relative_error(logits, expected[0]) < 2e-5
        assert np.median(list(map(relative_error, image_grads, expected[1][1]))) < 2e-5


@pytest.mark.parametrize("path", FAST)
@pytest.mark.parametrize(
    ("size", "window"),
    [((9, 12), (3, 3)), ((4, 19), (3, 3)), ((5, 5), (3, 3)), ((15, 9), (5, 4)), ((5, 6), (2, 1))],
)
def test_any_image_and_kernel_size(path, size, window):
    arguments = normal(2, *size, 6), normal(*window, 6, 5) / 4, normal(5)
    for function in (
        functools.partial(kernels.conv_pool, activation=jnp.sin),
        kernels.preactivations,
    ):
        actual, expected = (
            with_gradients(functools.partial(function, path=p), *arguments)
            for p in (path, "reference")
        )
        assert worst_error(actual, expected) < 2e-5


@pytest.mark.parametrize("path", FAST)
@pytest.mark.parametrize(
    ("activation", "pool_first", "size"),
    [(reludown, False, 3), (reludown, True, 5), (crelu, False, 5)],
)
def test_ties_go_to_the_first_as_in_the_reference(path, activation, pool_first, size):
    # Small whole numbers tie often. Winograd's rounding would split those ties, so there the
    # kernel is zero and all four corners tie.
    random = np.random.default_rng(0)
    x = np.float32(random.integers(0, 2, (3, 14, 14, 5)))
    kernel = np.float32(random.integers(0, 2, (size, size, 5, 4)))
    kernel *= path != "winograd"
    bias = np.float32([1, 1, -30, -70])
    block = functools.partial(kernels.conv_pool, activation=activation)
    actual, expected = (
        with_gradients(functools.partial(block, path=p, pool_first=first), x, kernel, bias)
        for p, first in ((path, pool_first), ("reference", False))
    )
    assert worst_error(actual, expected) < 1e-5


@pytest.mark.parametrize("path", FAST)
def test_bfloat16_rounds_the_convolutions_and_keeps_the_parameters_type(path):
    block = jax.jit(functools.partial(kernels.conv_pool, activation=jnp.tanh, path=path))
    arguments = normal(2, 8, 8, 6), normal(3, 3, 6, 4) / 7, normal(4)
    exact = block(*arguments)
    with kernels.using(kernels.Kernels(precision="bfloat16")):
        rounded, grads = with_gradients(block, *arguments)
    assert 1e-4 < relative_error(rounded, exact) < 2e-2
    assert {value.dtype for value in (rounded, *grads)} == {np.dtype(np.float32)}


def test_every_pattern_of_ties_has_one_winner():
    corners = np.float32(np.indices((2, 2, 2, 2)).reshape(4, -1))
    grads = jax.grad(lambda c: max_of_four(*c).sum())(corners)
    np.testing.assert_array_equal(grads, np.eye(4)[corners.argmax(0)].T)


def test_pooling_first_would_be_wrong_for_the_mirrored_activation():
    arguments = normal(2, 6, 6, 3), normal(3, 3, 3, 4), normal(4), reludown_mirrored
    first, last = (kernels.conv_pool(*arguments, pool_first=flag) for flag in (True, False))
    assert relative_error(first, last) > 0.1


@pytest.mark.parametrize("size", [3, 5])
def test_hessian_vector_products_match_the_reference(size):
    x, kernel, bias = normal(2, 10, 10, 9), 0.1 * normal(size, size, 9, 12), normal(12)

    def product(path):
        def loss(kernel):
            return jnp.square(
                kernels.conv_pool(x, kernel, bias, jnp.tanh, pool_first=True, path=path)
            ).sum()

        return jax.jit(lambda: jax.jvp(jax.grad(loss), (kernel,), (jnp.cos(kernel),))[1])()

    assert relative_error(product("winograd"), product("reference")) < 1e-4
