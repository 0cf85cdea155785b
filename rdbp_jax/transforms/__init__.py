"""Plain optax transformations. They import nothing else from this package."""

from rdbp_jax.transforms.decreasing_backprop import DBPState, dbp, dbp_states, set_task

__all__ = ["DBPState", "dbp", "dbp_states", "set_task"]
