import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import PAPER, easy_images, relative_error

from rdbp_jax import kernels
from rdbp_jax.benchmarks.continual_imagenet.scoring import labelled
from rdbp_jax.learner import Context, Step
from rdbp_jax.methods import GenerativeReplay
from rdbp_jax.models import VAE

pytestmark = pytest.mark.usefixtures("strict_ranks")

METHOD = GenerativeReplay(width=0.25)
CTX = Context(None, PAPER, seed=0)
IMAGES = easy_images(examples=24, noise=0.03)
FIRST, SECOND = labelled(jnp.asarray(IMAGES[[0, 7]])), labelled(jnp.asarray(IMAGES[[2, 4]]))


@pytest.fixture(scope="module")
def after_first_task():
    @jax.jit
    def train():
        state, _, data = METHOD.start_task(METHOD.init(None, CTX), None, FIRST, CTX)

        def step(count, state):
            batch = data.take(count % 4 + jnp.arange(0, 48, 4))
            return METHOD.after_step(state, None, Step(batch, None, {}, None), CTX.at(step=count))[
                0
            ]

        return jax.lax.fori_loop(0, 1200, step, state), data

    return train()


def second_task(method, state):
    return jax.jit(lambda: method.start_task(state, None, SECOND, CTX.at(task=1)))()


def test_the_first_task_has_only_real_rows(after_first_task):
    np.testing.assert_array_equal(after_first_task[1].images, FIRST.images)


def test_a_sixth_of_each_class_is_replaced_by_samples_of_its_label(after_first_task):
    _, _, mixed = second_task(METHOD, after_first_task[0])
    np.testing.assert_array_equal(mixed.labels, SECOND.labels)
    replayed = (mixed.images != SECOND.images).any((1, 2, 3))
    # Label 0 was dark grey and label 1 light grey, at the input scale.
    for label, level in enumerate([-0.25, 0.25]):
        samples = mixed.images[replayed & (mixed.labels == label)]
        assert len(samples) == 24 // 6
        assert abs(np.median(samples) - level) < 0.1
        assert FIRST.images.min() <= samples.min() and samples.max() <= FIRST.images.max()


def test_the_vae_carries_on_unless_renewed(after_first_task):
    state = after_first_task[0]
    kept, _, mixed = second_task(METHOD, state)
    renewed, _, also_mixed = second_task(dataclasses.replace(METHOD, renew=True), state)
    assert (kept.vae.opt_state[0].count, renewed.vae.opt_state[0].count) == (1200, 0)
    np.testing.assert_allclose(also_mixed.images, mixed.images, atol=1e-6)


def test_the_vae_has_the_shapes_of_the_papers_table():
    key, images = jax.random.key(0), jnp.zeros((1, 32, 32, 3))
    params = jax.eval_shape(
        VAE((32, 32, 3)).init, key, images, jnp.zeros(1, int), jnp.zeros((1, 128))
    )["params"]
    assert {name: layer["kernel"].shape for name, layer in params.items()} == {
        "down_0": (4, 4, 4, 32),
        "down_1": (4, 4, 32, 64),
        "down_2": (4, 4, 64, 128),
        "posterior": (2048, 2 * 128),
        "expand": (130, 2048),
        "up_0": (4, 4, 64, 128),
        "up_1": (4, 4, 32, 64),
        "up_2": (4, 4, 3, 32),
    }


def test_the_loss_is_summed_cross_entropy_plus_kl_for_any_image_size():
    model, key = VAE((30, 28, 1), width=0.125), jax.random.key(0)
    arguments = jnp.full((3, 30, 28, 1), 0.3), jnp.array([0, 1, 0]), jnp.ones((3, 16))
    shapes = jax.eval_shape(model.init, key, *arguments)
    variables = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    variables["params"]["posterior"]["bias"][:] = np.repeat([2, np.log(4)], 16)
    variables["params"]["up_2"]["bias"][:] = np.log(3)  # Every pixel is 3/4.
    misfit = -30 * 28 * (0.3 * np.log(0.75) + 0.7 * np.log(0.25))
    divergence = 16 * (2**2 + 4 - 1 - np.log(4)) / 2
    assert jax.jit(model.apply)(variables, *arguments) == pytest.approx(misfit + divergence, 2e-4)


def test_the_strided_kernels_match_the_reference():
    random = np.random.default_rng(0)
    large, small, kernel = (
        np.float32(random.normal(size=shape))
        for shape in [(2, 8, 6, 3), (2, 4, 3, 5), (4, 4, 3, 5)]
    )

    def textbook_up(x, kernel):
        return jax.lax.conv_transpose(x, kernel, (2, 2), "SAME", transpose_kernel=True)

    def textbook_down(x, kernel):
        return kernels.reference.conv(x, kernel, stride=2, padding=1)

    for fast, plain, x, cotangent in [
        (kernels.conv_down, textbook_down, large, small),
        (kernels.conv_up, textbook_up, small, large),
    ]:
        (actual, ours), (expected, theirs) = jax.vjp(fast, x, kernel), jax.vjp(plain, x, kernel)
        for a, b in zip((actual, *ours(cotangent)), (expected, *theirs(cotangent)), strict=True):
            assert relative_error(a, b) < 1e-5
