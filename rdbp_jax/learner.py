"""What the training loop trains: a model, an optimizer and any number of methods.

The model contract. A model is a Flax linen module that maps NHWC images to two logits.

- Its parameters have a top-level group named ``head``, which the loop zeroes and stores.
- Each hidden layer, a submodule with the layer's name, may sow one value in each of these
  collections: ``features`` (its output, units last), ``preactivations`` (the activation's input)
  and ``activation_curves`` (a row of inputs above a row of the activation's outputs).
- It may have a ``slice_size``. The loop then works through a batch that many images at a time,
  which gives the same gradient as long as the images of a batch do not interact.
"""

import dataclasses
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict
from jax.typing import ArrayLike

HEAD = "head"
RUN_AXIS = "runs"

Params = dict[str, Any]
Metrics = dict[str, jax.Array]


class Net(NamedTuple):
    params: Params
    opt_state: optax.OptState


class Batch(NamedTuple):
    """Labelled images: one minibatch, or all the training rows of a task."""

    images: jax.Array
    labels: jax.Array

    def take(self, rows: jax.Array) -> "Batch":
        return Batch(*(column.at[rows].get(mode="promise_in_bounds") for column in self))


class Step(NamedTuple):
    """One minibatch, seen before its update. ``grads`` is ``None`` inside ``extra_loss``."""

    batch: Batch
    logits: jax.Array
    features: dict[str, jax.Array]
    grads: Params | None


@dataclasses.dataclass(frozen=True)
class Context:
    """Where a hook stands. ``task`` and ``step`` count from 0, and ``step`` restarts each task."""

    learner: "Learner"
    image_shape: tuple[int, ...]
    seed: jax.Array
    task: ArrayLike = 0
    step: ArrayLike = 0
    purpose: str = ""
    batched: bool = False

    @property
    def key(self) -> jax.Array:
        """A key that depends on the seed, the purpose, the task and the step, and nothing else."""
        key = jax.random.key(self.seed, impl="threefry2x32")
        for part in (jnp.uint32(zlib.crc32(self.purpose.encode())), self.task, self.step):
            key = jax.random.fold_in(key, part)
        return key

    def in_any_run(self, flag: jax.Array) -> jax.Array:
        """Whether ``flag`` holds in this run or in one that is vmapped with it.

        Gate rare work on this: under ``vmap``, a ``cond`` on ``flag`` would run both branches.
        """
        return jax.lax.psum(flag.astype(jnp.int32), RUN_AXIS) > 0 if self.batched else flag

    def at(self, **changes: Any) -> "Context":
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True)
class Method:
    """Hooks into the training loop. Subclass it as a frozen dataclass of hyperparameters.

    A task is: zero the head, `start_task`, the minibatches, store the head, score, `end_task`.
    Hooks are traced, never see test images, and must keep the shapes that `init` gave the state.
    """

    def init(self, net: Net, ctx: Context) -> Any:
        """The method's state, as a tree of arrays."""
        return ()

    def start_task(self, state: Any, net: Net, data: Batch, ctx: Context) -> tuple[Any, Net, Batch]:
        """Change the network or the training rows before the task's first step."""
        return state, net, data

    def extra_loss(self, state: Any, net: Net, step: Step, ctx: Context) -> ArrayLike:
        """A term for the loss. It is averaged over a batch's slices, so take means over rows."""
        return 0.0

    def after_step(self, state: Any, net: Net, step: Step, ctx: Context) -> tuple[Any, Net]:
        """Change the network after the optimizer's update."""
        return state, net

    def end_task(self, state: Any, net: Net, data: Batch, ctx: Context) -> tuple[Any, Metrics]:
        """Report on the finished task. Scalars go to ``metrics.csv``, and arrays to snapshots."""
        return state, {}


@dataclasses.dataclass(frozen=True)
class Learner:
    """A model, its optimizer, and methods by name. The methods' hooks run in the order given."""

    model: nn.Module
    optimizer: optax.GradientTransformation
    methods: Mapping[str, Method] = dataclasses.field(default_factory=dict)

    def add(self, **methods: Method) -> "Learner":
        """A copy with more methods. A name that is already there is replaced."""
        return dataclasses.replace(self, methods={**self.methods, **methods})

    def new_net(self, key: jax.Array, image_shape: tuple[int, ...]) -> Net:
        """Freshly drawn parameters with a fresh optimizer state."""
        variables = self.model.init(key, jnp.zeros((1, *image_shape), jnp.float32))
        if set(variables) != {"params"}:
            raise ValueError(
                f"the model has the collections {sorted(variables)}, but the loop carries only "
                "'params': use layers without running state, such as LayerNorm"
            )
        params = dict(variables["params"])
        if HEAD not in params:
            raise ValueError(f"the model needs a last layer named {HEAD!r}, but has {list(params)}")
        return Net(params, self.optimizer.init(params))

    def forward(
        self, params: Params, images: jax.Array, record: str = "features"
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """The logits, and by layer name what the model sowed in the collection ``record``."""
        logits, sown = self.model.apply({"params": params}, images, mutable=[record])
        layers = flatten_dict(sown.get(record, {}))
        return logits, {"/".join(path[:-1] or path): last for path, (*_, last) in layers.items()}


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
