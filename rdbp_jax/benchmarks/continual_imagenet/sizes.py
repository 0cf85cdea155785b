"""The benchmark's protocols and scores, which its report reads too."""

from typing import Any

from rdbp_jax.benchmarks.continual_imagenet.streams import Stream
from rdbp_jax.core.scores import Score

ALL_CLASSES = "task_classes"  # A further column, where a task has more than two classes.

_SMALL = {"train_per_class": 100, "test_per_class": 50, "width": 0.25}
_PAPER = {"train_per_class": 600, "test_per_class": 100, "width": 1.0}
PROTOCOLS: dict[str, dict[str, Any]] = {
    "demo": {"tasks": 40, "epochs": 20, "batch_size": 10, "speed": 1.1, **_SMALL},
    "short": {"tasks": 200, "epochs": 40, "batch_size": 25, "speed": 1.05, **_SMALL},
    "paper": {"tasks": 5000, "epochs": 250, "batch_size": 100, "speed": 1.005, **_PAPER},
}


def scores_of(stream: Stream) -> tuple[Score, ...]:
    return (
        Score("plasticity", "Test accuracy", title="Plasticity: the task just trained"),
        Score("stability", "Test accuracy", title=f"Stability: {stream.stability_of}"),
    )
