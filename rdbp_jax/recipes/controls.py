"""ReLUDown with other ways of slowing down, which test what DBP's part in RDBP is."""

from typing import Any

import optax

from rdbp_jax import transforms
from rdbp_jax.core.recipe import current_benchmark, extends
from rdbp_jax.errors import require_non_negative, require_positive
from rdbp_jax.learner import Learner
from rdbp_jax.recipes.paper import rdbp, reludown


@extends(reludown)
def control_small_step(factor: float = 0.55, **base: Any) -> Learner:
    """ReLUDown with a uniformly smaller step: the mean of where DBP leaves the hidden layers."""
    require_non_negative(factor=factor)
    return reludown(**base).chain(after=optax.scale(factor))


@extends(reludown)
def control_constant(decrease: float = 0.15, **base: Any) -> Learner:
    """ReLUDown with each layer at DBP's last factor from the start."""
    return rdbp(decrease=decrease, shape="constant", **base)


@extends(reludown)
def control_frozen(frozen_from: int = 50, **base: Any) -> Learner:
    """ReLUDown, with only the head learning from some task on."""
    require_positive(frozen_from=frozen_from)
    plain = reludown(**base)
    *trunk, head = plain.layer_names(current_benchmark().input_shape)
    prefixes = [p for layer in trunk for p in ([layer] if isinstance(layer, str) else layer)]
    freeze = transforms.dbp(
        (prefixes, head), 1.0, steps_per_task=None, shape=lambda task: task < frozen_from
    )
    # After the optimizer, so that its momentum stops too.
    return plain.chain(after=freeze)
