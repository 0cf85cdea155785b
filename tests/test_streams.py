"""The other kinds of stream, through the loop and against NumPy."""

import flax.linen as nn
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from support import easy_images, metrics_files, tiny, write_classes

import rdbp_jax
from rdbp_jax import Learner, cli
from rdbp_jax.benchmarks.continual_imagenet.class_order import task_classes
from rdbp_jax.benchmarks.continual_imagenet.streams import STREAMS, PermutedPixels, RotatedColours
from rdbp_jax.runner import scheduler

IMAGES = easy_images(examples=32, noise=0.35)
SIZES = {"epochs": 4, "batch_size": 48, "test_per_class": 20, "diagnostics": False}


class Corner(nn.Module):
    """Softmax regression on the corner pixel."""

    classes: int = 2

    @nn.compact
    def __call__(self, images):
        return nn.Dense(self.classes, name="head")(images[:, 0, 0])


def regression():
    return Learner(Corner(), optax.sgd(2.0))


@pytest.fixture(scope="module")
def noisy_data(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("noisy"), IMAGES)


def numpy_scores(name, seed, classes, initial):
    """For each task: its last loss, and the accuracy on it and on each earlier task in turn."""
    per_task, shared = len(classes[0]), name == "class_incremental"
    view, heads = STREAMS[name](per_task).view, []
    head = np.vstack([initial[f"carry.net.params.head.{leaf}"] for leaf in ("kernel", "bias")])

    def rows(task, part):
        x = np.concatenate([view(IMAGES[c][part], seed, task)[:, 0, 0] for c in classes[task]])
        labels = np.repeat(np.arange(per_task), len(x) // per_task) + shared * task * per_task
        return np.c_[x, np.ones(len(x))], labels

    for task in range(len(classes)):
        head = np.zeros(head.shape) if name == "task_incremental" else np.array(head, float)
        seen, (x, y) = per_task * (task + 1 if shared else 1), rows(task, slice(12))
        for _ in range(4):
            odds = special.softmax(x @ head[:, :seen], axis=1)
            head[:, :seen] -= 2 * x.T @ (odds - np.eye(seen)[y]) / len(y)
        heads.append(head)
        scores = []
        for earlier in range(task, -1, -1):
            tests, labels = rows(earlier, slice(-20, None))
            scorer = heads[earlier] if name == "task_incremental" else head
            scores.append(np.mean((tests @ scorer[:, :seen]).argmax(1) == labels))
        yield -np.log(odds[range(len(y)), y]).mean(), scores


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_matches_numpy_resumes_and_loads(
    first_arrays, name, small_run, noisy_data, tmp_path, monkeypatch
):
    shared = name == "class_incremental"
    per_task, tasks = (2, 4) if shared else (3, 13)
    own = SIZES | {"stream": name, "classes_per_task": per_task, "data": noisy_data}
    placement = scheduler.Placement(workers=1, batch=2)
    monkeypatch.setattr(scheduler.Placement, "for_default_device", lambda: placement)
    small_run(regression, tasks=2, **own)
    table = small_run(regression, tasks=None if shared else tasks, **own)
    small_run(regression, tasks=tasks, workdir=tmp_path / "whole", **own)
    assert metrics_files(tmp_path / "work") == metrics_files(tmp_path / "whole")

    rows, trained = table.query("seed == 1"), rdbp_jax.load(tmp_path / "work", regression, seed=1)
    assert trained.classes.shape == (tasks, per_task)
    assert len(np.unique(trained.classes)) == (3 if STREAMS[name].keeps_classes else 8)
    initial = first_arrays[tmp_path / "whole/regression/seed1"]
    losses, scores = zip(*numpy_scores(name, 1, trained.classes, initial), strict=True)
    np.testing.assert_allclose(rows["train_loss"], losses, rtol=1e-3)
    np.testing.assert_allclose(rows["plasticity"], [s[0] for s in scores], atol=1e-6)
    earlier = [np.mean(s[1:] if shared else s[1:11]) for s in scores[1:]]
    np.testing.assert_allclose(rows["stability"][1:], earlier, atol=1e-6)
    if shared:
        np.testing.assert_allclose(rows["seen_accuracy"], list(map(np.mean, scores)), atol=1e-6)
    hits = [trained.classify(IMAGES[c, -20:], task=-2) == c for c in trained.classes[-2]]
    assert np.mean(hits) == pytest.approx(scores[-1][1])


def test_stored_images_keep_earlier_classes_alive_and_the_report_names_the_stream(
    small_run, tmp_path
):
    configs = ["rdbp", "rdbp_replay", "rdbp_generative_replay"]
    own = {
        "stream": "class_incremental",
        "set": {"lr": 0.005},
        "diagnostics": False,
    }
    table = small_run(configs, tasks=4, seeds=1, **own)
    last = table.query("task == 3").set_index("config")
    assert (last["plasticity"] > 0.7).all()
    assert last["stability"]["rdbp"] < 0.1 and last["stability"]["rdbp_replay"] > 0.7
    cli.report([str(tmp_path / "work")])
    assert "stream=class_incremental" in (tmp_path / "work/report/summary.md").read_text()
    assert "RDBP" not in (tmp_path / "work/report/claims.md").read_text()


@given(st.integers(0, 100), st.integers(0, 5000))
def test_a_domain_moves_every_image_alike_and_keeps_the_input_scale(seed, task):
    images = IMAGES[:, 0]
    for stream in (PermutedPixels(), RotatedColours()):
        seen = stream.view(images, seed, task)
        np.testing.assert_allclose(stream.view(images[3:4], seed, task), seen[3:4], atol=1e-6)
        lengths = (np.sort(np.linalg.norm(x, axis=-1).reshape(8, -1)) for x in (seen, images))
        np.testing.assert_allclose(*lengths, atol=1e-5)
        for other in (
            images,
            stream.view(images, seed, task + 1),
            stream.view(images, seed + 1, task),
        ):
            assert not np.allclose(seen, other, atol=1e-3)


@given(st.integers(2, 7), st.integers(7, 30), st.integers(0, 3))
def test_a_pass_shows_no_class_twice(per_task, classes, lap):
    count = classes // per_task
    seen = {c for t in range(count) for c in task_classes(0, lap * count + t, classes, per_task)}
    assert len(seen) == count * per_task


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"stream": "class"}, "class_incremental"),
        ({"classes_per_task": 1}, "from 2 up"),
        ({"classes_per_task": 9}, "lower --classes_per_task"),
        ({"stream": "class_incremental", "tasks": 5}, "makes 4 tasks"),
        ({"classes_per_task": 3}, "has 2 logits, but the stream needs 3"),
        ({"classes_per_task": 3, "class_order": "order.npy"}, "the paper's stream"),
    ],
)
def test_what_a_stream_cannot_do_is_refused(settings, cause, small_run, tmp_path):
    with pytest.raises(ValueError, match=cause):
        small_run(tiny, **settings)
    assert not (tmp_path / "work").exists()
