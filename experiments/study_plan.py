"""What the study runs. docs/results.md gives the reasons."""

from typing import Any

Values = dict[str, Any]

TUNING_SEEDS, FRESH_SEEDS, STREAM_SEEDS = range(100, 102), range(5), range(3)
# The search went on after `rdbp_plus` was scored, so its best needs seeds that nothing has seen.
RETEST_SEEDS = range(5, 10)

# The same hundred images train as under `short`, and the next fifty validate. Tuning never reads
# a test score, so one test image a class is enough.
TUNING_SIZES = {"train_per_class": 150, "validation_per_class": 50, "test_per_class": 1}

STEPS = (0.003, 0.01, 0.03)
DECREASES = (0.1, 0.15, 0.2)
# A run of `short` has a 230th of the paper's steps, so published penalties would hardly act.
PENALTIES = (2e-4, 1e-3, 5e-3)
REPLAY_WEIGHTS = (0.1, 0.3, 1.0)

# For each method, three values of its main parameter, or of the step size if it has none.
GRIDS: dict[str, tuple[str, tuple[float, ...]]] = {
    "relu": ("lr", STEPS),
    "tanh": ("lr", STEPS),
    "pau": ("coefficient_step", (1e-4, 1e-3, 1e-2)),
    "reludown": ("hinge", (-3.0, -2.0, -1.0)),
    "dbp": ("decrease", DECREASES),
    "rdbp": ("decrease", DECREASES),
    "rdbp_mirrored": ("decrease", DECREASES),
    "cbp": ("replacement_rate", (3e-5, 1e-4, 3e-4)),
    "cbp_tuned": ("replacement_rate", (1e-4, 3e-4, 1e-3)),
    "l2": ("weight_decay", PENALTIES),
    "leaky_relu": ("slope", (0.01, 0.1, 0.3)),
    "l2_init": ("pull", PENALTIES),
    "ewc": ("ewc_strength", (0.004, 0.02, 0.1)),
    "crelu": ("lr", STEPS),
    "linear": ("lr", (1e-4, 1e-3, 1e-2)),
    "upgd": ("lr", (0.03, 0.1, 0.3)),
    "shrink_perturb": ("noise", (1e-5, 1e-4, 1e-3)),
    "redo": ("threshold", (0.0, 0.03, 0.1)),
    "snr": ("least_wait", (100.0, 1000.0, 10000.0)),
    "replay": ("replay_weight", REPLAY_WEIGHTS),
    "rdbp_replay": ("replay_weight", REPLAY_WEIGHTS),
    "rdbp_cbp": ("replacement_rate", (1e-5, 3e-5, 1e-4)),
}
# Set beside the tuned parameter, before any run.
FIXED: dict[str, Values] = {"l2": {"lr": 0.01}, "shrink_perturb": {"weight_decay": 1e-3}}

SEARCHED = "rdbp_plus"  # Its defaults are the best of the search's first 14 settings.
PAPER_SETTING: Values = {"decrease": 0.15}  # Of `rdbp`, from which the search starts.
CANDIDATE, MOST_PLASTIC = "candidate", "leaky_relu"
UNTUNED = (SEARCHED, "generative_replay", "rdbp_generative_replay", "reset", "pau_fixed")
CONTROLS = ("reludown", "control_small_step", "control_constant", "control_frozen", "rdbp")
STORE_IMAGES = ("replay", "rdbp_replay")

LEAK_AND_DISTIL: Values = {"distil_weight": 0.03, "slope": 0.3}
SOFT_AND_LONG: Values = {
    "distil_weight": 0.007,
    "slope": 0.3,
    "temperature": 8.0,
    "distil_tasks": 100,
}
NEARLY_LINEAR: Values = {
    "distil_weight": 0.01,
    "slope": 0.3,
    "temperature": 4.0,
    "dense": "leaky_0.7",
}
# Settings of `study_candidates.candidate`, in the order tried.
SEARCH: list[Values] = [
    {"distil_weight": 1.0},
    {"distil_weight": 5.0},
    {"floors": "0.1/0.1/0.1/0.1/0.1/10"},
    {"weight_decay": 1e-3},
    {"floors": "0.5/0.5/0.25/0.1/0.1/1"},
    {"ewc_strength": 0.05},
    {"distil_weight": 0.1},
    {"distil_weight": 0.03},
    {"distil_weight": 0.03, "slope": 0.3, "hinge": -3.0, "decrease": 0.15},
    {"distil_weight": 0.03, "slope": 0.3, "hinge": -1000.0, "decrease": 0.15},
    {"distil_weight": 0.03, "slope": 0.3, "hinge": -1000.0, "decrease": 0.0},
    {"distil_weight": 0.03, "slope": 0.3, "smoothing": 0.2},
    {"distil_weight": 0.02, "slope": 0.3, "weight_decay": 5e-4},
    {"distil_weight": 0.02, "slope": 0.5},
    LEAK_AND_DISTIL | {"lr": 0.004},
    LEAK_AND_DISTIL | {"decorrelation": 0.1},
    LEAK_AND_DISTIL | {"distil_tasks": 100},
    LEAK_AND_DISTIL | {"noise": 1e-3},
    LEAK_AND_DISTIL | {"distil_weight": 0.01},
    LEAK_AND_DISTIL | {"floors": "1/1/0.5/0.2/0.2/1"},
    LEAK_AND_DISTIL | {"temperature": 8.0},
    LEAK_AND_DISTIL | {"floors": "0.5/0.5/0.5/0.5/0.5/0.1"},
    LEAK_AND_DISTIL | {"lr": 0.02},
    LEAK_AND_DISTIL | {"temperature": 0.5},
    LEAK_AND_DISTIL | {"sam_radius": 0.05},
    LEAK_AND_DISTIL | {"optimizer": "adam", "lr": 0.001},
    LEAK_AND_DISTIL | {"dropout": 0.25},
    LEAK_AND_DISTIL | {"distil_weight": 0.01, "distil_tasks": 100, "weight_decay": 1e-4},
    SOFT_AND_LONG,
    SOFT_AND_LONG | {"decrease": 0.0, "lr": 0.007},
    SOFT_AND_LONG | {"distil_weight": 0.002},
    SOFT_AND_LONG | {"slope": 0.2, "hinge": -1.0},
    LEAK_AND_DISTIL | {"dense": "leaky_0.7"},
    LEAK_AND_DISTIL | {"conv": "leaky_0.1"},
    LEAK_AND_DISTIL | {"conv": "leaky_silu", "dense": "leaky_silu"},
    LEAK_AND_DISTIL | {"dense": "normed"},
    LEAK_AND_DISTIL | {"conv": "elu"},
    LEAK_AND_DISTIL | {"conv": "leaky_0.7"},
    NEARLY_LINEAR,
    NEARLY_LINEAR | {"conv": "elu"},
    NEARLY_LINEAR | {"slope": 0.45, "lr": 0.02},
    NEARLY_LINEAR | {"conv": "elu", "lr": 0.02, "distil_tasks": 100},
]

STREAM_SIZES = {"classes_per_task": 5, "tasks": 24, "epochs": 20}
STREAMS: dict[str, dict[str, Values]] = {
    "task_incremental": {"relu": {}, "rdbp": {}},
    "permuted_pixels": {"relu": {}, "rdbp": {}},
    "rotated_colours": {"relu": {}, "rdbp": {}},
    "class_incremental": {"rdbp": {}, "rdbp_replay": {"replay_weight": 0.3}},
}
