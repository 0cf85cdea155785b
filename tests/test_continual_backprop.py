import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import easy_images, four_steps, relative_error

from rdbp_jax import ConvNet, Learner, recipes
from rdbp_jax.learner import RUN_AXIS, Context, Net, Step
from rdbp_jax.methods import ContinualBackprop
from rdbp_jax.methods.units import reset_units
from rdbp_jax.models import LAYERS

pytestmark = pytest.mark.usefixtures("strict_ranks")


@pytest.mark.parametrize(
    ("config", "key"), [("cbp", "cbp_contribution"), ("cbp_tuned", "cbp_adaptable_contribution")]
)
def test_utilities_match_the_published_code(config, key, published):
    learner = recipes.RECIPES[config]()
    _, carry, _ = four_steps(learner, published)
    for layer, units in carry.methods["cbp"].items():
        utility = learner.methods["cbp"].corrected(units.utility, units.age)
        assert relative_error(utility, published[f"{key}/{layer}"]) < 1e-4


@pytest.mark.parametrize(("layer", "next_layer"), list(itertools.pairwise(LAYERS)))
def test_resetting_a_dead_unit_leaves_the_outputs_unchanged(layer, next_layer):
    model, images = ConvNet(jax.nn.relu, 0.25), easy_images()[:, 0]
    params = jax.tree.map(lambda x: 3 * np.array(x), model.init(jax.random.key(0), images))[
        "params"
    ]
    chosen = np.isin(np.arange(len(params[layer]["bias"])), [2, 5])
    params[layer]["bias"][chosen] = -1e4
    after = reset_units(params, (layer, next_layer), {layer: chosen}, jax.random.key(1), "kaiming")

    forward = jax.jit(Learner(model, None).forward)
    (logits, features), (new_logits, new_features) = forward(params, images), forward(after, images)
    assert not features[layer][..., chosen].any() and new_features[layer][..., chosen].any()
    assert relative_error(new_logits, logits) < 1e-5
    fresh = after[layer]["kernel"][..., chosen]
    assert 0.8 < abs(fresh).max() / np.sqrt(6 / (fresh.size / 2)) <= 1
    assert not after[layer]["bias"][chosen].any()


def history(method, steps, seed=0, batched=False, rate=None):
    """CBP alone on a fixed layer of ten units whose activity rises with their index."""
    params = {
        "fc": {"kernel": jnp.ones((3, 10)), "bias": jnp.ones(10)},
        "head": {"kernel": jnp.ones((10, 2)), "bias": jnp.ones(2)},
    }
    method = dataclasses.replace(method, layers=("fc", "head"))
    if rate is not None:
        method = dataclasses.replace(method, replacement_rate=rate)
    net = Net(params, optax.sgd(0.1, 0.9).init(params))
    net = net._replace(opt_state=jax.tree.map(jnp.ones_like, net.opt_state))
    step = Step(None, None, {"fc": jnp.arange(1.0, 11)[None]}, None)
    ctx = Context(None, (), seed, batched=batched)

    def advance(state, count):
        state, after = method.after_step(state, net, step, ctx.at(step=count))
        return state, (state["fc"], after)

    return net, *jax.lax.scan(advance, method.init(net, ctx), jnp.arange(steps))[1]


def test_the_least_useful_mature_unit_goes_and_is_not_picked_again_until_mature():
    _, units, _ = history(ContinualBackprop(0.05, maturity=10), 60)
    steps, picked = np.nonzero(units.age == 0)
    assert steps.tolist() == list(range(11, 60, 2))
    assert picked.tolist() == ([0, 1, 2, 3, 4, 5] * 5)[: len(picked)]
    assert not units.utility[steps, picked].any()


def test_a_reset_unit_is_corrected_by_its_own_age():
    method = ContinualBackprop(0.05, maturity=10)
    _, units, _ = history(method, 15)
    assert units.age[-1, :3].tolist() == [3, 1, 15]
    corrected = method.corrected(units.utility[-1], units.age[-1])
    np.testing.assert_allclose(corrected, np.arange(1, 11), rtol=1e-4)


@pytest.mark.parametrize(("rate", "maturity"), [(1e-4, 100), (3e-3, 100), (0.25, 0)])
def test_the_long_run_count_matches_the_rate(rate, maturity):
    _, units, _ = history(ContinualBackprop(rate, maturity=maturity), 20_000)
    assert int((units.age == 0).sum()) == int(units.resets[-1])
    assert int(units.resets[-1]) == pytest.approx(rate * 10 * (20_000 - maturity), abs=1)


def test_a_step_without_a_reset_changes_nothing_even_beside_a_run_that_resets():
    def run(rate):
        return history(ContinualBackprop(maturity=5), 40, batched=True, rate=rate)

    net, units, after = jax.vmap(run, axis_name=RUN_AXIS)(jnp.array([0.01, 0.1]))
    changed = jax.tree.map(lambda a, b: (a[:, None] != b).reshape(2, 40, -1).any(-1), net, after)
    resets = (units.age == 0).any(-1)
    assert resets.sum(1).tolist() == [3, 35]
    np.testing.assert_array_equal(np.any(jax.tree.leaves(changed.params), axis=0), resets)
    assert not np.any(jax.tree.leaves(changed.opt_state))


def test_a_run_counts_its_resets(small_run):
    table = small_run("cbp_tuned", tasks=9, diagnostics=False)
    steps = 9 * 80 * 3 - 100
    assert (table.groupby("seed")["fc1/resets"].sum() == int(3e-4 * 16 * steps)).all()
