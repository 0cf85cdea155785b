"""EWC, replay and distillation, against NumPy on a network with one tanh layer."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special
from support import worst_error

from rdbp_jax import Learner
from rdbp_jax.benchmarks import ContinualImageNet
from rdbp_jax.learner import Batch, Context, Net, Step
from rdbp_jax.methods import Distillation, ElasticWeights, Replay
from rdbp_jax.methods.distillation import Teacher

pytestmark = pytest.mark.usefixtures("strict_ranks")

ROWS = 12
LABELS = np.repeat([0, 1], ROWS // 2)


class OneLayer(nn.Module):
    @nn.compact
    def __call__(self, images):
        hidden = nn.tanh(nn.Dense(4, name="body")(images[:, 0, 0]))
        self.sow("features", "hidden", hidden)
        return nn.Dense(2, name="head")(hidden)


def sized(**sizes):
    return ContinualImageNet(image_shape=(1, 1, 3), train_per_class=ROWS // 2, **sizes)


CTX = Context(Learner(OneLayer(), optax.sgd(0.1)), sized(), seed=0)


def made_up_task(number):
    """Its trained network, and its training rows."""
    random = np.random.default_rng(number)
    shapes = {"body": {"kernel": (3, 4), "bias": (4,)}, "head": {"kernel": (4, 2), "bias": (2,)}}
    params = {
        k: {n: np.float32(random.normal(size=s)) for n, s in v.items()} for k, v in shapes.items()
    }
    images = np.float32(random.normal(size=(ROWS, 1, 1, 3)))
    return Net(params, ()), Batch(jnp.asarray(images), jnp.asarray(LABELS))


TASKS = [made_up_task(number) for number in range(4)]


def hidden_of(net, images):
    return np.tanh(
        np.float64(images)[:, 0, 0] @ net.params["body"]["kernel"] + net.params["body"]["bias"]
    )


def logits_of(net, hidden):
    return hidden @ net.params["head"]["kernel"] + net.params["head"]["bias"]


def after_tasks(method, count, ctx=CTX):
    state = method.init(TASKS[0][0], ctx)
    for task, (net, data) in enumerate(TASKS[:count]):
        state, _ = method.end_task(state, net, data, ctx.at(task=task))
    return state


def test_ewc_pulls_to_the_last_trunk_under_a_decaying_fisher_diagonal():
    fisher = 0
    for net, data in TASKS[:2]:
        hidden = hidden_of(net, data.images)
        top = special.softmax(logits_of(net, hidden), axis=1) - np.eye(2)[LABELS]
        low = (top @ net.params["head"]["kernel"].T) * (1 - hidden**2)
        inputs = np.c_[data.images[:, 0, 0], np.ones(ROWS)]
        squares = np.mean((inputs[:, :, None] * low[:, None, :]) ** 2, axis=0)
        fisher = 0.75 * fisher + 0.25 * squares / squares.mean()

    def trunk(params):
        return np.vstack([params["body"]["kernel"], params["body"]["bias"]])

    method, now = ElasticWeights(strength=3.0, decay=0.75), TASKS[2][0].params
    state = after_tasks(method, 2)
    pull = jax.grad(lambda params: method.extra_loss(state, Net(params, ()), None, CTX))(now)
    assert worst_error(trunk(pull), 3 * fisher * (trunk(now) - trunk(TASKS[1][0].params))) < 1e-5
    assert not pull["head"]["kernel"].any()
    assert (
        after_tasks(method, 1, CTX.at(benchmark=sized(stream="permuted_pixels")))
        .fisher["head"]["kernel"]
        .all()
    )


@pytest.mark.parametrize("keeps_head", [False, True])
@pytest.mark.parametrize("finished", [1, 3])
def test_replay_scores_the_latest_tasks_images_under_their_own_heads(finished, keeps_head):
    method, now = Replay(weight=0.5, per_class=3, tasks=2, new_per_stored=4), TASKS[3][0]
    ctx = CTX.at(benchmark=sized(stream="permuted_pixels")) if keeps_head else CTX
    state, expected = after_tasks(method, finished, ctx), []
    for net, data in TASKS[:finished][-2:]:
        stored = np.isin(data.images[:, 0, 0, 0], state.images[..., 0])
        assert np.bincount(LABELS[stored]).tolist() == [3, 3]
        logits = logits_of(now if keeps_head else net, hidden_of(now, data.images))
        expected += list(-0.5 * special.log_softmax(logits, axis=1)[range(ROWS), LABELS][stored])

    def loss(params, step, new_rows):
        batch = Step(None, jnp.zeros((new_rows, 2)), {}, None)
        return method.extra_loss(state, Net(params, ()), batch, ctx.at(task=finished, step=step))

    singles = jax.vmap(lambda step: loss(now.params, step, 4))(jnp.arange(200))
    matches = np.isclose(np.array(singles)[:, None], expected, rtol=1e-4, atol=1e-6)
    assert matches.any(0).all() and matches.any(1).all()
    many = jax.vmap(lambda step: loss(now.params, step, 40))(jnp.arange(400))
    assert many.mean() == pytest.approx(np.mean(expected), rel=0.06)
    assert jax.grad(loss)(now.params, 0, 40)["head"]["kernel"].any() == keeps_head


def test_replay_has_nothing_to_add_in_the_first_task_and_each_batch_draws_its_own_images():
    method, step = Replay(), Step(None, jnp.zeros((25, 2)), {}, None)
    assert method.extra_loss(after_tasks(method, 0), TASKS[0][0], step, CTX) == 0
    state, batches = after_tasks(method, 2), (CTX.at(task=2, rows=np.array([r])) for r in (0, 1))
    first, second = (method.extra_loss(state, TASKS[2][0], step, ctx) for ctx in batches)
    assert first != second


def test_distillation_holds_the_latest_heads_to_their_answers_at_the_tasks_start():
    method = Distillation(weight=3.0, temperature=4.0, tasks=2, layer="hidden")
    (before, data), rows = TASKS[3], np.array([7, 2, 5])
    state, *_ = method.start_task(after_tasks(method, 3), before, data, CTX)
    then, now = (hidden_of(net, data.images)[rows] for net in (before, TASKS[0][0]))

    def loss(features):
        step = Step(None, None, {"hidden": features}, None)
        return method.extra_loss(state, None, step, CTX.at(rows=rows))

    expected = 0
    for net, _ in TASKS[1:3]:
        old, new = (special.softmax(logits_of(net, h) / 4, axis=1) for h in (then, now))
        expected += 3 * 4 * (new - old) @ net.params["head"]["kernel"].T / (2 * len(rows))
    assert worst_error(jax.grad(loss)(np.float32(now)), expected) < 1e-4
    assert np.abs(jax.grad(loss)(np.float32(then))).max() < 1e-5


def test_distillation_leaves_out_the_classes_that_a_head_had_not_seen():
    random, rows = np.random.default_rng(0), np.arange(3)
    kernels, then, now = (np.float32(random.normal(size=s)) for s in [(2, 4, 8), (3, 4), (3, 4)])
    state = Teacher({"kernel": kernels, "bias": np.zeros((2, 8), np.float32)}, then)
    method = Distillation(weight=1.0, temperature=1.0, tasks=2, layer="hidden")
    ctx = CTX.at(benchmark=sized(stream="class_incremental", classes=8), task=3, rows=rows)

    expected = 0
    for kernel in (kernels[0][:, :6], kernels[1][:, :4]):  # Those of tasks 2 and 1.
        old, new = special.softmax(then @ kernel, 1), special.log_softmax(now @ kernel, 1)
        expected -= (old * new).sum(1).mean() / 2
    loss = method.extra_loss(state, None, Step(None, None, {"hidden": now}, None), ctx)
    assert loss == pytest.approx(expected, rel=1e-5)
