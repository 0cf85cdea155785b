import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import four_steps, relative_error, worst_error
from test_unit_resets import mlp, mlp_params

from rdbp_jax import Units, continual_backprop, find_units, recipes, with_features
from rdbp_jax.learner import layer_name
from rdbp_jax.resets.cbp import LeastUseful


@pytest.mark.parametrize(
    ("config", "key"), [("cbp", "cbp_contribution"), ("cbp_tuned", "cbp_adaptable_contribution")]
)
def test_utilities_match_the_published_code(config, key, published, strict_ranks):
    _, carry, _ = four_steps(recipes.RECIPES[config](), published)
    records = carry.methods["cbp"].rule
    assert len(records) == 5
    for path, record in records.items():
        utility = LeastUseful().corrected(record.utility, record.age)
        assert relative_error(utility, published[f"{key}/{layer_name(path)}"]) < 1e-4


def numpy_cbp(params, rows, draws, adaptable, lr=0.02, rate=0.02, maturity=5, decay=0.9):
    """Dohare's dense algorithm in float64. It takes each step's new weights from ``draws``."""
    w = [np.float64(params[name]["w"]) for name in ("a", "b", "head")]
    b = [np.float64(params[name]["b"]) for name in ("a", "b")]
    age, utility, mean, owed = np.zeros((2, 8)), np.zeros((2, 8)), np.zeros((2, 8)), np.zeros(2)
    for x, fresh in zip(np.float64(rows), draws, strict=True):
        h = [x]
        for layer in range(2):
            h.append(np.maximum(h[-1] @ w[layer] + b[layer], 0))
        error = 2 * (h[2] @ w[2] - x[:, :2]) / x[:, :2].size
        for layer in (2, 1, 0):
            earlier = (error @ w[layer].T) * (h[layer] > 0)
            w[layer] = w[layer] - lr * h[layer].T @ error
            if layer < 2:
                b[layer] = b[layer] - lr * error.sum(0)
            error = earlier

        chosen = []
        for layer, out in enumerate(h[1:]):
            age[layer] += 1
            correction = 1 - decay ** age[layer]
            mean[layer] = decay * mean[layer] + (1 - decay) * out.mean(0)
            now = np.abs(out - adaptable * mean[layer] / correction).mean(0) * np.abs(
                w[layer + 1]
            ).mean(1)
            now /= np.abs(w[layer]).mean(0) if adaptable else 1
            utility[layer] = decay * utility[layer] + (1 - decay) * now
            mature = np.flatnonzero(age[layer] > maturity)
            count, owed[layer] = divmod(owed[layer] + rate * len(mature) + 1e-9, 1)
            ranked = np.argsort((utility[layer] / correction)[mature], kind="stable")
            chosen.append(mature[ranked[: int(count)]])
        for layer, units in enumerate(chosen):
            w[layer][:, units] = fresh["ab"[layer]]["w"][:, units]
            b[layer][units] = age[layer, units] = utility[layer, units] = mean[layer, units] = 0
        for layer, units in enumerate(chosen):
            w[layer + 1][units] = 0
        yield {"a": {"w": w[0], "b": b[0]}, "b": {"w": w[1], "b": b[1]}, "head": {"w": w[2]}}


@pytest.mark.parametrize("adaptable", [False, True])
def test_the_dense_variant_matches_numpy_step_for_step(adaptable):
    params, rows = mlp_params(), np.float32(np.random.default_rng(2).normal(size=(150, 6, 4)))
    units = find_units(mlp, params, rows[0])
    # A rate that binary floats hold exactly makes each reset fall due in the same step in both.
    tx = continual_backprop(optax.sgd(0.02), units, 1 / 64, 5, decay=0.9, adaptable=adaptable)

    def loss(params, x):
        outputs, features = with_features(mlp, units)(params, x)
        return jnp.square(outputs - x[:, :2]).mean(), features

    def step(state, x):
        grads, features = jax.grad(loss, has_aux=True)(state[0], x)
        updates, opt_state = tx.update(grads, state[1], state[0], features=features)
        params = optax.apply_updates(state[0], updates)
        return (params, opt_state), params

    (_, state), history = jax.device_get(jax.lax.scan(step, (params, tx.init(params)), rows))
    ours = [jax.tree.map(lambda x, i=i: x[i], history) for i in range(len(rows))]
    for found, expected in zip(
        ours, numpy_cbp(params, rows, ours, adaptable, rate=1 / 64), strict=True
    ):
        assert worst_error(found, expected) < 1e-3
    assert min(state.tally.resets.values()) > 12


def history(steps, *arguments, **options):
    """CBP alone on a fixed layer of ten units whose activity rises with their index."""
    params = {"fc": jnp.ones((3, 10)), "head": jnp.ones((10, 2))}
    units, features = {"fc": Units(10, {"fc": 1}, {"head": 0})}, {"fc": jnp.arange(1.0, 11)[None]}
    inner = optax.chain(optax.trace(0.5), optax.scale(0))
    tx = continual_backprop(inner, units, *arguments, **{"variant": "convolutional"} | options)

    def advance(state, _):
        updates, state = tx.update(params, state, params, features=features)
        return state, (state.tally.rule["fc"], updates, state.inner[0].trace)

    return jax.lax.scan(advance, tx.init(params), length=steps)[1]


def test_the_least_useful_mature_unit_goes_and_is_not_picked_again_until_mature():
    record, *_ = history(60, 0.05, 10)
    steps, picked = np.nonzero(record.age == 0)
    assert steps.tolist() == list(range(11, 60, 2))
    assert picked.tolist() == ([0, 1, 2, 3, 4, 5] * 5)[: len(picked)]
    assert not record.utility[steps, picked].any()


def test_a_reset_unit_is_corrected_by_its_own_age():
    record, *_ = history(15, 0.05, 10)
    assert record.age[-1, :3].tolist() == [3, 1, 15]
    corrected = LeastUseful().corrected(record.utility[-1], record.age[-1])
    np.testing.assert_allclose(corrected, np.arange(1, 11), rtol=1e-4)


@pytest.mark.parametrize(("rate", "maturity"), [(1e-4, 100), (3e-3, 100), (0.25, 0)])
def test_the_long_run_count_matches_the_rate(rate, maturity):
    record, *_ = history(20_000, rate, maturity)
    assert int((record.age == 0).sum()) == pytest.approx(rate * 10 * (20_000 - maturity), abs=1)


@pytest.mark.parametrize("clears", [False, True])
def test_a_step_without_a_reset_changes_nothing_even_beside_a_run_that_resets(clears):
    run = jax.vmap(lambda rate: history(40, rate, 5, clear_optimizer=clears))
    record, updates, momentum = run(jnp.array([0.01, 0.1]))
    resets = (record.age == 0).any(-1)
    assert resets.sum(1).tolist() == [3, 35]
    for name in updates:
        np.testing.assert_array_equal(updates[name].any((2, 3)), resets)
        np.testing.assert_array_equal((momentum[name] == 0).any((2, 3)), resets & clears)


def test_the_config_clears_adams_moments_and_keeps_momentum_as_published():
    methods = (recipes.cbp(optimizer=name).methods["cbp"] for name in ("adam", "sgd"))
    assert [method.rule().clear_optimizer for method in methods] == [True, False]


def test_a_run_counts_its_resets(small_run):
    table = small_run("cbp_tuned", tasks=9, diagnostics=False)
    steps = 9 * 80 * 3 - 100
    assert (table.groupby("seed")["fc1/resets"].sum() == int(3e-4 * 16 * steps)).all()
