"""The baselines that are optax transformations, against their formulas in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import Tiny, saved_arrays, worst_error

from rdbp_jax import Learner, dbp, l2_init, recipes, shrink_perturb, upgd
from rdbp_jax.transforms.quick_keys import quick

pytestmark = pytest.mark.usefixtures("strict_ranks")

RANDOM = np.random.default_rng(0)
START = {"body": np.float32(RANDOM.normal(size=(3, 4))), "head": np.float32(RANDOM.normal(size=5))}
GRADS = [{k: np.float32(RANDOM.normal(size=w.shape)) for k, w in START.items()} for _ in range(6)]
FALLING = optax.linear_schedule(0.3, 0.0, 3)


def descend(optimizer, params=START, gradients=GRADS):
    state, update = optimizer.init(params), jax.jit(optimizer.update)
    for grads in gradients:
        updates, state = update(grads, state, params)
        params = optax.apply_updates(params, updates)
    return params


def momentum_descent(extra):
    weights, velocity = dict(START), dict.fromkeys(START, 0.0)
    for grads in GRADS:
        for name in START:
            velocity[name] = 0.9 * velocity[name] + grads[name] + extra(name, weights[name])
            weights[name] = weights[name] - 0.1 * velocity[name]
    return weights


@pytest.mark.parametrize(
    ("optimizer", "extra"),
    [
        (recipes.l2(0.3, lr=0.1).optimizer, lambda name, w: 0.3 * w),
        (recipes.shrink_perturb(0.3, 0.0, lr=0.1).optimizer, lambda name, w: 0.3 * w),
        (recipes.l2_init(0.3, lr=0.1).optimizer, lambda k, w: 0.3 * (k != "head") * (w - START[k])),
        (optax.chain(l2_init(0.3), optax.sgd(0.1, 0.9)), lambda name, w: 0.3 * (w - START[name])),
    ],
)
def test_a_penalty_joins_the_gradient_before_momentum(optimizer, extra):
    assert worst_error(descend(optimizer), momentum_descent(extra)) < 1e-5
    assert worst_error(descend(optimizer), momentum_descent(lambda name, w: 0)) > 0.01


def test_upgd_matches_numpy():
    weights, utility = dict(START), dict.fromkeys(START, 0.0)
    for step, grads in enumerate(GRADS, 1):
        utility = {k: 0.8 * utility[k] - 0.2 * grads[k] * weights[k] for k in START}
        largest = max(u.max() for u in utility.values())
        for name in START:
            shield = 1 / (1 + np.exp(-utility[name] / (1 - 0.8**step) / largest))
            weights[name] = (1 - 0.1 * 0.05) * weights[name] - 0.1 * grads[name] * (1 - shield)
    assert worst_error(descend(upgd(0.1, 0.8, 0.0, 0.05)), weights) < 1e-5


def test_upgd_halves_the_step_while_no_weight_is_useful():
    # A gradient along the weights says that each is harmful, and dividing would flip that.
    after = descend(upgd(0.1, noise=0.0), gradients=[START])
    assert worst_error(after, {name: 0.95 * w for name, w in START.items()}) < 1e-6


@pytest.mark.parametrize(
    ("optimizer", "std"),
    [
        (lambda seed: shrink_perturb(optax.sgd(0.1, 0.9), 0.0, 0.01, seed=seed), 0.01),
        (lambda seed: upgd(0.1, noise=0.2, seed=seed), 0.1 * 0.2 / 2),
    ],
)
def test_noise_is_gaussian_and_new_for_each_step_leaf_and_seed(optimizer, std):
    zeros = dict.fromkeys("ab", np.zeros(20_000, np.float32))
    after, other = (descend(optimizer(seed), zeros, [zeros] * 4) for seed in (0, 1))
    scaled = np.stack([after["a"], after["b"], other["a"]]) / (std * np.sqrt(4))
    np.testing.assert_allclose(np.cov(scaled), np.eye(3), atol=0.04)
    assert np.mean(scaled**4) == pytest.approx(3, abs=0.15)


@pytest.mark.parametrize(
    "build",
    [
        lambda value: upgd(value),
        lambda value: upgd(0.1, noise=value, weight_decay=value),
        lambda value: l2_init(value, mask=lambda params: {k: k != "head" for k in params}),
        lambda value: shrink_perturb(optax.sgd(0.1), value, value),
    ],
)
def test_a_schedule_gives_each_step_its_own_value(build):
    @jax.jit
    def by_hand(value, grads, state, params):
        return build(value).update(grads, state, params)

    expected, state = START, build(0.3).init(START)
    for value, grads in zip((0.3, 0.2, 0.1, 0.0), GRADS, strict=False):
        updates, state = by_hand(value, grads, state, expected)
        expected = optax.apply_updates(expected, updates)
    assert worst_error(descend(build(FALLING), gradients=GRADS[:4]), expected) < 1e-5


@pytest.mark.parametrize(
    "optimizer",
    [dbp(tuple(START), steps_per_task=1), l2_init(), upgd(), shrink_perturb(optax.sgd(0.1))],
)
def test_extra_keywords_are_accepted_as_by_sgd(optimizer):
    def traced(**extra):
        def step(state):
            return optimizer.update(GRADS[0], state, START, **extra)

        return str(jax.make_jaxpr(step)(optimizer.init(START)))

    assert traced(value=1.0, grad=GRADS[0]) == traced()


def test_the_loop_gives_each_seed_and_task_its_own_noise(small_run, tmp_path):
    def only_noise():
        return Learner(Tiny(), shrink_perturb(optax.sgd(0.0), noise=0.01))

    small_run(only_noise, diagnostics=False)
    folders = (tmp_path / "work/only_noise" / seed for seed in ("seed0", "seed1"))
    heads = np.stack([saved_arrays(folder, 3)["heads.kernel"] for folder in folders])
    assert len(np.unique(heads)) == heads.size
    assert heads.std() == pytest.approx(0.01 * np.sqrt(240), rel=0.3)


@pytest.mark.parametrize("optimizer", [l2_init(), upgd(), shrink_perturb(optax.sgd(0.1))])
def test_half_precision_keeps_its_types_and_the_state_can_be_donated(optimizer):
    def step(params, state):
        return optimizer.update(params, state, params)

    params = {"w": jnp.ones(3, jnp.bfloat16)}
    state = optimizer.init(params)
    types = jax.tree.map(lambda x: x.dtype, (params, state))
    after = jax.jit(step, donate_argnums=(0, 1))(params, state)
    assert jax.tree.map(lambda x: x.dtype, after) == types


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: l2_init(-1.0), "pull must be 0 or more"),
        (lambda: upgd(utility_decay=1.0), "utility_decay must be"),
        (lambda: shrink_perturb(optax.sgd(0.1), noise=float("nan")), "noise must be"),
        (lambda: upgd(utility_decay=FALLING), "utility_decay must be a number"),
        (lambda: dbp(tuple(START), FALLING, steps_per_task=1), "give the schedule as shape"),
        (lambda: upgd().update(START, upgd().init(START)), "needs the weights"),
        (lambda: l2_init().update(START, l2_init().init(START)), "needs the weights"),
    ],
)
def test_bad_values_are_refused(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_quick_keys_draw_jaxs_own_numbers(make_key, dtype):
    def draws(key):
        return jax.vmap(lambda key: jax.random.normal(key, (7, 33), dtype))(key)

    keys = jax.random.split(make_key(11), 3)
    np.testing.assert_array_equal(jax.jit(lambda: draws(jax.vmap(quick)(keys)))(), draws(keys))
