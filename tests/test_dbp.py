import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax.training.train_state import TrainState
from hypothesis import given
from hypothesis import strategies as st

from rdbp_jax import dbp, recipes, set_task
from rdbp_jax.models import LAYERS
from rdbp_jax.transforms import dbp_states

pytestmark = pytest.mark.usefixtures("strict_ranks")

ONES = {name: {"kernel": jnp.ones((2, 2)), "bias": jnp.ones(2)} for name in LAYERS}


def formula(depth, task, decrease=0.15, speed=1.005):
    return 1 - depth * decrease + depth * decrease * speed**-task


def at_task(transform, tree, task):
    return transform.update(tree, set_task(transform.init(tree), task), tree)[0]


def conv1(tree):
    return float(tree["conv1"]["bias"][0])


@given(st.integers(0, 10_000), st.floats(0, 0.2), st.floats(1, 2))
def test_the_formula_with_the_head_at_depth_zero(task, decrease, speed):
    updates = at_task(dbp(LAYERS, decrease, speed, steps_per_task=None), ONES, task)
    for depth, name in enumerate(["head", "fc2", "fc1", "conv3", "conv2", "conv1"]):
        for leaf in updates[name].values():
            np.testing.assert_allclose(leaf, formula(depth, task, decrease, speed), atol=5e-7)


def test_it_counts_tasks_in_a_jitted_train_state():
    chain = optax.chain(dbp(LAYERS, speed=2.0, steps_per_task=3), optax.sgd(1.0))
    state = TrainState.create(apply_fn=None, params=ONES, tx=chain)
    step = jax.jit(lambda state: state.apply_gradients(grads=ONES))
    for count in range(8):
        before, state = conv1(state.params), step(state)
        assert before - conv1(state.params) == pytest.approx(formula(5, count // 3, speed=2), 1e-5)


def test_without_steps_per_task_only_set_task_moves_it():
    transform = dbp(LAYERS, steps_per_task=None)
    state = set_task(transform.init(ONES), 7)
    for _ in range(3):
        updates, state = transform.update(ONES, state)
    assert conv1(updates) == pytest.approx(formula(5, 7))
    assert float(state.factors["conv1"]) == conv1(updates)


def test_set_task_restarts_the_count_and_touches_nothing_else():
    other = optax.GradientTransformation(lambda _: {"task": 9}, lambda u, s, p=None: (u, s))
    chain = optax.chain(other, dbp(LAYERS, steps_per_task=2))
    _, state = chain.update(ONES, chain.init(ONES))
    _, state = chain.update(ONES, jax.jit(set_task)(state, 4))
    assert (int(state[0]["task"]), int(state[1].task), int(state[1].step)) == (9, 4, 1)


def test_multi_steps_counts_real_updates_only():
    inner = optax.chain(dbp(LAYERS, speed=2.0, steps_per_task=1), optax.sgd(1.0))
    chain = optax.chain(optax.MultiSteps(inner, 2).gradient_transformation())
    state, moves = set_task(chain.init(ONES), 1), []
    for _ in range(4):
        updates, state = jax.jit(chain.update)(ONES, state, ONES)
        moves.append(-conv1(updates))
    assert moves == pytest.approx([0, formula(5, 1, speed=2), 0, formula(5, 2, speed=2)])


def test_masking_keeps_the_depths_and_admits_other_parameters():
    tree = {**ONES, "embedding": jnp.ones(2)}
    mask = {name: name in ("conv1", "fc1") for name in tree}
    updates = at_task(optax.masked(dbp(LAYERS, steps_per_task=None), mask), tree, 100)
    assert conv1(updates) == pytest.approx(formula(5, 100))
    assert updates["conv2"]["bias"][0] == updates["embedding"][0] == 1


@pytest.mark.parametrize("steps_per_task", [None, 1])
def test_injected_hyperparameters_take_effect(steps_per_task):
    transform = optax.inject_hyperparams(dbp)(LAYERS, 0.2, 2.0, steps_per_task=steps_per_task)
    state = set_task(transform.init(ONES), 1)
    state.hyperparams["decrease"] = jnp.float32(0.1)
    updates, state = jax.jit(transform.update)(ONES, state)
    assert conv1(updates) == pytest.approx(formula(5, 1, 0.1, 2))
    assert dbp_states(state)[0].task == (2 if steps_per_task else 1)


def test_vmap_over_hyperparameters_and_tasks():
    def factor(decrease, speed, task):
        return at_task(dbp(LAYERS, decrease, speed, steps_per_task=5), ONES, task)["conv1"]["bias"]

    grid = np.array([0.05, 0.2]), np.array([1.5, 1.01]), np.array([3, 40])
    expected = formula(5, grid[2], *grid[:2])
    np.testing.assert_allclose(jax.vmap(factor)(*grid)[:, 0], expected, rtol=1e-5)


def test_after_adam_it_scales_the_step():
    steps = [
        conv1(at_task(optax.chain(optax.adam(1.0), dbp(LAYERS, steps_per_task=None)), ONES, task))
        for task in (0, 5000)
    ]
    assert steps[1] / steps[0] == pytest.approx(0.25)


def test_prefixes_match_whole_parts_share_depths_and_prefer_the_longest():
    tree = {"Dense_1": 1.0, "Dense_10": 1.0, "block": {"a": 1.0, "out": 1.0}, "skip": 1.0}
    layers = ("Dense_10", "params/Dense_1", ("block", "skip"), "block/out")
    transform = dbp(layers, 0.25, 1e9, steps_per_task=None)
    expected = {"Dense_10": 0.25, "Dense_1": 0.5, "block": {"a": 0.75, "out": 1}, "skip": 0.75}
    assert at_task(transform, tree, 9) == expected
    assert at_task(transform, {"params": tree}, 9) == {"params": expected}


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.float32])
def test_each_leaf_keeps_its_dtype(dtype):
    tree = {"body": jnp.ones(2, dtype), "head": jnp.ones(2)}
    updates = at_task(dbp(("body", "head"), steps_per_task=None), tree, 100)
    assert (updates["body"].dtype, updates["head"].dtype) == (dtype, jnp.float32)
    assert float(updates["body"][0]) == pytest.approx(formula(1, 100), rel=0.01)


def test_equinox():
    model = eqx.filter(eqx.nn.MLP(2, 2, 3, 1, key=jax.random.key(0)), eqx.is_array)
    updates = at_task(dbp(("layers/0", "layers/1"), steps_per_task=None), model, 100)
    for layer, factor in enumerate([formula(1, 100), 1]):
        expected = factor * model.layers[layer].weight
        np.testing.assert_allclose(updates.layers[layer].weight, expected, rtol=1e-6)


def test_nnx():
    try:
        from flax import nnx
    except (ImportError, AttributeError):
        pytest.skip("flax.nnx does not import with this pair of JAX and Flax")

    class Model(nnx.Module):
        def __init__(self):
            self.body = nnx.Linear(2, 2, rngs=nnx.Rngs(0))
            self.head = nnx.Linear(2, 2, rngs=nnx.Rngs(1))

    model = Model()
    chain = optax.chain(dbp(("body", "head"), speed=2.0, steps_per_task=1), optax.sgd(1.0))
    optimizer = nnx.Optimizer(model, chain, wrt=nnx.Param)
    optimizer.opt_state = set_task(optimizer.opt_state, 3)
    grads = jax.tree.map(jnp.ones_like, nnx.state(model, nnx.Param))
    for _ in range(2):
        nnx.jit(lambda o, m: o.update(m, grads))(optimizer, model)
    moved = formula(1, 3, speed=2) + formula(1, 4, speed=2)
    assert (model.body.bias[0], model.head.bias[0]) == pytest.approx((-moved, -2))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layers": ("conv", *LAYERS[1:])}, "'conv1/bias' matches no prefix"),
        ({"layers": (*LAYERS, "a", "b")}, "negative.*at most 0.142857"),
        ({"layers": ("fc1", *LAYERS)}, "twice"),
        ({"layers": "head"}, "in order"),
        ({"decrease": -0.1}, "decrease must"),
        ({"speed": 0.995}, "speed must be at least 1"),
        ({"speed": float("nan")}, "speed must be at least 1"),
        ({"steps_per_task": 0}, "steps_per_task"),
    ],
)
def test_bad_values_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        dbp(**{"layers": LAYERS, "steps_per_task": None, **changes}).init(ONES)


def test_set_task_refuses_a_state_without_dbp_and_a_negative_task():
    with pytest.raises(ValueError, match="no dbp"):
        set_task(optax.sgd(0.1, 0.9).init(ONES), 1)
    with pytest.raises(ValueError, match="count from 0"):
        set_task(dbp(LAYERS, steps_per_task=None).init(ONES), -1)


def test_the_library_imports_nothing_heavy():
    code = "import sys; from rdbp_jax import ConvNet, dbp, redo, reludown; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "optax" in loaded
    assert not loaded & {"orbax.checkpoint", "tensorflow_datasets", "matplotlib", "pandas"}


def factors(task, **options):
    ones = dict.fromkeys("abc", jnp.ones(()))
    scale = dbp(tuple("abc"), steps_per_task=None, **options)
    return list(scale.update(ones, set_task(scale.init(ones), task))[0].values())


@pytest.mark.parametrize(
    ("shape", "remaining"),
    [
        ("exponential", lambda n: 1.02**-n),
        ("linear", optax.linear_schedule(1, 0, 101)),  # 2 / ln(1.02) is 101.0.
        ("cosine", optax.cosine_decay_schedule(1, 101)),
        ("constant", lambda n: 0),
        (optax.piecewise_constant_schedule(1, {50: 0.25}), lambda n: 1 if n < 50 else 0.25),
    ],
)
def test_each_shape_leads_to_the_floors(shape, remaining):
    for task in (0, 30, 70, 5000):
        for options, floors in [
            ({"decrease": 0.3}, [0.4, 0.7, 1]),
            ({"decrease": 0.9, "floors": [0, 0.9, 0.5]}, [0, 0.9, 0.5]),
        ]:
            expected = [floor + (1 - floor) * remaining(task) for floor in floors]
            found = factors(task, speed=1.02, shape=shape, **options)
            np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_the_recipe_places_it_where_it_has_an_effect(optimizer):
    chain = recipes.rdbp(optimizer=optimizer, shape="constant", floors=".1/.2/.3/.4/.5/1").optimizer
    ones = dict.fromkeys(("conv1", "conv2", "conv3", "fc1", "fc2", "head"), jnp.ones(()))
    updates, _ = chain.update(ones, chain.init(ones))
    expected = -0.01 * np.array([0.1, 0.2, 0.3, 0.4, 0.5, 1])
    np.testing.assert_allclose(list(updates.values()), expected, rtol=1e-4)
