"""A rule chooses units. This file turns any rule into a step, and into an optax transformation."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from rdbp_jax.resets.features import Features
from rdbp_jax.resets.reset import Bounds, Chosen, clear_state, redraw_bounds, reset_units
from rdbp_jax.resets.units import Layers, check_units
from rdbp_jax.transforms.noise import NoiseState


class Tally(NamedTuple):
    rule: Any  # The rule's own state.
    resets: dict[str, jax.Array]  # How many units of each layer have been reset.
    bounds: Bounds


class ResetState(NamedTuple):
    """``tally.resets`` counts each layer's resets, and ``inner`` is the optimizer's own state."""

    inner: optax.OptState
    tally: Tally
    noise: NoiseState


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rule:
    """Subclasses say which units to reset, and when.

    Attributes:
      redraw: the scale of new weights. ``initial`` is the layer's own when training began.
        ``kaiming`` is uniform within ``sqrt(6 / fan_in)``, and ``pytorch`` within
        ``1 / sqrt(fan_in)``. ``kaiming_dense`` has the first in dense layers and the second in
        convolutions.
      clear_optimizer: whether the optimizer forgets what it kept for the weights that change.
      axis_name: under ``shard_map`` or ``pmap``, the axis that the batch is split over.
    """

    redraw: str = "initial"
    clear_optimizer: bool = True
    axis_name: str | None = None

    def new_state(self, layers: Layers) -> Any:
        raise NotImplementedError

    def observe(
        self, state: Any, layers: Layers, params: Any, features: Features
    ) -> tuple[Any, Any]:
        """Take in a step. Also returns whether any unit may be due, which should be rare."""
        raise NotImplementedError

    def choose(self, state: Any, layers: Layers) -> tuple[Any, Chosen]:
        """The units to reset. It must change nothing if `observe` found none due."""
        raise NotImplementedError

    def over_devices(self, mean: jax.Array) -> jax.Array:
        return jax.lax.pmean(mean, self.axis_name) if self.axis_name else mean

    def begin(self, layers: Layers, params: Any) -> Tally:
        if not layers:
            reasons = f" {layers}" if hasattr(layers, "left_out") else ""
            raise ValueError(f"there are no units to reset: give some as rdbp_jax.Units.{reasons}")
        check_units(layers, params)
        counts = {name: jnp.zeros((), jnp.int32) for name in layers}
        return Tally(self.new_state(layers), counts, redraw_bounds(layers, params, self.redraw))

    def step(
        self,
        tally: Tally,
        layers: Layers,
        features: Mapping[str, jax.Array],
        weights: "Weights",
        key: jax.Array,
        gate: Callable[[jax.Array], jax.Array] = lambda due: due,
    ) -> tuple[Tally, Any, optax.OptState]:
        """Follow an optimizer's step. Returns the tally, and the outcome and state of ``weights``.

        ``gate`` can widen the test of whether any unit is due to all the runs of a ``vmap``.
        """
        if missing := [name for name in layers if name not in features]:
            raise ValueError(f"the features lack {missing[0]!r}: give with_features the same units")
        seen = Features({k: features[k] for k in layers}, getattr(features, "preactivations", {}))
        state, due = self.observe(tally.rule, layers, weights.params, seen)

        def reset() -> tuple[Tally, Any, optax.OptState]:
            after, chosen = self.choose(state, layers)
            params = reset_units(weights.params, layers, chosen, key, tally.bounds)
            opt_state = weights.opt_state
            if self.clear_optimizer:
                fresh = weights.optimizer.init(params)
                opt_state = clear_state(opt_state, fresh, params, layers, chosen)
            counts = {k: n + chosen[k].sum(dtype=jnp.int32) for k, n in tally.resets.items()}
            return Tally(after, counts, tally.bounds), weights.outcome(params), opt_state

        def leave() -> tuple[Tally, Any, optax.OptState]:
            return tally._replace(rule=state), weights.outcome(None), weights.opt_state

        return jax.lax.cond(gate(due), reset, leave)

    def wrap(
        self, optimizer: optax.GradientTransformation, layers: Layers, seed: ArrayLike
    ) -> optax.GradientTransformationExtraArgs:
        inner = optax.with_extra_args_support(optimizer)

        def init(params: optax.Params) -> ResetState:
            return ResetState(
                inner.init(params), self.begin(layers, params), NoiseState.from_seed(seed)
            )

        def update(
            grads: Any, state: Any, params: Any = None, *, features: Any = None, **extra: Any
        ) -> tuple[optax.Updates, ResetState]:
            # A train state passes on no keywords, but it can pass on what `jax.grad` returns.
            if type(grads) is tuple and len(grads) == 2 and isinstance(grads[1], Features):
                grads, features = grads
            if params is None or features is None:
                raise ValueError(
                    "unit resets need the weights and the features: call "
                    "update(grads, state, params, features=features)"
                )
            # A line search would hand the features to its loss, so only another rule gets them.
            extra |= {"features": features} if isinstance(state.inner, ResetState) else {}
            updates, opt_state = inner.update(grads, state.inner, params, **extra)
            weights = Weights(
                optax.apply_updates(params, updates), opt_state, inner, params, updates
            )
            key, noise = state.noise.split()
            tally, updates, opt_state = self.step(state.tally, layers, features, weights, key)
            return updates, ResetState(opt_state, tally, noise)

        return optax.GradientTransformationExtraArgs(init, update)


class Weights(NamedTuple):
    """A network after its optimizer's step. With ``updates``, that step is yet to be applied."""

    params: Any
    opt_state: optax.OptState
    optimizer: optax.GradientTransformation
    before: Any = None
    updates: Any = None

    def outcome(self, reset: Any) -> Any:
        """The parameters or the updates, given the parameters after any reset."""
        if self.updates is None:
            return self.params if reset is None else reset
        if reset is None:
            return self.updates

        def update(own: Any, before: Any, stepped: Any, new: Any) -> Any:
            return (
                own
                if new is stepped
                else jnp.where(new == stepped, own, new - before).astype(own.dtype)
            )

        return jax.tree.map(update, self.updates, self.before, self.params, reset)
