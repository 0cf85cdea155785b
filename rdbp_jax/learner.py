"""What the training loop trains: a model, an optimizer and any number of methods.

The model contract. A model is a Flax linen module from a batch of the benchmark's inputs to its
outputs. On Continual ImageNet those are NHWC images and two logits.

- On Continual ImageNet its parameters have a top-level group named ``head``, which is zeroed and
  stored.
- If it has a field ``classes``, that is set to the number of outputs that the benchmark needs.
- It may list its top-level groups from the input to the head, as ``layer_names``.
- Its hidden units are read off its trace. It may also name them itself, for the diagnostics and for
  ``step.features``. Each hidden layer, a submodule with the layer's name, then sows one value in
  each of these collections: ``features`` (its output, units last), ``preactivations`` (the
  activation's input) and ``activation_curves`` (a row of inputs above a row of its outputs).
- It may keep other collections, such as ``batch_stats``, and draw random numbers, as dropout does.
  It must then take one of `MODE_FLAGS`, in ``__call__`` or as a field: scoring allows neither.
- It may have a ``slice_size``. The loop then works through a batch that many images at a time,
  which gives the same gradient as long as the images of a batch do not interact. It does so only
  if every method's ``extra_loss`` is marked `mean_over_rows`.
"""

import dataclasses
import functools
import inspect
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import ArrayLike

from rdbp_jax.errors import unknown_name
from rdbp_jax.kernels import fast_layers
from rdbp_jax.models import ConvNet
from rdbp_jax.resets import Features, FoundUnits, find_units, with_features

if TYPE_CHECKING:
    from rdbp_jax.core.benchmark import Benchmark

HEAD = "head"
RUN_AXIS = "runs"
MASKED_LOGIT = -1e9  # Finite, since logits that are not mark a run as diverged.
RECORDS = ("features", "preactivations", "activation_curves")
# The names under which Flax models ask whether they are training, with the value for yes.
MODE_FLAGS = dict.fromkeys(("train", "training", "is_training"), True)
MODE_FLAGS |= dict.fromkeys(("deterministic", "use_running_average"), False)

Params = dict[str, Any]
Metrics = dict[str, jax.Array]
Hook = TypeVar("Hook", bound=Callable[..., Any])


class Net(NamedTuple):
    params: Params
    opt_state: optax.OptState
    collections: Any = ()  # The model's other variables by collection, if it has any.


class Batch(NamedTuple):
    """Labelled inputs: one minibatch, or all the training rows of a task."""

    images: jax.Array
    labels: jax.Array

    @property
    def inputs(self) -> jax.Array:
        """``images``, by a name that suits any benchmark."""
        return self.images

    @property
    def rows(self) -> int:
        return len(self.labels)

    def take(self, rows: jax.Array) -> "Batch":
        return Batch(*(column.at[rows].get(mode="promise_in_bounds") for column in self))


@dataclasses.dataclass(frozen=True)
class LazyBatch:
    """A task's training rows, of which each minibatch is made only when it is needed.

    It can stand wherever a `Batch` does. Reading its ``images`` makes all of them.

    Attributes:
      rows: how many there are.
      take: gives the `Batch` of some row numbers.
      present: for tasks that differ in size, how many of the first rows this one has. It may be
        traced. Only those train, and the others must repeat them.
      so_far: the rows of this task and of all before it, if the benchmark `keeps_old_data`.
    """

    rows: int
    take: Callable[[jax.Array], Batch]
    present: ArrayLike | None = None
    so_far: "LazyBatch | None" = None

    def __getattr__(self, name: str) -> Any:
        if name not in ("images", "inputs", "labels", "_replace"):
            raise AttributeError(name)
        return getattr(Batch(*self), name)

    def __iter__(self) -> Iterator[jax.Array]:
        return iter(self.take(jnp.arange(self.rows)))


Rows = Batch | LazyBatch


class Step(NamedTuple):
    """One minibatch, seen before its update. ``grads`` is ``None`` inside ``extra_loss``."""

    batch: Batch
    logits: jax.Array
    features: dict[str, jax.Array]
    grads: Params | None
    unit_features: Any = None  # Those of `Context.units`, if any method `reads_units`.


@dataclasses.dataclass(frozen=True)
class Context:
    """Where a hook stands. ``task`` and ``step`` count from 0, and ``step`` restarts each task."""

    learner: "Learner"
    benchmark: "Benchmark"
    seed: jax.Array
    task: ArrayLike = 0
    step: ArrayLike = 0
    purpose: str = ""
    batched: bool = False
    rows: jax.Array | None = None  # In `before_step` and `extra_loss`: the step's rows of the task.

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The shape of one input."""
        return self.benchmark.input_shape

    @property
    def units(self) -> FoundUnits:
        """The model's hidden units, as `rdbp_jax.find_units` gives them."""
        return self.learner.units(self.benchmark.input_shape)

    @property
    def rows_per_task(self) -> int:
        return self.benchmark.rows_per_task

    @property
    def key(self) -> jax.Array:
        """A key that depends on the seed, the purpose, the task, the step and the rows alone."""
        key = jax.random.key(self.seed, impl="threefry2x32")
        for part in (jnp.uint32(zlib.crc32(self.purpose.encode())), self.task, self.step):
            key = jax.random.fold_in(key, part)
        return key if self.rows is None else jax.random.fold_in(key, self.rows[0])

    def forward(
        self, net: Net, images: jax.Array, record: str = "features"
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """`Learner.forward`, with the logits as the loop scores them."""
        logits, sown = self.learner.forward(net.params, images, record, net.collections)
        return self.masked(logits), sown

    def masked(self, logits: jax.Array) -> jax.Array:
        """Rules out the outputs that must not be predicted yet."""
        return self.benchmark.masked(logits, self.task)

    def in_any_run(self, flag: jax.Array) -> jax.Array:
        """Whether ``flag`` holds in this run or in one that is vmapped with it.

        Gate rare work on this: under ``vmap``, a ``cond`` on ``flag`` would run both branches.
        """
        return jax.lax.psum(flag.astype(jnp.int32), RUN_AXIS) > 0 if self.batched else flag

    def at(self, **changes: Any) -> "Context":
        return dataclasses.replace(self, **changes)


def mean_over_rows(extra_loss: Hook) -> Hook:
    """Marks an ``extra_loss`` whose value on a batch is the mean of its values on any slices.

    A CPU can then train on one cache-sized slice at a time. Leave the mark off a loss that draws
    random numbers, or in which the rows interact: an unmarked loss always sees the whole batch.
    """
    extra_loss.mean_over_rows = True  # type: ignore[attr-defined]
    return extra_loss


@dataclasses.dataclass(frozen=True)
class Method:
    """Hooks into the training loop. Subclass it as a frozen dataclass of hyperparameters.

    A task is: the benchmark's own start, `start_task`, the minibatches, scoring, `end_task`.
    Hooks are traced, never see test data, and must keep the shapes that `init` gave the state.
    """

    reads_units: ClassVar[bool] = False  # Whether it needs `Step.unit_features`.

    def init(self, net: Net, ctx: Context) -> Any:
        """The method's state, as a tree of arrays."""
        return ()

    def start_task(self, state: Any, net: Net, data: Batch, ctx: Context) -> tuple[Any, Net, Batch]:
        """Change the network or the training rows before the task's first step."""
        return state, net, data

    def before_step(self, state: Any, net: Net, batch: Batch, ctx: Context) -> Batch:
        """Change a minibatch before it trains, as augmentation does. Its shapes must stay."""
        return batch

    @mean_over_rows
    def extra_loss(self, state: Any, net: Net, step: Step, ctx: Context) -> ArrayLike:
        """A term that is added to the benchmark's loss."""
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
    initial: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # See `starting_from`.

    def add(self, **methods: Method) -> "Learner":
        """A copy with more methods. A name that is already there is replaced."""
        return dataclasses.replace(self, methods={**self.methods, **methods})

    def with_model(self, **fields: Any) -> "Learner":
        """A copy whose model has other values in these fields."""
        if missing := fields.keys() - {field.name for field in dataclasses.fields(self.model)}:
            raise ValueError(
                f"{type(self.model).__name__} has no field {min(missing)!r} for the recipe to "
                "change: give the network one, or choose another config"
            )
        # That a ConvNet may pool first was said of its earlier activation.
        if fields.keys() & {"activation", "conv_activation"} and isinstance(self.model, ConvNet):
            fields = {"pool_first": None} | fields
        return dataclasses.replace(self, model=self.model.clone(**fields))

    def chain(
        self,
        before: optax.GradientTransformation | None = None,
        after: optax.GradientTransformation | None = None,
    ) -> "Learner":
        """A copy with a transformation before its optimizer, after it, or both."""
        steps = (step for step in (before, self.optimizer, after) if step is not None)
        return dataclasses.replace(self, optimizer=optax.chain(*steps))

    def starting_from(self, weights: Mapping[str, Any]) -> "Learner":
        """A copy that starts from these weights, which `l2_init` then pulls toward.

        They are parameters, or whole variables such as ``{"params": ..., "batch_stats": ...}``.
        Any that are left out, as a head often is, are drawn as usual.
        """
        variables = weights if "params" in weights else {"params": weights}
        return dataclasses.replace(self, initial=variables)

    def new_net(self, key: jax.Array, image_shape: tuple[int, ...]) -> Net:
        """The initial parameters with a fresh optimizer state."""
        variables = self._drawn(key, image_shape)[1]
        variables = _overwritten(variables, self.initial) if self.initial else variables
        params = dict(variables.get("params", {}))
        others = {k: v for k, v in variables.items() if k not in ("params", *RECORDS)}
        return Net(params, self.optimizer.init(params), others or ())

    def forward(
        self, params: Params, images: jax.Array, record: str = "features", collections: Any = ()
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """As in scoring: the logits, and by layer what the model sowed in ``record``.

        A model with running statistics also needs ``collections=net.collections``.
        """
        logits, [sown] = self.recording(params, images, [record], collections)
        return logits, sown

    def recording(
        self, params: Params, images: jax.Array, records: Sequence[str], collections: Any = ()
    ) -> tuple[jax.Array, list[dict[str, jax.Array]]]:
        """`forward`, with several records from one pass."""
        model, flags = self._in_mode(training=False)
        apply = fast_layers(functools.partial(model.apply, mutable=list(records), **flags))
        logits, sown = apply({"params": params, **dict(collections)}, images)
        return logits, [_by_layer(sown.get(record, {})) for record in records]

    def forward_training(
        self, params: Params, collections: Any, images: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, dict[str, jax.Array], Any]:
        """The logits, the features and the updated collections."""
        model, flags = self._in_mode(training=True)
        others = dict(collections)
        apply = fast_layers(functools.partial(model.apply, mutable=["features", *others], **flags))
        # Flax derives any stream of random numbers that it is not given from this one.
        logits, changed = apply({"params": params, **others}, images, rngs={"params": key})
        return logits, _by_layer(changed.get("features", {})), {k: changed[k] for k in others} or ()

    def output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Of one input's outputs."""
        return jax.eval_shape(lambda: self._drawn(jax.random.key(0), input_shape)[0]).shape[1:]

    def layer_names(self, input_shape: tuple[int, ...]) -> tuple[Any, ...]:
        """From the input to the head, as `rdbp_jax.dbp` takes them."""
        return tuple(getattr(self.model, "layer_names", ())) or self.units(input_shape).layers

    def units(self, input_shape: tuple[int, ...]) -> FoundUnits:
        """The hidden units, as training sees them."""
        if input_shape not in self._units:
            key = jax.random.key(0)
            net = jax.eval_shape(lambda: self.new_net(key, input_shape))

            def forward(params: Params, inputs: jax.Array) -> jax.Array:
                others = optax.tree.zeros_like(net.collections)
                return self.forward_training(params, others, inputs, key)[0]

            inputs = jax.ShapeDtypeStruct((2, *input_shape), jnp.float32)
            self._units[input_shape] = find_units(forward, net.params, inputs)
        return self._units[input_shape]

    def unit_features(self, net: Net, inputs: jax.Array) -> Features:
        """Those of the hidden units as scoring sees them, which may be fewer than in training."""

        def forward(params: Params, inputs: jax.Array) -> jax.Array:
            return self.forward(params, inputs, collections=net.collections)[0]

        units = find_units(forward, net.params, inputs)
        return with_features(forward, units)(net.params, inputs)[1]

    @functools.cached_property
    def _units(self) -> dict[tuple[int, ...], FoundUnits]:
        return {}

    def _drawn(self, key: jax.Array, input_shape: tuple[int, ...]) -> tuple[Any, Mapping[str, Any]]:
        """The outputs for one input, and freshly drawn variables."""
        model, flags = self._in_mode(training=False)
        return model.init_with_output(key, jnp.zeros((1, *input_shape), jnp.float32), **flags)

    def _in_mode(self, training: bool) -> tuple[nn.Module, dict[str, Any]]:
        """The model, and the keywords to call it with."""
        values: dict[str, Any] = {name: training == yes for name, yes in MODE_FLAGS.items()}
        taken = inspect.signature(self.model.__call__).parameters
        flags = {name: value for name, value in values.items() if name in taken}
        fields = {field.name for field in dataclasses.fields(self.model)} & values.keys()
        return self.model.clone(**{name: values[name] for name in fields - flags.keys()}), flags


def layer_name(path: str) -> str:
    """What the metrics call the layer whose incoming kernel has this path."""
    return path.removesuffix("/kernel")


def _overwritten(variables: Mapping[str, Any], given: Mapping[str, Any]) -> Mapping[str, Any]:
    flat = flatten_dict(variables)
    for path, values in flatten_dict(given).items():
        name = "/".join(path)
        if path not in flat:
            raise unknown_name("pretrained weight", name, ("/".join(known) for known in flat))
        if jnp.shape(values) != flat[path].shape:
            raise ValueError(
                f"the pretrained {name} has the shape {jnp.shape(values)}, but the network's has "
                f"{flat[path].shape}: give the same --width as it had, or leave that layer out"
            )
        flat[path] = jnp.asarray(values, flat[path].dtype)
    return unflatten_dict(flat)


def _by_layer(sown: Any) -> dict[str, jax.Array]:
    return {"/".join(path[:-1] or path): last for path, (*_, last) in flatten_dict(sown).items()}


def only(logits: jax.Array, allowed: jax.Array) -> jax.Array:
    """The logits with all but the ``allowed`` ruled out."""
    return jnp.where(jnp.broadcast_to(allowed, logits.shape), logits, MASKED_LOGIT)


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
