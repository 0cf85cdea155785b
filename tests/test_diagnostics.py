import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import PAPER, easy_images

from rdbp_jax import ConvNet, Learner, kernels, reludown
from rdbp_jax.benchmarks.continual_imagenet.scoring import labelled
from rdbp_jax.learner import Context, Net
from rdbp_jax.methods.diagnostics import (
    HISTOGRAM_EDGES,
    Diagnostics,
    preactivation_statistics,
)
from rdbp_jax.resets.diagnose import layer_statistics
from rdbp_jax.workdir.snapshots import read_snapshot, snapshot_tasks

pytestmark = pytest.mark.usefixtures("strict_ranks")


def test_the_histogram_keeps_its_tails():
    body = np.random.default_rng(0).normal(0, 30, 996)
    values = np.float32([*body, -1e30, 1e30, -3, 0])
    found = jax.device_get(preactivation_statistics(jnp.array(values), -3.0))
    np.testing.assert_array_equal(found["histogram"], np.histogram(values, HISTOGRAM_EDGES)[0])
    assert found["histogram"][[0, -1]].tolist() == [1, 1]
    shares = [found[name] for name in ("below_hinge", "hinge_to_zero", "above_zero")]
    masks = values < -3, (values >= -3) & (values <= 0), values > 0
    assert shares == pytest.approx(np.mean(masks, axis=1))


@pytest.mark.parametrize(
    ("singular_values", "expected"),
    [
        ([1, 1, 1, 1], (0, 0, 4, 4)),
        ([2, 1, 1, 0], (0.25, 0.25, 2**1.5, 3)),
        ([1000, 1000, 1, 0], (0.25, 0.5, 2.0079, 2)),
        ([0, 0, 0, 0], (1, 1, 0, 0)),
    ],
)
def test_worked_examples_of_dead_dormant_and_rank(singular_values, expected):
    found = layer_statistics(-jnp.diag(jnp.float32(singular_values)))
    values = [float(found[name]) for name in ("dead", "dormant", "effective_rank", "srank")]
    assert values == pytest.approx(expected, rel=1e-4)


def test_preactivations_are_the_references_before_pooling():
    learner = Learner(ConvNet(reludown, 0.25), optax.sgd(0.1))
    data = labelled(jnp.asarray(easy_images()[:2]))
    params = jax.jit(learner.model.init)(jax.random.key(0), data.images)["params"]
    params = jax.tree.map(lambda x: 4 * x, params)
    ctx = Context(learner, PAPER, seed=0)
    _, found = jax.jit(lambda: Diagnostics().end_task((), Net(params, ()), data, ctx))()

    x = data.images
    for name in ("conv1", "conv2", "conv3", "fc1", "fc2"):
        kernel, bias = params[name]["kernel"], params[name]["bias"]
        if name.startswith("conv"):
            before = np.array(kernels.reference.conv(x, kernel)) + np.array(bias)
            x = kernels.reference.conv_pool(x, kernel, bias, reludown)
        else:
            before = np.array(x.reshape(32, -1) @ kernel) + np.array(bias)
            x = reludown(before)
        assert found[f"{name}/histogram"].sum() == before.size
        statistics = ("preactivation_mean", "preactivation_std", "below_hinge", "weight_magnitude")
        expected = before.mean(), before.std(), (before < -3).mean(), float(abs(kernel).mean())
        assert [found[f"{name}/{s}"] for s in statistics] == pytest.approx(expected, abs=1e-3)
    odds = jax.nn.softmax(x @ params["head"]["kernel"] + params["head"]["bias"][None])
    head_grads = np.c_[x, np.ones(32)].T @ (odds - np.eye(2)[data.labels]) / 32
    assert found["head/gradient_norm"] == pytest.approx(np.linalg.norm(head_grads), rel=1e-3)


def test_a_run_records_factors_curves_and_snapshots(small_run, tmp_path):
    table = small_run("rdbp", tasks=12, seeds=1)
    np.testing.assert_allclose(
        table["conv1/dbp_factor"], 0.25 + 0.75 * 1.05 ** -table["task"], 1e-5
    )
    assert (table["head/dbp_factor"] == 1).all()
    folder = tmp_path / "work/rdbp/seed0"
    assert snapshot_tasks(folder) == [0, 9, 11]
    last = read_snapshot(folder, 11)
    assert last["epoch_loss"].shape == last["epoch_accuracy"].shape == (80,)
    assert last["epoch_loss"][-1] == pytest.approx(table["train_loss"].iloc[-1], rel=1e-5)
    x, y = last["fc1/activation_curve"]
    np.testing.assert_allclose(y, np.maximum(x, 0) - np.maximum(-3 - x, 0), atol=1e-6)
