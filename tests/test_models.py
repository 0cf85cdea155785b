import math

import jax
import numpy as np
import pytest

from rdbp_jax import ConvNet

IMAGES = np.zeros((1, 32, 32, 3), np.float32)
SHAPES = {
    "conv1": (5, 5, 3, 32),
    "conv2": (3, 3, 32, 64),
    "conv3": (3, 3, 64, 128),
    "fc1": (512, 128),
    "fc2": (128, 128),
    "head": (128, 2),
}


def test_the_papers_shapes_and_pytorchs_initialisation():
    variables = jax.jit(ConvNet().init)(jax.random.key(0), IMAGES)
    assert list(variables) == ["params"]
    assert {k: v["kernel"].shape for k, v in variables["params"].items()} == SHAPES
    for name, layer in variables["params"].items():
        kernel, bias = (
            layer[k] * math.sqrt(math.prod(SHAPES[name][:-1])) for k in ("kernel", "bias")
        )
        assert 0.98 < abs(kernel).max() <= 1
        assert kernel.std() == pytest.approx(3**-0.5, rel=0.08)
        assert (0 if name == "head" else 0.8) < abs(bias).max() <= 1


def test_width_scales_every_hidden_layer():
    params = jax.eval_shape(ConvNet(width=0.25).init, jax.random.key(0), IMAGES)["params"]
    assert [params[name]["bias"].size for name in SHAPES] == [8, 16, 32, 32, 32, 2]


@pytest.mark.parametrize(
    ("model", "shape", "message"),
    [
        (ConvNet(), (1, 3, 32, 32), "NHWC"),
        (ConvNet(), (32, 32, 3), "batch"),
        (ConvNet(width=0), (1, 32, 32, 3), "width"),
        (ConvNet(kernel_path="fft"), (1, 32, 32, 3), "unknown kernel path"),
    ],
)
def test_bad_input_is_refused(model, shape, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(model.init, jax.random.key(0), np.zeros(shape, np.float32))
