"""ReDo and Self-Normalized Resets, and what all the rules share, in a user's own loop."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax.training.train_state import TrainState
from support import worst_error

from rdbp_jax import Units, continual_backprop, find_units, l2_init, redo, snr, with_features
from rdbp_jax.resets import Features

PARAMS = {
    "fc": {"kernel": jnp.ones((3, 5)), "bias": jnp.ones(5)},
    "head": {"kernel": jnp.ones((5, 2)), "bias": jnp.ones(2)},
}
UNITS = {"fc": Units(5, {"fc/kernel": 1}, {"head/kernel": 0}, {"fc/bias": 0})}
NO_STEP = jax.tree.map(jnp.zeros_like, PARAMS)
# Over their mean of 2, these are 0, 0.05, 0.15, 2 and 2.8.
OUTPUTS = {"fc": jnp.array([[0, 0.2, -0.6, 4, 5.6], [0, 0, 0, 4, 5.6]])}


def test_redo_resets_dormant_units_with_what_the_optimizer_keeps_of_them(strict_ranks):
    inner = optax.chain(
        l2_init(0.0, mask={"fc": True, "head": False}), optax.trace(1.0), optax.scale(0)
    )
    tx = redo(inner, UNITS, every_steps=1)
    state = tx.init(PARAMS)
    state = state._replace(inner=jax.tree.map(lambda x: jnp.full_like(x, 7), state.inner))
    updates, state = tx.update(NO_STEP, state, PARAMS, features=OUTPUTS)
    after, kept = optax.apply_updates(PARAMS, updates), np.array([0, 0, 1, 1, 1])

    assert state.tally.resets == {"fc": 2}
    np.testing.assert_array_equal(after["fc"]["kernel"] == 1, [kept] * 3)
    pull, (momentum,), _ = state.inner
    for found, value in ((after, 1), (momentum, 7)):
        np.testing.assert_array_equal(found["fc"]["bias"], value * kept)
        np.testing.assert_array_equal(found["head"]["kernel"].T, [value * kept] * 2)
        assert (found["head"]["bias"] == value).all()
    np.testing.assert_array_equal(momentum["fc"]["kernel"], [7 * kept] * 3)
    anchor = pull.inner_state.initial["fc"]["kernel"]
    np.testing.assert_allclose(anchor[:, :2], after["fc"]["kernel"][:, :2], atol=1e-6)


def mlp(params, x):
    for name in ("a", "b"):
        x = jax.nn.relu(x @ params[name]["w"] + params[name]["b"])
    return x @ params["head"]["w"]


def mlp_params(width=8, scale=0.5):
    random, shapes = (
        np.random.default_rng(0),
        {"a": (4, width), "b": (width, width), "head": (width, 2)},
    )
    params = {
        k: {"w": np.float32(scale * random.normal(size=shape))} for k, shape in shapes.items()
    }
    for name in ("a", "b"):
        params[name]["b"] = np.where(np.arange(width) < width // 4, -50, 0).astype(np.float32)
    return jax.tree.map(jnp.asarray, params)


X = np.float32(np.random.default_rng(1).normal(size=(16, 4)))


@pytest.mark.parametrize(
    ("redraw", "deviation"), [("initial", 0.03), ("kaiming", (2 / 200) ** 0.5)]
)
def test_weights_are_redrawn_at_the_initial_scale_and_links_between_reset_units_are_zero(
    redraw, deviation
):
    params = mlp_params(200, scale=0.03)
    units = find_units(mlp, params, X)
    tx = redo(optax.sgd(0.0), units, 0.0, 1, redraw=redraw)
    state, grown = tx.init(params), jax.tree.map(lambda x: 10 * x, params)
    features = with_features(mlp, units)(grown, X)[1]
    kernel = optax.apply_updates(grown, tx.update(grown, state, grown, features=features)[0])["b"][
        "w"
    ]
    assert not kernel[:50].any()
    assert kernel[50:, :50][features["a/w"][:, 50:].any(0)].std() == pytest.approx(
        deviation, rel=0.03
    )


RULES = {
    "cbp": lambda units, **more: continual_backprop(
        optax.adam(0.01), units, 0.05, 2, adaptable=True, **more
    ),
    "redo": lambda units, **more: redo(optax.adam(0.01), units, every_steps=4, **more),
    "snr": lambda units, **more: snr(
        optax.adam(0.01), units, least_wait=20.0, every_steps=3, **more
    ),
}


def trained(rule, x=X, seed=0, axis_name=None):
    """The weights and the counts of resets after ten steps."""
    params = mlp_params()
    units = find_units(mlp, params, x)
    observed, tx = with_features(mlp, units), RULES[rule](units, seed=seed, axis_name=axis_name)

    def loss(params):
        outputs, features = observed(params, x)
        error = jnp.square(outputs - x[:, :2]).mean()
        return jax.lax.pmean(error, axis_name) if axis_name else error, features

    def step(state, _):
        return state.apply_gradients(grads=jax.grad(loss, has_aux=True)(state.params)), None

    state = jax.lax.scan(step, TrainState.create(apply_fn=None, params=params, tx=tx), length=10)[0]
    return state.params, state.opt_state.tally.resets


@pytest.mark.parametrize("rule", RULES)
def test_in_a_train_state_vmapped_runs_match_their_solo_runs(rule):
    inputs = np.stack([X, 3 * X + 1])
    together = jax.jit(jax.vmap(lambda x, seed: trained(rule, x, seed)))(inputs, np.arange(2))
    alone = jax.jit(lambda x, seed: trained(rule, x, seed))
    for seed in range(2):
        params, resets = alone(inputs[seed], seed)
        assert worst_error(jax.tree.map(lambda x, s=seed: x[s], together), (params, resets)) < 1e-3
        assert params["a"]["b"].min() > -1 and resets["a/w"] >= 2


def test_a_batch_that_is_split_over_devices_gives_the_same_resets():
    script = """
import jax, numpy as np
from test_unit_resets import RULES, X, trained, worst_error
mesh = jax.sharding.Mesh(np.array(jax.devices()), ("data",))
for rule in RULES:
    whole = jax.jit(lambda x: trained(rule, x))
    layout = {"mesh": mesh, "in_specs": jax.P("data"), "out_specs": jax.P()}
    by_hand = jax.shard_map(lambda x: trained(rule, x, axis_name="data"), **layout)
    split = jax.device_put(X, jax.NamedSharding(mesh, jax.P("data")))
    assert len(split.sharding.device_set) == 2
    for found in (whole(split), jax.jit(by_hand)(split)):
        assert worst_error(found, whole(X)) < 1e-3, rule
"""
    own = {
        "JAX_NUM_CPU_DEVICES": "2",
        "JAX_PLATFORMS": "cpu",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | own, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_nnxs_own_optimizer_passes_the_features_on():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.Linear(4, 6, rngs=rngs), nnx.relu, nnx.Linear(6, 2, rngs=rngs))
    model.layers[0].bias[...] = jnp.array([-50.0, 1, 1, 1, 1, 1])
    structure, params = nnx.split(model)

    def forward(params, x):
        return nnx.merge(structure, params)(x).sum()

    units = find_units(forward, params, X)
    optimizer = nnx.Optimizer(model, redo(optax.adam(0.1), units, 0.0, 1), wrt=nnx.Param)
    grads, features = jax.grad(with_features(forward, units), has_aux=True)(params, X)
    optimizer.update(model, grads, features=features)
    assert model.layers[0].bias[0] == 0 and not model.layers[2].kernel[0].any()


def test_a_mistake_in_the_call_says_what_is_missing():
    tx = redo(optax.sgd(0.1), UNITS)
    state = tx.init(PARAMS)
    for call, message in [
        (lambda: tx.update(NO_STEP, state, PARAMS), "features=features"),
        (lambda: tx.update(NO_STEP, state, PARAMS, features={}), "features lack 'fc'"),
        (lambda: redo(optax.sgd(0.1), UNITS, redraw="xavier").init(PARAMS), "unknown redraw"),
        (lambda: continual_backprop(optax.sgd(0.1), UNITS, variant="conv"), "unknown variant"),
        (lambda: redo(optax.sgd(0.1), {"fc": 5}).init(PARAMS), "must map names to Units"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def snr_by_example(fired, least, quantile, every_steps):
    """One unit, ``[step, row]``. Gives the steps that reset it, and its last threshold."""
    threshold, waited, gaps, resets = least, 0, [], []
    for step, batch in enumerate(fired, 1):
        for fires in batch:
            gaps += [waited + 1] * bool(fires and waited)
            waited = 0 if fires else waited + 1
        resets.append(waited >= threshold - 1e-9)
        if resets[-1]:
            gaps.append(waited)
            waited = 0
        if step % every_steps == 0 and gaps:
            found = sorted(gaps)[int(quantile * len(gaps))]
            ladder = least * np.sqrt(2) ** np.arange(40)
            lower = found < threshold - 1e-9
            threshold, gaps = ladder[ladder > found + 1e-9][0] if lower else 2 * threshold, []
    return resets, threshold


def test_snr_matches_a_count_by_example_and_fires_on_positive_preactivations(strict_ranks):
    rates = np.array([0, 0.01, 0.05, 0.2, 1])
    # The second unit wakes up half way, so that its threshold has to come down again.
    chances = np.where(np.arange(360)[:, None, None] < 180, rates, rates[[0, 3, 2, 3, 4]])
    fired = np.random.default_rng(0).random((360, 8, 5)) < chances
    tx = snr(optax.sgd(0.0), UNITS, quantile=0.9173, every_steps=60, least_wait=10.0)

    def one_step(state, batch):
        # A convolution's channel fires if it does at any of its positions.
        inputs = jnp.stack([-jnp.ones(batch.shape), 2.0 * batch - 1], axis=1)
        features = Features({"fc": jax.nn.sigmoid(inputs)}, {"fc": inputs})
        updates, state = tx.update(NO_STEP, state, PARAMS, features=features)
        return state, (updates["fc"]["bias"] != 0, state.tally.rule.rung)

    state, (resets, rungs) = jax.lax.scan(one_step, tx.init(PARAMS), fired)
    expected, thresholds = zip(
        *(snr_by_example(fired[..., u], 10, 0.9173, 60) for u in range(5)), strict=True
    )
    np.testing.assert_array_equal(resets.T, expected)
    np.testing.assert_allclose(10 * np.sqrt(2) ** rungs[-1], thresholds, rtol=1e-5)
    assert state.tally.resets["fc"] == resets.sum()
    assert rungs[-1, 1] < rungs[179, 1] and thresholds[0] > 100 and thresholds[4] == 10


@pytest.mark.parametrize(
    ("optimizer", "own"),
    [
        (optax.MultiSteps(optax.adamw(0.1), 2), {}),
        (optax.adafactor(0.1, min_dim_size_to_factor=2), {}),
        (optax.inject_hyperparams(optax.lion)(0.1), {}),
        (optax.polyak_sgd(), {"value": 1.0}),
        (redo(optax.sgd(0.1), UNITS), {"features": OUTPUTS}),
    ],
)
def test_any_optimizer_takes_its_own_step_wherever_nothing_is_reset(optimizer, own):
    grads = jax.tree.map(lambda x: 0.1 * x, PARAMS)
    tx = redo(optimizer, UNITS, every_steps=1)
    updates, _ = jax.jit(
        lambda: tx.update(grads, tx.init(PARAMS), PARAMS, **own | {"features": OUTPUTS})
    )()
    plain, _ = jax.jit(lambda: optimizer.update(grads, optimizer.init(PARAMS), PARAMS, **own))()
    np.testing.assert_allclose(updates["head"]["kernel"][2:], plain["head"]["kernel"][2:], 1e-5)
    assert (updates["head"]["kernel"][:2] == -1).all()
