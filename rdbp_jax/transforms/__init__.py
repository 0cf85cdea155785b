"""Plain optax transformations. Of this package they import only `rdbp_jax.errors`."""

from rdbp_jax.transforms.decreasing_backprop import DBPState, dbp, dbp_states, set_task
from rdbp_jax.transforms.l2_init import l2_init
from rdbp_jax.transforms.noise import set_noise_key
from rdbp_jax.transforms.shrink_perturb import shrink_perturb
from rdbp_jax.transforms.upgd import upgd

__all__ = [
    "DBPState",
    "dbp",
    "dbp_states",
    "l2_init",
    "set_noise_key",
    "set_task",
    "shrink_perturb",
    "upgd",
]
