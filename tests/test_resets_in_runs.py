"""The runner's unit resets and diagnostics, on models that tell it nothing about themselves."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest
from support import saved_arrays, short

import rdbp_jax
from rdbp_jax import recipes
from rdbp_jax.core.recipe import building_for
from rdbp_jax.methods import ReDo

DEAD = nn.initializers.constant(jnp.array([-50.0, 0, 0, 0]))


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        y = nn.Conv(4, (3, 3), use_bias=False, name="inner")(x)
        y = nn.relu(nn.BatchNorm(not train, bias_init=DEAD, name="norm")(y))
        return x + nn.Conv(3, (1, 1), name="outer")(y)


class Nested(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        x = Block(name="block")(images[:, :4, :4], train).mean((1, 2))
        return nn.Dense(2, name="head")(nn.tanh(nn.Dense(4, bias_init=DEAD, name="fc")(x)))


@pytest.mark.parametrize(
    ("config", "settings", "revived"),
    [
        (recipes.redo, {"every_steps": 50}, ["block/inner"]),
        (recipes.snr, {}, ["block/inner", "fc"]),
        (recipes.cbp, {"replacement_rate": 0.002, "optimizer": "adam"}, ["block/inner", "fc"]),
    ],
)
def test_a_users_model_is_reset_and_diagnosed(small_run, tmp_path, config, settings, revived):
    def mine():
        return config(model=Nested(), **settings)

    [row] = small_run(mine, seeds=1, tasks=1).to_dict("records")
    saved = saved_arrays(tmp_path / "work/mine/seed0", 1)
    biases = {"block/inner": "block.norm", "fc": "fc"}
    for layer in revived:
        assert (
            row[f"{layer}/resets"] >= 1 and saved[f"carry.net.params.{biases[layer]}.bias"][0] > -5
        )
    assert {k for k in row if k.endswith("/resets")} == {"block/inner/resets", "fc/resets"}
    assert row["block/inner/dead"] == 0 and row["fc/effective_rank"] > 1
    assert (row["fc/preactivation_mean"] > -5) == ("fc" in revived)


def test_redo_takes_its_turns_by_tasks_in_the_layers_that_it_is_given(small_run):
    def mine():
        return recipes.relu(model="mlp").add(redo=ReDo(1e3, every_tasks=2, layers=("fc2",)))

    table = small_run(mine, seeds=1, tasks=5, epochs=2, diagnostics=False)
    assert table["fc2/resets"].tolist() == [0, 0, 12, 0, 12] and "fc1/resets" not in table


def test_the_built_in_resnet_takes_rdbp_with_cbp():
    with building_for(benchmark := short()):
        learner = recipes.rdbp_cbp(model="resnet18", width=1 / 32, shape="constant")
    assert len(learner.units(benchmark.input_shape)) == 8
    layers = learner.layer_names(benchmark.input_shape)
    assert len(layers) == 18 and layers[0] == ("stem", "stem_norm")
    with pytest.raises(ValueError, match="did you mean 'resnet18'"):
        recipes.relu(model="resnet")


def test_diagnose_names_each_figure_by_its_layer():
    found = rdbp_jax.diagnose({"a/w": np.diag(np.float32([2, 1, 1, 0]))})
    expected = {"dead": 0.25, "dormant": 0.25, "effective_rank": 2**1.5, "srank": 3}
    assert found == pytest.approx({f"a/w/{name}": value for name, value in expected.items()}, 1e-5)
