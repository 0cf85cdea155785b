"""`find_units` and `with_features`, and a reset of what they find."""

import os

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from networks import BATCH, FRAMEWORKS, random_plan
from support import worst_error

import rdbp_jax
from rdbp_jax import Axis, ConvNet, ResNet, Units, find_units, with_features
from rdbp_jax.models import LAYERS
from rdbp_jax.resets.units import path_of

# More seeds are a search for faults: RDBP_NETWORKS=100 pytest tests/test_find_units.py
SEEDS = range(int(os.environ.get("RDBP_NETWORKS", 2)))
DEAD = [1, 2]


def flat(tree):
    return {path_of(keys): np.asarray(leaf) for keys, leaf in jax.tree.leaves_with_path(tree)}


def owner(path):
    return path.partition("/")[0]


def made_up(shapes, random):
    """Weights, with biases and scales that are not at rest."""

    def draw(x):
        return np.float32(
            random.normal(0, 0.4, x.shape) if x.ndim > 1 else random.uniform(0.5, 0.9, x.shape)
        )

    return jax.tree.map(draw, shapes)


def built(framework, plan, x, random):
    found = []

    def build():
        forward, params = FRAMEWORKS[framework](plan, x)
        found.append(forward)
        return params

    # Flax's forward functions hold real running statistics.
    params = build() if framework in ("linen", "nnx") else jax.eval_shape(build)
    return found[0], made_up(params, random)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_dead_units_of_a_random_network_are_revived_and_nothing_else_changes(framework, seed):
    seed += 1000 * list(FRAMEWORKS).index(framework)
    plan, random = random_plan(seed), np.random.default_rng(seed)
    x = np.float32(random.normal(size=(BATCH, *plan.input_shape)))
    forward, params = built(framework, plan, x, random)
    units = find_units(forward, params, x)
    assert {owner(path): own.width for path, own in units.items()} == {
        name: layer["width"] for name, layer in plan.hidden.items()
    }, units
    names = {owner(path): path for path in units}
    victim = list(plan.hidden)[seed // 2 % len(plan.hidden)]
    layer, path = plan.hidden[victim], names[victim]
    mine = {name: {victim, *layer["makers"], f"{victim}_norm"} for name in names}[victim]

    # Zeroing what belongs to two units kills them. Each framework's layout is known here.
    def unit_mask(name, values):
        axis = -1 if framework in ("linen", "nnx") else 0
        chosen = np.isin(np.arange(values.shape[axis]), DEAD)
        return np.broadcast_to(
            chosen.reshape(-1, *[1] * (values.ndim - 1) * (axis == 0)), values.shape
        )

    def killed(keys, values):
        name = path_of(keys)
        return np.where(unit_mask(name, values), 0, values) if owner(name) in mine else values

    params = jax.tree.map_with_path(killed, params)
    observed = with_features(forward, units)
    tx = rdbp_jax.redo(optax.adam(0.0), {path: units[path]}, threshold=0.0, every_steps=1)

    @jax.jit
    def reset(params):
        (before, _), features = observed(params, x)
        ones, state = jax.tree.map(jnp.ones_like, params), tx.init(params)
        updates, state = tx.update(ones, state, params, features=features)
        params = optax.apply_updates(params, updates)
        (after, _), revived = observed(params, x)

        def loss(params):
            return jnp.square(forward(params, x)[0]).sum()

        return (
            before,
            features,
            params,
            state,
            after,
            revived,
            jax.grad(loss)(params),
            forward(params, x)[0],
        )

    before, features, new, state, after, revived, grads, plain = jax.device_get(reset(params))
    np.testing.assert_allclose(after, plain, atol=1e-5)
    assert not features[path][..., DEAD].any() and features[path].shape[-1] == layer["width"]
    if layer["norm"] not in ("layer", "group"):
        np.testing.assert_allclose(after, before, atol=1e-4)
    assert (
        revived.preactivations[path][..., DEAD]
        .any(tuple(range(revived.preactivations[path].ndim - 1)))
        .all()
    )

    # Whatever else was silent on this batch was rightly reset too.
    chosen = ~features[path].reshape(-1, layer["width"]).any(0)
    assert state.tally.resets[path] == chosen.sum()
    old, new, grads, moments = flat(params), flat(new), flat(grads), flat(state.inner[0].mu)
    for name, values in new.items():
        cleared = moments[name] == 0
        assert not (values != old[name])[~cleared].any()
        np.testing.assert_allclose(moments[name][~cleared], 0.1, 1e-5)
        if owner(name) in mine:
            assert cleared[unit_mask(name, values)].all() and cleared.mean() == pytest.approx(
                chosen.mean()
            )
            is_scale = name.endswith(("scale", "scale/value", "gain", "norm/weight", "norm/0"))
            is_kernel = sum(size > 1 for size in values.shape) > 1
            assert values[cleared].all() if is_kernel else (values[cleared] == is_scale).all()
        elif owner(name) == layer["reader"] and sum(size > 1 for size in values.shape) > 1:
            assert cleared.mean() == pytest.approx(chosen.mean()) and not values[cleared].any()
            # The right weights were zeroed if they are those that the revived units would train.
            assert grads[name][cleared].any() or not revived[path][..., DEAD].any()
        else:
            assert not cleared.any(), name


def relu_net(p, x):
    return jax.nn.relu(x @ p["w"]) @ p["v"]


W, V, X = (np.float32(np.random.default_rng(0).normal(size=s)) for s in ((4, 4), (4, 2), (3, 4)))


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda p, x: (x + jax.nn.relu(x @ p["w"])) @ p["v"], "residual stream"),
        (lambda p, x: jax.nn.relu(jax.nn.relu(x @ p["w"]) @ p["w"]) @ p["v"], "more than once"),
        (lambda p, x: (h := jax.nn.relu(x @ p["w"]), h @ p["v"]), "an output"),
        (lambda p, x: jax.nn.relu(x @ p["w"])[:, ::-1] @ p["v"], "rev moves"),
        (lambda p, x: jnp.roll(jax.nn.relu(x @ p["w"]), 1, 1) @ p["v"], "moves or mixes"),
        (lambda p, x: jax.nn.relu(x @ p["w"])[:, [1, 0, 2, 3]] @ p["v"], "gather moves"),
        (lambda p, x: jnp.cumsum(x @ p["w"], 1) @ p["v"], "cumsum"),
        (lambda p, x: jnp.concatenate([x @ p["w"], x]) @ p["v"], "concatenated"),
        (lambda p, x: relu_net(p, x) + (x @ p["w"]).sum(), "more than once"),
        (lambda p, x: (h := x @ p["w"]) @ p["v"] + h.mean(), "residual|output"),
        (lambda p, x: (h := x @ p["w"]) @ p["v"] + h.mean(0)[:2], "moves|residual"),
        (lambda p, x: relu_net(p | {"w": p["w"] / 2}, x), "not the plain kernel"),
        (lambda p, x: relu_net(p | {"v": p["v"] + 1}, x), "no plain kernel"),
        (lambda p, x: jax.lax.map(lambda row: relu_net(p, row), x), "inside a scan"),
        (lambda p, x: ((h := (x @ p["w"])[:1]).T * h) @ p["v"], "combined with each other"),
    ],
)
def test_what_cannot_be_proved_is_left_out_with_its_reason(forward, reason):
    units = find_units(forward, {"w": W, "v": V}, X)
    assert not units
    with pytest.raises(ValueError, match=f"(?s)no units to reset.*\n  w: [^\n]*({reason})"):
        rdbp_jax.redo(optax.sgd(0.1), units).init({"w": W, "v": V})


def test_a_fused_gate_is_one_layer_and_its_gate_is_the_preactivation():
    def forward(p, x):
        gate, up = jnp.split(x @ p["w"], 2, axis=-1)
        return (jax.nn.silu(gate) * up) @ p["v"]

    params = {"w": W, "v": V[:2]}
    units = find_units(forward, params, X)
    assert dict(units) == {"w": Units(2, {"w": 1}, {"v": 0})}
    features = with_features(forward, units)(params, X)[1]
    np.testing.assert_allclose(features.preactivations["w"], (X @ W)[:, :2], atol=1e-6)


def test_crelu_prelu_and_an_offset_gain_get_the_right_constants():
    def forward(p, x):
        z = (x @ p["w"] + p["b"]) * (1 + p["gain"])
        z = jnp.where(z >= 0, z, p["slope"] * z)
        return rdbp_jax.crelu(z) @ p["v"]

    params = {"w": W, "v": np.vstack([V, V])} | dict.fromkeys(("b", "gain", "slope"), W[0])
    units = find_units(forward, params, X)
    assert dict(units) == {"w": Units(4, {"w": 1}, {"v": 0}, {"b": 0, "gain": 0})}
    assert with_features(forward, units)(params, X)[1]["w"].shape == (3, 2, 4)


def test_units_by_hand_give_features_after_a_flatten_with_channels_first():
    def forward(p, x):
        return jnp.tanh(jnp.einsum("bpi,iu->bup", x, p["w"])).reshape(len(x), -1) @ p["v"]

    params, x = {"w": W, "v": np.ones((12, 2), np.float32)}, np.stack([X, 2 * X])
    units = {"mine": Units(4, {"w": -1}, {"v": Axis(0, repeat=3)})}
    features = with_features(forward, units)(params, x)[1]
    np.testing.assert_allclose(features["mine"], np.tanh(x @ W), atol=1e-6)
    for wrong, message in [
        (Units(4, {"w": 1}, {"vv": 0}), "did you mean 'v'"),
        (Units(5, {"w": 1}, {"v": 0}), "cannot hold the 5 units"),
        (Units(2, {"w": 1}, {"v": 1}), "no product in this function sums over axis 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            with_features(forward, {"mine": wrong})(params, x)


class Dropped(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Dropout(0.5, deterministic=False)(nn.relu(nn.Dense(6, name="a")(x)))
        return nn.Dense(2, name="b")(x)


def test_the_pass_is_the_same_under_remat_dropout_grad_and_vmap_and_keeps_custom_derivatives():
    @jax.custom_vjp
    def doubled_gradient(x):
        return x

    doubled_gradient.defvjp(lambda x: (x, None), lambda _, g: (2 * g,))
    model, keys = nn.remat(Dropped)(), jax.random.split(jax.random.key(0), 2)
    params = model.init(keys[0], X)

    def forward(params, x, key):
        return doubled_gradient(model.apply(params, x, rngs={"dropout": key})).sum()

    observed = with_features(forward, find_units(forward, params, X, key=keys[0]))
    grads, features = jax.jit(jax.vmap(jax.grad(observed, has_aux=True), (None, None, 0)))(
        params, X, keys
    )
    assert worst_error(grads, jax.vmap(jax.grad(forward), (None, None, 0))(params, X, keys)) < 1e-6
    [hidden] = features.values()
    np.testing.assert_allclose(2 * hidden.sum(1), grads["params"]["b"]["kernel"][..., 0], 1e-5)


def test_our_fast_convolutions_are_read_by_their_definition_and_still_run_fast():
    model, images = (
        ConvNet(width=0.125),
        np.random.default_rng(0).random((2, 32, 32, 3), np.float32),
    )
    params = made_up(
        jax.eval_shape(model.init, jax.random.key(0), images), np.random.default_rng(0)
    )
    units = find_units(model.apply, params, images)
    assert list(units) == [f"params/{name}/kernel" for name in LAYERS[:-1]]
    assert units.layers == tuple((name,) for name in LAYERS)
    program = jax.jit(with_features(model.apply, units)).lower(params, images)
    assert "convolution" not in program.as_text()
    _, sown = jax.jit(lambda: model.apply(params, images, mutable="features"))()
    for name, found in zip(LAYERS, program.compile()(params, images)[1].values(), strict=False):
        assert worst_error(found.ravel(), sown["features"][name]["value"][0].ravel()) < 1e-5


def test_a_resnet_has_the_first_convolution_of_each_block_and_dbp_takes_its_order():
    model, images = ResNet(), jax.ShapeDtypeStruct((2, 32, 32, 3), np.float32)
    variables = jax.eval_shape(model.init, jax.random.key(0), images)

    units = find_units(rdbp_jax.fast_layers(model.apply), variables, images)
    blocks = [f"stage{stage}_block{block}" for stage in (1, 2, 3, 4) for block in (1, 2)]
    assert list(units) == [f"params/{block}_conv1/kernel" for block in blocks]
    # In scoring, the running statistics are constants of each unit too.
    first = units["params/stage1_block1_conv1/kernel"]
    assert sorted(path.rpartition("/")[2] for path in first.scales) == ["scale", "var"]
    assert sorted(path.rpartition("/")[2] for path in first.biases) == ["bias", "bias", "mean"]
    assert "residual" in units.left_out["params/stem/kernel"]

    scale = rdbp_jax.dbp(units, decrease=0.05, steps_per_task=None, shape="constant")
    factors = scale.init(variables["params"]).factors
    order = ["stem", *(f"{block}_conv{n}" for block in blocks for n in (1, 2)), "head"]
    np.testing.assert_allclose(
        [factors[name] for name in order], 1 - 0.05 * np.arange(18)[::-1], 1e-5
    )
    assert factors["stem_norm"] == factors["stem"]


@pytest.mark.parametrize("train", [False, True])
def test_running_statistics_may_come_in_as_an_argument(train):
    model, images = ResNet(blocks=(1,)), jax.ShapeDtypeStruct((1, 8, 8, 3), np.float32)
    variables = jax.eval_shape(model.init, jax.random.key(0), images)

    def forward(params, stats, x):
        return model.apply({"params": params, "batch_stats": stats}, x, train, mutable=True)[0]

    [units] = find_units(forward, variables["params"], variables["batch_stats"], images).values()
    assert list(units.scales) == ["stage1_block1_conv1_norm/scale"]
