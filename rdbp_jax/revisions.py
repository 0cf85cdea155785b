"""Which releases changed what a config computes.

Within one revision, any change to the traced program is a change of the computation. Across two,
the traces cannot be compared, so only the corrections listed here make earlier results stale.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

from rdbp_jax.streams import Stream

# Raise it in each release that touches the training code. tests/test_provenance.py notices.
REVISION = 2


class Correction(NamedTuple):
    part: str  # The function or class of ours whose mathematics changed.
    text: str  # It is saved with results and compared, so it must never be reworded.
    applies: Callable[[Stream], bool] = lambda stream: True


CORRECTIONS = (
    Correction("with_coefficient_step", "PAU's coefficients have a step of their own"),
    Correction(
        "Distillation",
        "distillation leaves out the classes that a head had not seen",
        lambda stream: stream.adds_classes,
    ),
)


def corrections(parts: Collection[str], stream: Stream) -> list[str]:
    """Those that touch a config which uses these parts of the package."""
    return [c.text for c in CORRECTIONS if c.part in parts and c.applies(stream)]
