"""The built-in configs. A recipe is a function with keyword defaults that returns a learner.

The first line of each docstring is shown by ``--help``.
"""

from rdbp_jax.core.recipe import Recipe
from rdbp_jax.recipes.baselines import (
    crelu,
    ewc,
    l2,
    l2_init,
    leaky_relu,
    linear,
    redo,
    replay,
    shrink_perturb,
    snr,
    upgd,
)
from rdbp_jax.recipes.controls import control_constant, control_frozen, control_small_step
from rdbp_jax.recipes.hybrids import rdbp_cbp, rdbp_generative_replay, rdbp_plus, rdbp_replay
from rdbp_jax.recipes.paper import (
    cbp,
    cbp_tuned,
    dbp,
    generative_replay,
    pau,
    pau_fixed,
    rdbp,
    rdbp_mirrored,
    relu,
    reludown,
    reset,
    tanh,
)

FAMILIES: dict[str, tuple[Recipe, ...]] = {
    "The paper's systems": (
        relu,
        reludown,
        dbp,
        rdbp,
        rdbp_mirrored,
        tanh,
        pau,
        pau_fixed,
        reset,
        cbp,
        cbp_tuned,
        generative_replay,
    ),
    "Other baselines": (
        l2,
        shrink_perturb,
        l2_init,
        redo,
        snr,
        upgd,
        crelu,
        leaky_relu,
        ewc,
        replay,
        linear,
    ),
    "Hybrids": (rdbp_replay, rdbp_generative_replay, rdbp_cbp, rdbp_plus),
    "Controls": (control_small_step, control_constant, control_frozen),
}
RECIPES = {recipe.__name__: recipe for family in FAMILIES.values() for recipe in family}
# The report judges the paper's claims by these names. A user's recipe may take any other.
RESERVED_NAMES = {recipe.__name__ for recipe in FAMILIES["The paper's systems"]} - {"pau_fixed"}
