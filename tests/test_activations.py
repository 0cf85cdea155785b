import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rdbp_jax import reludown, reludown_mirrored
from rdbp_jax.activations import is_non_decreasing

BOTH = [reludown, reludown_mirrored]


@given(x=st.floats(-1e4, 1e4), hinge=st.floats(-10, 0))
def test_the_formulas(x, hinge):
    close = functools.partial(pytest.approx, rel=1e-5, abs=1e-5)
    assert float(reludown(x, hinge)) == close(max(0, x) - max(0, hinge - x))
    assert float(reludown_mirrored(x, hinge)) == close(max(0, x) + max(0, hinge - x))


@pytest.mark.parametrize(("activation", "below"), [(reludown, 1), (reludown_mirrored, -1)])
def test_slopes_with_pytorchs_choice_at_the_corners(activation, below):
    slopes = jax.vmap(jax.grad(activation))(jnp.array([-4.0, -3.0, -1.0, 0.0, 2.0]))
    assert slopes.tolist() == [below, 0, 0, 0, 1]


@pytest.mark.parametrize("activation", BOTH)
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float16])
def test_dtype_and_nan_are_kept(activation, dtype):
    y = activation(jnp.array([jnp.nan, -5], dtype), np.float32(-2))
    assert y.dtype == dtype
    assert jnp.isnan(y).tolist() == [True, False]


def test_the_hinge_can_be_traced():
    assert jax.vmap(reludown, (None, 0))(-4.0, jnp.array([-1.0, -5.0])).tolist() == [-3, 0]


@pytest.mark.parametrize("activation", BOTH)
@pytest.mark.parametrize("hinge", [3, float("nan")])
def test_a_positive_hinge_is_refused(activation, hinge):
    with pytest.raises(ValueError, match="hinge"):
        activation(1.0, hinge)


def test_only_known_activations_may_follow_pooling():
    assert is_non_decreasing(functools.partial(reludown, hinge=-1.0))
    assert not is_non_decreasing(reludown_mirrored)
    assert not is_non_decreasing(functools.wraps(reludown)(lambda x: -x))
