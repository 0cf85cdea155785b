"""Data and models that several test files use."""

import itertools
import time
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import rdbp_jax
from rdbp_jax import set_task
from rdbp_jax.benchmarks import ContinualImageNet
from rdbp_jax.benchmarks.continual_imagenet.dataset import Dataset
from rdbp_jax.core import loop
from rdbp_jax.core.protocols import under_protocol
from rdbp_jax.data import choose_split, open_source
from rdbp_jax.kernels import Kernels
from rdbp_jax.learner import Batch, Context, Net
from rdbp_jax.models import LAYERS
from rdbp_jax.runner.plan import make_grid
from rdbp_jax.runner.programs import ChunkProgram, Spread
from rdbp_jax.transforms import dbp_states
from rdbp_jax.workdir.checkpoints import Checkpoints
from rdbp_jax.workdir.table import Table

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"

SMALL = {
    "protocol": "short",
    "tasks": 3,
    "epochs": 80,
    "batch_size": 8,
    "train_per_class": 12,
    "test_per_class": 4,
    "width": 0.125,
    "seeds": 2,
}
FLAGS = [f"--{name}={value}" for name, value in SMALL.items()]


PAPER = ContinualImageNet()


def short(**sizes):
    return under_protocol(ContinualImageNet, "short", **sizes)


def easy_images(examples=16, noise=0.1):
    """Eight classes that differ in colour: [class, example, H, W, C]."""
    colours = np.array(list(itertools.product((-0.25, 0.25), repeat=3)))
    grain = np.random.default_rng(0).normal(0, noise, (8, examples, 32, 32, 3))
    return np.float32(colours[:, None, None, None] + grain)


def write_classes(folder, images, dtype=np.float32):
    (folder / "classes").mkdir(parents=True, exist_ok=True)
    for number, pixels in enumerate(images):
        np.save(folder / "classes" / f"{number}.npy", pixels.transpose(0, 3, 1, 2).astype(dtype))
    return folder


def open_dataset(data, train, test, pixel_range=None, **options):
    source = open_source(data, **options)
    return Dataset(source, choose_split(source, train, test), pixel_range)


def relative_error(actual, expected):
    actual, expected = np.float64(actual), np.float64(expected)
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-30)


def worst_error(actual, expected):
    return np.max(jax.tree.leaves(jax.tree.map(relative_error, actual, expected)))


def saved_arrays(run_folder, step):
    return Checkpoints(run_folder / "checkpoints").read(step)


def wait_for_rows(process, file, rows):
    deadline = time.monotonic() + 120
    while len(Table(file).read()) < rows:
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.01)


def metrics_files(workdir):
    files = {p.relative_to(workdir): p.read_bytes() for p in workdir.rglob("metrics.csv")}
    assert files
    return files


def chunk_text(config):
    sizes = {k: v for k, v in SMALL.items() if k not in ("protocol", "seeds")}
    benchmark = short(**sizes)
    [run] = make_grid([config], benchmark, [0], {}, {}).runs(benchmark)
    return ChunkProgram(run.group, Spread(), Kernels()).lower().as_text()


def four_steps(learner, published, dtype=np.float32):
    """The initial parameters, the final carry and the logits, on the published batches."""
    params = {
        name: {leaf: dtype(published[f"init/{name}/{leaf}"]) for leaf in ("kernel", "bias")}
        for name in LAYERS
    }
    ctx = Context(learner, PAPER, seed=0)
    opt_state = learner.optimizer.init(params)
    if dbp_states(opt_state):
        opt_state = set_task(opt_state, int(published["task"]))
    carry = jax.jit(lambda: loop.start(ctx))()._replace(net=Net(params, opt_state))
    step = jax.jit(lambda c, b: loop.train_step(c, b, jnp.arange(len(b.labels)), ctx))
    logits = []
    for images, labels in zip(published["images"], published["labels"], strict=True):
        carry, output = step(carry, Batch(dtype(images / 255 - 0.45), np.int32(labels)))
        logits.append(output)
    return params, carry, logits


class Tiny(nn.Module):
    """One tanh layer on the corner pixel. It compiles in a moment."""

    @nn.compact
    def __call__(self, images):
        return nn.Dense(2, name="head")(nn.tanh(nn.Dense(5, name="body")(images[:, 0, 0])))


def tiny(lr=0.1, decrease=0.5, speed=1.05):
    scale = rdbp_jax.dbp(("body", "head"), decrease, speed, steps_per_task=None)
    return rdbp_jax.Learner(Tiny(), optax.chain(scale, optax.sgd(lr, 0.9)))


def striped_images():
    """Four classes from whole-number arithmetic, so the same on any machine, and compressible."""
    label, example, y, x, colour = np.indices((4, 16, 32, 32, 3))
    stripes = (x * (label % 2) + y * (label // 2) + example) // 2 % 2
    return np.float32(stripes - 0.5 + (colour == label) - 0.25) / 4
