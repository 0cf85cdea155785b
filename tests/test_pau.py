import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial.polynomial import polyval
from support import saved_arrays

from rdbp_jax import recipes
from rdbp_jax.models import LAYERS
from rdbp_jax.models.pau import rational, relu_fit

pytestmark = pytest.mark.usefixtures("strict_ranks")


def formula(x, a, b):
    return polyval(x, a) / (1 + abs(polyval(x, [0, *b])))


@given(seed=st.integers(0, 1000), x=st.floats(-50, 50))
def test_the_formula_and_its_slope(seed, x):
    a, b = np.split(np.random.default_rng(seed).normal(size=10), [6])
    with jax.enable_x64():
        value, slope = map(float, jax.value_and_grad(rational)(x + 0.01, a, b))
    assert value == pytest.approx(formula(x + 0.01, a, b), rel=1e-9)
    difference = (formula(x + 0.01 + 1e-7, a, b) - formula(x + 0.01 - 1e-7, a, b)) / 2e-7
    assert slope == pytest.approx(difference, rel=1e-4, abs=1e-4)


def test_it_starts_close_to_relu():
    x = np.linspace(-3, 3, 601)
    error = rational(x, *relu_fit()) - np.maximum(x, 0)
    assert abs(error).max() < 0.04 and np.sqrt(np.mean(error**2)) < 0.01


@pytest.mark.parametrize("x", [0.0, 1e-30, 1e5, -1e5, 1e10, -1e20, 1e30])
def test_it_stays_finite_with_its_gradient(x):
    a, b = relu_fit()
    value, grads = jax.value_and_grad(rational, (0, 1, 2))(jnp.float32(x), a, b)
    assert float(value) == pytest.approx(formula(x, np.float64(a), np.float64(b)), rel=1e-5)
    assert all(np.isfinite(grad).all() for grad in grads)


@pytest.mark.parametrize(("dense_only", "layers"), [(False, LAYERS[:5]), (True, ("fc1", "fc2"))])
def test_which_layers_have_coefficients(dense_only, layers):
    model = recipes.pau(dense_only).model
    params = jax.eval_shape(model.init, jax.random.key(0), jnp.zeros((1, 32, 32, 3)))["params"]
    assert tuple(name for name in LAYERS if "activation" in params[name]) == layers


def test_each_layer_trains_its_own_coefficients(small_run, tmp_path):
    small_run("pau", seeds=1, diagnostics=False)
    saved = saved_arrays(tmp_path / "work/pau/seed0", 3)
    for part, initial in zip(("numerator", "denominator"), relu_fit(), strict=True):
        trained = [saved[f"carry.net.params.{name}.activation.{part}"] for name in LAYERS[:5]]
        assert len(np.unique([initial, *trained], axis=0)) == 6


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_the_coefficients_take_their_share_of_the_step(optimizer):
    ones = {"fc1": {"bias": jnp.ones(2), "activation": {"numerator": jnp.ones(2)}}}
    plain, own = (recipe(optimizer=optimizer).optimizer for recipe in (recipes.relu, recipes.pau))
    expected, found = (one.update(ones, one.init(ones))[0]["fc1"] for one in (plain, own))
    np.testing.assert_array_equal(found["bias"], expected["bias"])
    np.testing.assert_allclose(found["activation"]["numerator"], 1e-3 * expected["bias"], 1e-6)


def test_the_fixed_form_is_the_same_function_with_nothing_to_train():
    x, fixed = np.linspace(-9, 9, 19), recipes.pau_fixed().model.activation
    assert not fixed.init(jax.random.key(0), x)
    np.testing.assert_allclose(fixed.apply({}, x), formula(x, *relu_fit()), rtol=1e-4, atol=1e-6)
