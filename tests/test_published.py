"""Four steps of the published PyTorch code, through our own recipes and training step."""

import dataclasses

import jax
import numpy as np
import pytest
from support import four_steps, relative_error

from rdbp_jax import recipes
from rdbp_jax.learner import cross_entropy
from rdbp_jax.models import LAYERS


@pytest.fixture(
    params=[(None, np.float32, 5e-3), ("matmul", np.float64, 1e-5)], ids=["default", "matmul-exact"]
)
def setting(request):
    with jax.enable_x64(request.param[1] is np.float64):
        yield request.param


@pytest.mark.parametrize("case", ["relu", "tanh", "rdbp", "rdbp_mirrored"])
def test_logits_losses_and_parameter_changes(case, setting, published):
    path, dtype, tolerance = setting
    learner = recipes.RECIPES[case]()
    learner = dataclasses.replace(learner, model=learner.model.clone(kernel_path=path))
    initial, carry, logits = four_steps(learner, published, dtype)

    assert relative_error(logits[0], published[f"{case}/logits"]) < 2e-5
    losses = [cross_entropy(z, y) for z, y in zip(logits, published["labels"], strict=True)]
    np.testing.assert_allclose(losses, published[f"{case}/losses"], rtol=1e-3)
    for name in LAYERS:
        for leaf in ("kernel", "bias"):
            change = np.ravel(carry.net.params[name][leaf] - initial[name][leaf])
            assert (
                relative_error(change[::37], published[f"{case}/change/{name}/{leaf}"]) < tolerance
            )
            norm = published[f"{case}/change_norm/{name}/{leaf}"]
            assert np.linalg.norm(change) == pytest.approx(norm, rel=tolerance)
