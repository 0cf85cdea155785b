"""Permuted MNIST and the changing regression, against NumPy versions of their protocols."""

import functools
import gzip
import io
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from forms import png
from scipy import special
from support import metrics_files

import rdbp_jax
from rdbp_jax.benchmarks import ChangingRegression, PermutedMNIST
from rdbp_jax.benchmarks.changing_regression import target
from rdbp_jax.core.feed import DataRequest
from rdbp_jax.core.protocols import under_protocol
from rdbp_jax.data.mnist import read_mnist, synthetic_digits
from rdbp_jax.kernels import Kernels
from rdbp_jax.learner import Context
from rdbp_jax.runner import scheduler
from rdbp_jax.runner.configs import find_config
from rdbp_jax.runner.plan import make_grid
from rdbp_jax.runner.programs import ChunkProgram, Spread

IMAGES, LABELS = (column[:300] for column in synthetic_digits()[:2])
SMALL = {
    "permuted_mnist": {"data": (IMAGES, LABELS), "size": {"examples": 300}, "width": 16},
    "changing_regression": {"size": {"examples": 300}},
}


def rows_of(benchmark, seed, task):
    ctx = Context(None, benchmark, np.uint32(seed), task, purpose="benchmark")
    data = {"images": jnp.asarray(IMAGES), "labels": jnp.asarray(LABELS)}
    inputs, labels = benchmark.training_data(data, ctx)
    return np.asarray(inputs).reshape(len(labels), -1), np.asarray(labels)


def numpy_online(weights, inputs, labels, lr, classifies):
    """Plain SGD on one row at a time, in place. Returns the mean score before each update."""
    scores = []
    for x, label in zip(np.float64(inputs), labels, strict=True):
        layers = [x]
        for kernel, bias in weights:
            output = layers[-1] @ kernel + bias
            layers.append(np.maximum(output, 0))
        scores.append(output.argmax() == label if classifies else (output[0] - label) ** 2)
        error = special.softmax(output) - np.eye(10)[label] if classifies else 2 * (output - label)
        for (kernel, bias), below in zip(weights[::-1], layers[-2::-1], strict=True):
            earlier = (kernel @ error) * (below > 0)
            kernel -= lr * np.outer(below, error)
            bias -= lr * error
            error = earlier
    return np.mean(scores)


@pytest.mark.parametrize("name", SMALL)
def test_it_matches_numpy_and_is_swept_sharded_resumed_and_reported(
    first_arrays, name, tmp_path, monkeypatch
):
    monkeypatch.setattr(scheduler, "usable_cores", lambda: 2)
    sizes = {"benchmark": name, "seeds": 2, "sweep": {"lr": [0.0, 0.003]}, "quiet": True}
    run = functools.partial(rdbp_jax.run, "relu", **sizes, **SMALL[name])
    table = run(tasks=3, workdir=tmp_path / "whole").query("lr > 0 and seed == 1")

    classifies = name == "permuted_mnist"
    benchmark = (PermutedMNIST if classifies else ChangingRegression)(examples=300)
    initial = first_arrays[tmp_path / "whole/relu/lr=0.003/seed1"]
    layers = ["fc1", "fc2", "fc3", "head"] if classifies else ["fc1", "head"]
    weights = [
        [np.float64(initial[f"carry.net.params.{layer}.{leaf}"]) for leaf in ("kernel", "bias")]
        for layer in layers
    ]
    for (kernel, bias), layer in zip(weights, layers, strict=True):
        bound = np.sqrt((3 if layer == "head" else 6) / len(kernel))
        least = 0.9 * bound if kernel.size >= 100 else 0
        assert least < np.abs(kernel).max() <= bound and not bias.any()
    for task, found in enumerate(table["online_accuracy" if classifies else "online_error"]):
        key = Context(None, benchmark, np.uint32(1), task, purpose="shuffle").key
        order = np.asarray(jax.random.permutation(key, 300)) if classifies else slice(None)
        inputs, labels = (column[order] for column in rows_of(benchmark, 1, task))
        assert found == pytest.approx(
            numpy_online(weights, inputs, labels, 0.003, classifies), 1e-3
        )
    assert table[["fc1/dead", "fc1/effective_rank"]].notna().all(axis=None)

    # One run is left behind, and another is finished early.
    run(tasks=1, workdir=tmp_path / "parts")
    run(tasks=3, workdir=tmp_path / "ahead", shard="3/4")
    (tmp_path / "parts/relu/lr=0.0/seed0").rename(tmp_path / "lost")
    run(tasks=3, workdir=tmp_path / "parts")
    assert metrics_files(tmp_path / "parts") == metrics_files(tmp_path / "whole")
    alone = run(tasks=3, workdir=tmp_path / "ahead", shard="3/4")
    np.testing.assert_allclose(alone["train_loss"], table["train_loss"], atol=1e-4)
    report = rdbp_jax.write_report(tmp_path / "whole")
    assert re.search(
        rf"Benchmark: {name}\..*Best on online \w+: relu lr=0.003", report.findings, re.S
    )


def test_dohares_tasks_permute_every_image_alike_and_kumars_draw_their_own():
    pixels = IMAGES.reshape(300, -1)
    seen = [rows_of(PermutedMNIST(examples=300), 0, task) for task in range(2)]
    for inputs, labels in seen:
        columns = [sorted(map(bytes, np.uint8(x).T)) for x in ((255 * inputs).round(), pixels)]
        assert columns[0] == columns[1] and (labels == LABELS).all()
        assert not np.allclose(inputs, pixels / 255)
    assert not np.allclose(seen[0][0], seen[1][0])

    kumar = under_protocol(PermutedMNIST, "kumar", examples=100)
    (first, labels), (_, later) = (rows_of(kumar, 0, task) for task in range(2))
    rows = [np.abs(pixels / 127.5 - 1 - image).max(1).argmin() for image in first]
    np.testing.assert_allclose(first, pixels[rows] / 127.5 - 1, atol=1e-6)
    assert len(set(rows)) == 100 and (labels == LABELS[rows]).all() and (labels != later).any()


def test_the_data_is_one_argument_that_no_run_or_task_copies():
    data = np.zeros((20_000, 28, 28), np.uint8), np.zeros(20_000, int)
    benchmark, feed = PermutedMNIST(examples=20_000, width=16, protocol="dohare").open(
        DataRequest(data)
    )
    [run] = make_grid([find_config("relu")], benchmark, [0], {}, {}).runs(benchmark, False)
    memory = ChunkProgram(run.group, Spread(each=2), Kernels()).compiled().memory_analysis()
    assert memory.temp_size_in_bytes < data[0].nbytes / 2
    assert memory.argument_size_in_bytes < 1.1 * data[0].nbytes
    assert feed.shared(range(1), None)["images"] is feed.shared(range(1, 9), None)["images"]
    assert scheduler.Placement(2, 1).for_networks([run.group]).spread(6) == Spread(each=3)


@pytest.mark.parametrize("protocol", ["dohare", "nature"])
def test_slow_bits_change_only_between_tasks_and_the_target_never_does(protocol):
    benchmark = under_protocol(ChangingRegression, protocol, examples=500)
    tasks = [rows_of(benchmark, 3, task) for task in range(5)]
    for inputs, labels in tasks:
        assert (inputs[:, :15] == inputs[0, :15]).all() and len(np.unique(inputs, axis=0)) == 32
        key = Context(None, benchmark, np.uint32(3), purpose="target").key
        np.testing.assert_array_equal(labels, target(inputs, key))
    flips = np.abs(np.diff([inputs[0, :15] for inputs, _ in tasks], axis=0)).sum(1)
    assert (flips == 1).all() if protocol == "nature" else flips.mean() > 4


def test_a_target_unit_fires_on_14_agreeing_bits_or_with_a_negative_bias_on_17():
    key, inputs = jax.random.key(0), np.random.default_rng(0).integers(0, 2, (500, 20))
    first, second = jax.random.split(key)
    hidden, output = jax.random.rademacher(first, (21, 100)), jax.random.rademacher(second, (101,))
    agreeing = (inputs[:, :, None] == np.array(hidden[:20] > 0)[None]).sum(1)
    fires = agreeing >= np.where(hidden[20] > 0, 14, 17)
    expected = fires @ np.array(output[:100]) + int(output[100])
    np.testing.assert_array_equal(target(np.float32(inputs), key), expected)


def idx(array):
    return np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes() + np.uint8(array).tobytes()


def write_idx(folder, name="train-{}-idx{}-ubyte", rows=slice(None)):
    pack = gzip.compress if name.endswith(".gz") else bytes
    for kind, array in (("images", IMAGES[rows, ..., 0]), ("labels", LABELS[rows])):
        file = folder / name.format(kind, array.ndim)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(pack(idx(array)))
    return folder


@pytest.mark.parametrize(
    "name",
    [
        "train-{}-idx{}-ubyte",
        "train-{}.idx{}-ubyte",
        "train-{}-idx{}-ubyte.gz",
        "MNIST/raw/train-{}-idx{}-ubyte.gz",
        "train-{0}-idx{1}-ubyte/train-{0}-idx{1}-ubyte",
    ],
)
def test_idx_files_are_read_wherever_they_usually_lie(tmp_path, name):
    np.testing.assert_equal(read_mnist(write_idx(tmp_path, name))[:2], (IMAGES, LABELS))
    with pytest.raises(ValueError, match="has no t10k-images"):
        read_mnist(tmp_path, test=True)
    write_idx(tmp_path, name.replace("train", "t10k"), slice(9))
    np.testing.assert_equal(read_mnist(tmp_path, test=True)[:2], (IMAGES[:9], LABELS[:9]))


def test_keras_arrays_and_tfds_give_the_same_grey_images(tmp_path):
    import tensorflow_datasets as tfds

    arrays = {
        "x_train": IMAGES[..., 0],
        "y_train": LABELS,
        "x_test": IMAGES[:9],
        "y_test": LABELS[:9],
    }
    np.savez(tmp_path / "mnist.npz", **arrays)
    pairs = (IMAGES.reshape(-1, 784), LABELS), (IMAGES[:9], LABELS[:9])
    for data in (tmp_path / "mnist.npz", tmp_path, pairs):
        np.testing.assert_equal(read_mnist(data)[:2], (IMAGES, LABELS))
        np.testing.assert_equal(read_mnist(data, test=True)[:2], (IMAGES[:9], LABELS[:9]))

    class Digits(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            kinds = tfds.features
            features = {
                "image": kinds.Image(shape=(28, 28, 1)),
                "label": kinds.ClassLabel(num_classes=10),
            }
            return tfds.core.DatasetInfo(builder=self, features=kinds.FeaturesDict(features))

        def _split_generators(self, _):
            return {"train": self._generate_examples(40), "test": self._generate_examples(9)}

        def _generate_examples(self, count):
            return (
                (n, {"image": io.BytesIO(png(IMAGES[n, ..., 0])), "label": LABELS[n]})
                for n in range(count)
            )

    builder = Digits(data_dir=tmp_path / "tfds", file_format="array_record")
    builder.download_and_prepare()
    assert sorted(read_mnist(builder.data_dir, test=True).labels) == sorted(LABELS[:9])
    found = zip(*read_mnist(builder.data_dir)[:2], strict=True)
    expected = zip(IMAGES[:40], LABELS[:40], strict=True)
    assert sorted((x.tobytes(), y) for x, y in found) == sorted(
        (x.tobytes(), y) for x, y in expected
    )


def test_what_is_not_mnist_is_refused(tmp_path):
    cut, alone = write_idx(tmp_path / "cut"), write_idx(tmp_path / "alone")
    (cut / "train-images-idx3-ubyte").write_bytes(idx(IMAGES[..., 0])[:-5])
    (alone / "train-labels-idx1-ubyte").unlink()
    (tmp_path / "empty").mkdir()
    for data, message in [
        (cut, "not a whole idx file"),
        (alone, "has no train-labels"),
        (tmp_path, "several data sets"),
        (tmp_path / "empty", "not MNIST in a known form"),
        (tmp_path / "nowhere", "does not exist"),
        ((IMAGES / 255, LABELS), "not 8-bit pixels"),
        ((IMAGES[:, :20], LABELS), "grey ones of 28x28"),
        ((IMAGES, LABELS + 1), "a label from 0 to 9"),
        ((IMAGES, LABELS), "--size=examples=300"),
    ]:
        with pytest.raises(ValueError, match=message):
            PermutedMNIST().load(data)
